/* The reference for the sort: a stable counting sort of the routes by expert. */
#include "desc/gemm.h"
#include "desc/sorted.h"

#include <moejit/reference.h>

#include <string.h>

/* A route's expert. An invalid id gives `experts`, so that such routes sort last. */
static uint32_t expert_of(const moejit_sort_desc *d, const mj_sort_params *p, int32_t route)
{
    const char *ids = p->ids.data + (uint32_t)route / d->top_k * p->ids.stride;
    const double id = mj_load_number(ids, d->id_type, (uint32_t)route % d->top_k);
    return id >= 0 && id < d->experts ? (uint32_t)id : d->experts;
}

moejit_status moejit_reference_sort(const moejit_sort_desc *desc, const moejit_sort_args *args)
{
    moejit_sort_desc d;
    moejit_sort_args a;
    mj_sort_params p;
    MJ_TRY(mj_sort_desc_init(&d, desc));
    MJ_TRY(mj_read_struct(&a, sizeof a, args, "moejit_sort_args"));
    MJ_TRY(mj_sort_params_init(&d, &a, &p));
    if (!p.rows)
        return MOEJIT_OK;

    int32_t counts[MOEJIT_MAX_EXPERTS + 1] = {0}, placed[MOEJIT_MAX_EXPERTS + 1] = {0};
    for (int32_t route = 0; route < p.rows; route++)
        counts[expert_of(&d, &p, route)]++;

    memset(p.octets, 0, (size_t)p.octet_count * sizeof *p.octets);
    mj_octet *octet = p.octets;
    for (int32_t group = 0, start = 0; group <= (int32_t)d.experts; start += counts[group++]) {
        p.starts[group] = start;
        for (int32_t done = 0; done < counts[group]; done += 8)
            *octet++ =
                (mj_octet){group, start + done,
                           (int32_t)mj_min(8, (uint64_t)(counts[group] - done)), counts[group]};
    }
    for (int32_t route = 0; route < p.rows; route++) {
        const uint32_t group = expert_of(&d, &p, route);
        p.routes[p.starts[group] + placed[group]++] = route;
    }
    return MOEJIT_OK;
}
