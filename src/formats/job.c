/* Builds a packing job from the caller's sources, and runs it on the CPU. */
#include "formats/job.h"

#include "formats/shard.h"
#include "util/numbers.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(MOEJIT_MAX_PARTS == MJ_PARTS, "the packer takes what the API allows");
_Static_assert(sizeof(mj_pack_job) <= 4096, "a kernel's arguments hold 4 KiB");

moejit_status mj_packing_finish(mj_packing *packing)
{
    mj_pack_job *job = &packing->job;
    MJ_TRY(mj_matrix_layout(&packing->matrix, &job->layout));
    job->padding_code =
        mj_is_integer_code(packing->matrix.format.element) ? 1u << (job->layout.bits - 1) : 0;
    return MOEJIT_OK;
}

/* Each GGUF tensor's scale is optional. If only one of gate and up has one, the other's is 1. */
static void add_unit_factor(moejit_format *format, mj_part *part)
{
    if (format->flags & MOEJIT_FORMAT_FACTOR)
        return;
    format->flags |= MOEJIT_FORMAT_FACTOR;
    /* A field of no bits reads as its `flip`. Its data need only be memory that the packer can
     * read, which the codes are, on the host or on the device. */
    part->factor = (mj_field){.data = part->codes[0].data, .flip = mj_float_bits(1)};
    part->factor_kind = MJ_FACTOR_F32;
}

moejit_status mj_packing_from_sources(const moejit_source *parts, uint32_t count,
                                      mj_packing *packing)
{
    MJ_REQUIRE(parts);
    if (!count || count > MJ_PARTS)
        return mj_fail(MOEJIT_ERR_INVALID, "%u parts were given; a matrix has 1 to %d", count,
                       MJ_PARTS);
    *packing = (mj_packing){.matrix.layout = MOEJIT_LAYOUT_PACKED_V1};
    moejit_matrix *matrix = &packing->matrix;
    for (uint32_t i = 0; i < count; i++) {
        mj_import import;
        /* The caller may have been built with a shorter struct, so its size is the stride. */
        const char *part = (const char *)parts + (size_t)i * parts->struct_size;
        MJ_TRY(mj_read_struct(&import.source, sizeof import.source, part, "moejit_source"));
        MJ_TRY(mj_import_source(&import));
        MJ_TRY(mj_shard_import(&import));
        if (i && (matrix->format.flags | import.format.flags) & MOEJIT_FORMAT_FACTOR &&
            import.source.origin == MOEJIT_ORIGIN_GGUF && parts->origin == MOEJIT_ORIGIN_GGUF) {
            add_unit_factor(&matrix->format, &packing->job.parts[0]);
            add_unit_factor(&import.format, &import.part);
        }
        const uint32_t k = import.source.columns.count;
        if (i &&
            (k != matrix->k || memcmp(&import.format, &matrix->format, sizeof import.format) != 0))
            return mj_fail(
                MOEJIT_ERR_UNSUPPORTED,
                "parts of one matrix must match, but one is %s with k = %u and one %s with k = %u",
                mj_format_name(&matrix->format).text, matrix->k,
                mj_format_name(&import.format).text, k);
        matrix->format = import.format;
        matrix->n += import.source.rows.count;
        matrix->k = k;
        packing->job.parts[i] = import.part;
        packing->group_indices[i] = import.source.group_index.data;
    }
    return mj_packing_finish(packing);
}

moejit_status moejit_describe(const moejit_source *parts, uint32_t count, moejit_matrix *matrix)
{
    mj_packing packing;
    MJ_REQUIRE(matrix);
    MJ_TRY(mj_packing_from_sources(parts, count, &packing));
    *matrix = packing.matrix;
    return MOEJIT_OK;
}

moejit_status mj_packing_choose(mj_packing *packing, const moejit_matrix *matrix)
{
    moejit_matrix *own = &packing->matrix;
    own->layout = matrix->layout;
    own->interleaved = packing->job.interleaved = matrix->interleaved;
    if (!mj_is_packed(matrix->layout) || memcmp(own, matrix, sizeof *own) != 0)
        return mj_fail(MOEJIT_ERR_INVALID,
                       "`matrix` is %s, %u by %u, in layout %u; it must be a packed one of the "
                       "parts' %s, %u by %u",
                       mj_format_name(&matrix->format).text, matrix->n, matrix->k, matrix->layout,
                       mj_format_name(&own->format).text, own->n, own->k);
    return mj_packing_finish(packing);
}

moejit_status mj_packing_set_destination(mj_packing *packing, void *packed, uint64_t bytes)
{
    MJ_REQUIRE(packed);
    if (bytes < packing->job.layout.expert_bytes)
        return mj_fail(MOEJIT_ERR_INVALID, "packed_bytes is %zu, but the packed expert takes %zu",
                       (size_t)bytes, (size_t)packing->job.layout.expert_bytes);
    packing->job.packed = packed;
    return MOEJIT_OK;
}

/* A stable counting sort of the columns by group. */
static moejit_status sort_columns(const mj_layout *layout, const uint8_t *group_index,
                                  uint32_t *filled, uint8_t *columns)
{
    const uint64_t groups = mj_ceil_div(layout->k, layout->group);
    for (uint32_t column = 0; column < layout->k; column++) {
        const uint32_t group = mj_load_bytes(group_index + 4ul * column, 4);
        if (group >= groups)
            return mj_fail(MOEJIT_ERR_INVALID, "group_index[%u] is %d, but there are %zu groups",
                           column, (int32_t)group, (size_t)groups);
        const uint64_t position = (uint64_t)group * layout->group + filled[group]++;
        if (filled[group] > layout->group || position >= layout->k)
            return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                           "group_index gives group %u more than its %u columns", group,
                           filled[group] - 1);
        mj_store_bytes(columns + 4 * position, column, 4);
    }
    return MOEJIT_OK;
}

moejit_status mj_order_columns(const mj_layout *layout, const void *const group_indices[MJ_PARTS],
                               uint8_t *columns)
{
    if (group_indices[1] && memcmp(group_indices[0], group_indices[1], 4ul * layout->k) != 0)
        return mj_fail(
            MOEJIT_ERR_UNSUPPORTED,
            "the parts have different group_index tensors, so they can't share a matrix");
    uint32_t *filled = calloc(mj_ceil_div(layout->k, layout->group), sizeof *filled);
    if (!filled)
        return mj_no_memory();
    memset(columns, 0, layout->expert_bytes - layout->columns_at);
    const moejit_status status = sort_columns(layout, group_indices[0], filled, columns);
    free(filled);
    return status;
}

moejit_status mj_pack_on_host(const mj_packing *packing)
{
    const mj_pack_job *job = &packing->job;
    if (job->layout.columns_at)
        MJ_TRY(mj_order_columns(&job->layout, packing->group_indices,
                                job->packed + job->layout.columns_at));
    mj_pack_scratch scratch;
    mj_pack_worker worker = {.job = job, .scratch = &scratch, .threads = 1};
    for (worker.strip = 0; worker.strip < job->layout.strips; worker.strip++) {
        for (worker.unit = 0; worker.unit < job->layout.units; worker.unit++) {
            mj_pack_addresses(&worker);
            mj_pack_gather(&worker);
            mj_pack_write(&worker);
        }
    }
    return MOEJIT_OK;
}
