// The hopper family's knobs, its shared memory, and the ring that producers and consumers walk.
#pragma once

#include "gemm/epilogue/cluster_sum.cuh"
#include "gemm/epilogue/epilogue.cuh"
#include "gemm/operands/input.cuh"
#include "gemm/operands/row_scales.cuh"
#include "ptx/pdl.cuh"
#include "ptx/tma.cuh"

constexpr int ROWS = MJ_ROWS, ROW_STEP = MJ_STEP, CONSUMERS = MJ_CONSUMERS;
constexpr int STAGES = MJ_STAGES, STAGE_CHUNKS = MJ_DEPTH, TILE_STRIPS = 4 * CONSUMERS;

// wgmma reads weights from shared memory itself if they need no decoding. They may then be its B
// operand, and the rows A.
constexpr bool DIRECT = MJ_DIRECT, FLIPPED = MJ_FLIPPED;

// A cluster's blocks share out either a tile's rows, with one copy of its weights, or its K.
constexpr int SHARE = MJ_SHARE, SPLIT = MJ_SPLIT, CLUSTER = SHARE * SPLIT;

static_assert(STAGES >= 2, "one stage loads while another is multiplied");
static_assert(!(SCALE_SUMS && HAS_OFFSET), "wgmma is not given the rows' sums");

// The boxes of the host's tensor maps, in rows or features; 0 where there is no map.
constexpr int WEIGHT_BOX = MJ_WEIGHT_BOX, INPUT_BOX = MJ_INPUT_BOX, OUTPUT_BOX = MJ_OUTPUT_BOX;
constexpr int OUTPUT_LINE = MJ_OUTPUT_LINE;   // a box's bytes in each row
constexpr int OUTPUT_SLOTS = MJ_OUTPUT_SLOTS; // boxes that a warp may have on their way out

using Maxima = RowMaxima<ROWS, TILE_STRIPS>;
using Parts = ClusterSum<SPLIT, ROWS>;
using Maps = mj_mapped_params;

// One warp drives the copy engine. Where rows are gathered, three others do that and stage any
// scales, and it relays their work, since its fence would stall a consumer until all its loads
// land.
constexpr bool RELAYS = !INPUT_BOX;
constexpr int PRODUCERS = RELAYS ? 96 : InputScales::HAS_BLOCKS ? 128 : 32;

using Rows = StagedRows<ROWS, 128>;

#if MJ_FLIPPED
#include "gemm/families/hopper/flipped_scales.cuh"
using Scaling = FlippedScales<ROWS, PRODUCERS, CONSUMERS>;
#else
using Scaling = RowScales<ROWS, PRODUCERS>;
#endif

constexpr int ARRIVALS = 1 + RELAYS + (Scaling::ANY ? PRODUCERS : 0);

// Parts that swizzles need aligned come first. Those that are not used take no room.
struct Shared {
    char rows[STAGES][STAGE_CHUNKS * Rows::CHUNK_BYTES];
    char weights[STAGES][TILE_STRIPS * Weights::stage_bytes(STAGE_CHUNKS)];
    char optional[MJ_OPTIONAL_BYTES + 8];
    Barrier parts_landed;
    Tile tiles[STAGES]; // which tile a stage begins, so that consumers never wait on the scheduler
    Barrier gathered[STAGES], full[STAGES], empty[STAGES];

    static constexpr int SLOT_BYTES = OUTPUT_BOX * OUTPUT_LINE;
    static constexpr int MAXIMA_AT = TILE_STRIPS * OUTPUT_SLOTS * SLOT_BYTES;
    static constexpr int PARTS_AT = MAXIMA_AT + Maxima::SIZE;
    static constexpr int SCALES_AT = PARTS_AT + ceil_div(TILE_STRIPS, SPLIT) * Parts::INBOX_BYTES;
    static_assert(SCALES_AT + STAGES * STAGE_CHUNKS * Scaling::CHUNK_BYTES == MJ_OPTIONAL_BYTES);

    DEV char *output(int warp, int slot)
    {
        return optional + (warp * OUTPUT_SLOTS + slot) * SLOT_BYTES;
    }

    DEV Maxima maxima(int strip) { return {optional + MAXIMA_AT, strip}; }

    // Another block's sums for a strip that this one finishes.
    DEV char *inbox(int warp) { return optional + PARTS_AT + warp / SPLIT * Parts::INBOX_BYTES; }

    DEV char *scales(int stage, int index)
    {
        return optional + SCALES_AT + (stage * STAGE_CHUNKS + index) * Scaling::CHUNK_BYTES;
    }
};

struct Ring {
    Shared &shared;
    int stage = 0, parity = 0;

    DEV Barrier &gathered() const { return shared.gathered[stage]; }
    DEV Barrier &full() const { return shared.full[stage]; }
    DEV Barrier &empty() const { return shared.empty[stage]; }

    DEV void advance()
    {
        if (++stage == STAGES) {
            stage = 0;
            parity ^= 1;
        }
    }

    // A consumer warp is done with a stage, which every block that shares the weights writes to.
    DEV void release(int which) const
    {
        __syncwarp();
        if (SHARE > 1 && lane_id() < SHARE)
            shared.empty[which].arrive_in(lane_id());
        else if (SHARE == 1 && lane_id() == 0)
            shared.empty[which].arrive();
    }
};

// Consumers make the barriers while producers find their first tile. Then every thread meets.
DEV void meet()
{
    if constexpr (CLUSTER > 1)
        greet_cluster();
    sync_first_threads<MJ_THREADS>();
}

// The rows of a tile that sends the consumers home.
constexpr int NO_MORE = -1;
