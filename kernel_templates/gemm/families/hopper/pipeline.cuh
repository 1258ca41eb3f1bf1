// The hopper family's knobs, its shared memory, and the ring that producers and consumers walk.
#pragma once

#include "gemm/epilogue/cluster_sum.cuh"
#include "gemm/epilogue/epilogue.cuh"
#include "gemm/operands/input.cuh"
#include "gemm/operands/row_scales.cuh"
#include "ptx/pdl.cuh"
#include "ptx/tma.cuh"

constexpr int ROWS = MJ_ROWS, ROW_STEP = MJ_STEP, CONSUMERS = MJ_CONSUMERS;
constexpr int STAGES = MJ_STAGES, STAGE_K_BLOCKS = MJ_DEPTH, TILE_STRIPS = 4 * CONSUMERS;

// wgmma reads weights from shared memory itself if they need no decoding. They may then be its B
// operand, and the rows A.
constexpr bool WGMMA_SS = MJ_WGMMA_SS, SWAP_AB = MJ_SWAP_AB;

// A cluster's blocks share out either a tile's rows, with one copy of its weights, or its K.
constexpr int MULTICAST = MJ_MULTICAST, SPLIT_K = MJ_SPLIT_K, CLUSTER = MULTICAST * SPLIT_K;

static_assert(STAGES >= 2, "one stage loads while another is multiplied");
static_assert(!(PROMOTE && HAS_OFFSET), "wgmma is not given the rows' sums");

// The boxes of the host's tensor maps, in rows or features; 0 where there is no map.
constexpr int WEIGHT_BOX = MJ_WEIGHT_BOX, INPUT_BOX = MJ_INPUT_BOX, OUTPUT_BOX = MJ_OUTPUT_BOX;
constexpr int OUTPUT_LINE = MJ_OUTPUT_LINE;     // a box's bytes in each row
constexpr int STORE_BUFFERS = MJ_STORE_BUFFERS; // boxes that a warp may have on their way out

using Maxima = RowMaxima<ROWS, TILE_STRIPS>;
using Parts = ClusterSum<SPLIT_K, ROWS>;
using Maps = mj_mapped_params;

// One warp drives the copy engine. Where rows are gathered, three others do that and stage any
// scales, and it relays their work, since its fence would stall a consumer until all its loads
// land.
constexpr bool RELAYS = !INPUT_BOX;
constexpr int PRODUCERS = RELAYS ? 96 : InputScales::HAS_BLOCKS ? 128 : 32;

using Rows = StagedRows<ROWS, 128>;

#if !MJ_SWAP_AB
#include "gemm/families/hopper/flipped_scales.cuh"
using Scaling = FlippedScales<ROWS, PRODUCERS, CONSUMERS>;
#else
using Scaling = RowScales<ROWS, PRODUCERS>;
#endif

constexpr int ARRIVALS = 1 + RELAYS + (Scaling::ANY ? PRODUCERS : 0);

// Parts that swizzles need aligned come first. Those that are not used take no room.
struct SharedStorage {
    char rows[STAGES][STAGE_K_BLOCKS * Rows::K_BLOCK_BYTES];
    char weights[STAGES][TILE_STRIPS * Weights::stage_bytes(STAGE_K_BLOCKS)];
    char optional[MJ_OPTIONAL_BYTES + 8];
    Mbarrier parts_landed;
    Tile tiles[STAGES]; // which tile a stage begins, so that consumers never wait on the scheduler
    Mbarrier gathered[STAGES], full[STAGES], empty[STAGES];

    static constexpr int SLOT_BYTES = OUTPUT_BOX * OUTPUT_LINE;
    static constexpr int MAXIMA_AT = TILE_STRIPS * STORE_BUFFERS * SLOT_BYTES;
    static constexpr int PARTS_AT = MAXIMA_AT + Maxima::SIZE;
    static constexpr int SCALES_AT = PARTS_AT + ceil_div(TILE_STRIPS, SPLIT_K) * Parts::INBOX_BYTES;
    static_assert(SCALES_AT + STAGES * STAGE_K_BLOCKS * Scaling::K_BLOCK_BYTES ==
                  MJ_OPTIONAL_BYTES);

    DEV char *output(int warp, int slot)
    {
        return optional + (warp * STORE_BUFFERS + slot) * SLOT_BYTES;
    }

    DEV Maxima maxima(int strip) { return {optional + MAXIMA_AT, strip}; }

    // Another block's sums for a strip that this one finishes.
    DEV char *inbox(int warp) { return optional + PARTS_AT + warp / SPLIT_K * Parts::INBOX_BYTES; }

    DEV char *scales(int stage, int index)
    {
        return optional + SCALES_AT + (stage * STAGE_K_BLOCKS + index) * Scaling::K_BLOCK_BYTES;
    }
};

struct Pipeline {
    SharedStorage &smem;
    int stage = 0, phase = 0;

    DEV Mbarrier &gathered() const { return smem.gathered[stage]; }
    DEV Mbarrier &full() const { return smem.full[stage]; }
    DEV Mbarrier &empty() const { return smem.empty[stage]; }

    DEV void advance()
    {
        if (++stage == STAGES) {
            stage = 0;
            phase ^= 1;
        }
    }

    // A consumer warp is done with a stage, which every block that shares the weights writes to.
    DEV void release(int which) const
    {
        __syncwarp();
        if (MULTICAST > 1 && lane_id() < MULTICAST)
            smem.empty[which].arrive_cluster(lane_id());
        else if (MULTICAST == 1 && lane_id() == 0)
            smem.empty[which].arrive();
    }
};

// Consumers make the barriers while producers find their first tile. Then every thread meets.
DEV void sync_after_barrier_init()
{
    if constexpr (CLUSTER > 1)
        cluster_arrive_relaxed();
    bar_sync<MJ_THREADS>();
}

// The rows of a tile that sends the consumers home.
constexpr int EXIT_ROWS = -1;
