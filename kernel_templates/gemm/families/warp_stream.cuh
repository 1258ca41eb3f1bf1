// The main loop of the skinny and token families. One warp streams its part of a strip, with smem
// of its own, so that it never waits for another warp.
#pragma once

#include "gemm/families/spread_spans.cuh"
#include "gemm/operands/quantize_on_load.cuh"

// There are two ways to bring a K block of the input into smem, as StagedInput reads it. In both,
// start() begins the loads, and finish() writes whatever had to pass through registers.
template <class P, int ROWS> struct CopiedInput {
    using Scaling = RowScales<P, ROWS, 32>;
    using Loaded = typename Scaling::Loaded;

    const StagedRows<P, ROWS, 32> rows;
    const Scaling scaling;

    DEV CopiedInput(const Params<P> &p, const Tile<P> &tile) : rows(p, tile), scaling(p, tile) {}

    DEV Loaded start(char *codes, const Tile<P> &tile, int k_block) const
    {
        rows.template copy<1>(codes, tile, k_block);
        return scaling.load(tile, k_block);
    }

    DEV void finish(char *, char *scales, const Loaded &loaded) const
    {
        scaling.store(scales, loaded);
    }
};

template <class P, int ROWS> struct QuantizedInput {
    using Row = UnquantizedRow<P>;
    using Loaded = typename Row::Loaded;

    static_assert(P::K_BLOCK == QUANTIZED_COLUMNS);

    const Row row;

    DEV QuantizedInput(const Params<P> &p, const Tile<P> &tile) : row(p, tile) {}

    DEV Loaded start(char *, const Tile<P> &, int k_block) const
    {
        return row.load(k_block * P::K_BLOCK);
    }

    // The tile's only row is row 0, whose bytes the smem swizzle does not move.
    static DEV void finish(char *codes, char *scales, const Loaded &loaded)
    {
        const typename Row::Quantized own = Row::quantize(loaded);
        reinterpret_cast<u32 *>(codes)[lane_id()] = own.codes;
        const int at = RowScales<P, ROWS, 32>::staged_at(lane_id() / Row::BLOCK_LANES, 0, 0);
        if (lane_id() % Row::BLOCK_LANES == 0)
            *reinterpret_cast<float *>(scales + at) = own.scale;
    }
};

// SPLIT_K warps divide a strip's K. Each takes DEPTH K blocks out of every SPLIT_K * DEPTH, and has
// that many in flight. Call start_weights(), start_input() and multiply(), in that order.
template <class P, int ROWS, int SPLIT_K, int DEPTH> struct WarpStream {
    static constexpr bool QUANTIZES = P::ROUTES_PER_UNQUANTIZED_ROW != 0;
    using Input = Either<QUANTIZES, QuantizedInput<P, ROWS>, CopiedInput<P, ROWS>>;

    // Input that is quantized here passes through registers, so a slot's next loads can start
    // before its MMAs. The input goes first, and is then quantized while the weights still load.
    static constexpr bool REFILLS_EARLY = QUANTIZES && !P::PACKED;

    // A slot holds one K block: the rows, their scales, and any weights in place. Those are staged
    // so that global memory is read in whole lines. Packed weights go straight to registers.
    static constexpr int SCALES_AT = StagedRows<P, ROWS, 32>::K_BLOCK_BYTES;
    static constexpr int WEIGHTS_AT = SCALES_AT + RowScales<P, ROWS, 32>::K_BLOCK_BYTES;
    static constexpr int SLOT_BYTES = WEIGHTS_AT + (P::PACKED ? 0 : Weights<P>::stage_bytes(1));

    union Storage {
        char slots[DEPTH][SLOT_BYTES];
        float accum[ROWS][32]; // for adding up the warps' parts, after the main loop
    };

    Storage &smem;
    const Tile<P> &tile;
    const Weights<P> weights;
    const int start; // the warp's first K block; at the tile's end if the warp has no work
    Either<P::PACKED, KBlock<P>, Words<Weights<P>::SCALE_WORDS>> ahead[DEPTH];
    typename Input::Loaded inputs[DEPTH];

    DEV bool exists(int first, int index) const
    {
        return first + (!P::CUT_K && P::K_BLOCKS % DEPTH == 0 ? 0 : index) < tile.end();
    }

    DEV void fetch_weights(int first, int index)
    {
        if (!exists(first, index))
            return;
        if constexpr (P::PACKED) {
            ahead[index] = weights.template load<(P::CUT_K ? 1 : DEPTH)>(first, index);
        } else {
            weights.copy_k_block(smem.slots[index] + WEIGHTS_AT, (first + index) * P::K_BLOCK);
            ahead[index] = weights.load_scales(tile, first + index);
        }
    }

    DEV void fetch_input(const Input &input, int first, int index)
    {
        if (exists(first, index))
            inputs[index] = input.start(smem.slots[index], tile, first + index);
    }

    DEV KBlock<P> k_block(int index) const
    {
        if constexpr (P::PACKED) {
            return ahead[index];
        } else {
            KBlock<P> staged = Weights<P>::read(smem.slots[index] + WEIGHTS_AT, 0);
            Weights<P>::attach_scales(staged, ahead[index]);
            return staged;
        }
    }

    // This reads no input, so it may come before the PDL wait.
    DEV void start_weights()
    {
        UNROLLED_FOR (int i = 0; i < DEPTH; i++)
            fetch_weights(start, i);
        // Without this, ptxas would move those loads behind the ones that wait for the routes.
        __syncwarp();
    }

    DEV void start_input(const Input &input)
    {
        UNROLLED_FOR (int i = 0; i < DEPTH; i++) {
            fetch_input(input, start, i);
            cp_async_commit_group();
        }
    }

    template <class Visit> DEV void for_each_k_block(const Input &input, Visit visit)
    {
        ROLLED_FOR (int first = start; first < tile.end(); first += SPLIT_K * DEPTH) {
            UNROLLED_FOR (int i = 0; i < DEPTH; i++) {
                if (!exists(first, i))
                    break;
                char *slot = smem.slots[i];
                input.finish(slot, slot + SCALES_AT, inputs[i]);
                cp_async_wait_group<DEPTH - 1>();
                __syncwarp(); // Every lane's copies into this slot have landed.
                const KBlock<P> landed = k_block(i);
                const int next = first + SPLIT_K * DEPTH;
                if constexpr (REFILLS_EARLY) {
                    fetch_input(input, next, i);
                    __syncwarp(); // No lane still reads the slot's weights.
                    fetch_weights(next, i);
                }
                visit(landed, StagedInput<P, ROWS>{slot, slot + SCALES_AT});
                if constexpr (P::PACKED)
                    fetch_weights(next, i);
                __syncwarp(); // No lane still reads the slot.
                if constexpr (!REFILLS_EARLY) {
                    if constexpr (!P::PACKED)
                        fetch_weights(next, i);
                    fetch_input(input, next, i);
                }
                cp_async_commit_group();
            }
        }
    }

    DEV void multiply(Accumulator<ROWS> &accum, const Input &input)
    {
        if constexpr (MAY_SPREAD_SPANS<P, ROWS>) {
            using Spread = SpreadSpans<P>;
            if (P::UNSORTED || tile.rows <= Spread::MOST_ROWS) {
                UNROLLED_FOR (char *slot : smem.slots)
                    Spread::clear_zero_row(slot);
                for_each_k_block(input, [&](const KBlock<P> &k_block, StagedInput<P, ROWS> staged) {
                    Spread::multiply(accum, k_block, staged.rows);
                });
                return Spread::gather(accum);
            }
        }
        for_each_k_block(input, [&](const KBlock<P> &k_block, StagedInput<P, ROWS> staged) {
            multiply_k_block<ROWS / 8>(accum, k_block, staged);
        });
        finish_k_blocks<P>(accum);
    }
};
