#include "formats/types.h"
#include "kernels/router.h"

#include <moejit/reference.h>
#include <moejit/sort.h>

#include <math.h>

/* The best of those that are open, which it closes. */
static uint32_t take_best(const double *values, bool *open, uint32_t count)
{
    uint32_t best = count;
    for (uint32_t i = 0; i < count; i++)
        if (open[i] && (best == count || values[i] > values[best] ||
                        (isnan(values[best]) && !isnan(values[i]))))
            best = i;
    open[best] = false;
    return best;
}

static void open_best_groups(const moejit_route_desc *d, const double *keys, bool *open)
{
    const uint32_t size = d->experts / d->router.groups;
    double ratings[MOEJIT_MAX_ROUTER_GROUPS];
    bool left_out[MOEJIT_MAX_ROUTER_GROUPS];
    for (uint32_t i = 0; i < d->experts; i++)
        open[i] = true;
    for (size_t g = 0; g < d->router.groups; g++) {
        left_out[g] = true;
        ratings[g] = 0;
        for (uint32_t i = 0; i < 2 && i < size; i++)
            ratings[g] +=
                fmax(keys[g * size + take_best(keys + g * size, open + g * size, size)], -INFINITY);
    }
    for (uint32_t i = 0; i < d->router.top_groups; i++)
        take_best(ratings, left_out, d->router.groups);
    for (uint32_t i = 0; i < d->experts; i++)
        open[i] = !left_out[i / size];
}

static void route_token(const moejit_route_desc *d, const mj_route_params *p, size_t token)
{
    const moejit_router *r = &d->router;
    const char *logits = p->logits + token * p->logits_stride;
    double keys[MOEJIT_MAX_EXPERTS] = {0}, scores[MOEJIT_MAX_EXPERTS] = {0};
    double largest = -INFINITY, all = 0, chosen = 1e-20;
    bool open[MOEJIT_MAX_EXPERTS];
    for (uint32_t i = 0; i < d->experts; i++)
        largest = fmax(largest, mj_load_number(logits, r->logits_type, i));
    for (uint32_t i = 0; i < d->experts; i++) {
        const double logit = mj_load_number(logits, r->logits_type, i);
        scores[i] =
            r->scoring == MOEJIT_SCORING_SOFTMAX ? exp(logit - largest) : 1 / (1 + exp(-logit));
        keys[i] = r->correction || r->groups > 1
                      ? scores[i] + (r->correction ? p->correction[i] : 0)
                      : logit;
        all += scores[i];
    }
    open_best_groups(d, keys, open);

    int32_t *ids = p->ids + token * d->top_k;
    for (uint32_t slot = 0; slot < d->top_k; slot++) {
        ids[slot] = (int32_t)take_best(keys, open, d->experts);
        chosen += scores[ids[slot]];
    }
    const double total = r->normalize ? chosen : r->scoring == MOEJIT_SCORING_SOFTMAX ? all : 1;
    for (uint32_t slot = 0; slot < d->top_k; slot++)
        p->weights[token * d->top_k + slot] = (float)(scores[ids[slot]] / total * r->factor);
}

moejit_status moejit_reference_route(const moejit_route_desc *desc, const moejit_route_args *args)
{
    moejit_route_desc d;
    moejit_route_args a;
    mj_route_params p;
    MJ_TRY(mj_route_desc_init(&d, desc));
    MJ_TRY(mj_read_struct(&a, sizeof a, args, "moejit_route_args"));
    MJ_TRY(mj_route_params_init(&d, &a, &p));
    for (size_t token = 0; token < a.tokens; token++)
        route_token(&d, &p, token);
    return MOEJIT_OK;
}
