// The scheduler: the only part that knows groupings. It cuts the work into numbered tiles.
//
// Whatever it reads from the device is clamped, so bad offsets and routes stay inside the buffers.
#pragma once

#include "gemm/problem.cuh"

constexpr bool PADDED_BLOCKS = GROUPING == Grouping::blocks;
constexpr bool HAS_ROUTES =
    GROUPING == Grouping::sorted || GROUPING == Grouping::lists || PADDED_BLOCKS;

// Rows [first, first + rows) of the sorted order, times strips from `strip` on.
struct alignas(16) Tile {
    int expert, first, rows, strip;

    // Routes with invalid ids have no weights, and get zeros.
    DEV bool unrouted() const
    {
        return (GROUPING == Grouping::sorted || PADDED_BLOCKS) && expert == EXPERTS;
    }

    // A tile of no rows is past the last one, unless it is padding.
    DEV bool is_padding() const { return PADDED_BLOCKS && rows == 0 && first != 0; }
};

constexpr int GROUPS = EXPERTS + (GROUPING == Grouping::sorted);

struct Range {
    int first, rows;
};

DEV int read_index(const Params &p, const void *array, int i)
{
    using Index = Either<Type::MJ_INDEX == Type::i64, i64, int>;
    return int(clamp<Index>(static_cast<const Index *>(array)[i], 0, p.rows));
}

// What a group adds to the start of the next, where only sizes are given.
DEV i64 size_of(const Params &p, int group)
{
    return GROUPING == Grouping::sizes && group < EXPERTS ? read_index(p, p.counts, group) : 0;
}

// `start` is the sum of size_of() over the groups before.
DEV Range group_rows(const Params &p, int group, i64 start)
{
    if (group >= GROUPS)
        return {0, 0};
    int first, end;
    if constexpr (GROUPING == Grouping::sorted) {
        first = read_index(p, p.offsets, group);
        end = group < EXPERTS ? read_index(p, p.offsets, group + 1) : p.rows;
    } else if constexpr (GROUPING == Grouping::offsets) {
        first = group > 0 ? read_index(p, p.offsets, group - 1) : 0;
        end = read_index(p, p.offsets, group);
    } else if constexpr (GROUPING == Grouping::batched || GROUPING == Grouping::capacity) {
        const int capacity = int(u32(p.rows) / EXPERTS);
        first = group * capacity;
        end = first + (GROUPING == Grouping::batched
                           ? capacity
                           : smaller(read_index(p, p.counts, group), capacity));
    } else {
        first = GROUPING == Grouping::sizes ? int(smaller<i64>(start, p.rows))
                                            : read_index(p, p.offsets, group);
        end = first + smaller(read_index(p, p.counts, group), p.rows - first);
    }
    return {first, end - first < (group < EXPERTS ? p.min_rows : 0) ? 0 : end - first};
}

// The route at a sorted position, or -1 if the list holds nonsense there.
DEV int route_at(const Params &p, int position)
{
    if constexpr (!HAS_ROUTES)
        return position;
    const int route = p.routes[position];
    return u32(route) < u32(p.rows) ? route : -1;
}

DEV const char *input_row(const Params &p, int position)
{
    u32 row = position;
    if constexpr (INPUT_ORDER != RowOrder::position)
        row = u32(larger(route_at(p, position), 0)) / (INPUT_ORDER == RowOrder::token ? TOP_K : 1);
    return p.input + row * p.input_stride;
}

// Tiles are at most TILE_ROWS by TILE_STRIPS. An expert's rows are shared out evenly, in multiples
// of ROW_STEP. Whole warps call it: each lane counts the tiles of its own batch of groups.
template <int TILE_ROWS, int ROW_STEP, int TILE_STRIPS> class GroupScheduler
{
    static constexpr int BATCH = ceil_div(GROUPS, 32), COLUMNS = ceil_div(STRIPS, TILE_STRIPS);

    const Params &p;
    u32 own = 0, through; // row tiles in this lane's batch, and in all batches up to it
    i64 start = 0;        // of this lane's batch, for group_rows()

    static DEV i64 sum_below(i64 size)
    {
        return GROUPING == Grouping::sizes ? warp_prefix_sum(size) - size : 0;
    }

    // Row tiles vary fastest, so that an expert's weights leave DRAM once. Rotating them keeps a
    // persistent block from always drawing the tallest.
    static DEV Tile cut(int expert, Range range, u32 index)
    {
        const u32 tiles = ceil_div(range.rows, TILE_ROWS), column = index / tiles;
        const u32 steps = ceil_div(range.rows, ROW_STEP), each = steps / tiles,
                  extra = steps % tiles;
        const u32 which = (index + column + expert) % tiles;
        const int done = int(which * each + smaller(which, extra)) * ROW_STEP;
        const int rows = smaller(int(each + (which < extra)) * ROW_STEP, range.rows - done);
        return {expert, range.first + done, rows, int(column) * TILE_STRIPS};
    }

  public:
    DEV explicit GroupScheduler(const Params &params) : p(params)
    {
#pragma unroll 16
        for (int i = 0; i < BATCH; i++)
            start += size_of(p, lane_id() * BATCH + i);
        i64 next = start = sum_below(start);
#pragma unroll 16
        for (int i = 0; i < BATCH; i++) {
            own += ceil_div(group_rows(p, lane_id() * BATCH + i, next).rows, TILE_ROWS);
            next += size_of(p, lane_id() * BATCH + i);
        }
        through = warp_prefix_sum(int(own));
    }

    DEV Tile tile(u32 index) const
    {
        const u32 row_tile = index / COLUMNS;
        const int batch = __popc(__ballot_sync(ALL_LANES, through <= row_tile));
        if (batch == 32)
            return {};
        u32 before = __shfl_sync(ALL_LANES, through - own, batch);
        i64 next = GROUPING == Grouping::sizes ? __shfl_sync(ALL_LANES, start, batch) : 0;
        for (int group = batch * BATCH; group < GROUPS; group += 32) {
            const i64 size = size_of(p, group + lane_id());
            next += sum_below(size);
            const Range range = group_rows(p, group + lane_id(), next);
            const u32 tiles = ceil_div(range.rows, TILE_ROWS),
                      end = before + warp_prefix_sum(int(tiles));
            const int lane = __popc(__ballot_sync(ALL_LANES, end <= row_tile));
            if (lane < 32) {
                const Range found = {__shfl_sync(ALL_LANES, range.first, lane),
                                     __shfl_sync(ALL_LANES, range.rows, lane)};
                return cut(group + lane, found,
                           index - __shfl_sync(ALL_LANES, end - tiles, lane) * COLUMNS);
            }
            before = __shfl_sync(ALL_LANES, end, 31);
            next = GROUPING == Grouping::sizes ? __shfl_sync(ALL_LANES, next + size, 31) : 0;
        }
        return {};
    }
};

// A block-padded list needs no search: each of its blocks is cut into the same tiles.
template <int TILE_ROWS, int TILE_STRIPS> struct BlockScheduler {
    static constexpr u32 BLOCK_ROWS = larger(MJ_BLOCK_ROWS, 1),
                         PARTS = ceil_div(BLOCK_ROWS, TILE_ROWS);
    static constexpr u32 COLUMNS = ceil_div(STRIPS, TILE_STRIPS);

    const Params &p;

    DEV Tile tile(u32 index) const
    {
        const u32 used = clamp(*static_cast<const int *>(p.counts), 0, p.slots);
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

template <int TILE_ROWS, int ROW_STEP, int TILE_STRIPS>
using Scheduler = Either<PADDED_BLOCKS, BlockScheduler<TILE_ROWS, TILE_STRIPS>,
                         GroupScheduler<TILE_ROWS, ROW_STEP, TILE_STRIPS>>;

// For thread blocks that do one tile. The sort has listed the 8-row tiles, which saves decode a
// search.
template <int TILE_ROWS, int ROW_STEP, int TILE_STRIPS>
DEV Tile only_tile(const Params &p, u32 index)
{
    if constexpr (GROUPING == Grouping::sorted && TILE_ROWS == 8) {
        constexpr u32 COLUMNS = ceil_div(STRIPS, TILE_STRIPS);
        const mj_octet octet = p.octets[index / COLUMNS];
        const bool sound = u32(octet.group) < GROUPS && u32(octet.first) < u32(p.rows);
        const bool skipped = octet.group < EXPERTS && octet.group_rows < p.min_rows;
        const int rows =
            sound && !skipped ? clamp(octet.rows, 0, smaller(8, p.rows - octet.first)) : 0;
        return {octet.group, octet.first, rows, int(index % COLUMNS) * TILE_STRIPS};
    } else {
        return Scheduler<TILE_ROWS, ROW_STEP, TILE_STRIPS>{p}.tile(index);
    }
}
