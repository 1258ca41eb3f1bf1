/* The sort's arguments, and where the parts of a sorted list lie. */
#pragma once

#include "moe/sorted.h"
#include "util/error.h"
#include "util/numbers.h"

#include <moejit/sort.h>

enum { MJ_SORT_SEGMENT_ROWS = 8192, MJ_SORT_MOST_SEGMENTS = 64 };

/* The most tiles that `rows` rows can make, however they are divided among `groups` experts. */
static inline uint64_t mj_most_tiles(uint64_t rows, uint64_t groups, uint64_t tile_rows)
{
    const uint64_t filled = mj_min(rows, groups);
    return filled + (rows - filled) / tile_rows;
}

typedef struct mj_sorted_layout {
    uint64_t routes_at, octets_at, segment_counts_at, bytes;
    uint32_t octets, segments;
} mj_sorted_layout;

static inline mj_sorted_layout mj_sorted_layout_of(uint32_t experts, uint64_t rows)
{
    const uint64_t groups = experts + 1ul;
    mj_sorted_layout l = {
        .routes_at = 4 * groups,
        .octets_at = mj_round_up(4 * (groups + rows), sizeof(mj_octet)),
        .octets = (uint32_t)mj_most_tiles(rows, groups, 8),
        .segments =
            (uint32_t)mj_min(mj_ceil_div(rows, MJ_SORT_SEGMENT_ROWS), MJ_SORT_MOST_SEGMENTS),
    };
    l.segment_counts_at = l.octets_at + sizeof(mj_octet) * l.octets;
    l.bytes = l.segment_counts_at + (l.segments > 1 ? mj_round_up(4 * groups * l.segments, 16) : 0);
    return l;
}

/* Checks that every op with routes makes. */
moejit_status mj_resolve_routing(uint32_t experts, uint32_t *top_k);
moejit_status mj_count_routes(uint32_t tokens, uint32_t top_k, int32_t *rows);

/* The GPU's sort and the reference share these, so both accept the same calls. */
moejit_status mj_sort_desc_init(moejit_sort_desc *resolved, const moejit_sort_desc *desc);
moejit_status mj_sort_params_init(const moejit_sort_desc *resolved, const moejit_sort_args *args,
                                  mj_sort_params *params);

/* Builds the sort's parameters without checks, for a layer, which has made its own. */
mj_sort_params mj_sort_params_of(mj_ids ids, uint32_t experts, int32_t rows, char *sorted);
