/* Checking the sort's descriptor and arguments, and the limits on experts and routes. */
#include "desc/sorted.h"

#include "desc/checks.h"
#include "formats/types.h"

moejit_status mj_resolve_routing(uint32_t experts, uint32_t *top_k)
{
    *top_k = (uint32_t)mj_or(*top_k, 1);
    if (!experts || experts > MOEJIT_MAX_EXPERTS)
        return mj_fail(experts ? MOEJIT_ERR_UNSUPPORTED : MOEJIT_ERR_INVALID,
                       "experts is %u; it must be 1 to %d", experts, MOEJIT_MAX_EXPERTS);
    if (*top_k > MOEJIT_MAX_EXPERTS)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "top_k is %u; it must be 1 to %d", *top_k,
                       MOEJIT_MAX_EXPERTS);
    return MOEJIT_OK;
}

moejit_status mj_count_routes(uint32_t tokens, uint32_t top_k, int32_t *rows)
{
    if ((uint64_t)tokens * top_k > MOEJIT_MAX_ROUTES)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "tokens (%u) times top_k (%u) is over %d", tokens,
                       top_k, MOEJIT_MAX_ROUTES);
    *rows = (int32_t)(tokens * top_k);
    return MOEJIT_OK;
}

moejit_status mj_sort_desc_init(moejit_sort_desc *resolved, const moejit_sort_desc *desc)
{
    MJ_TRY(mj_read_struct(resolved, sizeof *resolved, desc, "moejit_sort_desc"));
    const uint32_t type = resolved->id_type = (uint32_t)mj_or(resolved->id_type, MOEJIT_TYPE_I32);
    if (type != MOEJIT_TYPE_I32 && type != MOEJIT_TYPE_U32 && type != MOEJIT_TYPE_I64)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "id_type is %s (%u); it must be i32, u32 or i64",
                       moejit_type_name(type), type);
    return mj_resolve_routing(resolved->experts, &resolved->top_k);
}

mj_sort_params mj_sort_params_of(mj_ids ids, uint32_t experts, int32_t rows, char *sorted)
{
    const mj_sorted_layout layout = mj_sorted_layout_of(experts, (uint64_t)rows);
    return (mj_sort_params){.ids = ids,
                            .starts = (void *)sorted,
                            .routes = (void *)(sorted + layout.routes_at),
                            .octets = (void *)(sorted + layout.octets_at),
                            .segment_counts = (void *)(sorted + layout.segment_counts_at),
                            .rows = rows,
                            .octet_count = (int32_t)layout.octets,
                            .segments = layout.segments};
}

moejit_status mj_sort_params_init(const moejit_sort_desc *d, const moejit_sort_args *a,
                                  mj_sort_params *p)
{
    mj_ids ids = {a->ids, .count = d->experts, .wide = d->id_type == MOEJIT_TYPE_I64};
    *p = (mj_sort_params){0};
    MJ_TRY(mj_count_routes(a->tokens, d->top_k, &p->rows));
    if (!p->rows)
        return MOEJIT_OK;

    const uint32_t id_bytes = mj_type_bytes(d->id_type);
    const mj_sorted_layout layout = mj_sorted_layout_of(d->experts, (uint64_t)p->rows);
    MJ_TRY(mj_check_pointer(a->ids, "ids", id_bytes));
    MJ_TRY(mj_resolve_stride(a->ids_stride, (uint64_t)d->top_k * id_bytes, id_bytes, "ids_stride",
                             &ids.stride));
    MJ_TRY(mj_check_pointer(a->sorted, "sorted", 16));
    if (a->sorted_bytes < layout.bytes)
        return mj_fail(MOEJIT_ERR_INVALID, "sorted_bytes is %zu, but %u tokens need %zu",
                       (size_t)a->sorted_bytes, a->tokens, (size_t)layout.bytes);
    *p = mj_sort_params_of(ids, d->experts, p->rows, a->sorted);
    return MOEJIT_OK;
}
