/* Writing a batch's routing on the host, in the form of each grouping. */
#include "gemm/routing.h"

#include "desc/sorted.h"

#include <moejit/reference.h>

#include <string.h>

void mj_random_routing(int32_t *ids, uint32_t tokens, uint32_t experts, uint32_t top_k)
{
    uint64_t state = 1;
    for (int32_t *chosen = ids; chosen < ids + (size_t)tokens * top_k; chosen += top_k) {
        for (uint32_t slot = 0; slot < top_k;) {
            chosen[slot] = (int32_t)(mj_random(&state) % experts);
            uint32_t same = 0;
            while (chosen[same] != chosen[slot])
                same++;
            slot += same == slot || slot >= experts;
        }
    }
}

mj_routing_layout mj_routing_layout_of(const moejit_gemm_desc *d, uint32_t tokens)
{
    const uint64_t rows = (uint64_t)tokens * d->top_k, indices = mj_round_up(8ul * d->experts, 16);
    const mj_sorted_layout sorted = mj_sorted_layout_of(d->experts, rows);
    mj_routing_layout l = {.sorted_bytes = sorted.bytes,
                           .slots = d->block_rows ? mj_most_positions(d, rows) : 0};
    l.offsets_at = sorted.bytes;
    l.counts_at = l.offsets_at + indices;
    l.routes_at = l.slots ? l.counts_at + indices : sorted.routes_at;
    l.block_experts_at = l.counts_at + indices + 4 * l.slots;
    l.bytes = mj_round_up(l.block_experts_at + 4 * l.slots / mj_or(d->block_rows, 1), 16);
    return l;
}

static void write_blocks(const moejit_gemm_desc *d, int32_t rows, const mj_routing_layout *l,
                         char *routing)
{
    const int32_t *starts = (const int32_t *)routing, *sorted = starts + d->experts + 1;
    int32_t *routes = (int32_t *)(routing + l->routes_at),
            *experts = (int32_t *)(routing + l->block_experts_at);
    int32_t used = 0;
    for (uint32_t group = 0; group <= d->experts; group++) {
        const int32_t end = group < d->experts ? starts[group + 1] : rows;
        for (int32_t position = starts[group]; position < end || used % (int32_t)d->block_rows;
             position++) {
            experts[used / (int32_t)d->block_rows] = group < d->experts ? (int32_t)group : -1;
            routes[used++] = position < end ? sorted[position] : rows;
        }
    }
    memcpy(routing + l->counts_at, &used, sizeof used);
}

moejit_status mj_routing_write(const moejit_gemm_desc *d, uint32_t tokens, const int32_t *ids,
                               char *routing)
{
    const mj_routing_layout l = mj_routing_layout_of(d, tokens);
    const moejit_sort_desc sort = {
        .struct_size = sizeof sort, .experts = d->experts, .top_k = d->top_k};
    const moejit_sort_args args = {.struct_size = sizeof args,
                                   .tokens = tokens,
                                   .ids = ids,
                                   .sorted = routing,
                                   .sorted_bytes = l.sorted_bytes};
    MJ_TRY(moejit_reference_sort(&sort, &args));

    const int32_t *starts = args.sorted;
    const size_t size = mj_type_bytes(d->index_type);
    for (size_t e = 0; e < d->experts; e++) {
        const int64_t offset = starts[e + (d->grouping != MOEJIT_GROUPING_LISTS)],
                      count = starts[e + 1] - starts[e];
        memcpy(routing + l.offsets_at + e * size, &offset, size);
        memcpy(routing + l.counts_at + e * size, &count, size);
    }
    if (d->grouping == MJ_GROUPING_IDS)
        memcpy(routing + l.routes_at, ids, 4ul * tokens * d->top_k);
    if (d->block_rows)
        write_blocks(d, (int32_t)(tokens * d->top_k), &l, routing);
    return MOEJIT_OK;
}

void mj_routing_bind(const moejit_gemm_desc *d, const char *routing, moejit_gemm_args *args)
{
    const mj_grouping *g = &mj_groupings[d->grouping];
    const mj_routing_layout l = mj_routing_layout_of(d, args->tokens);
    args->sorted = d->grouping == MOEJIT_GROUPING_SORTED ? routing : NULL;
    args->offsets = g->reads_offsets ? routing + l.offsets_at : NULL;
    args->counts = g->reads_counts ? routing + l.counts_at : NULL;
    args->routes = g->has_routes && !args->sorted ? (const int32_t *)(routing + l.routes_at) : NULL;
    args->block_experts = l.slots ? (const int32_t *)(routing + l.block_experts_at) : NULL;
    args->route_slots = l.slots;
}
