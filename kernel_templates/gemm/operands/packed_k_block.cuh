// A lane's share of a packed chunk: an element's decoder under a scale scheme.
#pragma once

enum class Zero { none, integer, fraction, offset };

constexpr Type SCALE = Type::MJ_SCALE, ZERO_TYPE = Type::MJ_ZERO_TYPE;
constexpr Zero ZERO = Zero::MJ_ZERO;
constexpr bool HAS_SUPER = SCALE == Type::u8 || SCALE == Type::i8;
constexpr bool HAS_OFFSET = ZERO == Zero::fraction || ZERO == Zero::offset;
constexpr int SHARING_FEATURES = 1;

// A narrow MMA's chunk is two of the layout's. The input's scales may cut its spans finer.
constexpr int HALVES = K_BLOCK / MJ_CHUNK,
              STORED_SPANS = K_BLOCK / smaller(MJ_STORED_SPAN, K_BLOCK);

// An offset that is added to the sums can take the decoder's bias with it, which saves a quarter
// of the decoding. That cancels 7 bits of the sums, which only bf16 activations can spare.
constexpr bool KEEP_BIAS =
    PROMOTE && HAS_OFFSET && BITS <= 6 && INPUT == Type::bf16 && MMA_TYPE == Type::bf16;

// Odd features decode to a quarter of their values, which saves two shifts of three. Their factors
// make up for it.
constexpr bool QUARTERS = ELEMENT == Type::int4 && MMA_TYPE == Type::bf16 && !HAS_OFFSET;

struct KBlock {
    u32 codes[2][HALVES * BITS];
    Words<STORED_SPANS * BYTES<SCALE>> scales; // [span][feature]
    Words<STORED_SPANS * BYTES<ZERO_TYPE>> zeros;
    Words<HAS_SUPER ? 2 : 0> super_scales;
    Words<HAS_SUPER && HAS_OFFSET ? 2 : 0> super_zeros;

    template <Type T, class Values, class Supers>
    static DEV float read(const Values &values, const Supers &supers, int span, int feature)
    {
        if constexpr (T == Type::none)
            return 1;
        else if constexpr (sizeof supers == sizeof(Words<2>))
            return widen<T>(values.at, 4 * span + feature) * widen<Type::f16>(supers.at, feature);
        else
            return widen<T>(values.at, 4 * span + feature);
    }

    template <Zero KIND = ZERO> DEV Group group(int span, int feature) const
    {
        span = span * STORED_SPANS / SPANS;
        Group out = {read<SCALE>(scales, super_scales, span, feature), 0, 1u << (BITS - 1)};
        if constexpr (KIND == Zero::integer) {
            out.zero = reinterpret_cast<const u32 *>(&zeros)[span] >> 8 * feature & 0xff;
        } else if constexpr (KIND != Zero::none) {
            const float stored = read<ZERO_TYPE>(zeros, super_zeros, span, feature);
            // Fragments round the offset, so move all that can go into the whole-number zero.
            if constexpr (!PROMOTE) {
                const float zero = KIND == Zero::fraction ? stored : __fdividef(-stored, out.scale);
                out.zero = __float_as_uint(fminf(fmaxf(zero, 0), (1 << BITS) - 1) + 0x1p23f) & 0xff;
            }
            const float whole = KEEP_BIAS ? -float(1 << Pair::MANTISSA)
                                          : __uint_as_float(0x4b000000 | out.zero) - 0x1p23f;
            out.offset = KIND == Zero::fraction ? (whole - stored) * out.scale
                                                : __fmaf_rn(whole, out.scale, stored);
        }
        return out;
    }

    template <Type T = SCALE> DEV u32 scale_pair(const Group &group, int span, int feature) const
    {
        if constexpr (T == Pair::TYPE)
            return __byte_perm(reinterpret_cast<const u32 *>(&scales)[2 * span + feature / 2], 0,
                               feature % 2 ? 0x3232 : 0x1010);
        else if constexpr (T == Type::e8m0 && Pair::TYPE == Type::bf16)
            return __byte_perm(e8m0_pair(reinterpret_cast<const u32 *>(&scales)[span], feature / 2),
                               0, feature % 2 ? 0x3232 : 0x1010);
        else
            return Pair::pack(group.scale, group.scale);
    }

    template <class Codes = Element> DEV u32 partial_accum(int slice, int index, u32 zero) const
    {
        if constexpr (IS_8BIT_MMA)
            return Codes::template quad<MMA_TYPE>(codes[slice], index, zero);
        else if constexpr (KEEP_BIAS)
            return Codes::template biased_pair<Pair>(codes[slice], index);
        else if constexpr (QUARTERS)
            return index % 2 ? Codes::quarter_pair(codes[slice], index, zero)
                             : Codes::template pair<Pair>(codes[slice], index, zero);
        else
            return Codes::template pair<Pair>(codes[slice], index, zero);
    }

    DEV void dequantize(u32 (&fragment)[4], int slice, int step) const
    {
        UNROLLED_FOR (int i = 0; i < 4; i++) {
            const int span = step / SPAN_STEPS, feature = 2 * slice + i % 2;
            const Group its = group(span, feature);
            fragment[i] = partial_accum(slice, 4 * step + i, its.zero);
            if constexpr (!PROMOTE && SCALE != Type::none)
                fragment[i] = Pair::fma(fragment[i], scale_pair(its, span, feature),
                                        HAS_OFFSET ? Pair::pack(its.offset, its.offset) : SIGNS);
        }
    }
};
