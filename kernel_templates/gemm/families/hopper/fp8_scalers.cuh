// The scalers for packed weights and FP8 wgmmas, under fast accumulation. With no partial
// accumulator, the registers hold a tile of 144 rows instead of 96. scaler.cuh describes the
// interface.
#pragma once

#include "gemm/families/hopper/scaler.cuh"

// For one scale in each K block, which is then the base. One half-strip is rescaled while the
// other's wgmmas run.
//
// A scale of 0 can't be a base, and one far below an earlier one would overflow the accumulators.
// So a scale counts as at least 2^-40 of the largest so far, and at least the smallest normal f32.
template <class P, int STAGE_K_BLOCKS> class GroupScaler : public PlainScaler<P, STAGE_K_BLOCKS>
{
    float bases[4] = {}, least[4] = {0x1p-126f, 0x1p-126f, 0x1p-126f, 0x1p-126f};

  public:
    template <int WIDTH, class Accum>
    DEV void dequantize(Accum &accum, KBlockFragments &fragments, const KBlock<P> &k_block,
                        int half_strip)
    {
        float ratios[2];
        UNROLLED_FOR (int feature = 2 * half_strip; feature < 2 * half_strip + 2; feature++) {
            const float scale = k_block.group(0, feature).scale;
            const float base = fabsf(scale) < least[feature] ? least[feature] : scale;
            least[feature] = fmaxf(least[feature], fabsf(scale) * 0x1p-40f);
            ratios[feature % 2] = bases[feature] * rcp_approx(base);
            bases[feature] = base;
        }
        PlainScaler<P, STAGE_K_BLOCKS>::template dequantize<WIDTH>(accum, fragments, k_block,
                                                                   half_strip);
        rescale<WIDTH>(accum, half_strip, ratios);
    }

    template <int ROWS> DEV void finish(Accumulator<ROWS> &accum) const
    {
        UNROLLED_FOR (int i = 0; i < 2; i++)
            rescale<ROWS>(accum, i, {bases[2 * i], bases[2 * i + 1]});
    }
};

// For MXFP4, whose scales are powers of two. The weights become E5M2, which is wide enough to hold
// each block's scale relative to the base. The base is a little above the largest scale so far, and
// so hardly ever changes.
//
// That is exact for scales down to 2^-22 of the row's largest. A smaller scale may be raised, but
// not beyond that share.
template <class P, int STAGE_K_BLOCKS> class PowerScaler
{
    static constexpr int HEADROOM = 4, NAN_CODE = 255;

    int bases[4] = {}; // as E8M0 codes

    static DEV int byte_of(u32 word, int index)
    {
        return int(__byte_perm(word, 0, 0x4440 + index));
    }

    // The epilogue multiplies by QUAD_FACTOR, which is meant for E4M3 bytes, so this divides by it.
    DEV float factor(int feature) const
    {
        const u32 code = bases[feature];
        return widen<Type::e8m0>(&code, 0) *
               (Element<P>::E5M2_FACTOR / Element<P>::template QUAD_FACTOR<Type::e4m3>);
    }

  public:
    static constexpr bool ADAPTS = true;

    // A word has a code of each feature. The upper byte of a half decides which half is larger.
    template <class Read> DEV bool suits(Read read) const
    {
        u32 largest[2] = {};
        UNROLLED_FOR (int i = 0; i < STAGE_K_BLOCKS * P::SPANS; i++) {
            const u32 codes = read(i / P::SPANS).scales.at[i % P::SPANS];
            largest[0] = max_u16x2(largest[0], codes << 8);
            largest[1] = max_u16x2(largest[1], codes);
        }
        bool exceeds = false;
        UNROLLED_FOR (int feature = 0; feature < 4; feature++)
            exceeds |= byte_of(largest[feature % 2], feature | 1) > bases[feature];
        return !exceeds;
    }

    template <int ROWS, class Read> DEV void adapt(Accumulator<ROWS> &accum, int count, Read read)
    {
        int largest[4] = {-127, -127, -127, -127};
        float ratios[2][2];
        find_exponents<P>(largest, count, read);
        UNROLLED_FOR (int i = 0; i < 4; i++) {
            const int code = largest[i] + 127,
                      raised =
                          larger(larger(bases[i], code), smaller(code + HEADROOM, NAN_CODE - 1));
            ratios[i / 2][i % 2] = exact_power(bases[i] - raised);
            bases[i] = raised;
        }
        UNROLLED_FOR (int i = 0; i < 2; i++)
            rescale<ROWS>(accum, i, ratios[i]);
    }

    template <int WIDTH, class Accum>
    DEV void dequantize(Accum &, KBlockFragments &fragments, const KBlock<P> &k_block,
                        int half_strip) const
    {
        UNROLLED_FOR (int i = 0; i < 4 * K_STEPS; i++) {
            const int feature = 2 * half_strip + i % 2;
            const int shift = byte_of(k_block.scales.at[i / 4 / P::SPAN_STEPS], feature) +
                              (Element<P>::E5M2_SHIFTS - bases[feature]);
            fragments[i / 4][i % 4] =
                Element<P>::e5m2_quad(k_block.codes[half_strip], i, larger(shift, 0));
        }
    }

    template <int ROWS> DEV void finish(Accumulator<ROWS> &accum) const
    {
        UNROLLED_FOR (int i = 0; i < 2; i++)
            rescale<ROWS>(accum, i, {factor(2 * i), factor(2 * i + 1)});
    }
};
