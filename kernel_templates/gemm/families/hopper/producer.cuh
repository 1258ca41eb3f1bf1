// The hopper family's producers: they find each tile, and fill the ring with its chunks.
#pragma once

#include "gemm/families/hopper/gather.cuh"

DEV int chunks_in_stage(const Tile &tile, int first)
{
    return tile.has_chunk<STAGE_CHUNKS>(first, STAGE_CHUNKS - 1) ? STAGE_CHUNKS
                                                                 : tile.end() - first;
}

// Tensor maps count elements, or bytes of 4-bit ones. Rows of a tile past its end are garbage.
template <class Source>
DEV void load_boxes(Ring &ring, const Maps &maps, const Tile &tile, int chunk, int index)
{
    if constexpr (!PACKED) {
        constexpr int BOX_STRIPS = WEIGHT_BOX / STRIP;
        const int matrix = GROUPING == Grouping::k_offsets ? 0 : tile.expert;
        UNROLLED_FOR (int i = 0; i < TILE_STRIPS; i += SHARE * BOX_STRIPS) {
            const int slot = i + int(blockIdx.x % SHARE) * BOX_STRIPS;
            const int feature = (tile.strip + slot) * STRIP,
                      k = chunk * CHUNK / (BITS == 4 ? 2 : 1);
            char *to = ring.shared.weights[ring.stage] +
                       Weights::staged_at<TILE_STRIPS, STAGE_CHUNKS>(slot, index);
            if constexpr (GATING == Gating::halves) // 8 rows of each in turn
                load_box<SHARE>(to, maps.weights,
                                Corner<5>{k, 0, 0, 2 * (tile.strip + slot), matrix}, ring.full());
            else
                load_box<SHARE>(to, maps.weights,
                                Source::TRANSPOSED ? Corner<3>{feature, k, matrix}
                                                   : Corner<3>{k, feature, matrix},
                                ring.full());
        }
    }
    const int first = int(tile.row_in_matrix(maps.gemm, tile.first));
    const int matrix = GROUPING == Grouping::k_offsets ? 0 : int(tile.matrix());
    UNROLLED_FOR (int row = 0; INPUT_BOX && row < ROWS; row += INPUT_BOX)
        if (row < tile.rows)
            load_box(ring.shared.rows[ring.stage] + index * Rows::CHUNK_BYTES + 128 * row,
                     maps.input, Corner<3>{chunk * CHUNK, first + row, matrix}, ring.full());
}

// All that the copy engine moves. The first thread's arrival also publishes the tile that it wrote.
template <class Source>
DEV void copy_bulk_stage(Ring &ring, const Maps &maps, const Tile &tile, int first)
{
    const int thread = int(threadIdx.x % (RELAYS ? 32 : 128)),
              chunks = chunks_in_stage(tile, first);
    int bytes =
        INPUT_BOX ? chunks * ceil_div(tile.rows, larger(INPUT_BOX, 1)) * INPUT_BOX * 128 : 0;
    if constexpr (PACKED) {
        const int strips = smaller(TILE_STRIPS, STRIPS - tile.strip);
        const int each = Source::template bytes<STAGE_CHUNKS>(tile, first);
        bytes += strips * each;
        if (thread < strips)
            copy_bulk(ring.shared.weights[ring.stage] +
                          Weights::staged_at<TILE_STRIPS, STAGE_CHUNKS>(thread, 0),
                      Source(maps.gemm, tile, tile.strip + thread).address(first), each,
                      ring.full());
    } else {
        bytes += TILE_STRIPS * Weights::stage_bytes(chunks);
    }
    if (thread != 0)
        return;
    if (first == tile.begin())
        ring.shared.tiles[ring.stage] = tile;
    ring.full().arrive_expecting(bytes);
    UNROLLED_FOR (int i = 0; i < STAGE_CHUNKS; i++)
        if (i < chunks)
            load_boxes<Source>(ring, maps, tile, first + i, i);
}

// Consumers only ask for the routes once a tile's first stage is there. Gathering reads them
// anyway.
DEV void prefetch_routes(const Params &p, const Tile &tile)
{
    if (const int row = 8 * int(threadIdx.x % 128); HAS_ROUTES && !RELAYS && row < tile.rows + 7)
        prefetch(
            reinterpret_cast<const char *>(p.routes + tile.first + smaller(row, tile.rows - 1)));
}

// The first stage may have to wait for the kernel before, but its codes or scales need not.
template <class Source> DEV void prefetch_weights(const Params &p, const Tile &tile)
{
    const int strip = tile.strip + int(threadIdx.x % 128);
    if constexpr (!PACKED)
        Source::template prefetch_scales<TILE_STRIPS, PRODUCERS>(p, tile);
    else if (strip < smaller(tile.strip + TILE_STRIPS, STRIPS))
        prefetch_bulk(Source(p, tile, strip).address(tile.begin()),
                      Source::template bytes<STAGE_CHUNKS>(tile, tile.begin()));
}

DEV void produce_tile(Ring &ring, const Maps &maps, const Tile &tile)
{
    GatheredRows rows(maps.gemm, tile);
    const Scaling scaling(maps.gemm, tile);
    Scaling::Loaded scales[STAGE_CHUNKS];
    UNROLLED_FOR (int i = 0; i < STAGE_CHUNKS; i++)
        scales[i] = scaling.load(tile, tile.begin() + i);

    ROLLED_FOR (int first = tile.begin(); first < tile.end();
                first += STAGE_CHUNKS, ring.advance()) {
        ring.empty().wait(ring.parity ^ 1); // no consumer still reads this stage
        if constexpr (RELAYS) {
            rows.copy(ring.shared.rows[ring.stage], tile, first);
            ring.gathered().arrive_after_copies();
        } else {
            copy_bulk_stage<Weights>(ring, maps, tile, first);
        }
        if constexpr (Scaling::ANY) {
            UNROLLED_FOR (int i = 0; i < STAGE_CHUNKS; i++)
                scaling.store(ring.shared.scales(ring.stage, i), scales[i]);
            ring.full().arrive();
            UNROLLED_FOR (int i = 0; i < STAGE_CHUNKS; i++)
                scales[i] = scaling.load(tile, first + STAGE_CHUNKS + i);
        }
        __syncwarp(); // a lane that fell a lap behind would wait for the wrong phase
    }
}

// wgmma may read what copy_async wrote only after a proxy fence.
DEV void relay_stage(Ring &ring)
{
    ring.gathered().wait(ring.parity);
    fence_async_proxy();
    __syncwarp();
    if (lane_id() == 0)
        ring.full().arrive();
    ring.advance();
}

// The warp that gathers nothing starts each stage's weights, and then relays the stage before.
DEV void relay_tile(Ring &ring, const Maps &maps, const Tile &tile)
{
    Ring behind = ring;
    ROLLED_FOR (int first = tile.begin(); first < tile.end();
                first += STAGE_CHUNKS, ring.advance()) {
        ring.empty().wait(ring.parity ^ 1);
        copy_bulk_stage<Weights>(ring, maps, tile, first);
        __syncwarp();
        if (first > tile.begin())
            relay_stage(behind);
    }
    relay_stage(behind);
}

DEV void prefetch_maps(const Maps &maps)
{
    if (WEIGHT_BOX && lane_id() == 0)
        prefetch_map(maps.weights);
    if (INPUT_BOX && lane_id() == 0)
        prefetch_map(maps.input);
    if (MJ_OUTPUT_MAPPED && lane_id() == 0)
        prefetch_map(maps.output);
}

DEV void dismiss_consumers(Ring &ring)
{
    ring.empty().wait(ring.parity ^ 1);
    if (threadIdx.x % 128 == 0) {
        ring.shared.tiles[ring.stage].rows = NO_MORE;
        ring.full().arrive(ARRIVALS);
    }
    commit_copies();
    await_copies<0>();
}

// Warps that have no part only meet the others.
DEV void produce(Ring ring, const Maps &maps, int warp)
{
    const bool relays = RELAYS && warp == 3, copies = warp < PRODUCERS / 32;
    const Scheduler<SHARE * ROWS, SHARE * ROW_STEP, TILE_STRIPS> scheduler{maps.gemm};
    const u32 first = blockIdx.x / SHARE, workers = gridDim.x / SHARE;
    const u32 halved = MJ_HALVES_LAST_ROUND ? scheduler.first_to_halve(workers) : 0;
    ROLLED_FOR (u32 index = first;; index += workers) {
        const bool is_half = MJ_HALVES_LAST_ROUND && index >= halved;
        Tile whole = scheduler.tile(is_half ? halved + (index - halved) / 2 : index);
        if (is_half)
            whole = part_of_rows<2, SHARE * ROW_STEP>(whole, (index - halved) % 2);
        const Tile tile =
            SHARE > 1 ? part_of_rows<SHARE, ROW_STEP>(whole, blockIdx.x % SHARE) : whole;
        const bool multiplies = whole.rows > 0 && !whole.is_zero();
        if (multiplies && copies) {
            prefetch_routes(maps.gemm, tile);
            prefetch_weights<Weights>(maps.gemm, tile);
        }
        if (index == first) {
            join_chain();
            meet();
            if constexpr (SHARE > 1)
                await_cluster(); // its copies count on the other blocks' barriers
        }
        if (!(copies || relays) || (whole.rows == 0 && !whole.is_padding()))
            break;
        if (multiplies && relays)
            relay_tile(ring, maps, tile);
        else if (multiplies)
            produce_tile(ring, maps, tile);
        else if (whole.rows > 0 && copies)
            clear_tile<TILE_STRIPS, PRODUCERS>(maps.gemm, tile);
        if (SPLIT > 1) // such a cluster has one tile
            break;
    }
    if (copies)
        dismiss_consumers(ring);
    if constexpr (SPLIT > 1)
        await_cluster();
}
