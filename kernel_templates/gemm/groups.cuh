// Finds which rows, and which columns of K, belong to each expert. Only this file and the scheduler
// know how the groupings are stored.
//
// Every value read from the device is clamped, so bad offsets and routes stay inside the buffers.
#pragma once

#include "gemm/problem.cuh"

// The positions [first, first + rows) of one expert, by the strips from `strip` on.
template <class P> struct alignas(16) Tile {
    int expert, first, rows, strip;
    int from, to, part; // its K blocks and its K part; read the first two through begin() and end()
    int place;          // under MIXED only: see stored()

    // Which of the GEMM's matrices of weights is the expert's.
    DEV int stored() const { return P::MIXED ? place : expert; }

    DEV int begin() const { return P::CUT_K ? from : 0; }
    DEV int end() const { return P::CUT_K ? to : P::K_BLOCKS; }

    // The first column of a K block in the caller's K, which lacks the gaps of prepared_start().
    DEV int column(int k_block) const
    {
        return k_block * P::K_BLOCK - (P::GROUPING == Grouping::k_offsets ? MJ_K_UNIT * expert : 0);
    }

    // In a batched grouping, each expert has an input matrix and an output matrix of its own.
    DEV u32 matrix() const { return P::BATCHED && P::EXPERTS > 1 ? expert : 0; }
    DEV u32 row_in_matrix(const Params<P> &p, int position) const
    {
        return position - matrix() * p.batch_rows;
    }

    // Routes with invalid ids, and experts with no columns of K, get zeros as their output.
    DEV bool is_zero() const
    {
        if (P::GROUPING == Grouping::k_offsets)
            return from == to;
        return (P::GROUPING == Grouping::sorted || P::PADDED_BLOCKS || P::UNSORTED) &&
               expert == P::EXPERTS;
    }

    // A tile with no rows marks the end of the work, unless it lies in a list's padding.
    DEV bool is_padding() const { return P::PADDED_BLOCKS && rows == 0 && first != 0; }
};

// Whether a tile has K block `first + index`, in a loop that takes COUNT of them at a time and has
// already checked `first`. For most indices the answer is known at compile time.
template <int COUNT, class P> DEV bool has_k_block(const Tile<P> &tile, int first, int index)
{
    return (P::CUT_K ? index == 0 : index <= (P::K_BLOCKS - 1) % COUNT) ||
           first + index < tile.end();
}

struct Range {
    int first, count;
};

template <class P> DEV int read_index(const void *array, int i, int most)
{
    using Index = Either<P::INDEX == Type::i64, i64, int>;
    return int(clamp<Index>(static_cast<const Index *>(array)[i], 0, most));
}

// An expert's row count if the grouping gives only sizes, whose prefix sums are then the starts.
// Other groupings need no such sum, and get 0.
template <class P> DEV i64 size_of(const Params<P> &p, int expert)
{
    return P::GROUPING == Grouping::sizes && expert < P::EXPERTS
               ? read_index<P>(p.counts, expert, p.rows)
               : 0;
}

// An expert's rows as the caller states them. `start` is the sum of size_of() over earlier experts.
template <class P> DEV Range stated_rows(const Params<P> &p, int expert, i64 start)
{
    int first, end;
    if constexpr (P::GROUPING == Grouping::sorted) {
        first = read_index<P>(p.offsets, expert, p.rows);
        end = read_index<P>(p.offsets, smaller(expert + 1, P::EXPERTS), p.rows);
        end = expert < P::EXPERTS ? end : p.rows;
    } else if constexpr (P::GROUPING == Grouping::offsets) {
        first = read_index<P>(p.offsets, larger(expert - 1, 0), p.rows);
        first = expert > 0 ? first : 0;
        end = read_index<P>(p.offsets, expert, p.rows);
    } else if constexpr (P::BATCHED) {
        first = expert * p.batch_rows;
        end = first +
              (P::ALL_ROWS_REAL ? p.batch_rows : read_index<P>(p.counts, expert, p.batch_rows));
    } else {
        first = P::GROUPING == Grouping::sizes ? int(smaller<i64>(start, p.rows))
                                               : read_index<P>(p.offsets, expert, p.rows);
        end = first + read_index<P>(p.counts, expert, p.rows - first);
    }
    return {first, end - first};
}

// Under MIXED, the number of an expert's weights, or -1 if the other format's GEMM has them.
template <class P> DEV int place_of(const Params<P> &p, int expert)
{
    const mj_places &places = p.links.places;
    if (!P::MIXED || !places.of_experts || u32(expert) >= P::EXPERTS)
        return expert;
    const int place = places.of_experts[expert] ^ places.flip;
    return u32(place) < places.count ? place : -1;
}

// Whether the GEMM leaves out an expert that has so many rows.
template <class P> DEV bool skips(const Params<P> &p, int expert, int rows)
{
    return rows < (expert < P::EXPERTS ? p.min_rows : 0) || (P::MIXED && place_of(p, expert) < 0);
}

// The rows to compute for an expert, which are none if it is left out. There is no
// branch here, so that the loads of several calls can overlap.
template <class P> DEV Range expert_rows(const Params<P> &p, int expert, i64 start)
{
    const Range range = stated_rows(p, smaller(expert, P::ROW_RANGES - 1), start);
    const bool skipped = expert >= P::ROW_RANGES || skips(p, expert, range.count);
    return {range.first, skipped ? 0 : range.count};
}

// An expert's columns, where offsets cut K. An offset inside a scale block moves down to its start.
template <class P> DEV Range expert_columns(const Params<P> &p, int expert)
{
    const auto cut = [&](int i) {
        const int end = i < 0 ? 0 : read_index<P>(p.offsets, i, p.k);
        return end == p.k ? end : end / P::K_GRAIN * P::K_GRAIN;
    };
    return {cut(expert - 1), larger(cut(expert) - cut(expert - 1), 0)};
}

// Where those columns start in the prepared copy. Each expert adds a gap of MJ_K_UNIT columns, so
// the starts are aligned and the experts never overlap, with no prefix sum of their sizes.
DEV int prepared_start(Range columns, int expert)
{
    return (columns.first / MJ_K_UNIT + expert) * MJ_K_UNIT;
}

// The route at a position, or -1 if a list from the caller holds an invalid number there.
template <class P> DEV int route_at(const Params<P> &p, int position)
{
    if constexpr (!P::HAS_ROUTES)
        return position;
    const int route = p.routes[position];
    return P::SORTED_BY_LAYER || u32(route) < u32(p.rows) ? route : -1;
}

// The row of the caller's input, and of its scales, for a position.
template <class P> DEV u32 source_row(const Params<P> &p, const Tile<P> &tile, int position)
{
    if constexpr (P::INPUT_ORDER == RowOrder::position)
        return tile.row_in_matrix(p, position);
    return u32(larger(route_at(p, position), 0)) /
           (P::INPUT_ORDER == RowOrder::token ? P::TOP_K : 1);
}

// The row of the prepare pass's copy, which is in sorted order. A block-padded list may have more
// positions than the workspace has rows, so its copy is in the order of routes.
template <class P> DEV u32 prepared_row(const Params<P> &p, const Tile<P> &tile, int position)
{
    return P::PADDED_BLOCKS ? u32(larger(route_at(p, position), 0))
                            : tile.row_in_matrix(p, position);
}

template <class P> DEV u32 input_row(const Params<P> &p, const Tile<P> &tile, int position)
{
    return P::PREPARED ? prepared_row(p, tile, position) : source_row(p, tile, position);
}

template <class P> DEV typename P::InputMatrix input_of(const Params<P> &p, const Tile<P> &tile)
{
    return {p.input.data + tile.matrix() * p.input.expert_stride, p.input.stride};
}

// An operand's block scales for one expert. Where the grouping cuts the operand, the caller
// swizzles each expert's scales separately and lays them end to end. Finding them takes a sum over
// the earlier experts, so all lanes of a warp must call this together.
template <class Recipe, bool IS_INPUT, class P> DEV Recipe scales_of(const Params<P> &p, int expert)
{
    constexpr bool CUTS_ROWS = P::GROUPING == Grouping::offsets || P::GROUPING == Grouping::sizes;
    const mj_scales &all = IS_INPUT ? p.input_scales : p.weight_scales;
    Recipe scales = {all, u32(expert) * all.expert_stride};
    if constexpr (Recipe::SWIZZLED && P::GROUPING == Grouping::k_offsets) {
        const auto scale_blocks = [&](int i) {
            return ceil_div(expert_columns(p, i).count, Recipe::BLOCK_K);
        };
        for (int earlier = lane_id(); earlier < expert; earlier += 32)
            scales.origin += mj_swizzled_bytes(all.rows, scale_blocks(earlier));
        scales.origin = warp_sum(scales.origin);
        scales.first_column = expert_columns(p, expert).first / Recipe::BLOCK_K;
        scales.columns = scale_blocks(expert);
    } else if constexpr (Recipe::SWIZZLED && IS_INPUT && CUTS_ROWS) {
        i64 start = 0;
        for (int earlier = lane_id(); earlier < expert; earlier += 32) {
            scales.origin +=
                mj_swizzled_bytes(larger(stated_rows(p, earlier, 0).count, 0), all.columns);
            start += size_of(p, earlier);
        }
        scales.origin = warp_sum(scales.origin);
        scales.first_row = stated_rows(p, expert, warp_sum(start)).first;
    }
    return scales;
}
