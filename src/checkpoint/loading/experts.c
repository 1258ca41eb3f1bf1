/* Packing a projection's experts, one at a time, on the host or on a device. */
#include "checkpoint/loading/loading.h"

#include "util/numbers.h"

enum { TENSORS_PER_SOURCE = 5 };

static moejit_tensor *tensor_of(mj_expert *expert, size_t index)
{
    moejit_source *s = &expert->parts[index / TENSORS_PER_SOURCE];
    moejit_tensor *tensors[TENSORS_PER_SOURCE] = {&s->codes, &s->scales, &s->zeros, &s->group_index,
                                                  &s->global_scale};
    return tensors[index % TENSORS_PER_SOURCE];
}

/* Copies are in stream order, so the expert before has been packed when this one overwrites it. */
static moejit_status stage_on_device(mj_staging *s, mj_expert *expert)
{
    const size_t count = (size_t)expert->count * TENSORS_PER_SOURCE;
    uint64_t needed = 0, used = 0;
    for (size_t i = 0; i < count; i++)
        needed += mj_round_up(mj_tensor_bytes(tensor_of(expert, i)), 16);
    if (needed > s->device_bytes) {
        MJ_TRY(mj_upload(s->to, NULL, NULL, 0)); /* The packer may still read the old memory. */
        mj_release(s->to, s->device);
        s->device = NULL;
        MJ_TRY(mj_allocate(s->to, needed, &s->device));
        s->device_bytes = needed;
    }
    for (size_t i = 0; i < count; i++) {
        moejit_tensor *tensor = tensor_of(expert, i);
        if (!tensor->data)
            continue;
        MJ_TRY(mj_upload(s->to, (char *)s->device + used, tensor->data, mj_tensor_bytes(tensor)));
        tensor->data = (char *)s->device + used;
        used += mj_round_up(mj_tensor_bytes(tensor), 16);
    }
    return MOEJIT_OK;
}

moejit_status mj_pack_expert(mj_staging *s, const mj_selection *selection, uint32_t index,
                             const moejit_matrix *matrix, void *packed)
{
    mj_expert expert;
    moejit_matrix own;
    MJ_TRY(mj_describe_expert(selection, index, &expert, &own));
    const char *name = expert.parts[0].codes.name;
    mj_arena_free(&s->host);
    for (uint32_t part = 0; part < expert.count; part++)
        MJ_TRY(
            mj_source_read(&selection->block->checkpoint->tensors, &expert.parts[part], &s->host));
    if (s->to->context)
        MJ_TRY(stage_on_device(s, &expert));
    const moejit_pack_args pack = {.struct_size = sizeof pack,
                                   .part_count = expert.count,
                                   .parts = expert.parts,
                                   .packed = packed,
                                   .packed_bytes = moejit_matrix_bytes(matrix),
                                   .context = s->to->context,
                                   .stream = s->to->stream,
                                   .matrix = matrix};
    const moejit_status status = moejit_pack(&pack);
    return status == MOEJIT_OK ? status
                               : mj_fail(status, "cannot pack %s: %s", name, moejit_last_error());
}

moejit_status mj_staging_finish(mj_staging *s, moejit_status status)
{
    /* A failure waits too, because the caller goes on to free what the packer writes. */
    const moejit_status waited = s->device ? mj_upload(s->to, NULL, NULL, 0) : MOEJIT_OK;
    mj_arena_free(&s->host);
    mj_release(s->to, s->device);
    return status == MOEJIT_OK ? waited : status;
}

static moejit_status load_experts(mj_staging *s, const mj_selection *selected,
                                  const moejit_load_args *a)
{
    moejit_matrix own;
    mj_expert first;
    MJ_TRY(mj_describe_expert(selected, a->first_expert, &first, &own));
    const moejit_matrix *matrix = a->matrix ? a->matrix : &own;
    const uint64_t bytes = moejit_matrix_bytes(matrix);
    if (!bytes)
        return MOEJIT_ERR_INVALID;
    if (a->packed_bytes / bytes < a->expert_count)
        return mj_fail(MOEJIT_ERR_INVALID, "packed_bytes is %zu, but %u experts take %zu each",
                       (size_t)a->packed_bytes, a->expert_count, (size_t)bytes);
    for (uint32_t i = 0; i < a->expert_count; i++)
        MJ_TRY(mj_pack_expert(s, selected, a->first_expert + i, matrix,
                              (char *)a->packed + i * bytes));
    return MOEJIT_OK;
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
    const uint32_t experts = mj_size_of_projection(&block, a.projection).experts;
    if (a.first_expert >= experts || a.expert_count > experts - a.first_expert)
        return mj_fail(MOEJIT_ERR_INVALID,
                       "first_expert is %u and expert_count is %u, but a layer has %u",
                       a.first_expert, a.expert_count, experts);
    a.expert_count = (uint32_t)mj_or(a.expert_count, experts - a.first_expert);

    const mj_destination to = {a.context};
    mj_staging staging = {&to};
    return mj_staging_finish(&staging, load_experts(&staging, &selected, &a));
}
