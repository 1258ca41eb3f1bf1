// The skinny family, for a few rows per expert: many small blocks whose warps stream weights on
// their own. SPLIT_K warps share a strip along K, and add up their sums in shared memory. Where
// strips are few, so do the blocks of a CLUSTER.
#include "gemm/epilogue/cluster_sum.cuh"
#include "gemm/epilogue/epilogue.cuh"
#include "gemm/families/mma_sync.cuh"
#include "ptx/pdl.cuh"

constexpr int ROWS = MJ_ROWS, WARPS = MJ_WARPS, SPLIT_K = MJ_SPLIT_K, CLUSTER = MJ_CLUSTER;
constexpr int DEPTH = MJ_DEPTH; // chunks that a warp has in flight
constexpr int TILE_STRIPS = WARPS / SPLIT_K;

static_assert(WARPS % SPLIT_K == 0, "every strip needs all of its warps");

using Rows = StagedRows<ROWS, 32>;
using Scaling = RowScales<ROWS, 32>;

// Packed weights go straight to registers. Others are staged, to be read in whole lines.
constexpr int SCALES_AT = Rows::K_BLOCK_BYTES, WEIGHTS_AT = SCALES_AT + Scaling::K_BLOCK_BYTES;
constexpr int SLOT_BYTES = WEIGHTS_AT + (PACKED ? 0 : Weights::stage_bytes(1));

// Each warp has its own, so that the main loop needs no barrier across the block.
union WarpStorage {
    char slots[DEPTH][SLOT_BYTES];
    float accum[ROWS][32];
};

using Parts = ClusterSum<CLUSTER, ROWS>;

// What a block of a cluster has after its warps' memory.
struct Inboxes {
    char strips[TILE_STRIPS][larger(Parts::INBOX_BYTES, 16)];
    Mbarrier landed;
};

// One warp's share of a strip: DEPTH chunks out of every SPLIT_K * DEPTH.
template <class Source> struct KPart {
    WarpStorage &smem;
    const Tile &tile;
    const Source weights;
    Either<PACKED, KBlock, typename Source::Beside> ahead[DEPTH];
    Scaling::Loaded scales[DEPTH];

    DEV bool exists(int first, int index) const
    {
        return first + (!CUT_K && K_BLOCKS % DEPTH == 0 ? 0 : index) < tile.end();
    }

    DEV void fetch_weights(int first, int index)
    {
        if (!exists(first, index))
            return;
        if constexpr (PACKED) {
            ahead[index] = weights.template load < CUT_K ? 1 : DEPTH > (first, index);
        } else {
            weights.copy_k_block(smem.slots[index] + WEIGHTS_AT, (first + index) * K_BLOCK);
            ahead[index] = weights.load_beside(tile, first + index);
        }
    }

    DEV void fetch_rows(const Rows &rows, const Scaling &scaling, int first, int index)
    {
        if (exists(first, index)) {
            rows.copy<1>(smem.slots[index], tile, first + index);
            scales[index] = scaling.load(tile, first + index);
        }
        cp_async_commit_group();
    }

    DEV KBlock k_block(int index) const
    {
        if constexpr (PACKED) {
            return ahead[index];
        } else {
            KBlock staged = Source::read(smem.slots[index] + WEIGHTS_AT, 0);
            Source::attach(staged, ahead[index]);
            return staged;
        }
    }

    DEV void multiply(Accumulator<ROWS> &accum, const Rows &rows, const Scaling &scaling, int start)
    {
        ROLLED_FOR (int first = start; first < tile.end(); first += SPLIT_K * DEPTH) {
            UNROLLED_FOR (int i = 0; i < DEPTH; i++) {
                if (!exists(first, i))
                    break;
                char *slot = smem.slots[i];
                scaling.store(slot + SCALES_AT, scales[i]);
                cp_async_wait_group<DEPTH - 1>();
                __syncwarp(); // every lane's part of this slot has landed
                multiply_k_block<ROWS / 8>(accum, k_block(i), {slot, slot + SCALES_AT});
                if constexpr (PACKED)
                    fetch_weights(first + SPLIT_K * DEPTH, i);
                __syncwarp(); // no lane still reads it
                if constexpr (!PACKED)
                    fetch_weights(first + SPLIT_K * DEPTH, i);
                fetch_rows(rows, scaling, first + SPLIT_K * DEPTH, i);
            }
        }
    }
};

// Leaves each strip's total with its first warp, summed in a fixed order.
DEV void reduce_parts(Accumulator<ROWS> &accum, WarpStorage *smem, int warp)
{
    UNROLLED_FOR (int i = 0; i < ROWS; i++)
        smem[warp].accum[i][lane_id()] = accum.slices[i % 2][i / 2];
    __syncthreads(); // every share is written
    if (warp % SPLIT_K != 0)
        return;
    UNROLLED_FOR (int part = 1; part < SPLIT_K; part++)
        UNROLLED_FOR (int i = 0; i < ROWS; i++)
            accum.slices[i % 2][i / 2] += smem[warp + part].accum[i][lane_id()];
}

DEV void run_cta(const Params &p, u32 cta)
{
    const Tile tile = only_tile<ROWS, 8, TILE_STRIPS>(p, cta);
    if (tile.rows == 0 || tile.is_zero()) {
        pdl_wait_and_launch();
        if (tile.rows > 0)
            clear_tile<TILE_STRIPS, MJ_THREADS>(p, tile);
        return;
    }

    auto &smem = dynamic_smem<WarpStorage[WARPS]>();
    const int warp = int(threadIdx.x / 32), strip = tile.strip + warp / SPLIT_K;
    const bool real = STRIPS % TILE_STRIPS == 0 || strip < STRIPS;
    const int start = real ? tile.begin() + warp % SPLIT_K * DEPTH : tile.end();
    Inboxes &inboxes = *reinterpret_cast<Inboxes *>(smem + WARPS);
    if constexpr (CLUSTER > 1) {
        if (threadIdx.x == 0)
            Parts::expect(inboxes.landed, TILE_STRIPS);
        __syncwarp();
        cluster_arrive_relaxed();
    }
    KPart<Weights> part = {smem[warp], tile, {p, tile, strip}};
    UNROLLED_FOR (int i = 0; i < DEPTH; i++)
        part.fetch_weights(start, i);
    __syncwarp(); // keeps ptxas from moving those loads behind the ones that wait for the routes
    pdl_wait_and_launch();

    const Rows rows(p, tile);
    const Scaling scaling(p, tile);
    UNROLLED_FOR (int i = 0; i < DEPTH; i++)
        part.fetch_rows(rows, scaling, start, i);
    Epilogue<ROWS> epilogue(p, tile, strip);
    if constexpr (CLUSTER > 1)
        cluster_wait(); // the other blocks have started, so their inboxes exist
    Accumulator<ROWS> accum;
    part.multiply(accum, rows, scaling, start);
    if constexpr (SPLIT_K > 1)
        reduce_parts(accum, smem, warp);
    bool has_total = warp % SPLIT_K == 0;
    if constexpr (CLUSTER > 1)
        has_total =
            has_total && Parts::add(accum, inboxes.strips[warp / SPLIT_K], inboxes.landed, 0);
    if (has_total)
        epilogue.store(accum, RowMaxima<ROWS, TILE_STRIPS>{});
}

// Where it can, a block starts on its weights while the kernel before still makes its input.
extern "C" __global__ void __launch_bounds__(MJ_THREADS, MJ_CTAS_PER_SM)
    MJ_KERNEL(const __grid_constant__ Params p)
{
    if (!p.links.early)
        pdl_wait_and_launch();
    zero_counters(p);
    for_each_tile<(CLUSTER > 1)>(p, [&](u32 cta) { run_cta(p, cta); });
}
