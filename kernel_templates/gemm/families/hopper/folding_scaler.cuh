// The scaler that dequantizes int4 and E2M1 to bf16 with one FMA for each pair. scaler.cuh
// describes the interface.
//
// A pair's bare bits read as tiny bf16 numbers. KBlock multiplies them by a large power of two, and
// then by the scale. Here the scale is folded into that power. Their product must be finite, which
// holds for scales under 2, as trained weights have. For a larger scale the feature's power is
// lowered, which raises the base of its accumulators.
#pragma once

#include "gemm/families/hopper/scaler.cuh"

template <class P, int STAGE_K_BLOCKS> class FoldingScaler
{
    static constexpr int USUAL = Element<P>::BARE_POWER;

    u32 powers[2] = {power_of_two<Bf16>(USUAL), power_of_two<Bf16>(USUAL)}; // for each half-strip

    // An E8M0 is only an exponent, so an addition multiplies it, and even code 0 becomes normal.
    DEV u32 multipliers(const KBlock<P> &k_block, int span, int half_strip) const
    {
        if constexpr (P::SCALE != Type::e8m0)
            return multiply<Bf16>(k_block.scale_pair(span, half_strip), powers[half_strip]);
        const u32 codes = __byte_perm(k_block.scales.at[span], 0, half_strip ? 0x4342 : 0x4140);
        return (codes << Bf16::MANTISSA) + (powers[half_strip] - power_of_two<Bf16>(0));
    }

    // Lowers a half-strip's powers to suit the largest exponents of its two features' scales. A
    // NaN scale makes the accumulators NaN here, because multipliers() would lose an E8M0 one.
    template <int WIDTH, class Accum>
    DEV void lower(Accum &accum, int half_strip, const int *largest)
    {
        float ratios[2], lowered[2];
        UNROLLED_FOR (int i = 0; i < 2; i++) {
            const int before = exponent_of(powers[half_strip], i),
                      after = clamp(127 - largest[i], 0, before);
            ratios[i] = largest[i] > 127 ? __uint_as_float(~0u) : exact_power(after - before);
            lowered[i] = exact_power(after);
        }
        powers[half_strip] = Bf16::pack(lowered[0], lowered[1]);
        rescale<WIDTH>(accum, half_strip, ratios);
    }

  public:
    // KBlock::SHRINK has made E4M3 scales small enough.
    static constexpr bool ADAPTS = P::SCALE != Type::e4m3;

    // A scale is under 2 if the top bit of its exponent is 0.
    template <class Read> static DEV bool suits(Read read)
    {
        u32 all = 0;
        UNROLLED_FOR (int index = 0; index < STAGE_K_BLOCKS; index++) {
            const KBlock<P> k_block = read(index);
            UNROLLED_FOR (int i = 0; i < 2 * P::SPANS; i++)
                all |= P::SCALE == Type::e8m0 ? k_block.scales.at[i / 2]
                                              : k_block.scale_pair(i / 2, i % 2);
        }
        return !(all & (P::SCALE == Type::e8m0 ? BYTE_SIGNS : power_of_two<Bf16>(1)));
    }

    template <int ROWS, class Read> DEV void adapt(Accumulator<ROWS> &accum, int count, Read read)
    {
        int largest[4] = {};
        find_exponents<P>(largest, count, read);
        UNROLLED_FOR (int half_strip = 0; half_strip < 2; half_strip++)
            lower<ROWS>(accum, half_strip, largest + 2 * half_strip);
    }

    template <int WIDTH, class Accum>
    DEV void dequantize(Accum &, KBlockFragments &fragments, const KBlock<P> &k_block,
                        int half_strip) const
    {
        UNROLLED_FOR (int i = 0; i < 4 * K_STEPS; i++) {
            const u32 times = multipliers(k_block, i / 4 / P::SPAN_STEPS, half_strip);
            fragments[i / 4][i % 4] =
                Bf16::fma(Element<P>::bare_pair(k_block.codes[half_strip], i), splat(times, i % 2),
                          Element<P>::bare_addend(times, i % 2));
        }
    }

    template <int ROWS> DEV void finish(Accumulator<ROWS> &accum) const
    {
        constexpr u32 BOTH = power_of_two<Bf16>(USUAL);
        if (!ADAPTS || !__any_sync(ALL_LANES, powers[0] != BOTH || powers[1] != BOTH))
            return;
        UNROLLED_FOR (int i = 0; i < 2; i++)
            rescale<ROWS>(accum, i,
                          {exact_power(USUAL - exponent_of(powers[i], 0)),
                           exact_power(USUAL - exponent_of(powers[i], 1))});
    }
};
