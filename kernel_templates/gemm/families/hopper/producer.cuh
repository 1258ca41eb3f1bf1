// The producer warpgroup of the Hopper loop. It finds each tile, and fills the pipeline with the
// tile's K blocks. config.cuh says which of its warps does what.
#pragma once

#include "gemm/families/hopper/gather.cuh"
#include "gemm/families/hopper/policy.cuh"
#include "gemm/families/hopper/tile_order.cuh"

template <class C, class P> DEV int k_blocks_in_stage(const Tile<P> &tile, int first)
{
    return has_k_block<C::STAGE_K_BLOCKS>(tile, first, C::STAGE_K_BLOCKS - 1) ? C::STAGE_K_BLOCKS
                                                                              : tile.end() - first;
}

// Only a matrix's last tiles can lack strips, and only from a slot that is known at compile time.
template <class C, class P> DEV bool has_strip(const Tile<P> &tile, int slot)
{
    return slot <= (P::STRIPS - 1) % C::TILE_STRIPS || tile.strip + slot < P::STRIPS;
}

// Starts the TMA loads of one K block. A tensor map counts elements, or bytes if they have 4 bits.
// The last box of rows may reach past the tile, into rows whose results are never stored.
template <class P, class C>
DEV void tma_load_k_block(Pipeline<P, C> &pipeline, const Maps<P> &maps, const Tile<P> &tile,
                          int k_block, int index, const CachePolicy &policy)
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
                                       pipeline.full(), &policy);
            else
                tma_load<C::MULTICAST>(to, maps.weights,
                                       Weights<P>::TRANSPOSED ? TmaCoord<3>{feature, k, matrix}
                                                              : TmaCoord<3>{k, feature, matrix},
                                       pipeline.full(), &policy);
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

// A miss makes L2 fetch 256 bytes of a row, which is two K blocks of weights in place. Under
// `evict_first`, the second K block could be gone before its stage asks for it. So the first stage
// waits until the second is free too, and both then load one right after the other.
template <class P, class C> DEV void await_next_stage(Pipeline<P, C> pipeline)
{
    pipeline.advance();
    pipeline.empty().wait(pipeline.phase ^ 1);
}

// One warp calls this to start all of a stage's TMA loads and bulk copies. In a tile's first stage,
// it also writes the tile to smem, and its arrival on the mbarrier publishes it.
template <class P, class C>
DEV void copy_bulk_stage(Pipeline<P, C> &pipeline, const Maps<P> &maps, const Tile<P> &tile,
                         int first)
{
    if (C::PAIRS_STAGES && maps.gemm.streams_weights && first % 2 == 0)
        await_next_stage(pipeline);
    const CachePolicy policy(maps.gemm.streams_weights);
    if (!elect_one())
        return;
    const int k_blocks = k_blocks_in_stage<C>(tile, first);
    int bytes = C::INPUT_BOX
                    ? k_blocks * ceil_div(tile.rows, larger(C::INPUT_BOX, 1)) * C::INPUT_BOX * 128
                    : 0;
    if constexpr (P::PACKED) {
        const int each = Weights<P>::template bytes<C::STAGE_K_BLOCKS>(tile, first);
        const char *from = Weights<P>(maps.gemm, tile, tile.strip).address(first);
        UNROLLED_FOR (int slot = 0; slot < C::TILE_STRIPS; slot++) {
            if (!has_strip<C>(tile, slot))
                break;
            cp_async_bulk(pipeline.smem.weights[pipeline.stage] + C::weights_at(slot, 0),
                          from + slot * Weights<P>::STRIP_BYTES, each, pipeline.full(), policy);
            bytes += each;
        }
    } else {
        bytes += C::TILE_STRIPS * Weights<P>::stage_bytes(k_blocks);
    }
    if (first == tile.begin())
        pipeline.smem.tiles[pipeline.stage] = tile;
    pipeline.full().arrive_expect_tx(bytes);
    UNROLLED_FOR (int i = 0; i < C::STAGE_K_BLOCKS; i++)
        if (i < k_blocks)
            tma_load_k_block(pipeline, maps, tile, first + i, i, policy);
}

// The consumers load a tile's routes only after its first stage has landed, so prefetch them into
// L1. Producers that gather rows load the routes anyway, and most of a layer's others need none.
template <class C, class P> DEV void prefetch_routes(const Params<P> &p, const Tile<P> &tile)
{
    if (const int row = 8 * int(threadIdx.x % 128);
        P::HAS_ROUTES && !C::RELAYS &&
        !(P::SORTED_BY_LAYER && P::OUTPUT_ORDER == RowOrder::position) && row < tile.rows + 7)
        prefetch_l1(
            reinterpret_cast<const char *>(p.routes + tile.first + smaller(row, tile.rows - 1)));
}

// A tile's first stage may have to wait for the consumers, or for the previous kernel to end. Its
// packed weights, or the weights' scales, can be prefetched meanwhile.
template <class C, class P>
DEV void prefetch_weights(const Params<P> &p, const Tile<P> &tile, int warp)
{
    if constexpr (!P::PACKED) {
        Weights<P>::template prefetch_scales<C::TILE_STRIPS, C::PRODUCERS>(p, tile);
    } else if (warp == 0 && elect_one()) {
        const char *from = Weights<P>(p, tile, tile.strip).address(tile.begin());
        UNROLLED_FOR (int slot = 0; slot < C::TILE_STRIPS; slot++)
            if (has_strip<C>(tile, slot))
                cp_async_bulk_prefetch(
                    from + slot * Weights<P>::STRIP_BYTES,
                    Weights<P>::template bytes<C::STAGE_K_BLOCKS>(tile, tile.begin()));
    }
}

template <class P, class C>
DEV void produce_tile(Pipeline<P, C> &pipeline, const Maps<P> &maps, const Tile<P> &tile,
                      TileOrder<P, C> &order)
{
    using Scaling = typename Policy<P, C>::StagedScales;
    GatheredRows<P, C> rows(maps.gemm, tile);
    const Scaling scaling(maps.gemm, tile);
    ROLLED_FOR (int first = tile.begin(); first < tile.end();
                first += C::STAGE_K_BLOCKS, pipeline.advance()) {
        typename Scaling::Loaded scales[C::STAGE_K_BLOCKS];
        UNROLLED_FOR (int i = 0; i < C::STAGE_K_BLOCKS; i++)
            scales[i] = scaling.load(tile, first + i);
        order.reach(first);
        pipeline.empty().wait(pipeline.phase ^ 1); // No consumer still reads this stage.
        if constexpr (C::RELAYS) {
            rows.copy(pipeline.smem.rows[pipeline.stage], tile, first);
            pipeline.gathered().cp_async_arrive_noinc();
        } else if (C::PRODUCERS == 32 || warp_id() % 4 == 0) {
            copy_bulk_stage(pipeline, maps, tile, first);
        }
        if constexpr (C::HAS_SCALES) {
            UNROLLED_FOR (int i = 0; i < C::STAGE_K_BLOCKS; i++)
                scaling.store(pipeline.smem.scales(pipeline.stage, i), scales[i]);
            pipeline.full().arrive();
        }
        __syncwarp(); // A lane that fell a lap behind would wait for the wrong phase.
    }
}

// Passes the stage before `pipeline`'s on to the consumers, once its rows are gathered. wgmma may
// read what cp.async wrote only after a proxy fence.
template <class P, class C> DEV void relay_previous(Pipeline<P, C> pipeline)
{
    pipeline.step_back();
    pipeline.gathered().wait(pipeline.phase);
    fence_proxy_async();
    __syncwarp();
    if (lane_id() == 0)
        pipeline.full().arrive();
}

// The relay warp starts loading each stage's weights, and then relays the stage before it, even if
// that is the last of another tile. So it never waits for rows while it could be loading weights.
template <class P, class C>
DEV void relay_tile(Pipeline<P, C> &pipeline, const Maps<P> &maps, const Tile<P> &tile,
                    bool &has_previous)
{
    ROLLED_FOR (int first = tile.begin(); first < tile.end();
                first += C::STAGE_K_BLOCKS, pipeline.advance()) {
        pipeline.empty().wait(pipeline.phase ^ 1);
        copy_bulk_stage(pipeline, maps, tile, first);
        __syncwarp();
        if (has_previous)
            relay_previous(pipeline);
        has_previous = true;
    }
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

// Tells the consumers to exit, through the next stage of the pipeline. Only the thread that writes
// that stage may wait for it to be free. In a layer's up GEMM the consumers release the stage again
// as they exit, which flips its mbarrier's phase, so a thread that began to wait later would hang.
template <class P, class C> DEV void dismiss_consumers(Pipeline<P, C> &pipeline)
{
    if (threadIdx.x % 128 == 0) {
        pipeline.empty().wait(pipeline.phase ^ 1);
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
    TileOrder<P, C> order(maps.gemm);
    PersistentHandover<P> handover(maps.gemm);
    bool owes_relay = false;
    ROLLED_FOR (bool is_first = true;; is_first = false) {
        const Tile<P> whole = order.tile();
        const Tile<P> tile =
            C::MULTICAST > 1
                ? part_of_rows<C::MULTICAST, C::ROW_STEP>(whole, blockIdx.x % C::MULTICAST)
                : whole;
        const bool multiplies = whole.rows > 0 && !whole.is_zero();
        if (multiplies && copies) {
            prefetch_routes<C>(maps.gemm, tile);
            prefetch_weights<C>(maps.gemm, tile, warp);
        }
        if (is_first) {
            sync_after_barrier_init<C>();
            if constexpr (C::MULTICAST > 1)
                cluster_wait(); // A multicast also arrives on the other CTA's mbarriers.
        }
        if (!(copies || relays) || order.is_past_end(whole))
            break;
        handover.begin(whole);
        if (!multiplies)
            order.claim();
        if (multiplies && relays)
            relay_tile(pipeline, maps, tile, owes_relay);
        else if (multiplies)
            produce_tile(pipeline, maps, tile, order);
        else if (whole.rows > 0 && copies)
            clear_tile<C::TILE_STRIPS, C::PRODUCERS>(maps.gemm, tile);
        if (C::SPLIT_K > 1) // A cluster that splits K has just one tile.
            break;
        // A tile that overfills the pipeline needed the consumers to release its first stage.
        if (multiplies && !P::CUT_K && P::K_BLOCKS > C::STAGES * C::STAGE_K_BLOCKS)
            handover.passed(whole);
        order.advance(pipeline.smem);
    }
    if (owes_relay)
        relay_previous(pipeline);
    if (copies) {
        dismiss_consumers(pipeline);
        handover.end([&] { pipeline.empty().wait(pipeline.phase); });
    }
    if constexpr (C::SPLIT_K > 1)
        cluster_wait();
}
