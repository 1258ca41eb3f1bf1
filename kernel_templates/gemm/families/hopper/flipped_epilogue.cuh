// The epilogue of the Flipped policy. A warp stores its 16 rows of each row block, for all four
// strips of its consumer, through the store buffers.
#pragma once

#include "gemm/families/hopper/flipped_mainloop.cuh"
#include "gemm/families/hopper/store_buffers.cuh"

template <class P, class C> class FlippedEpilogue
{
    static constexpr int ROW_BLOCKS = C::ROWS / ROW_BLOCK;

    // A run is 8 adjacent outputs, of which a lane has two. With a gate, it comes from 16 features.
    static constexpr int RUN_OCTETS = 4 / P::LANE_OUTPUTS, RUNS = FEATURE_OCTETS / RUN_OCTETS;
    static constexpr int BOX_RUNS = C::OUTPUT_LINE / (8 * BYTES<P::OUTPUT>);

    // The strips of one scale block of the output, as far as they belong to this consumer.
    static constexpr int BLOCK_STRIPS = SCALE_WARPS<P> ? smaller(SCALE_WARPS<P>, 4) : 4,
                         SCALE_BLOCKS = 4 / BLOCK_STRIPS, BLOCK_RUNS = RUNS / SCALE_BLOCKS;

    TmaStoreBuffers<P, C> &store_buffers;
    const Params<P> &p;
    const Tile<P> &tile;
    const int slot, strip;  // the consumer's first strip, in the tile and in the matrix
    const OutputRow<P> own; // Lane 16b + r loads the warp's row r of row block b.

    DEV int tile_row(int lane) const
    {
        return lane / 16 * ROW_BLOCK + store_buffers.warp % 4 * 16 + lane % 16;
    }

    // The lane that loaded the terms of this lane's first or second row.
    static DEV int lane_of(int row_block, int second)
    {
        return 16 * row_block + 8 * second + lane_id() / 4;
    }

    // A lane's two outputs of a run overwrite the first accumulators that they came from.
    static DEV float *outputs_of(Accumulator<C::ROWS> &accum, int row_block, int second, int run)
    {
        return accum_of(accum, row_block, run * RUN_OCTETS) + 2 * second;
    }

    // Where in their run those two outputs lie.
    static DEV int first_in_run()
    {
        const int t = lane_id() % 4;
        return P::GATING == Gating::pairs ? t % 2 * 4 + t / 2 * 2 : 2 * t;
    }

    DEV void activate_row(Accumulator<C::ROWS> &accum, int row_block, int second) const
    {
        const RowFactors<P> row = own.factors_in(lane_of(row_block, second));
        const int destination =
            P::GATING == Gating::apart ? own.destination_in(lane_of(row_block, second)) : 0;
        const float input_factor = input_factor_of(p, tile);
        UNROLLED_FOR (int run = 0; run < RUNS; run++) {
            float values[2 * RUN_OCTETS], out[2];
            UNROLLED_FOR (int i = 0; i < 2 * RUN_OCTETS; i++) {
                const int octet = run * RUN_OCTETS + i / 2;
                const int feature = Weights<P>::row_of(strip + octet / 4,
                                                       octet % 4 * 8 + lane_id() % 4 * 2 + i % 2);
                values[i] = row.apply(accum_of(accum, row_block, octet)[2 * second + i % 2],
                                      Weights<P>::factor(p, tile.expert, feature) * input_factor,
                                      bias_of(p, tile, feature));
            }
            const int first = strip * P::STRIP_OUTPUTS + 8 * run + first_in_run();
            UNROLLED_FOR (int i = 0; i < 2; i++)
                out[i] = output_of(p, values, i, destination, first);
            if constexpr (P::GATING == Gating::pairs)
                make_pair_adjacent<4, 1>(out);
            UNROLLED_FOR (int i = 0; i < 2; i++)
                outputs_of(accum, row_block, second, run)[i] =
                    SCALE_WARPS<P> == 0 || P::OUTPUTS % (8 * RUNS) == 0 || first < P::OUTPUTS
                        ? out[i]
                        : 0;
        }
    }

    DEV void note_maxima(Accumulator<C::ROWS> &accum, int row_block, int second) const
    {
        const int t = lane_id() % 4;
        UNROLLED_FOR (int scale_block = 0; scale_block < SCALE_BLOCKS; scale_block++) {
            u32 largest = 0;
            UNROLLED_FOR (int i = 0; i < 2 * BLOCK_RUNS; i++)
                largest =
                    larger(largest, magnitude(outputs_of(accum, row_block, second,
                                                         scale_block * BLOCK_RUNS + i / 2)[i % 2]));
            largest = largest_of_lanes<4>(largest);
            if (t / BLOCK_STRIPS == scale_block)
                store_buffers.smem.maxima(slot).at(slot + t, tile_row(lane_of(row_block, second))) =
                    largest;
        }
    }

    // `inverses` has 1 / scale for each scale block of the row that this lane loaded.
    DEV void send(Accumulator<C::ROWS> &accum, int row_block,
                  const float (&inverses)[SCALE_BLOCKS]) const
    {
        float inverse[2][SCALE_BLOCKS];
        UNROLLED_FOR (int i = 0; i < 2 * SCALE_BLOCKS; i++)
            inverse[i % 2][i / 2] =
                SCALE_WARPS<P> ? __shfl_sync(ALL_LANES, inverses[i / 2], lane_of(row_block, i % 2))
                               : inverses[0];
        UNROLLED_FOR (int first = 0; first < RUNS; first += BOX_RUNS) {
            if (strip * P::STRIP_OUTPUTS + 8 * first >= P::OUTPUTS)
                break;
            char *box = store_buffers.open();
            UNROLLED_FOR (int i = 0; i < 2 * BOX_RUNS; i++) {
                const int second = i % 2, run = first + i / 2;
                const int byte = (i / 2 * 8 + first_in_run()) * BYTES<P::OUTPUT>;
                const float *two = outputs_of(accum, row_block, second, run);
                const auto words = encode<P>({two[0], two[1]}, inverse[second][run / BLOCK_RUNS]);
                put(box + store_buffers.piece_at(8 * second + lane_id() / 4, byte / 16) + byte % 16,
                    words);
            }
            store_buffers.send(box, tile, tile_row(16 * row_block),
                               strip * P::STRIP_OUTPUTS + 8 * first, [&](int octet, int row) {
                                   return own.destination_in(16 * row_block + 8 * octet + row);
                               });
        }
    }

    template <class Run> static DEV void put(char *to, const Run &two)
    {
        if constexpr (QUANTIZES<P>)
            *reinterpret_cast<u16 *>(to) = u16(two.at[0]);
        else
            *reinterpret_cast<Run *>(to) = two;
    }

    DEV bool has_rows(int row_block) const { return tile_row(16 * row_block) < tile.rows; }

  public:
    DEV FlippedEpilogue(TmaStoreBuffers<P, C> &its, const Tile<P> &its_tile)
        : store_buffers(its), p(its.maps.gemm), tile(its_tile), slot(its.warp / 4 * 4),
          strip(tile.strip + slot), own(OutputRow<P>::load(p, tile, strip, tile_row(lane_id())))
    {
    }

    // Consumers past the last strip must call this too, since the exchange of maxima has barriers.
    DEV void store(Accumulator<C::ROWS> &accum) const
    {
        UNROLLED_FOR (int i = 0; i < 2 * ROW_BLOCKS; i++) {
            if (!has_rows(i / 2))
                break;
            activate_row(accum, i / 2, i % 2);
            if constexpr (SCALE_WARPS<P> > 0)
                note_maxima(accum, i / 2, i % 2);
        }
        float inverses[SCALE_BLOCKS] = {given_inverse(p)};
        if constexpr (SCALE_WARPS<P> > 0) {
            C::Maxima::sync(); // Every warp has written its maxima.
            UNROLLED_FOR (int i = 0; i < 4; i += BLOCK_STRIPS)
                inverses[i / BLOCK_STRIPS] = store_buffers.smem.maxima(slot + i).settle(
                    p, strip + i, tile_row(lane_id()), own.destination);
            C::Maxima::sync(); // Every warp has read them, so the next tile may overwrite them.
        }
        UNROLLED_FOR (int row_block = 0; row_block < ROW_BLOCKS; row_block++)
            if (has_rows(row_block))
                send(accum, row_block, inverses);
    }
};
