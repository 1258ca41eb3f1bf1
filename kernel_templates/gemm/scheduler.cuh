// The tile scheduler: it cuts the experts' rows into numbered tiles, and finds a tile by its
// number.
#pragma once

#include "gemm/slots.cuh"

// Tiles are at most TILE_ROWS by TILE_STRIPS. An expert's rows are divided evenly among its tiles,
// in multiples of ROW_STEP. All lanes of a warp must call it together, because each lane counts the
// tiles of its own batch of experts.
template <class P, int TILE_ROWS, int ROW_STEP, int TILE_STRIPS> class ExpertScheduler
{
    static constexpr int BATCH = ceil_div(P::ROW_RANGES, 32),
                         COLUMNS = ceil_div(P::STRIPS, TILE_STRIPS);

    const Params<P> &p;
    u32 own = 0, through = 0; // row tiles in this lane's batch, and in all batches up to it
    i64 start = 0;            // of this lane's batch, for expert_rows()

    static DEV i64 sum_below(i64 size)
    {
        return P::GROUPING == Grouping::sizes ? warp_prefix_sum(size) - size : 0;
    }

    // Tiles that read the same weights have adjacent numbers, so that an expert's weights come from
    // DRAM only once. Their order rotates, so that a persistent CTA does not always get the
    // tallest.
    static DEV Tile<P> cut(int expert, Range range, u32 index)
    {
        if (range.count <= TILE_ROWS) // This saves short launches three divisions.
            return {expert, range.first, range.count, int(index) * TILE_STRIPS};
        const u32 tiles = ceil_div(range.count, TILE_ROWS), column = index / tiles;
        const u32 steps = ceil_div(range.count, ROW_STEP), each = steps / tiles,
                  extra = steps % tiles;
        const u32 which = (index + column + expert) % tiles;
        const int done = int(which * each + smaller(which, extra)) * ROW_STEP;
        const int rows = smaller(int(each + (which < extra)) * ROW_STEP, range.count - done);
        return {expert, range.first + done, rows, int(column) * TILE_STRIPS};
    }

  public:
    DEV explicit ExpertScheduler(const Params<P> &params) : p(params)
    {
        if constexpr (P::ALL_ROWS_REAL)
            return;
#pragma unroll 16
        for (int i = 0; i < BATCH; i++)
            start += size_of(p, lane_id() * BATCH + i);
        i64 next = start = sum_below(start);
#pragma unroll 16
        for (int i = 0; i < BATCH; i++) {
            own += ceil_div(expert_rows(p, lane_id() * BATCH + i, next).count, TILE_ROWS);
            next += size_of(p, lane_id() * BATCH + i);
        }
        through = warp_prefix_sum(int(own));
    }

    DEV u32 count() const
    {
        return COLUMNS * (P::ALL_ROWS_REAL
                              ? P::EXPERTS * ceil_div(expert_rows(p, 0, 0).count, TILE_ROWS)
                              : __shfl_sync(ALL_LANES, through, 31));
    }

    DEV Tile<P> tile(u32 index) const
    {
        const u32 row_tile = index / COLUMNS;
        if constexpr (P::ALL_ROWS_REAL) { // All experts have as many tiles, so skip the search.
            const u32 each = larger(ceil_div(expert_rows(p, 0, 0).count, TILE_ROWS), 1);
            const int expert = int(P::EXPERTS > 1 ? row_tile / each : row_tile >= each);
            const Range range = expert_rows(p, expert, 0);
            return range.count ? cut(expert, range, index - expert * each * COLUMNS) : Tile<P>{};
        }
        const int batch = __popc(__ballot_sync(ALL_LANES, through <= row_tile));
        if (batch == 32)
            return {};
        u32 before = __shfl_sync(ALL_LANES, through - own, batch);
        i64 next = P::GROUPING == Grouping::sizes ? __shfl_sync(ALL_LANES, start, batch) : 0;
        for (int expert = batch * BATCH; expert < P::ROW_RANGES; expert += 32) {
            const i64 size = size_of(p, expert + lane_id());
            next += sum_below(size);
            const Range range = expert_rows(p, expert + lane_id(), next);
            const u32 tiles = ceil_div(range.count, TILE_ROWS),
                      end = before + warp_prefix_sum(int(tiles));
            const int lane = __popc(__ballot_sync(ALL_LANES, end <= row_tile));
            if (lane < 32) {
                const Range found = {__shfl_sync(ALL_LANES, range.first, lane),
                                     __shfl_sync(ALL_LANES, range.count, lane)};
                return cut(expert + lane, found,
                           index - __shfl_sync(ALL_LANES, end - tiles, lane) * COLUMNS);
            }
            before = __shfl_sync(ALL_LANES, end, 31);
            next = P::GROUPING == Grouping::sizes ? __shfl_sync(ALL_LANES, next + size, 31) : 0;
        }
        return {};
    }
};

template <class P> DEV u32 used_slots(const Params<P> &p)
{
    return clamp(*static_cast<const int *>(p.counts), 0, p.slots);
}

// A block-padded list needs no search, because each of its blocks is cut into the same tiles.
template <class P, int TILE_ROWS, int TILE_STRIPS> struct BlockScheduler {
    static constexpr u32 BLOCK_ROWS = larger(P::BLOCK_ROWS, 1),
                         PARTS = ceil_div(BLOCK_ROWS, TILE_ROWS);
    static constexpr u32 COLUMNS = ceil_div(P::STRIPS, TILE_STRIPS);

    const Params<P> &p;

    DEV u32 count() const { return ceil_div(used_slots(p), BLOCK_ROWS) * PARTS * COLUMNS; }

    DEV Tile<P> tile(u32 index) const
    {
        const u32 used = used_slots(p);
        const u32 block = index / (PARTS * COLUMNS),
                  first = block * BLOCK_ROWS + index % PARTS * TILE_ROWS;
        if (block * BLOCK_ROWS >= used)
            return {};
        const u32 end = smaller(smaller(first + TILE_ROWS, (block + 1) * BLOCK_ROWS), used);
        int rows = 0;
        UNROLLED_FOR (int base = 0; base < TILE_ROWS; base += 32) {
            const u32 position = first + base + lane_id();
            const u32 real =
                __ballot_sync(ALL_LANES, position < end && route_at(p, int(position)) >= 0);
            rows = real ? base + 32 - __clz(int(real)) : rows;
        }
        return {int(smaller<u32>(p.block_experts[block], P::EXPERTS)), rows ? int(first) : -1, rows,
                int(index / PARTS % COLUMNS) * TILE_STRIPS};
    }
};

// Gives a tile its part of K, and the place of its weights.
template <class P> DEV Tile<P> cut_k(const Params<P> &p, Tile<P> tile, u32 part)
{
    constexpr u32 UNIT = MJ_K_UNIT / P::K_BLOCK, UNITS = ceil_div(P::K, MJ_K_UNIT);
    tile.part = int(part);
    if constexpr (P::MIXED)
        tile.place = larger(place_of(p, tile.expert), 0);
    if constexpr (P::GROUPING == Grouping::k_offsets) {
        const Range columns = expert_columns(p, tile.expert);
        tile.from = prepared_start(columns, tile.expert) / P::K_BLOCK;
        tile.to = tile.from + ceil_div(columns.count, P::K_BLOCK);
    } else {
        tile.from = int(UNITS * part / P::K_PARTS * UNIT);
        tile.to = smaller(int(UNITS * (part + 1) / P::K_PARTS * UNIT), P::K_BLOCKS);
    }
    return tile;
}

// The scheduler for any grouping. The K parts of one tile have adjacent numbers.
template <class P, int TILE_ROWS, int ROW_STEP, int TILE_STRIPS> struct Scheduler {
    const Params<P> &p;
    const Either<P::PADDED_BLOCKS, BlockScheduler<P, TILE_ROWS, TILE_STRIPS>,
                 ExpertScheduler<P, TILE_ROWS, ROW_STEP, TILE_STRIPS>>
        whole{p};

    DEV Tile<P> tile(u32 index) const
    {
        return cut_k(p, whole.tile(index / P::K_PARTS), index % P::K_PARTS);
    }

    DEV u32 count() const { return whole.count() * P::K_PARTS; }

    // For `workers` CTAs or clusters that take tiles in turn. If the last wave would leave at least
    // half of them idle, returns its first tile. Otherwise returns a number that no tile has.
    DEV u32 first_to_halve(u32 workers) const
    {
        const u32 left = count() % workers;
        return 2 * left <= workers ? count() - left : ~0u;
    }
};

// Cuts a tile's rows into PARTS pieces at multiples of STEP, and returns one. It may be empty.
template <int PARTS, int STEP, class P> DEV Tile<P> part_of_rows(Tile<P> tile, u32 part)
{
    const int each = ceil_div(tile.rows, PARTS * STEP) * STEP;
    const int before = smaller(int(part) * each, tile.rows);
    tile.first += before;
    tile.rows = smaller(each, tile.rows - before);
    return tile;
}

// Calls body(index) for each of this CTA's tiles, which is usually one. Only the device knows how
// much of a block-padded list is in use. So the host sizes the grid for the least padding, and the
// CTAs loop if there is more. A kernel that cannot afford that loop sets SPANS_LIST, and gets a
// grid for the whole list: see mj_grid.
template <bool SPANS_LIST = false, class P, class Body>
DEV void for_each_tile(const Params<P> &p, Body body)
{
    if constexpr (!P::PADDED_BLOCKS || SPANS_LIST)
        return for_each_cta<P::CAPPED>(p.blocks, body);
    ROLLED_FOR (u32 index = blockIdx.x;;) {
        body(index);
        index += gridDim.x;
        const u32 used = ceil_div(used_slots(p), u32(larger(P::BLOCK_ROWS, 1)));
        if (u64(index) * p.tile_step >= u64(used) * p.tiles_per_block)
            return;
        __syncthreads(); // The next tile reuses smem.
    }
}

// Finds a tile for a CTA that is not persistent. The sort lists the 8-row tiles, so that kernels
// for a few tokens find theirs with one load instead of a search.
template <int TILE_ROWS, int ROW_STEP, int TILE_STRIPS, class P>
DEV Tile<P> only_tile(const Params<P> &p, u32 index)
{
    constexpr u32 COLUMNS = ceil_div(P::STRIPS, TILE_STRIPS);
    if constexpr (P::UNSORTED) {
        const u32 route = index / P::K_PARTS / COLUMNS;
        return cut_k(
            p,
            {expert_at(p, route), int(route), 1, int(index / P::K_PARTS % COLUMNS) * TILE_STRIPS},
            index % P::K_PARTS);
    } else if constexpr (P::GROUPING == Grouping::sorted && TILE_ROWS == 8) {
        const mj_octet octet = p.octets[index / P::K_PARTS / COLUMNS];
        const bool sound = u32(octet.group) < P::ROW_RANGES && u32(octet.first) < u32(p.rows);
        const bool skipped = octet.group < P::EXPERTS && skips(p, octet.group, octet.group_rows);
        const int rows =
            sound && !skipped ? clamp(octet.rows, 0, smaller(8, p.rows - octet.first)) : 0;
        return cut_k(
            p, {octet.group, octet.first, rows, int(index / P::K_PARTS % COLUMNS) * TILE_STRIPS},
            index % P::K_PARTS);
    } else {
        return Scheduler<P, TILE_ROWS, ROW_STEP, TILE_STRIPS>{p}.tile(index);
    }
}
