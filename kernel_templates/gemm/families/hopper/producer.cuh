// The hopper family's producers: they find each tile, and fill the ring with its chunks.
#pragma once

#include "gemm/families/hopper/gather.cuh"

DEV int k_blocks_in_stage(const Tile &tile, int first)
{
    return tile.has_k_block<STAGE_K_BLOCKS>(first, STAGE_K_BLOCKS - 1) ? STAGE_K_BLOCKS
                                                                       : tile.end() - first;
}

// Tensor maps count elements, or bytes of 4-bit ones. Rows of a tile past its end are garbage.
template <class Source>
DEV void tma_load_k_block(Pipeline &pipeline, const Maps &maps, const Tile &tile, int k_block,
                          int index)
{
    if constexpr (!PACKED) {
        constexpr int BOX_STRIPS = WEIGHT_BOX / STRIP;
        const int matrix = GROUPING == Grouping::k_offsets ? 0 : tile.expert;
        UNROLLED_FOR (int i = 0; i < TILE_STRIPS; i += MULTICAST * BOX_STRIPS) {
            const int slot = i + int(blockIdx.x % MULTICAST) * BOX_STRIPS;
            const int feature = (tile.strip + slot) * STRIP,
                      k = k_block * K_BLOCK / (BITS == 4 ? 2 : 1);
            char *to = pipeline.smem.weights[pipeline.stage] +
                       Weights::staged_at<TILE_STRIPS, STAGE_K_BLOCKS>(slot, index);
            if constexpr (GATING == Gating::halves) // 8 rows of each in turn
                tma_load<MULTICAST>(to, maps.weights,
                                    TmaCoord<5>{k, 0, 0, 2 * (tile.strip + slot), matrix},
                                    pipeline.full());
            else
                tma_load<MULTICAST>(to, maps.weights,
                                    Source::TRANSPOSED ? TmaCoord<3>{feature, k, matrix}
                                                       : TmaCoord<3>{k, feature, matrix},
                                    pipeline.full());
        }
    }
    const int first = int(tile.row_in_matrix(maps.gemm, tile.first));
    const int matrix = GROUPING == Grouping::k_offsets ? 0 : int(tile.matrix());
    UNROLLED_FOR (int row = 0; INPUT_BOX && row < ROWS; row += INPUT_BOX)
        if (row < tile.rows)
            tma_load(pipeline.smem.rows[pipeline.stage] + index * Rows::K_BLOCK_BYTES + 128 * row,
                     maps.input, TmaCoord<3>{k_block * K_BLOCK, first + row, matrix},
                     pipeline.full());
}

// All that the copy engine moves. The first thread's arrival also publishes the tile that it wrote.
template <class Source>
DEV void copy_bulk_stage(Pipeline &pipeline, const Maps &maps, const Tile &tile, int first)
{
    const int thread = int(threadIdx.x % (RELAYS ? 32 : 128)),
              k_blocks = k_blocks_in_stage(tile, first);
    int bytes =
        INPUT_BOX ? k_blocks * ceil_div(tile.rows, larger(INPUT_BOX, 1)) * INPUT_BOX * 128 : 0;
    if constexpr (PACKED) {
        const int strips = smaller(TILE_STRIPS, STRIPS - tile.strip);
        const int each = Source::template bytes<STAGE_K_BLOCKS>(tile, first);
        bytes += strips * each;
        if (thread < strips)
            cp_async_bulk(pipeline.smem.weights[pipeline.stage] +
                              Weights::staged_at<TILE_STRIPS, STAGE_K_BLOCKS>(thread, 0),
                          Source(maps.gemm, tile, tile.strip + thread).address(first), each,
                          pipeline.full());
    } else {
        bytes += TILE_STRIPS * Weights::stage_bytes(k_blocks);
    }
    if (thread != 0)
        return;
    if (first == tile.begin())
        pipeline.smem.tiles[pipeline.stage] = tile;
    pipeline.full().arrive_expect_tx(bytes);
    UNROLLED_FOR (int i = 0; i < STAGE_K_BLOCKS; i++)
        if (i < k_blocks)
            tma_load_k_block<Source>(pipeline, maps, tile, first + i, i);
}

// Consumers only ask for the routes once a tile's first stage is there. Gathering reads them
// anyway.
DEV void prefetch_routes(const Params &p, const Tile &tile)
{
    if (const int row = 8 * int(threadIdx.x % 128); HAS_ROUTES && !RELAYS && row < tile.rows + 7)
        prefetch_l1(
            reinterpret_cast<const char *>(p.routes + tile.first + smaller(row, tile.rows - 1)));
}

// The first stage may have to wait for the kernel before, but its codes or scales need not.
template <class Source> DEV void prefetch_weights(const Params &p, const Tile &tile)
{
    const int strip = tile.strip + int(threadIdx.x % 128);
    if constexpr (!PACKED)
        Source::template prefetch_scales<TILE_STRIPS, PRODUCERS>(p, tile);
    else if (strip < smaller(tile.strip + TILE_STRIPS, STRIPS))
        cp_async_bulk_prefetch(Source(p, tile, strip).address(tile.begin()),
                               Source::template bytes<STAGE_K_BLOCKS>(tile, tile.begin()));
}

DEV void produce_tile(Pipeline &pipeline, const Maps &maps, const Tile &tile)
{
    GatheredRows rows(maps.gemm, tile);
    const Scaling scaling(maps.gemm, tile);
    Scaling::Loaded scales[STAGE_K_BLOCKS];
    UNROLLED_FOR (int i = 0; i < STAGE_K_BLOCKS; i++)
        scales[i] = scaling.load(tile, tile.begin() + i);

    ROLLED_FOR (int first = tile.begin(); first < tile.end();
                first += STAGE_K_BLOCKS, pipeline.advance()) {
        pipeline.empty().wait(pipeline.phase ^ 1); // no consumer still reads this stage
        if constexpr (RELAYS) {
            rows.copy(pipeline.smem.rows[pipeline.stage], tile, first);
            pipeline.gathered().cp_async_arrive_noinc();
        } else {
            copy_bulk_stage<Weights>(pipeline, maps, tile, first);
        }
        if constexpr (Scaling::ANY) {
            UNROLLED_FOR (int i = 0; i < STAGE_K_BLOCKS; i++)
                scaling.store(pipeline.smem.scales(pipeline.stage, i), scales[i]);
            pipeline.full().arrive();
            UNROLLED_FOR (int i = 0; i < STAGE_K_BLOCKS; i++)
                scales[i] = scaling.load(tile, first + STAGE_K_BLOCKS + i);
        }
        __syncwarp(); // a lane that fell a lap behind would wait for the wrong phase
    }
}

// wgmma may read what cp_async wrote only after a proxy fence.
DEV void relay_stage(Pipeline &pipeline)
{
    pipeline.gathered().wait(pipeline.phase);
    fence_proxy_async();
    __syncwarp();
    if (lane_id() == 0)
        pipeline.full().arrive();
    pipeline.advance();
}

// The warp that gathers nothing starts each stage's weights, and then relays the stage before.
DEV void relay_tile(Pipeline &pipeline, const Maps &maps, const Tile &tile)
{
    Pipeline behind = pipeline;
    ROLLED_FOR (int first = tile.begin(); first < tile.end();
                first += STAGE_K_BLOCKS, pipeline.advance()) {
        pipeline.empty().wait(pipeline.phase ^ 1);
        copy_bulk_stage<Weights>(pipeline, maps, tile, first);
        __syncwarp();
        if (first > tile.begin())
            relay_stage(behind);
    }
    relay_stage(behind);
}

DEV void prefetch_tensormaps(const Maps &maps)
{
    if (WEIGHT_BOX && lane_id() == 0)
        prefetch_tensormap(maps.weights);
    if (INPUT_BOX && lane_id() == 0)
        prefetch_tensormap(maps.input);
    if (MJ_OUTPUT_MAPPED && lane_id() == 0)
        prefetch_tensormap(maps.output);
}

DEV void dismiss_consumers(Pipeline &pipeline)
{
    pipeline.empty().wait(pipeline.phase ^ 1);
    if (threadIdx.x % 128 == 0) {
        pipeline.smem.tiles[pipeline.stage].rows = EXIT_ROWS;
        pipeline.full().arrive(ARRIVALS);
    }
    cp_async_commit_group();
    cp_async_wait_group<0>();
}

// Warps that have no part only meet the others.
DEV void produce(Pipeline pipeline, const Maps &maps, int warp)
{
    const bool relays = RELAYS && warp == 3, copies = warp < PRODUCERS / 32;
    const Scheduler<MULTICAST * ROWS, MULTICAST * ROW_STEP, TILE_STRIPS> scheduler{maps.gemm};
    const u32 first = blockIdx.x / MULTICAST, workers = gridDim.x / MULTICAST;
    const u32 halved = MJ_HALVES_LAST_WAVE ? scheduler.first_to_halve(workers) : 0;
    ROLLED_FOR (u32 index = first;; index += workers) {
        const bool is_half = MJ_HALVES_LAST_WAVE && index >= halved;
        Tile whole = scheduler.tile(is_half ? halved + (index - halved) / 2 : index);
        if (is_half)
            whole = part_of_rows<2, MULTICAST * ROW_STEP>(whole, (index - halved) % 2);
        const Tile tile = MULTICAST > 1
                              ? part_of_rows<MULTICAST, ROW_STEP>(whole, blockIdx.x % MULTICAST)
                              : whole;
        const bool multiplies = whole.rows > 0 && !whole.is_zero();
        if (multiplies && copies) {
            prefetch_routes(maps.gemm, tile);
            prefetch_weights<Weights>(maps.gemm, tile);
        }
        if (index == first) {
            pdl_wait_and_launch();
            sync_after_barrier_init();
            if constexpr (MULTICAST > 1)
                cluster_wait(); // its copies count on the other blocks' barriers
        }
        if (!(copies || relays) || (whole.rows == 0 && !whole.is_padding()))
            break;
        if (multiplies && relays)
            relay_tile(pipeline, maps, tile);
        else if (multiplies)
            produce_tile(pipeline, maps, tile);
        else if (whole.rows > 0 && copies)
            clear_tile<TILE_STRIPS, PRODUCERS>(maps.gemm, tile);
        if (SPLIT_K > 1) // such a cluster has one tile
            break;
    }
    if (copies)
        dismiss_consumers(pipeline);
    if constexpr (SPLIT_K > 1)
        cluster_wait();
}
