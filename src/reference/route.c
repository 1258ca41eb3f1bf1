/* The reference for the router: from logits to each token's experts and weights. */
#include "desc/router.h"
#include "formats/types.h"

#include <moejit/reference.h>
#include <moejit/sort.h>

#include <math.h>

/* Returns the index of the largest value among those that are `open`, and clears its flag. A tie
 * goes to the lowest index, and a NaN loses to every number. */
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
    const uint32_t size = d->experts / d->router.groups,
                   rated = d->router.flags & MOEJIT_ROUTER_GROUPS_BY_BEST ? 1 : 2;
    double ratings[MOEJIT_MAX_ROUTER_GROUPS];
    bool left_out[MOEJIT_MAX_ROUTER_GROUPS];
    for (uint32_t i = 0; i < d->experts; i++)
        open[i] = true;
    for (size_t g = 0; g < d->router.groups; g++) {
        left_out[g] = true;
        ratings[g] = 0;
        for (uint32_t i = 0; i < rated && i < size; i++)
            ratings[g] +=
                fmax(keys[g * size + take_best(keys + g * size, open + g * size, size)], -INFINITY);
    }
    for (uint32_t i = 0; i < d->router.top_groups; i++)
        take_best(ratings, left_out, d->router.groups);
    for (uint32_t i = 0; i < d->experts; i++)
        open[i] = !left_out[i / size];
}

/* An expert's score. A softmax score is not yet divided by the sum of the scores, and subtracting
 * the `largest` logit keeps its exp() from overflowing. */
static double score_of(uint32_t scoring, double logit, double largest)
{
    switch (scoring) {
    case MOEJIT_SCORING_SOFTMAX: return exp(logit - largest);
    case MOEJIT_SCORING_SIGMOID: return 1 / (1 + exp(-logit));
    default: return sqrt(fmax(logit, 0) + log1p(exp(-fabs(logit))));
    }
}

static double largest_of(const double *logits, uint32_t count)
{
    double largest = -INFINITY;
    for (uint32_t i = 0; i < count; i++)
        largest = fmax(largest, logits[i]);
    return largest;
}

/* Computes the keys by which experts are chosen. Every scoring function is monotonic, so the logits
 * serve as keys unless expert groups or a correction need the scores themselves. */
static void make_keys(const moejit_route_desc *d, const double *logits, const float *correction,
                      double *keys)
{
    const moejit_router *r = &d->router;
    const bool by_score =
        (r->correction || r->groups > 1) && !(r->flags & MOEJIT_ROUTER_CORRECT_LOGITS);
    const double largest = largest_of(logits, d->experts);
    double sum = 0; /* without the NaNs, which must not spoil the other experts' keys */
    for (uint32_t i = 0; i < d->experts; i++) {
        keys[i] = by_score ? score_of(r->scoring, logits[i], largest) : logits[i];
        sum += isnan(logits[i]) ? 0 : keys[i];
    }
    const double total = by_score && r->scoring == MOEJIT_SCORING_SOFTMAX ? sum : 1;
    for (uint32_t i = 0; i < d->experts; i++)
        keys[i] = keys[i] / total + (r->correction ? correction[i] : 0);
}

static void route_token(const moejit_route_desc *d, const mj_route_params *p, size_t token)
{
    const moejit_router *r = &d->router;
    double logits[MOEJIT_MAX_EXPERTS] = {0}, keys[MOEJIT_MAX_EXPERTS] = {0},
           chosen[MOEJIT_MAX_ROUTER_TOP_K] = {0};
    bool open[MOEJIT_MAX_EXPERTS];
    for (uint32_t i = 0; i < d->experts; i++)
        logits[i] = mj_load_number(p->logits + token * p->logits_stride, r->logits_type, i);
    make_keys(d, logits, p->correction, keys);
    open_best_groups(d, keys, open);
    for (uint32_t slot = 0; slot < d->top_k; slot++) {
        const uint32_t expert = take_best(keys, open, d->experts);
        p->ids[token * d->top_k + slot] = (int32_t)expert;
        chosen[slot] = logits[expert];
    }

    /* The weights are divided by the sum of the chosen scores, or under softmax by that of all. */
    const double *summed = r->normalize ? chosen : logits;
    const uint32_t count = r->normalize ? d->top_k : d->experts;
    const double largest = largest_of(summed, count);
    double sum = 1e-20;
    for (uint32_t i = 0; i < count; i++)
        sum += score_of(r->scoring, summed[i], largest);
    const double total = r->normalize || r->scoring == MOEJIT_SCORING_SOFTMAX ? sum : 1;
    for (uint32_t slot = 0; slot < d->top_k; slot++)
        p->weights[token * d->top_k + slot] =
            (float)(score_of(r->scoring, chosen[slot], largest) / total * r->factor);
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
