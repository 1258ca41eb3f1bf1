/* Packing a projection's experts, one at a time, on the host or on a device. */
#include "checkpoint/block/block.h"

#include "util/numbers.h"

#include <moejit/memory.h>

enum { TENSORS_PER_SOURCE = 5 };

static moejit_tensor *tensor_of(mj_expert *expert, size_t index)
{
    moejit_source *s = &expert->parts[index / TENSORS_PER_SOURCE];
    moejit_tensor *tensors[TENSORS_PER_SOURCE] = {&s->codes, &s->scales, &s->zeros, &s->group_index,
                                                  &s->global_scale};
    return tensors[index % TENSORS_PER_SOURCE];
}

/* Host and device memory for one expert's tensors. */
typedef struct staging {
    moejit_context *context;
    void *memory;
    uint64_t bytes;
    mj_arena host;
} staging;

/* Copies wait for the default stream, so the expert before has been packed by then. */
static moejit_status upload(staging *s, mj_expert *expert)
{
    const size_t count = (size_t)expert->count * TENSORS_PER_SOURCE;
    uint64_t needed = 0, used = 0;
    for (size_t i = 0; i < count; i++)
        needed += mj_round_up(mj_tensor_bytes(tensor_of(expert, i)), 16);
    if (needed > s->bytes) {
        moejit_free(s->context, s->memory);
        MJ_TRY(moejit_malloc(s->context, needed, &s->memory));
        s->bytes = needed;
    }
    for (size_t i = 0; i < count; i++) {
        moejit_tensor *tensor = tensor_of(expert, i);
        if (!tensor->data)
            continue;
        MJ_TRY(moejit_copy(s->context, (char *)s->memory + used, tensor->data,
                           mj_tensor_bytes(tensor)));
        tensor->data = (char *)s->memory + used;
        used += mj_round_up(mj_tensor_bytes(tensor), 16);
    }
    return MOEJIT_OK;
}

static moejit_status load_experts(const mj_selection *selected, const moejit_load_args *a,
                                  staging *s)
{
    moejit_matrix matrix = {0};
    mj_expert stored;
    MJ_TRY(mj_find_matching(selected, 0, &stored, &matrix));
    const uint64_t bytes = moejit_matrix_bytes(a->matrix ? a->matrix : &matrix);
    if (!bytes)
        return MOEJIT_ERR_INVALID;
    if (a->packed_bytes / bytes < a->expert_count)
        return mj_fail(MOEJIT_ERR_INVALID, "packed_bytes is %zu, but %u experts take %zu each",
                       (size_t)a->packed_bytes, a->expert_count, (size_t)bytes);

    for (uint32_t i = 0; i < a->expert_count; i++) {
        MJ_TRY(mj_find_matching(selected, a->first_expert + i, &stored, &matrix));
        mj_expert at_hand = stored;
        for (uint32_t part = 0; part < at_hand.count; part++)
            MJ_TRY(mj_source_read(&selected->block->checkpoint->tensors, &at_hand.parts[part],
                                  &s->host));
        if (a->context)
            MJ_TRY(upload(s, &at_hand));
        const moejit_pack_args pack = {.struct_size = sizeof pack,
                                       .part_count = at_hand.count,
                                       .parts = at_hand.parts,
                                       .packed = (char *)a->packed + i * bytes,
                                       .packed_bytes = bytes,
                                       .context = a->context,
                                       .matrix = a->matrix};
        const moejit_status status = moejit_pack(&pack);
        if (status != MOEJIT_OK)
            return mj_fail(status, "cannot pack %s: %s", stored.parts[0].codes.name,
                           moejit_last_error());
        mj_arena_free(&s->host);
    }
    return a->context ? moejit_copy(a->context, NULL, NULL, 0) : MOEJIT_OK; /* waits for the last */
}

moejit_status moejit_checkpoint_load(const moejit_checkpoint *checkpoint,
                                     const moejit_load_args *args)
{
    moejit_load_args a;
    MJ_TRY(mj_read_struct(&a, sizeof a, args, "moejit_load_args"));
    mj_block block;
    mj_selection selected;
    MJ_TRY(mj_locate_projection(checkpoint, a.part.layer, a.projection, &block));
    MJ_TRY(mj_require_tensors(checkpoint));
    MJ_TRY(mj_select_rank(&block, &a.part, a.projection, &selected));
    MJ_REQUIRE(a.packed);
    const uint32_t experts = mj_extent_of(&block, a.projection).experts;
    if (a.first_expert >= experts || a.expert_count > experts - a.first_expert)
        return mj_fail(MOEJIT_ERR_INVALID,
                       "first_expert is %u and expert_count is %u, but a layer has %u",
                       a.first_expert, a.expert_count, experts);
    a.expert_count = (uint32_t)mj_or(a.expert_count, experts - a.first_expert);

    staging s = {.context = a.context};
    const moejit_status status = load_experts(&selected, &a, &s);
    mj_arena_free(&s.host);
    moejit_free(s.context, s.memory);
    return status;
}
