/* Divides an expert into shards for tensor parallelism, and restricts an import to one shard. */
#include "formats/shard.h"

#include "util/numbers.h"

/* A shard of K must start at a multiple of this, so that it splits no group or super-group. */
static uint64_t column_grain(const moejit_format *format)
{
    const uint64_t group = mj_or(format->group, 1);
    return mj_has_super_scales(format)
               ? group / mj_alignment_of(group, MOEJIT_SUPER_GROUP) * MOEJIT_SUPER_GROUP
               : group;
}

moejit_status moejit_shard(const moejit_matrix *down, uint32_t rank, uint32_t ranks,
                           moejit_range *width)
{
    mj_layout layout;
    MJ_TRY(mj_matrix_layout(down, &layout));
    MJ_REQUIRE(width);
    if (rank >= ranks)
        return mj_fail(MOEJIT_ERR_INVALID, "there is no rank %u of %u", rank, ranks);
    const uint64_t grain = mj_max(column_grain(&down->format), 16),
                   pieces = mj_ceil_div(down->k, grain);
    if (pieces < ranks)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "a width of %u in %s has %zu pieces of %zu, too few for %u ranks", down->k,
                       mj_format_name(&down->format).text, (size_t)pieces, (size_t)grain, ranks);
    const uint64_t first = pieces * rank / ranks * grain,
                   end = mj_min(pieces * (rank + 1ul) / ranks * grain, down->k);
    *width = (moejit_range){(uint32_t)first, (uint32_t)(end - first)};
    return MOEJIT_OK;
}

static moejit_status resolve_range(moejit_range *range, uint32_t length, const char *name)
{
    if (range->first >= length || range->count > length - range->first)
        return mj_fail(MOEJIT_ERR_INVALID, "the source has %u %s, and so no %u from %u on", length,
                       name, range->count, range->first);
    range->count = (uint32_t)mj_or(range->count, length - range->first);
    return MOEJIT_OK;
}

moejit_status mj_shard_import(mj_import *import)
{
    moejit_source *s = &import->source;
    const moejit_format *f = &import->format;
    MJ_TRY(resolve_range(&s->rows, s->n, "rows"));
    MJ_TRY(resolve_range(&s->columns, s->k, "columns"));
    if (s->columns.count < s->k && f->flags & MOEJIT_FORMAT_ACT_ORDER)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "act-order scatters its groups along K, so its columns can't be sliced");
    if (s->columns.first % column_grain(f))
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "a slice of %s starts at a multiple of %zu columns, not at %u",
                       mj_format_name(f).text, (size_t)column_grain(f), s->columns.first);
    import->part.first_row = s->rows.first;
    import->part.rows = s->rows.count;
    import->part.first_column = s->columns.first;
    import->part.first_group = f->group ? s->columns.first / f->group : 0;
    return MOEJIT_OK;
}
