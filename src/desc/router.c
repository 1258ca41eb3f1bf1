/* Checking the router's descriptor and arguments, and filling in their defaults. */
#include "desc/router.h"

#include "desc/checks.h"
#include "desc/sorted.h"
#include "formats/types.h"

#include <math.h>

static moejit_status resolve_groups(moejit_route_desc *d)
{
    moejit_router *r = &d->router;
    r->groups = (uint32_t)mj_or(r->groups, 1);
    r->top_groups = (uint32_t)mj_or(r->top_groups, r->groups);
    if (r->groups > MOEJIT_MAX_ROUTER_GROUPS || d->experts % r->groups || r->top_groups > r->groups)
        return mj_fail(MOEJIT_ERR_INVALID,
                       "the router takes the best %u of %u groups; there may be up to %d, which "
                       "must divide the %u experts",
                       r->top_groups, r->groups, MOEJIT_MAX_ROUTER_GROUPS, d->experts);
    const uint32_t open = d->experts / r->groups * r->top_groups;
    if (d->top_k > mj_min(open, MOEJIT_MAX_ROUTER_TOP_K))
        return mj_fail(MOEJIT_ERR_INVALID,
                       "top_k is %u, but the router chooses up to %d, among %u experts", d->top_k,
                       MOEJIT_MAX_ROUTER_TOP_K, open);
    if (r->top_groups == r->groups)
        r->top_groups = r->groups = 1;
    return MOEJIT_OK;
}

static moejit_status check_flags(const moejit_router *r)
{
    if (r->flags & ~(uint32_t)(MOEJIT_ROUTER_GROUPS_BY_BEST | MOEJIT_ROUTER_CORRECT_LOGITS))
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "the router's flags are %#x, which are not all moejit_router_flag bits",
                       r->flags);
    if (r->flags & MOEJIT_ROUTER_CORRECT_LOGITS && !r->correction)
        return mj_fail(MOEJIT_ERR_INVALID,
                       "the router has the flag CORRECT_LOGITS, but no correction");
    return MOEJIT_OK;
}

moejit_status mj_route_desc_init(moejit_route_desc *d, const moejit_route_desc *desc)
{
    moejit_router *r = &d->router;
    MJ_TRY(mj_read_struct(d, sizeof *d, desc, "moejit_route_desc"));
    MJ_TRY(mj_resolve_routing(d->experts, &d->top_k));
    if (!r->scoring || r->scoring > MOEJIT_SCORING_SQRT_SOFTPLUS)
        return mj_fail(MOEJIT_ERR_INVALID,
                       "the router's scoring is %u; it must be softmax, sigmoid or sqrt-softplus",
                       r->scoring);
    MJ_TRY(mj_resolve_float(&r->logits_type, MOEJIT_TYPE_F32, "logits_type"));
    MJ_TRY(mj_check_flag(r->normalize, "normalize"));
    MJ_TRY(mj_check_flag(r->correction, "correction"));
    MJ_TRY(check_flags(r));
    if (!isfinite(r->factor))
        return mj_fail(MOEJIT_ERR_INVALID, "the router's factor is %g", r->factor);
    r->factor = r->factor != 0 ? r->factor : 1;
    return resolve_groups(d);
}

moejit_status mj_route_params_init(const moejit_route_desc *d, const moejit_route_args *a,
                                   mj_route_params *p)
{
    const uint32_t size = mj_type_bytes(d->router.logits_type);
    int32_t rows;
    *p = (mj_route_params){a->logits, 0, a->correction, a->ids, a->weights, a->tokens};
    MJ_TRY(mj_count_routes(a->tokens, d->top_k, &rows));
    if (!rows)
        return MOEJIT_OK;
    MJ_TRY(mj_check_pointer(a->logits, "logits", size));
    MJ_TRY(mj_resolve_stride(a->logits_stride, (uint64_t)d->experts * size, size, "logits_stride",
                             &p->logits_stride));
    MJ_TRY(mj_check_optional(a->correction, d->router.correction, "correction", 4));
    MJ_TRY(mj_check_pointer(a->ids, "ids", 4));
    return mj_check_pointer(a->weights, "weights", 4);
}
