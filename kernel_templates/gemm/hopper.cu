// The hopper family: persistent blocks, in which a producer warpgroup feeds a ring of stages and
// consumer warpgroups decode weights into registers and run wgmma. A consumer warp owns a strip.
#include "gemm/activations.cuh"
#include "gemm/epilogue.cuh"
#include "gemm/weights.cuh"
#include "ptx/barrier.cuh"
#include "ptx/wgmma.cuh"

constexpr int ROWS = MJ_ROWS, ROW_STEP = MJ_STEP, CONSUMERS = MJ_CONSUMERS;
constexpr int STAGES = MJ_STAGES, STAGE_CHUNKS = MJ_DEPTH, TILE_STRIPS = 4 * CONSUMERS;

static_assert(STAGES >= 2, "one stage loads while another is multiplied");
static_assert(!(SCALE_SUMS && HAS_OFFSET), "wgmma is not given the rows' sums");

using Rows = StagedRows<ROWS, 128>;

struct Shared {
    char rows[STAGES][STAGE_CHUNKS * Rows::CHUNK_BYTES];
    char weights[STAGES][TILE_STRIPS][Weights::stage_bytes(STAGE_CHUNKS)];
    Tile tiles[STAGES]; // which tile a stage begins, so that consumers never wait on the scheduler
    Barrier full[STAGES], empty[STAGES];
};

struct Ring {
    Shared &shared;
    int stage = 0, parity = 0;

    DEV Barrier &full() const { return shared.full[stage]; }
    DEV Barrier &empty() const { return shared.empty[stage]; }

    DEV void advance()
    {
        if (++stage == STAGES) {
            stage = 0;
            parity ^= 1;
        }
    }
};

// The first thread's arrival also publishes the tile that it wrote.
template <class Source>
DEV void copy_weights(Ring &ring, const Params &p, const Tile &tile, int first)
{
    const int thread = int(threadIdx.x % 128), strips = smaller(TILE_STRIPS, STRIPS - tile.strip);
    auto &stage = ring.shared.weights[ring.stage];
    if constexpr (Source::BULK) {
        const int bytes = Source::bytes(first, STAGE_CHUNKS);
        if (thread == 0)
            ring.full().arrive_expecting(strips * bytes);
        if (thread < strips)
            copy_bulk(stage[thread], Source(p, tile.expert, tile.strip + thread).address(first),
                      bytes, ring.full());
    } else {
        if (thread == 0)
            ring.full().arrive();
        ROLLED_FOR (int i = thread / 32; i < strips; i += 4)
            Source(p, tile.expert, tile.strip + i).template copy<STAGE_CHUNKS>(stage[i], first);
    }
}

DEV void produce_tile(Ring &ring, const Params &p, const Tile &tile)
{
    const Rows rows(p, tile);
    ROLLED_FOR (int first = 0; first < CHUNKS; first += STAGE_CHUNKS, ring.advance()) {
        ring.empty().wait(ring.parity ^ 1); // no consumer still reads this stage
        if (first == 0 && threadIdx.x % 128 == 0)
            ring.shared.tiles[ring.stage] = tile;
        copy_weights<Weights>(ring, p, tile, first);
        rows.copy<STAGE_CHUNKS>(ring.shared.rows[ring.stage], first);
        ring.full().arrive_after_copies();
    }
}

DEV void produce(Ring ring, const Params &p)
{
    const Scheduler<ROWS, ROW_STEP, TILE_STRIPS> scheduler{p};
    for (u32 index = blockIdx.x;; index += gridDim.x) {
        const Tile tile = scheduler.tile(index);
        if (tile.is_padding())
            continue;
        if (tile.rows == 0)
            break;
        if (tile.unrouted())
            clear_tile<TILE_STRIPS, 128>(p, tile);
        else
            produce_tile(ring, p, tile);
    }

    // A stage with an empty tile sends the consumers home.
    ring.empty().wait(ring.parity ^ 1);
    if (threadIdx.x % 128 == 0) {
        ring.shared.tiles[ring.stage] = {};
        ring.full().arrive();
    }
    ring.full().arrive();
    commit_copies();
    await_copies<0>();
}

// Decodes steps [first, first + COUNT) of a slice, and starts their MMAs.
template <int WIDTH, int COUNT>
DEV void start_steps(float *sums, u32 (&fragments)[COUNT][4], const Chunk &chunk, SharedTile rows,
                     int slice, int first)
{
    UNROLLED_FOR (int i = 0; i < COUNT; i++)
        chunk.decode(fragments[i], slice, first + i);
    UNROLLED_FOR (int i = 0; i < 4 * COUNT; i++)
        pin(fragments[i / 4][i % 4]);
    wgmma_fence();
    UNROLLED_FOR (int i = 0; i < COUNT; i++)
        wgmma<Pair, WIDTH>(sums, fragments[i], rows + 32 * (first + i));
    wgmma_commit();
}

// One slice is decoded while the other's MMAs run.
template <int WIDTH> DEV void multiply_scaled(Sums<ROWS> &sums, const Chunk &chunk, SharedTile rows)
{
    u32 fragments[2][STEPS][4];
    UNROLLED_FOR (int slice = 0; slice < 2; slice++) {
        start_steps<WIDTH>(sums.of(slice, 0), fragments[slice], chunk, rows, slice, 0);
        wgmma_wait<1>(); // frees the other slice's fragments
    }
}

template <int WIDTH>
DEV void multiply_then_scale(Sums<ROWS> &sums, const Chunk &chunk, SharedTile rows)
{
    UNROLLED_FOR (int i = 0; i < 2 * SPANS; i++) {
        const int slice = i % 2, span = i / 2;
        u32 fragments[SPAN_STEPS][4];
        float unscaled[WIDTH / 2] = {};
        UNROLLED_FOR (float &sum : unscaled)
            pin(sum);
        start_steps<WIDTH>(unscaled, fragments, chunk, rows, slice, span * SPAN_STEPS);
        wgmma_wait<0>();
        UNROLLED_FOR (float &sum : unscaled)
            pin(sum);
        UNROLLED_FOR (int octet = 0; octet < WIDTH / 8; octet++)
            chunk.accumulate(sums.of(slice, octet), unscaled + 4 * octet, nullptr, slice, span);
    }
}

template <int WIDTH> DEV void pin_sums(Sums<ROWS> &sums)
{
    UNROLLED_FOR (int i = 0; i < WIDTH; i++)
        pin(sums.slices[i % 2][i / 2]);
}

template <int WIDTH> DEV void multiply_tile(Sums<ROWS> &sums, Ring &ring, int warp)
{
    ROLLED_FOR (int first = 0; first < CHUNKS; first += STAGE_CHUNKS, ring.advance()) {
        ring.full().wait(ring.parity);
        fence_async_proxy(); // wgmma reads what copy_async wrote
        const SharedTile rows = SharedTile::at(ring.shared.rows[ring.stage]);
        UNROLLED_FOR (int i = 0; i < STAGE_CHUNKS; i++) {
            if (CHUNKS % STAGE_CHUNKS == i && i > 0 && first + i == CHUNKS)
                break;
            const Chunk chunk = Weights::read(ring.shared.weights[ring.stage][warp], i);
            if constexpr (SCALE_SUMS)
                multiply_then_scale<WIDTH>(sums, chunk, rows + i * Rows::CHUNK_BYTES);
            else
                multiply_scaled<WIDTH>(sums, chunk, rows + i * Rows::CHUNK_BYTES);
        }
        wgmma_wait<0>(); // ptxas serializes every wgmma if one is in flight across iterations
        __syncwarp();    // lane 0 frees the stage for its whole warp
        if (lane_id() == 0)
            ring.empty().arrive();
    }
    pin_sums<WIDTH>(sums);
}

DEV void consume(Ring ring, const Params &p, int warp)
{
    for (;;) {
        ring.full().wait(ring.parity); // the stage that begins a tile names it
        Tile tile = ring.shared.tiles[ring.stage];
        // wgmma needs branches that the compiler knows to be uniform.
        tile.rows = __shfl_sync(ALL_LANES, tile.rows, 0);
        if (tile.rows == 0)
            return;
        const Epilogue<ROWS> epilogue(p, tile);
        Sums<ROWS> sums;
        pin_sums<ROWS>(sums);
        with_width<ROWS, ROW_STEP>(
            tile.rows, [&](auto width) { multiply_tile<width.value>(sums, ring, warp); });
        if (tile.strip + warp < STRIPS)
            epilogue.store(sums, tile, tile.strip + warp);
    }
}

extern "C" __global__ void __launch_bounds__(MJ_THREADS, MJ_BLOCKS)
    MJ_KERNEL(const __grid_constant__ Params p)
{
    Shared &shared = shared_memory<Shared>();
    if (threadIdx.x < STAGES) {
        shared.full[threadIdx.x].init(128 + 1); // each producer's copies, and the weights
        shared.empty[threadIdx.x].init(TILE_STRIPS);
        fence_async_proxy();
    }
    __syncthreads(); // the barriers exist

    const int warp = warp_id();
    if (warp >= TILE_STRIPS) {
        if constexpr (MJ_CONSUMER_REGISTERS != 0)
            shrink_registers<MJ_PRODUCER_REGISTERS>();
        produce({shared}, p);
    } else {
        if constexpr (MJ_CONSUMER_REGISTERS != 0)
            grow_registers<MJ_CONSUMER_REGISTERS>();
        consume({shared}, p, warp);
    }
}
