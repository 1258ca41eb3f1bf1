// Storing a warp's rows of a flipped tile, for the four strips of its consumer.
#pragma once

#include "gemm/families/hopper/flipped_mma.cuh"
#include "gemm/families/hopper/store_buffers.cuh"

class ConsumerEpilogue
{
    static constexpr int TILE_SLICES = ROWS / SLICE_ROWS;

    // A unit is 8 outputs, of which a lane has two. A gate's takes two octets of features.
    static constexpr int UNIT_OCTETS = 4 / LANE_OUTPUTS, UNITS = OCTETS / UNIT_OCTETS;
    static constexpr int BOX_UNITS = OUTPUT_LINE / (8 * BYTES<OUTPUT>);

    // A block is the strips under one scale of the output, as far as this consumer has them.
    static constexpr int BLOCK_STRIPS = SCALE_WARPS ? smaller(SCALE_WARPS, 4) : 4,
                         BLOCKS = 4 / BLOCK_STRIPS, BLOCK_UNITS = UNITS / BLOCKS;

    TmaStoreBuffers &store_buffers;
    const Params &p;
    const Tile &tile;
    const int slot, strip; // the consumer's first, in the tile and in all
    const OutputRow own;   // lane 16s + r has the warp's row r of slice s

    DEV int tile_row(int lane) const
    {
        return lane / 16 * SLICE_ROWS + store_buffers.warp % 4 * 16 + lane % 16;
    }

    // Which lane has the terms of this one's first or second row.
    static DEV int lane_of(int slice, int second)
    {
        return 16 * slice + 8 * second + lane_id() / 4;
    }

    // The lane's two outputs of a unit take the place of its first sums.
    static DEV float *outputs_of(Accumulator<ROWS> &accum, int slice, int second, int unit)
    {
        return accum_of(accum, slice, unit * UNIT_OCTETS) + 2 * second;
    }

    // Where those lie in their unit.
    static DEV int first_in_unit()
    {
        const int t = lane_id() % 4;
        return GATING == Gating::pairs ? t % 2 * 4 + t / 2 * 2 : 2 * t;
    }

    DEV void activate_row(Accumulator<ROWS> &accum, int slice, int second) const
    {
        const RowFactors row = own.factors_in(lane_of(slice, second));
        const int destination =
            GATING == Gating::apart ? own.destination_in(lane_of(slice, second)) : 0;
        const float input_factor = input_factor_of(p, tile);
        UNROLLED_FOR (int unit = 0; unit < UNITS; unit++) {
            float values[2 * UNIT_OCTETS], out[2];
            UNROLLED_FOR (int i = 0; i < 2 * UNIT_OCTETS; i++) {
                const int octet = unit * UNIT_OCTETS + i / 2;
                const int feature =
                    Weights::row_of(strip + octet / 4, octet % 4 * 8 + lane_id() % 4 * 2 + i % 2);
                values[i] = row.apply(accum_of(accum, slice, octet)[2 * second + i % 2],
                                      Weights::factor(p, tile.expert, feature) * input_factor,
                                      bias_of(p, tile, feature));
            }
            const int first = strip * STRIP_OUTPUTS + 8 * unit + first_in_unit();
            UNROLLED_FOR (int i = 0; i < 2; i++)
                out[i] = output_of(p, values, i, destination, first);
            if constexpr (GATING == Gating::pairs)
                make_pair_adjacent<4, 1>(out);
            UNROLLED_FOR (int i = 0; i < 2; i++)
                outputs_of(accum, slice, second, unit)[i] =
                    SCALE_WARPS == 0 || OUTPUTS % (8 * UNITS) == 0 || first < OUTPUTS ? out[i] : 0;
        }
    }

    DEV void note_maxima(Accumulator<ROWS> &accum, int slice, int second) const
    {
        const int t = lane_id() % 4;
        UNROLLED_FOR (int block = 0; block < BLOCKS; block++) {
            u32 largest = 0;
            UNROLLED_FOR (int i = 0; i < 2 * BLOCK_UNITS; i++)
                largest =
                    larger(largest, magnitude(outputs_of(accum, slice, second,
                                                         block * BLOCK_UNITS + i / 2)[i % 2]));
            largest = largest_of_lanes<4>(largest);
            if (t / BLOCK_STRIPS == block)
                store_buffers.smem.maxima(slot).at(slot + t, tile_row(lane_of(slice, second))) =
                    largest;
        }
    }

    // `inverses` are those of the scales of the lane's own row.
    DEV void send(Accumulator<ROWS> &accum, int slice, const float (&inverses)[BLOCKS]) const
    {
        float inverse[2][BLOCKS];
        UNROLLED_FOR (int i = 0; i < 2 * BLOCKS; i++)
            inverse[i % 2][i / 2] =
                SCALE_WARPS ? __shfl_sync(ALL_LANES, inverses[i / 2], lane_of(slice, i % 2))
                            : inverses[0];
        UNROLLED_FOR (int first = 0; first < UNITS; first += BOX_UNITS) {
            if (strip * STRIP_OUTPUTS + 8 * first >= OUTPUTS)
                break;
            char *box = store_buffers.open();
            UNROLLED_FOR (int i = 0; i < 2 * BOX_UNITS; i++) {
                const int second = i % 2, unit = first + i / 2;
                const int byte = (i / 2 * 8 + first_in_unit()) * BYTES<OUTPUT>;
                const float *two = outputs_of(accum, slice, second, unit);
                const auto words = encode({two[0], two[1]}, inverse[second][unit / BLOCK_UNITS]);
                put(box + TmaStoreBuffers::piece_at(8 * second + lane_id() / 4, byte / 16) +
                        byte % 16,
                    words);
            }
            store_buffers.send(box, tile, tile_row(16 * slice), strip * STRIP_OUTPUTS + 8 * first,
                               [&](int octet, int row) {
                                   return own.destination_in(16 * slice + 8 * octet + row);
                               });
        }
    }

    template <class Run> static DEV void put(char *to, const Run &two)
    {
        if constexpr (QUANTIZES)
            *reinterpret_cast<u16 *>(to) = u16(two.at[0]);
        else
            *reinterpret_cast<Run *>(to) = two;
    }

    DEV bool has_rows(int slice) const { return tile_row(16 * slice) < tile.rows; }

  public:
    DEV ConsumerEpilogue(TmaStoreBuffers &its, const Tile &its_tile)
        : store_buffers(its), p(its.maps.gemm), tile(its_tile), slot(its.warp / 4 * 4),
          strip(tile.strip + slot), own(OutputRow::load(p, tile, strip, tile_row(lane_id())))
    {
    }

    // Consumers past the last strip call it too.
    DEV void store(Accumulator<ROWS> &accum) const
    {
        UNROLLED_FOR (int i = 0; i < 2 * TILE_SLICES; i++) {
            if (!has_rows(i / 2))
                break;
            activate_row(accum, i / 2, i % 2);
            if constexpr (SCALE_WARPS > 0)
                note_maxima(accum, i / 2, i % 2);
        }
        float inverses[BLOCKS] = {given_inverse(p)};
        if constexpr (SCALE_WARPS > 0) {
            Maxima::sync(); // every warp has noted its rows
            UNROLLED_FOR (int i = 0; i < 4; i += BLOCK_STRIPS)
                inverses[i / BLOCK_STRIPS] = store_buffers.smem.maxima(slot + i).settle(
                    p, strip + i, tile_row(lane_id()), own.destination);
            Maxima::sync(); // and has read them
        }
        UNROLLED_FOR (int slice = 0; slice < TILE_SLICES; slice++)
            if (has_rows(slice))
                send(accum, slice, inverses);
    }
};
