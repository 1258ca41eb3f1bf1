// The skinny family, for a few rows per expert: many small blocks whose warps stream weights on
// their own. SPLIT warps share a strip along K, and add up their sums in shared memory. Where
// strips are few, so do the blocks of a CLUSTER.
#include "gemm/epilogue/cluster_sum.cuh"
#include "gemm/epilogue/epilogue.cuh"
#include "gemm/families/mma_sync.cuh"
#include "ptx/pdl.cuh"

constexpr int ROWS = MJ_ROWS, WARPS = MJ_WARPS, SPLIT = MJ_SPLIT, CLUSTER = MJ_CLUSTER;
constexpr int DEPTH = MJ_DEPTH; // chunks that a warp has in flight
constexpr int TILE_STRIPS = WARPS / SPLIT;

static_assert(WARPS % SPLIT == 0, "every strip needs all of its warps");

using Rows = StagedRows<ROWS, 32>;
using Scaling = RowScales<ROWS, 32>;

// Packed weights go straight to registers. Others are staged, to be read in whole lines.
constexpr int SCALES_AT = Rows::CHUNK_BYTES, WEIGHTS_AT = SCALES_AT + Scaling::CHUNK_BYTES;
constexpr int SLOT_BYTES = WEIGHTS_AT + (PACKED ? 0 : Weights::stage_bytes(1));

// Each warp has its own, so that the main loop needs no barrier across the block.
union WarpShared {
    char slots[DEPTH][SLOT_BYTES];
    float sums[ROWS][32];
};

using Parts = ClusterSum<CLUSTER, ROWS>;

// What a block of a cluster has after its warps' memory.
struct Inboxes {
    char strips[TILE_STRIPS][larger(Parts::INBOX_BYTES, 16)];
    Barrier landed;
};

// One warp's share of a strip: DEPTH chunks out of every SPLIT * DEPTH.
template <class Source> struct Share {
    WarpShared &shared;
    const Tile &tile;
    const Source weights;
    Either<PACKED, Chunk, typename Source::Beside> ahead[DEPTH];
    Scaling::Loaded scales[DEPTH];

    DEV bool exists(int first, int index) const
    {
        return first + (!CUT_K && CHUNKS % DEPTH == 0 ? 0 : index) < tile.end();
    }

    DEV void fetch_weights(int first, int index)
    {
        if (!exists(first, index))
            return;
        if constexpr (PACKED) {
            ahead[index] = weights.template load < CUT_K ? 1 : DEPTH > (first, index);
        } else {
            weights.copy_chunk(shared.slots[index] + WEIGHTS_AT, (first + index) * CHUNK);
            ahead[index] = weights.load_beside(tile, first + index);
        }
    }

    DEV void fetch_rows(const Rows &rows, const Scaling &scaling, int first, int index)
    {
        if (exists(first, index)) {
            rows.copy<1>(shared.slots[index], tile, first + index);
            scales[index] = scaling.load(tile, first + index);
        }
        commit_copies();
    }

    DEV Chunk chunk(int index) const
    {
        if constexpr (PACKED) {
            return ahead[index];
        } else {
            Chunk staged = Source::read(shared.slots[index] + WEIGHTS_AT, 0);
            Source::attach(staged, ahead[index]);
            return staged;
        }
    }

    DEV void multiply(Sums<ROWS> &sums, const Rows &rows, const Scaling &scaling, int start)
    {
        ROLLED_FOR (int first = start; first < tile.end(); first += SPLIT * DEPTH) {
            UNROLLED_FOR (int i = 0; i < DEPTH; i++) {
                if (!exists(first, i))
                    break;
                char *slot = shared.slots[i];
                scaling.store(slot + SCALES_AT, scales[i]);
                await_copies<DEPTH - 1>();
                __syncwarp(); // every lane's part of this slot has landed
                multiply_chunk<ROWS / 8>(sums, chunk(i), {slot, slot + SCALES_AT});
                if constexpr (PACKED)
                    fetch_weights(first + SPLIT * DEPTH, i);
                __syncwarp(); // no lane still reads it
                if constexpr (!PACKED)
                    fetch_weights(first + SPLIT * DEPTH, i);
                fetch_rows(rows, scaling, first + SPLIT * DEPTH, i);
            }
        }
    }
};

// Leaves each strip's total with its first warp, summed in a fixed order.
DEV void reduce_shares(Sums<ROWS> &sums, WarpShared *shared, int warp)
{
    UNROLLED_FOR (int i = 0; i < ROWS; i++)
        shared[warp].sums[i][lane_id()] = sums.slices[i % 2][i / 2];
    __syncthreads(); // every share is written
    if (warp % SPLIT != 0)
        return;
    UNROLLED_FOR (int share = 1; share < SPLIT; share++)
        UNROLLED_FOR (int i = 0; i < ROWS; i++)
            sums.slices[i % 2][i / 2] += shared[warp + share].sums[i][lane_id()];
}

DEV void run_block(const Params &p, u32 block)
{
    const Tile tile = only_tile<ROWS, 8, TILE_STRIPS>(p, block);
    if (tile.rows == 0 || tile.is_zero()) {
        join_chain();
        if (tile.rows > 0)
            clear_tile<TILE_STRIPS, MJ_THREADS>(p, tile);
        return;
    }

    auto &shared = shared_memory<WarpShared[WARPS]>();
    const int warp = int(threadIdx.x / 32), strip = tile.strip + warp / SPLIT;
    const bool real = STRIPS % TILE_STRIPS == 0 || strip < STRIPS;
    const int start = real ? tile.begin() + warp % SPLIT * DEPTH : tile.end();
    Inboxes &inboxes = *reinterpret_cast<Inboxes *>(shared + WARPS);
    if constexpr (CLUSTER > 1) {
        if (threadIdx.x == 0)
            Parts::expect(inboxes.landed, TILE_STRIPS);
        __syncwarp();
        greet_cluster();
    }
    Share<Weights> share = {shared[warp], tile, {p, tile, strip}};
    UNROLLED_FOR (int i = 0; i < DEPTH; i++)
        share.fetch_weights(start, i);
    __syncwarp(); // keeps ptxas from moving those loads behind the ones that wait for the routes
    join_chain();

    const Rows rows(p, tile);
    const Scaling scaling(p, tile);
    UNROLLED_FOR (int i = 0; i < DEPTH; i++)
        share.fetch_rows(rows, scaling, start, i);
    Epilogue<ROWS> epilogue(p, tile, strip);
    if constexpr (CLUSTER > 1)
        await_cluster(); // the other blocks have started, so their inboxes exist
    Sums<ROWS> sums;
    share.multiply(sums, rows, scaling, start);
    if constexpr (SPLIT > 1)
        reduce_shares(sums, shared, warp);
    bool has_total = warp % SPLIT == 0;
    if constexpr (CLUSTER > 1)
        has_total = has_total && Parts::add(sums, inboxes.strips[warp / SPLIT], inboxes.landed, 0);
    if (has_total)
        epilogue.store(sums, RowMaxima<ROWS, TILE_STRIPS>{});
}

// Where it can, a block starts on its weights while the kernel before still makes its input.
extern "C" __global__ void __launch_bounds__(MJ_THREADS, MJ_BLOCKS)
    MJ_KERNEL(const __grid_constant__ Params p)
{
    if (!p.links.early)
        join_chain();
    zero_counters(p);
    for_each_tile<(CLUSTER > 1)>(p, [&](u32 block) { run_block(p, block); });
}
