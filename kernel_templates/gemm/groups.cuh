// Which rows, and which columns of K, belong to each expert: the only part that knows groupings.
//
// Whatever it reads from the device is clamped, so bad offsets and routes stay inside the buffers.
#pragma once

#include "gemm/problem.cuh"

constexpr bool PADDED_BLOCKS = GROUPING == Grouping::blocks;
constexpr bool HAS_ROUTES =
    GROUPING == Grouping::sorted || GROUPING == Grouping::lists || PADDED_BLOCKS;
// A few routes need no sort: each is a tile, and its own position.
constexpr bool UNSORTED = GROUPING == Grouping::ids;
constexpr bool ALL_ROWS_REAL = GROUPING == Grouping::batched || GROUPING == Grouping::k_offsets;
constexpr bool BATCHED = ALL_ROWS_REAL || GROUPING == Grouping::capacity;

// Each tile's K is done in so many parts. Otherwise its range of chunks is a constant.
constexpr int K_PARTS = MJ_K_PARTS;
constexpr bool CUT_K = K_PARTS > 1 || GROUPING == Grouping::k_offsets;

// Rows [first, first + rows) of the sorted order, times strips from `strip` on.
struct alignas(16) Tile {
    int expert, first, rows, strip;
    int from, to, part;

    // Its chunks.
    DEV int begin() const { return CUT_K ? from : 0; }
    DEV int end() const { return CUT_K ? to : K_BLOCKS; }

    // Whether chunk `index` of a run of COUNT exists, given that the run's first one does.
    template <int COUNT> DEV bool has_k_block(int run, int index) const
    {
        return (CUT_K ? index == 0 : index <= (K_BLOCKS - 1) % COUNT) || run + index < end();
    }

    // Where a chunk begins in the caller's K.
    DEV int column(int k_block) const
    {
        return k_block * K_BLOCK - (GROUPING == Grouping::k_offsets ? MJ_K_UNIT * expert : 0);
    }

    // Each expert has a matrix of its own where the grouping is batched.
    DEV u32 matrix() const { return BATCHED && EXPERTS > 1 ? expert : 0; }
    DEV u32 row_in_matrix(const Params &p, int position) const
    {
        return position - matrix() * p.batch_rows;
    }

    // Routes with invalid ids, and groups with no K, get zeros.
    DEV bool is_zero() const
    {
        if (GROUPING == Grouping::k_offsets)
            return from == to;
        return (GROUPING == Grouping::sorted || PADDED_BLOCKS || UNSORTED) && expert == EXPERTS;
    }

    // A tile of no rows is past the last one, unless it is padding.
    DEV bool is_padding() const { return PADDED_BLOCKS && rows == 0 && first != 0; }
};

constexpr int GROUPS = EXPERTS + (GROUPING == Grouping::sorted);

struct Range {
    int first, count;
};

DEV int read_index(const void *array, int i, int most)
{
    using Index = Either<Type::MJ_INDEX == Type::i64, i64, int>;
    return int(clamp<Index>(static_cast<const Index *>(array)[i], 0, most));
}

// What a group adds to the start of the next, where only sizes are given.
DEV i64 size_of(const Params &p, int group)
{
    return GROUPING == Grouping::sizes && group < EXPERTS ? read_index(p.counts, group, p.rows) : 0;
}

// `start` is the sum of size_of() over the groups before.
DEV Range stated_rows(const Params &p, int group, i64 start)
{
    int first, end;
    if constexpr (GROUPING == Grouping::sorted) {
        first = read_index(p.offsets, group, p.rows);
        end = read_index(p.offsets, smaller(group + 1, EXPERTS), p.rows);
        end = group < EXPERTS ? end : p.rows;
    } else if constexpr (GROUPING == Grouping::offsets) {
        first = read_index(p.offsets, larger(group - 1, 0), p.rows);
        first = group > 0 ? first : 0;
        end = read_index(p.offsets, group, p.rows);
    } else if constexpr (BATCHED) {
        first = group * p.batch_rows;
        end = first + (ALL_ROWS_REAL ? p.batch_rows : read_index(p.counts, group, p.batch_rows));
    } else {
        first = GROUPING == Grouping::sizes ? int(smaller<i64>(start, p.rows))
                                            : read_index(p.offsets, group, p.rows);
        end = first + read_index(p.counts, group, p.rows - first);
    }
    return {first, end - first};
}

// The rows that are to be computed. With no branch, the loads of several calls overlap.
DEV Range group_rows(const Params &p, int group, i64 start)
{
    const Range range = stated_rows(p, smaller(group, GROUPS - 1), start);
    const bool skipped = group >= GROUPS || range.count < (group < EXPERTS ? p.min_rows : 0);
    return {range.first, skipped ? 0 : range.count};
}

// Where offsets cut K. A cut inside a block of scales moves down to the block's start.
DEV Range group_columns(const Params &p, int group)
{
    const auto cut = [&](int i) {
        const int end = i < 0 ? 0 : read_index(p.offsets, i, p.k);
        return end == p.k ? end : end / MJ_K_GRAIN * MJ_K_GRAIN;
    };
    return {cut(group - 1), larger(cut(group) - cut(group - 1), 0)};
}

// One spare unit for each group keeps the groups apart in the workspace, with no sum of sizes.
DEV int prepared_start(Range columns, int group)
{
    return (columns.first / MJ_K_UNIT + group) * MJ_K_UNIT;
}

// The route at a sorted position, or -1 if the list holds nonsense there.
DEV int route_at(const Params &p, int position)
{
    if constexpr (!HAS_ROUTES)
        return position;
    const int route = p.routes[position];
    return u32(route) < u32(p.rows) ? route : -1;
}

// The row of the caller's input, and of its scales, for a position.
DEV u32 source_row(const Params &p, const Tile &tile, int position)
{
    if constexpr (INPUT_ORDER == RowOrder::position)
        return tile.row_in_matrix(p, position);
    return u32(larger(route_at(p, position), 0)) / (INPUT_ORDER == RowOrder::token ? TOP_K : 1);
}

// The row of the prepare step's copy, which is in sorted order. A block-padded list may have more
// positions than the workspace has rows, so its copy is by route.
DEV u32 prepared_row(const Params &p, const Tile &tile, int position)
{
    return PADDED_BLOCKS ? u32(larger(route_at(p, position), 0)) : tile.row_in_matrix(p, position);
}

DEV u32 input_row(const Params &p, const Tile &tile, int position)
{
    return MJ_PREPARED ? prepared_row(p, tile, position) : source_row(p, tile, position);
}

DEV InputMatrix input_of(const Params &p, const Tile &tile)
{
    return {p.input.data + tile.matrix() * p.input.expert_stride, p.input.stride};
}

// An operand's block scales for one expert. Where the grouping cuts the operand, each group's are
// swizzled apart and laid end to end, so whole warps call this to add up those before.
template <class Recipe, bool IS_INPUT> DEV Recipe scales_of(const Params &p, int expert)
{
    constexpr bool CUTS_ROWS = GROUPING == Grouping::offsets || GROUPING == Grouping::sizes;
    const mj_scales &all = IS_INPUT ? p.input_scales : p.weight_scales;
    Recipe scales = {all, u32(expert) * all.expert_stride};
    if constexpr (Recipe::SWIZZLED && GROUPING == Grouping::k_offsets) {
        const auto blocks = [&](int i) {
            return ceil_div(group_columns(p, i).count, Recipe::BLOCK_K);
        };
        for (int group = lane_id(); group < expert; group += 32)
            scales.origin += mj_swizzled_bytes(all.rows, blocks(group));
        scales.origin = warp_sum(scales.origin);
        scales.first_column = group_columns(p, expert).first / Recipe::BLOCK_K;
        scales.columns = blocks(expert);
    } else if constexpr (Recipe::SWIZZLED && IS_INPUT && CUTS_ROWS) {
        i64 start = 0;
        for (int group = lane_id(); group < expert; group += 32) {
            scales.origin +=
                mj_swizzled_bytes(larger(stated_rows(p, group, 0).count, 0), all.columns);
            start += size_of(p, group);
        }
        scales.origin = warp_sum(scales.origin);
        scales.first_row = stated_rows(p, expert, warp_sum(start)).first;
    }
    return scales;
}
