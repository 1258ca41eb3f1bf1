// The scheduler cuts the groups into numbered tiles.
#pragma once

#include "gemm/groups.cuh"
#include "moe/ids.cuh"

// Tiles are at most TILE_ROWS by TILE_STRIPS. An expert's rows are shared out evenly, in multiples
// of ROW_STEP. Whole warps call it: each lane counts the tiles of its own batch of groups.
template <int TILE_ROWS, int ROW_STEP, int TILE_STRIPS> class GroupScheduler
{
    static constexpr int BATCH = ceil_div(GROUPS, 32), COLUMNS = ceil_div(STRIPS, TILE_STRIPS);

    const Params &p;
    u32 own = 0, through = 0; // row tiles in this lane's batch, and in all batches up to it
    i64 start = 0;            // of this lane's batch, for group_rows()

    static DEV i64 sum_below(i64 size)
    {
        return GROUPING == Grouping::sizes ? warp_prefix_sum(size) - size : 0;
    }

    // Row tiles vary fastest, so that an expert's weights leave DRAM once. Rotating them keeps a
    // persistent block from always drawing the tallest.
    static DEV Tile cut(int expert, Range range, u32 index)
    {
        if (range.count <= TILE_ROWS) // which spares short launches three divisions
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
    DEV explicit GroupScheduler(const Params &params) : p(params)
    {
        if constexpr (ALL_ROWS_REAL)
            return;
#pragma unroll 16
        for (int i = 0; i < BATCH; i++)
            start += size_of(p, lane_id() * BATCH + i);
        i64 next = start = sum_below(start);
#pragma unroll 16
        for (int i = 0; i < BATCH; i++) {
            own += ceil_div(group_rows(p, lane_id() * BATCH + i, next).count, TILE_ROWS);
            next += size_of(p, lane_id() * BATCH + i);
        }
        through = warp_prefix_sum(int(own));
    }

    DEV u32 count() const
    {
        return COLUMNS * (ALL_ROWS_REAL ? EXPERTS * ceil_div(group_rows(p, 0, 0).count, TILE_ROWS)
                                        : __shfl_sync(ALL_LANES, through, 31));
    }

    DEV Tile tile(u32 index) const
    {
        const u32 row_tile = index / COLUMNS;
        if constexpr (ALL_ROWS_REAL) { // every group has as many tiles, so there is no search
            const u32 each = larger(ceil_div(group_rows(p, 0, 0).count, TILE_ROWS), 1);
            const int group = int(EXPERTS > 1 ? row_tile / each : row_tile >= each);
            const Range range = group_rows(p, group, 0);
            return range.count ? cut(group, range, index - group * each * COLUMNS) : Tile{};
        }
        const int batch = __popc(__ballot_sync(ALL_LANES, through <= row_tile));
        if (batch == 32)
            return {};
        u32 before = __shfl_sync(ALL_LANES, through - own, batch);
        i64 next = GROUPING == Grouping::sizes ? __shfl_sync(ALL_LANES, start, batch) : 0;
        for (int group = batch * BATCH; group < GROUPS; group += 32) {
            const i64 size = size_of(p, group + lane_id());
            next += sum_below(size);
            const Range range = group_rows(p, group + lane_id(), next);
            const u32 tiles = ceil_div(range.count, TILE_ROWS),
                      end = before + warp_prefix_sum(int(tiles));
            const int lane = __popc(__ballot_sync(ALL_LANES, end <= row_tile));
            if (lane < 32) {
                const Range found = {__shfl_sync(ALL_LANES, range.first, lane),
                                     __shfl_sync(ALL_LANES, range.count, lane)};
                return cut(group + lane, found,
                           index - __shfl_sync(ALL_LANES, end - tiles, lane) * COLUMNS);
            }
            before = __shfl_sync(ALL_LANES, end, 31);
            next = GROUPING == Grouping::sizes ? __shfl_sync(ALL_LANES, next + size, 31) : 0;
        }
        return {};
    }
};

DEV u32 used_slots(const Params &p)
{
    return clamp(*static_cast<const int *>(p.counts), 0, p.slots);
}

// A block-padded list needs no search: each of its blocks is cut into the same tiles.
template <int TILE_ROWS, int TILE_STRIPS> struct BlockScheduler {
    static constexpr u32 BLOCK_ROWS = larger(MJ_BLOCK_ROWS, 1),
                         PARTS = ceil_div(BLOCK_ROWS, TILE_ROWS);
    static constexpr u32 COLUMNS = ceil_div(STRIPS, TILE_STRIPS);

    const Params &p;

    DEV u32 count() const { return ceil_div(used_slots(p), BLOCK_ROWS) * PARTS * COLUMNS; }

    DEV Tile tile(u32 index) const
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
        return {int(smaller<u32>(p.block_experts[block], EXPERTS)), rows ? int(first) : -1, rows,
                int(index / PARTS % COLUMNS) * TILE_STRIPS};
    }
};

// Gives a tile its part of K.
DEV Tile cut_k(const Params &p, Tile tile, u32 part)
{
    constexpr u32 UNIT = MJ_K_UNIT / K_BLOCK, UNITS = ceil_div(K, MJ_K_UNIT);
    tile.part = int(part);
    if constexpr (GROUPING == Grouping::k_offsets) {
        const Range columns = group_columns(p, tile.expert);
        tile.from = prepared_start(columns, tile.expert) / K_BLOCK;
        tile.to = tile.from + ceil_div(columns.count, K_BLOCK);
    } else {
        tile.from = int(UNITS * part / K_PARTS * UNIT);
        tile.to = smaller(int(UNITS * (part + 1) / K_PARTS * UNIT), K_BLOCKS);
    }
    return tile;
}

// The parts of one tile's K have adjacent numbers.
template <int TILE_ROWS, int ROW_STEP, int TILE_STRIPS> struct Scheduler {
    const Params &p;
    const Either<PADDED_BLOCKS, BlockScheduler<TILE_ROWS, TILE_STRIPS>,
                 GroupScheduler<TILE_ROWS, ROW_STEP, TILE_STRIPS>>
        whole{p};

    DEV Tile tile(u32 index) const
    {
        return cut_k(p, whole.tile(index / K_PARTS), index % K_PARTS);
    }

    // Where so many workers take tiles in turn: the first of the last round, if that would leave
    // half of them idle. Otherwise a number that none reaches.
    DEV u32 first_to_halve(u32 workers) const
    {
        const u32 count = whole.count() * K_PARTS, left = count % workers;
        return 2 * left <= workers ? count - left : ~0u;
    }
};

// One of a tile's PARTS runs of rows, which are multiples of STEP. It may have none.
template <int PARTS, int STEP> DEV Tile part_of_rows(Tile tile, u32 part)
{
    const int each = ceil_div(tile.rows, PARTS * STEP) * STEP;
    const int before = smaller(int(part) * each, tile.rows);
    tile.first += before;
    tile.rows = smaller(each, tile.rows - before);
    return tile;
}

// Calls body(index) for this thread block's tile. Only the device knows how much of a block-padded
// list is in use, so its grid covers the least padding, and the blocks go round again for any more.
// A kernel that can't afford the loop gets a grid that SPANS_LIST instead: see mj_grid.
template <bool SPANS_LIST = false, class Body> DEV void for_each_tile(const Params &p, Body body)
{
    if constexpr (!PADDED_BLOCKS || SPANS_LIST)
        return for_each_cta<MJ_CAPPED>(p.blocks, body);
    ROLLED_FOR (u32 index = blockIdx.x;;) {
        body(index);
        index += gridDim.x;
        const u32 used = ceil_div(used_slots(p), u32(larger(MJ_BLOCK_ROWS, 1)));
        if (u64(index) * p.tile_step >= u64(used) * p.tiles_per_block)
            return;
        __syncthreads(); // the next turn reuses shared memory
    }
}

// For thread blocks that do one tile. The sort has listed the 8-row tiles, which saves decode a
// search.
template <int TILE_ROWS, int ROW_STEP, int TILE_STRIPS>
DEV Tile only_tile(const Params &p, u32 index)
{
    constexpr u32 COLUMNS = ceil_div(STRIPS, TILE_STRIPS);
    if constexpr (UNSORTED) {
        const u32 route = index / K_PARTS / COLUMNS;
        return cut_k(p,
                     {expert_of<EXPERTS, TOP_K>(p.ids, route), int(route), 1,
                      int(index / K_PARTS % COLUMNS) * TILE_STRIPS},
                     index % K_PARTS);
    } else if constexpr (GROUPING == Grouping::sorted && TILE_ROWS == 8) {
        const mj_octet octet = p.octets[index / K_PARTS / COLUMNS];
        const bool sound = u32(octet.group) < GROUPS && u32(octet.first) < u32(p.rows);
        const bool skipped = octet.group < EXPERTS && octet.group_rows < p.min_rows;
        const int rows =
            sound && !skipped ? clamp(octet.rows, 0, smaller(8, p.rows - octet.first)) : 0;
        return cut_k(p,
                     {octet.group, octet.first, rows, int(index / K_PARTS % COLUMNS) * TILE_STRIPS},
                     index % K_PARTS);
    } else {
        return Scheduler<TILE_ROWS, ROW_STEP, TILE_STRIPS>{p}.tile(index);
    }
}
