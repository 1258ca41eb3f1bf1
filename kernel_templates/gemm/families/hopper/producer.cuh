// The producer warpgroup of the Hopper loop. It finds each tile, and fills the pipeline with the
// tile's K blocks. config.cuh says which of its warps does what.
#pragma once

#include "gemm/families/hopper/gather.cuh"
#include "gemm/families/hopper/policy.cuh"

template <class C, class P> DEV int k_blocks_in_stage(const Tile<P> &tile, int first)
{
    return has_k_block<C::STAGE_K_BLOCKS>(tile, first, C::STAGE_K_BLOCKS - 1) ? C::STAGE_K_BLOCKS
                                                                              : tile.end() - first;
}

// Starts the TMA loads of one K block. A tensor map counts elements, or bytes if they have 4 bits.
// The last box of rows may reach past the tile, into rows whose results are never stored.
template <class P, class C>
DEV void tma_load_k_block(Pipeline<P, C> &pipeline, const Maps<P> &maps, const Tile<P> &tile,
                          int k_block, int index)
{
    if constexpr (!P::PACKED) {
        constexpr int BOX_STRIPS = C::WEIGHT_BOX / STRIP;
        const int matrix = P::GROUPING == Grouping::k_offsets ? 0 : tile.expert;
        UNROLLED_FOR (int i = 0; i < C::TILE_STRIPS; i += C::MULTICAST * BOX_STRIPS) {
            const int slot = i + int(blockIdx.x % C::MULTICAST) * BOX_STRIPS;
            const int feature = (tile.strip + slot) * STRIP,
                      k = k_block * P::K_BLOCK / (Weights<P>::BITS == 4 ? 2 : 1);
            char *to = pipeline.smem.weights[pipeline.stage] + C::weights_at(slot, index);
            // With halves, the tensor map alternates between 8 rows of the gate and 8 of up.
            if constexpr (P::GATING == Gating::halves)
                tma_load<C::MULTICAST>(to, maps.weights,
                                       TmaCoord<5>{k, 0, 0, 2 * (tile.strip + slot), matrix},
                                       pipeline.full());
            else
                tma_load<C::MULTICAST>(to, maps.weights,
                                       Weights<P>::TRANSPOSED ? TmaCoord<3>{feature, k, matrix}
                                                              : TmaCoord<3>{k, feature, matrix},
                                       pipeline.full());
        }
    }
    const int first = int(tile.row_in_matrix(maps.gemm, tile.first));
    const int matrix = P::GROUPING == Grouping::k_offsets ? 0 : int(tile.matrix());
    UNROLLED_FOR (int row = 0; C::INPUT_BOX && row < C::ROWS; row += C::INPUT_BOX)
        if (row < tile.rows)
            tma_load(pipeline.smem.rows[pipeline.stage] + index * C::Rows::K_BLOCK_BYTES +
                         128 * row,
                     maps.input, TmaCoord<3>{k_block * P::K_BLOCK, first + row, matrix},
                     pipeline.full());
}

// Starts all of a stage's TMA loads and bulk copies. In a tile's first stage, the first thread also
// writes the tile to smem, and its arrival on the mbarrier publishes it.
template <class P, class C>
DEV void copy_bulk_stage(Pipeline<P, C> &pipeline, const Maps<P> &maps, const Tile<P> &tile,
                         int first)
{
    const int thread = int(threadIdx.x % (C::RELAYS ? 32 : 128)),
              k_blocks = k_blocks_in_stage<C>(tile, first);
    int bytes = C::INPUT_BOX
                    ? k_blocks * ceil_div(tile.rows, larger(C::INPUT_BOX, 1)) * C::INPUT_BOX * 128
                    : 0;
    if constexpr (P::PACKED) {
        const int strips = smaller(C::TILE_STRIPS, P::STRIPS - tile.strip);
        const int each = Weights<P>::template bytes<C::STAGE_K_BLOCKS>(tile, first);
        bytes += strips * each;
        if (thread < strips)
            cp_async_bulk(pipeline.smem.weights[pipeline.stage] + C::weights_at(thread, 0),
                          Weights<P>(maps.gemm, tile, tile.strip + thread).address(first), each,
                          pipeline.full());
    } else {
        bytes += C::TILE_STRIPS * Weights<P>::stage_bytes(k_blocks);
    }
    if (thread != 0)
        return;
    if (first == tile.begin())
        pipeline.smem.tiles[pipeline.stage] = tile;
    pipeline.full().arrive_expect_tx(bytes);
    UNROLLED_FOR (int i = 0; i < C::STAGE_K_BLOCKS; i++)
        if (i < k_blocks)
            tma_load_k_block(pipeline, maps, tile, first + i, i);
}

// The consumers load a tile's routes only after its first stage has landed, so prefetch them into
// L1. Producers that gather rows load the routes anyway.
template <class C, class P> DEV void prefetch_routes(const Params<P> &p, const Tile<P> &tile)
{
    if (const int row = 8 * int(threadIdx.x % 128);
        P::HAS_ROUTES && !C::RELAYS && row < tile.rows + 7)
        prefetch_l1(
            reinterpret_cast<const char *>(p.routes + tile.first + smaller(row, tile.rows - 1)));
}

// A tile's first stage may have to wait for the previous kernel to end, but its packed weights or
// the weights' scales can be prefetched meanwhile.
template <class C, class P> DEV void prefetch_weights(const Params<P> &p, const Tile<P> &tile)
{
    const int strip = tile.strip + int(threadIdx.x % 128);
    if constexpr (!P::PACKED)
        Weights<P>::template prefetch_scales<C::TILE_STRIPS, C::PRODUCERS>(p, tile);
    else if (strip < smaller(tile.strip + C::TILE_STRIPS, P::STRIPS))
        cp_async_bulk_prefetch(Weights<P>(p, tile, strip).address(tile.begin()),
                               Weights<P>::template bytes<C::STAGE_K_BLOCKS>(tile, tile.begin()));
}

template <class P, class C>
DEV void produce_tile(Pipeline<P, C> &pipeline, const Maps<P> &maps, const Tile<P> &tile)
{
    using Scaling = typename Policy<P, C>::StagedScales;
    GatheredRows<P, C> rows(maps.gemm, tile);
    const Scaling scaling(maps.gemm, tile);
    typename Scaling::Loaded scales[C::STAGE_K_BLOCKS];
    UNROLLED_FOR (int i = 0; i < C::STAGE_K_BLOCKS; i++)
        scales[i] = scaling.load(tile, tile.begin() + i);

    ROLLED_FOR (int first = tile.begin(); first < tile.end();
                first += C::STAGE_K_BLOCKS, pipeline.advance()) {
        pipeline.empty().wait(pipeline.phase ^ 1); // No consumer still reads this stage.
        if constexpr (C::RELAYS) {
            rows.copy(pipeline.smem.rows[pipeline.stage], tile, first);
            pipeline.gathered().cp_async_arrive_noinc();
        } else {
            copy_bulk_stage(pipeline, maps, tile, first);
        }
        if constexpr (C::HAS_SCALES) {
            UNROLLED_FOR (int i = 0; i < C::STAGE_K_BLOCKS; i++)
                scaling.store(pipeline.smem.scales(pipeline.stage, i), scales[i]);
            pipeline.full().arrive();
            UNROLLED_FOR (int i = 0; i < C::STAGE_K_BLOCKS; i++)
                scales[i] = scaling.load(tile, first + C::STAGE_K_BLOCKS + i);
        }
        __syncwarp(); // A lane that fell a lap behind would wait for the wrong phase.
    }
}

// Passes a stage of gathered rows on to the consumers. wgmma may read what cp.async wrote only
// after a proxy fence.
template <class P, class C> DEV void relay_stage(Pipeline<P, C> &pipeline)
{
    pipeline.gathered().wait(pipeline.phase);
    fence_proxy_async();
    __syncwarp();
    if (lane_id() == 0)
        pipeline.full().arrive();
    pipeline.advance();
}

// The relay warp starts loading each stage's weights, and then relays the stage before it.
template <class P, class C>
DEV void relay_tile(Pipeline<P, C> &pipeline, const Maps<P> &maps, const Tile<P> &tile)
{
    Pipeline<P, C> behind = pipeline;
    ROLLED_FOR (int first = tile.begin(); first < tile.end();
                first += C::STAGE_K_BLOCKS, pipeline.advance()) {
        pipeline.empty().wait(pipeline.phase ^ 1);
        copy_bulk_stage(pipeline, maps, tile, first);
        __syncwarp();
        if (first > tile.begin())
            relay_stage(behind);
    }
    relay_stage(behind);
}

template <class C, class P> DEV void prefetch_tensormaps(const Maps<P> &maps)
{
    if (C::WEIGHT_BOX && lane_id() == 0)
        prefetch_tensormap(maps.weights);
    if (C::INPUT_BOX && lane_id() == 0)
        prefetch_tensormap(maps.input);
    if (C::OUTPUT_MAPPED && lane_id() == 0)
        prefetch_tensormap(maps.output);
}

template <class P, class C> DEV void dismiss_consumers(Pipeline<P, C> &pipeline)
{
    pipeline.empty().wait(pipeline.phase ^ 1);
    if (threadIdx.x % 128 == 0) {
        pipeline.smem.tiles[pipeline.stage].rows = EXIT_ROWS;
        pipeline.full().arrive(C::ARRIVALS);
    }
    cp_async_commit_group();
    cp_async_wait_group<0>();
}

// The producers' loop over tiles. Warps with no work leave it after the barrier that follows the
// mbarriers' initialization.
template <class P, class C> DEV void produce(Pipeline<P, C> pipeline, const Maps<P> &maps, int warp)
{
    const bool relays = C::RELAYS && warp == 3, copies = warp < C::PRODUCERS / 32;
    const Scheduler<P, C::MULTICAST * C::ROWS, C::MULTICAST * C::ROW_STEP, C::TILE_STRIPS>
        scheduler{maps.gemm};
    const u32 first = blockIdx.x / C::MULTICAST, workers = gridDim.x / C::MULTICAST;
    const u32 halved = C::HALVES_LAST_WAVE ? scheduler.first_to_halve(workers) : 0;
    ROLLED_FOR (u32 index = first;; index += workers) {
        const bool is_half = C::HALVES_LAST_WAVE && index >= halved;
        Tile<P> whole = scheduler.tile(is_half ? halved + (index - halved) / 2 : index);
        if (is_half)
            whole = part_of_rows<2, C::MULTICAST * C::ROW_STEP>(whole, (index - halved) % 2);
        const Tile<P> tile =
            C::MULTICAST > 1
                ? part_of_rows<C::MULTICAST, C::ROW_STEP>(whole, blockIdx.x % C::MULTICAST)
                : whole;
        const bool multiplies = whole.rows > 0 && !whole.is_zero();
        if (multiplies && copies) {
            prefetch_routes<C>(maps.gemm, tile);
            prefetch_weights<C>(maps.gemm, tile);
        }
        if (index == first) {
            pdl_wait_and_launch();
            sync_after_barrier_init<C>();
            if constexpr (C::MULTICAST > 1)
                cluster_wait(); // A multicast also arrives on the other CTA's mbarriers.
        }
        if (!(copies || relays) || (whole.rows == 0 && !whole.is_padding()))
            break;
        if (multiplies && relays)
            relay_tile(pipeline, maps, tile);
        else if (multiplies)
            produce_tile(pipeline, maps, tile);
        else if (whole.rows > 0 && copies)
            clear_tile<C::TILE_STRIPS, C::PRODUCERS>(maps.gemm, tile);
        if (C::SPLIT_K > 1) // A cluster that splits K has just one tile.
            break;
    }
    if (copies)
        dismiss_consumers(pipeline);
    if constexpr (C::SPLIT_K > 1)
        cluster_wait();
}
