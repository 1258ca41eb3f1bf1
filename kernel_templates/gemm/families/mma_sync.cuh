// Multiplies one K block of a strip by a tile's rows with mma.sync, for the skinny, token and
// ampere families.
#pragma once

#include "gemm/operands/input.cuh"
#include "gemm/operands/row_scales.cuh"
#include "ptx/mma.cuh"

// A warp dequantizes this many K steps, and holds them in registers while it multiplies them by
// every octet. To spare registers they are as few as possible: a whole span with promotion, and
// never fewer than the two K steps that one ldmatrix of rows covers.
template <class P> constexpr int HELD_STEPS = P::PROMOTE ? larger(P::SPAN_STEPS, 2) : 2;

// Where f16 MMAs stand in for an FP8 one, 4-bit codes become f16 directly. Making FP8 of them first
// would take twice as long.
template <class P>
constexpr bool SKIPS_FP8 = P::MMA_TYPE == Type::e4m3 && !HAS_FP8_MMA && Weights<P>::BITS == 4;

// The A operands of one K step of a half-strip.
template <class P> struct WeightFragments {
    u32 mmas[SKIPS_FP8<P> ? 2 : 1][4];

    DEV void dequantize(const KBlock<P> &k_block, int half_strip, int step)
    {
        if constexpr (SKIPS_FP8<P>) {
            UNROLLED_FOR (int i = 0; i < 8; i++)
                mmas[i / 4][i % 4] = Element<P>::f16_of_quads(
                    k_block.codes[half_strip], 8 * step + i,
                    k_block.group(step / P::SPAN_STEPS, 2 * half_strip + i % 2).zero);
        } else {
            k_block.dequantize(mmas[0], half_strip, step);
        }
    }
};

template <class P> using DequantizedSteps = WeightFragments<P>[HELD_STEPS<P>][2];

// One K block of the input, as StagedRows and RowScales lay it out in smem.
template <class P, int TILE_ROWS> struct StagedInput {
    const char *rows, *scales;

    DEV auto fragments(int octet, int half) const
    {
        return StagedRows<P, TILE_ROWS, 32>::fragments(rows, octet, half);
    }

    DEV RowTerms terms(int span, int octet) const
    {
        return RowScales<P, TILE_ROWS, 32>::read(scales, span, octet);
    }
};

template <class P, class Accum, int TERMS>
DEV void multiply_step(Accum *accum, const u32 (&weights)[4], const RowFragments<TERMS> &rows,
                       int step)
{
    UNROLLED_FOR (int term = TERMS - 1; term >= 0; term--)
        mma_sync<P::MMA_TYPE>(accum, weights, rows.terms[term][step % 2 * 2],
                              rows.terms[term][step % 2 * 2 + 1]);
}

// The pairs of f16_of_quads() have a quad's even columns and then its odd ones, so the rows' bytes
// are put in that order too.
template <class P, class Accum, int TERMS>
DEV void multiply_step(Accum *accum, const WeightFragments<P> &weights,
                       const RowFragments<TERMS> &rows, int step)
{
    if constexpr (SKIPS_FP8<P>) {
        UNROLLED_FOR (int i = 0; i < 2; i++) {
            const u32 quad = __byte_perm(rows.terms[0][step % 2 * 2 + i], 0, 0x3120);
            mma_sync<Type::f16>(accum, weights.mmas[i], cvt_f16x2_e4m3x2(quad, 0),
                                cvt_f16x2_e4m3x2(quad, 1));
        }
    } else {
        multiply_step<P>(accum, weights.mmas[0], rows, step);
    }
}

// Multiplies the held K steps by one octet. The call for octet 0 also dequantizes them. For a
// format with offsets, one more MMA against a matrix of ones sums each row's activations.
template <class P, int WIDTH>
DEV void multiply_held_steps(Accumulator<WIDTH> &accum, DequantizedSteps<P> &weights,
                             const KBlock<P> &k_block, const StagedInput<P, WIDTH> &input,
                             int first, int octet)
{
    constexpr u32 ONE = power_of_two<typename P::Pair>(0);
    const u32 ones[4] = {ONE, ONE, ONE, ONE};
    struct {
        typename P::MmaAccum half_strips[2][4], rows[4];
    } span = {};
    RowFragments<StagedRows<P, WIDTH, 32>::TERMS> rows;
    UNROLLED_FOR (int step = first; step < first + HELD_STEPS<P>; step++) {
        if (step % 2 == 0)
            rows = input.fragments(octet, step / 2);
        UNROLLED_FOR (int half_strip = 0; half_strip < 2; half_strip++) {
            if (octet == 0)
                weights[step - first][half_strip].dequantize(k_block, half_strip, step);
            if constexpr (P::PROMOTE)
                multiply_step<P>(span.half_strips[half_strip], weights[step - first][half_strip],
                                 rows, step);
            else
                multiply_step<P>(accum.of(half_strip, octet), weights[step - first][half_strip],
                                 rows, step);
        }
        if (P::PROMOTE && KBlock<P>::HAS_OFFSET)
            multiply_step<P>(span.rows, ones, rows, step);
        if (P::PROMOTE && (step + 1) % P::SPAN_STEPS == 0) {
            RowTerms terms = input.terms(step / P::SPAN_STEPS, octet);
            terms.input_sums[0] = float(span.rows[0]);
            terms.input_sums[1] = float(span.rows[1]);
            UNROLLED_FOR (int half_strip = 0; half_strip < 2; half_strip++)
                promote_partial(
                    accum.of(half_strip, octet), span.half_strips[half_strip], k_block, half_strip,
                    step / P::SPAN_STEPS,
                    with_shared_scale(terms, k_block, half_strip, step / P::SPAN_STEPS));
            span = {};
        }
    }
}

// Adds each span's offset, times the sum of the span's activations, to one octet. See
// has_offsets_by_mma().
template <class P, int WIDTH>
DEV void add_offsets(Accumulator<WIDTH> &accum, const KBlock<P> &k_block,
                     const StagedInput<P, WIDTH> &input, int octet)
{
    // With the rows as operand A, and ones in column 2s of B for span s, lane 4g + t gets the sum
    // of row g over span t, in two halves. That is where the next MMA needs it, as its operand B.
    const auto ones = [](int span) {
        return lane_id() / 4 == 2 * span ? power_of_two<Bf16>(0) : 0;
    };
    float sums[4] = {};
    UNROLLED_FOR (int half = 0; half < 2; half++)
        mma_sync<Type::bf16>(sums, input.fragments(octet, half).terms[0], ones(2 * half),
                             ones(2 * half + 1));
    const float sum = sums[0] + sums[2], upper = Bf16::widen(__float_as_uint(sum), 1);
    const u32 split_sum = Bf16::pack(upper, sum - upper);
    UNROLLED_FOR (int half_strip = 0; half_strip < 2; half_strip++) {
        const u32 nibbles[4] = {k_block.offset_nibble(2 * half_strip),
                                k_block.offset_nibble(2 * half_strip + 1)};
        float products[4] = {}, *total = accum.of(half_strip, octet);
        mma_sync<Type::bf16>(products, nibbles, split_sum, 0);
        UNROLLED_FOR (int i = 0; i < 4; i++)
            total[i] = __fmaf_rn(widen<Type::f16>(k_block.super_zeros.at, 2 * half_strip + i / 2),
                                 products[i], total[i]);
    }
}

// Updates the first OCTETS octets of the accumulator.
template <int OCTETS, class P, int WIDTH>
DEV void multiply_k_block(Accumulator<WIDTH> &accum, const KBlock<P> &k_block,
                          const StagedInput<P, WIDTH> &input)
{
    UNROLLED_FOR (int first = 0; first < K_STEPS; first += HELD_STEPS<P>) {
        DequantizedSteps<P> weights;
        UNROLLED_FOR (int octet = 0; octet < OCTETS; octet++)
            multiply_held_steps(accum, weights, k_block, input, first, octet);
    }
    if constexpr (has_offsets_by_mma<P>()) {
        UNROLLED_FOR (int octet = 0; octet < OCTETS; octet++)
            add_offsets(accum, k_block, input, octet);
    }
}

// Call this after the last K block. The epilogue expects the sums of FP8 weights, which differ from
// those of f16 ones by a power of two.
template <class P, int WIDTH> DEV void finish_k_blocks(Accumulator<WIDTH> &accum)
{
    if constexpr (SKIPS_FP8<P>) {
        UNROLLED_FOR (int i = 0; i < WIDTH; i++)
            accum.half_strips[i % 2][i / 2] *=
                Element<P>::F16_FACTOR / Element<P>::template QUAD_FACTOR<Type::e4m3>;
    }
}
