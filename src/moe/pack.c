/* moejit_pack(): packing a quantization tool's tensors, on the host or with a kernel. */
#include "desc/gemm.h"
#include "formats/job.h"
#include "moe/ops.h"
#include "util/numbers.h"

#include <stdlib.h>

static moejit_status build(const moejit_plan *plan, uint32_t tokens, const char *config,
                           mj_candidate *candidate)
{
    (void)plan;
    (void)tokens;
    *mj_only_step(candidate, config) = (mj_spec){.file = "formats/pack.cu",
                                                 .name = "moejit_pack",
                                                 .threads = 256,
                                                 .shared_bytes = sizeof(mj_pack_scratch)};
    return MOEJIT_OK;
}

static const mj_op pack_op = {.name = "pack", .propose = mj_propose_only, .build = build};

moejit_status mj_plan_pack(moejit_context *context, moejit_plan **plan)
{
    return mj_plan_create(context, &pack_op, sizeof(moejit_plan), plan);
}

/* The host computes the permutation of act-order columns, since it is small and its errors must
 * reach the caller. */
static moejit_status order_columns(const mj_device *device, const mj_packing *packing,
                                   uint8_t *host, mj_stream stream)
{
    const mj_layout *layout = &packing->job.layout;
    const size_t bytes = layout->expert_bytes - layout->columns_at;
    const void *indices[MJ_PARTS] = {0};
    for (size_t i = 0; i < MJ_PARTS && packing->group_indices[i]; i++) {
        indices[i] = host + (i + 1) * bytes;
        MJ_TRY(mj_copy_now(device, host + (i + 1) * bytes, packing->group_indices[i],
                           4ul * layout->k, stream));
    }
    MJ_TRY(mj_order_columns(layout, indices, host));
    return mj_copy_now(device, packing->job.packed + layout->columns_at, host, bytes, stream);
}

static moejit_status pack_on_device(moejit_context *context, mj_packing *packing, mj_stream stream)
{
    const mj_layout *layout = &packing->job.layout;
    const mj_candidate *packer;
    MJ_TRY(mj_plan_candidate(context->packer, 1, stream, &packer));
    if (layout->columns_at) {
        uint8_t *host = malloc((MJ_PARTS + 1) * (layout->expert_bytes - layout->columns_at));
        const moejit_status status =
            host ? order_columns(&context->device, packing, host, stream) : mj_no_memory();
        free(host);
        MJ_TRY(status);
    }
    return mj_launch(&context->device, packer->steps[0].kernel,
                     (uint64_t)layout->strips * layout->units, &packing->job, stream);
}

moejit_status moejit_pack(const moejit_pack_args *args)
{
    moejit_pack_args a;
    mj_packing packing;
    MJ_TRY(mj_read_struct(&a, sizeof a, args, "moejit_pack_args"));
    MJ_TRY(mj_packing_from_sources(a.parts, (uint32_t)mj_or(a.part_count, 1), &packing));
    if (a.matrix)
        MJ_TRY(mj_packing_choose(&packing, a.matrix));
    MJ_TRY(mj_packing_set_destination(&packing, a.packed, a.packed_bytes));
    return a.context ? pack_on_device(a.context, &packing, a.stream) : mj_pack_on_host(&packing);
}
