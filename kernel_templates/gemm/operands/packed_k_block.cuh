// A lane's share of one K block of packed weights, in registers. It joins an element's dequantizer
// to the format's scales and zero points. weights.cuh describes the interface.
#pragma once

#include "gemm/operands/elements.cuh"

// Promoting an offset for every 16 columns takes more instructions than dequantizing does. Where
// the offsets are nibbles times a super-zero, add_offsets() applies a K block's with MMAs instead.
// That keeps 16 bits of the sums of the activations, and needs bf16's range for them.
template <class P> DEV constexpr bool has_offsets_by_mma()
{
    if constexpr (P::PACKED)
        return P::PROMOTE && P::ZERO_TYPE == Type::u4 && P::SPANS == 4 && P::INPUT == Type::bf16 &&
               P::MMA_TYPE == Type::bf16;
    return false;
}

template <class P> struct PackedKBlock {
    using Pair = typename P::Pair;
    static constexpr int BITS = Element<P>::BITS;

    static constexpr bool HAS_SUPER = P::SUPER_SCALES_AT != 0;
    static constexpr bool HAS_OFFSET =
        (P::ZERO == Zero::fraction || P::ZERO == Zero::offset) && !has_offsets_by_mma<P>();
    static constexpr int SHARING_FEATURES = 1;

    // The layout stores 64 columns at a time, so the K block of an 8-bit MMA has two halves.
    static constexpr int HALVES = P::K_BLOCK / MJ_LAYOUT_K_BLOCK;

    // The problem has more spans than this if the input's scales change more often.
    static constexpr int STORED_SPANS = P::K_BLOCK / smaller(P::STORED_SPAN, P::K_BLOCK);

    // The integer dequantizer first yields 2^MANTISSA plus the code. Where promotion adds an offset
    // anyway, that offset can remove the power of two, which saves a quarter of the dequantization.
    // The cancellation costs 7 bits of the accumulator, which only bf16 activations can spare.
    static constexpr bool KEEP_BIAS = P::PROMOTE && HAS_OFFSET && BITS <= 6 &&
                                      P::INPUT == Type::bf16 && P::MMA_TYPE == Type::bf16;

    // Whether small_pair() dequantizes, which saves two shifts out of three.
    static constexpr bool SMALL_PAIRS =
        P::ELEMENT == Type::int4 && P::MMA_TYPE == Type::bf16 && !HAS_OFFSET;

    // E4M3 scales reach 448, and folding_scaler.cuh needs them under 2, so they are divided by
    // this.
    static constexpr float SHRINK =
        P::SCALE == Type::e4m3 && P::MMA_TYPE == Type::bf16 && !P::PROMOTE ? 256 : 1;

    // SMALL_PAIRS and SHRINK leave a feature's sums too small by this factor, which the epilogue
    // multiplies back in.
    static DEV float shortfall(int feature)
    {
        if constexpr (SMALL_PAIRS)
            return SHRINK * float(1 << Element<P>::shortfall(feature % 2));
        return SHRINK;
    }

    static DEV constexpr int record_halves()
    {
        if constexpr (HAS_CODEBOOK<P>)
            return Element<P>::RECORD_HALVES;
        else
            return 0;
    }

    // With a codebook, this is the lane's record. Otherwise it has the words of each half-strip.
    Either<HAS_CODEBOOK<P>, u32[larger(ceil_div(record_halves(), 2), 1)], u32[2][HALVES * BITS]>
        codes;
    Words<STORED_SPANS * mj_stored_scale_bits(BITS_OF<P::SCALE>) / 8> scales; // [span][feature]
    Words<STORED_SPANS * mj_stored_scale_bits(BITS_OF<P::ZERO_TYPE>) / 8> zeros;
    Words<HAS_SUPER ? 2 : 0> super_scales;
    Words<P::SUPER_ZEROS_AT ? 2 : 0> super_zeros;

    template <Type T, class Values, class Supers>
    static DEV float read(const Values &values, const Supers &supers, int span, int feature)
    {
        if constexpr (T == Type::none)
            return 1;
        else if constexpr (BITS_OF<T> < 8)
            return times_super<T>(values.at, 4 * span + feature,
                                  widen<Type::f16>(supers.at, feature));
        else if constexpr (sizeof supers == sizeof(Words<2>))
            return widen<T>(values.at, 4 * span + feature) * widen<Type::f16>(supers.at, feature);
        else
            return widen<T>(values.at, 4 * span + feature);
    }

    DEV Group group(int span, int feature) const
    {
        span = span * STORED_SPANS / P::SPANS;
        Group out = {read<P::SCALE>(scales, super_scales, span, feature), 0, 1u << (BITS - 1)};
        if constexpr (P::ZERO == Zero::integer) {
            out.zero = reinterpret_cast<const u32 *>(&zeros)[span] >> 8 * feature & 0xff;
        } else if constexpr (has_offsets_by_mma<P>()) {
            out = {out.scale, read<P::ZERO_TYPE>(zeros, super_zeros, span, feature), 0};
        } else if constexpr (P::ZERO != Zero::none) {
            const float stored = read<P::ZERO_TYPE>(zeros, super_zeros, span, feature);
            // A fragment rounds its offset to 16 bits, so move as much of the offset as possible
            // into the integer zero point, which is exact. For Q2_K that division would
            // limit the GEMM, and no code is far from the middle one anyway.
            if constexpr (!P::PROMOTE && !(BITS <= 2 && P::ZERO_TYPE == Type::u4)) {
                const float zero =
                    P::ZERO == Zero::fraction ? stored : __fdividef(-stored, out.scale);
                out.zero = __float_as_uint(fminf(fmaxf(zero, 0), (1 << BITS) - 1) + 0x1p23f) & 0xff;
            }
            const float whole = KEEP_BIAS ? -float(1 << Pair::MANTISSA)
                                          : __uint_as_float(0x4b000000 | out.zero) - 0x1p23f;
            out.offset = P::ZERO == Zero::fraction ? (whole - stored) * out.scale
                                                   : __fmaf_rn(whole, out.scale, stored);
        }
        return out;
    }

    // Copies the scales or zero points of `span` to where those of span 0 lie. It uses selects,
    // because indexing the array at run time would move it from registers to local memory.
    template <int WORDS> static DEV void move_to_front(Words<WORDS> &values, int span)
    {
        constexpr int EACH = WORDS / STORED_SPANS; // 0 if two spans share a word
        if constexpr (WORDS > 0 && EACH == 0)
            values.at[0] = prmt(values.at[0], values.at[WORDS - 1], 0x1010 + span * 0x2222);
        else if constexpr (WORDS > 0)
            UNROLLED_FOR (int i = EACH; i < WORDS; i++)
                values.at[i % EACH] = span == i / EACH ? values.at[i] : values.at[i % EACH];
    }

    // A copy whose group(0, feature) is that of `span`, which may differ from lane to lane.
    DEV PackedKBlock with_first_span(int span) const
    {
        PackedKBlock moved = *this;
        move_to_front(moved.scales, span);
        move_to_front(moved.zeros, span);
        return moved;
    }

    // For add_offsets(): a feature's nibble for span `lane % 4`, as both halves of a pair.
    DEV u32 offset_nibble(int feature) const
    {
        const u32 nibbles = prmt(zeros.at[0], zeros.at[1], 0x1010 + lane_id() % 4 * 0x2222);
        return Dequantizer<Type::int4>::pair<Pair>(&nibbles, feature, 0);
    }

    // The scales of a lane's two features of a half-strip.
    DEV u32 scale_pair(int span, int half_strip) const
    {
        if constexpr (P::SCALE == Pair::TYPE)
            return scales.at[2 * span + half_strip];
        else if constexpr (P::SCALE == Type::e8m0 && Pair::TYPE == Type::bf16)
            return e8m0_pair(scales.at[span], half_strip);
        const u32 pair =
            Pair::pack(group(span, 2 * half_strip).scale, group(span, 2 * half_strip + 1).scale);
        return SHRINK == 1 ? pair : multiply<Pair>(pair, Pair::pack(1 / SHRINK, 1 / SHRINK));
    }

    // Register `index` of a half-strip's fragments, before any scale applies.
    DEV u32 unscaled(int half_strip, int index, u32 zero) const
    {
        if constexpr (P::ELEMENT == Type::int4 && P::MMA_TYPE == Type::e4m3 &&
                      P::ZERO == Zero::none)
            return Element<P>::symmetric_quad(codes[half_strip], index);
        else if constexpr (P::IS_8BIT_MMA)
            return Element<P>::template quad<P::MMA_TYPE>(codes[half_strip], index, zero);
        else if constexpr (KEEP_BIAS)
            return Element<P>::template biased_pair<Pair>(codes[half_strip], index);
        else if constexpr (SMALL_PAIRS)
            return Element<P>::small_pair(codes[half_strip], index, zero);
        else
            return Element<P>::template pair<Pair>(codes[half_strip], index, zero);
    }

    DEV void dequantize(u32 (&fragment)[4], int half_strip, int step) const
    {
        if constexpr (HAS_CODEBOOK<P>)
            Element<P>::template fragment<Pair>(fragment, codes, half_strip, step);
        UNROLLED_FOR (int i = 0; i < 4; i++) {
            const int span = step / P::SPAN_STEPS, feature = 2 * half_strip + i % 2;
            const Group its = group(span, feature);
            if constexpr (!HAS_CODEBOOK<P>)
                fragment[i] = unscaled(half_strip, 4 * step + i, its.zero);
            if constexpr (!P::PROMOTE && !P::IS_8BIT_MMA && P::SCALE != Type::none)
                fragment[i] = Pair::fma(fragment[i], splat(scale_pair(span, half_strip), i % 2),
                                        HAS_OFFSET ? Pair::pack(its.offset, its.offset) : SIGNS);
        }
    }
};
