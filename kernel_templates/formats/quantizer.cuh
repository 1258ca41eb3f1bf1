// Quantizes activations to 8 bits: chooses a scale and rounds. moejit/quantize.h states the rules.
#pragma once

#include "formats/numbers.cuh"

// Magnitudes are compared as integers, under which a NaN is the largest. fmaxf() would drop it.
DEV u32 magnitude(float value)
{
    return __float_as_uint(value) & 0x7fffffff;
}

// Gives each lane the maximum over its aligned run of LANES lanes. For a whole warp, one
// redux.sync replaces five dependent shuffles. That matters to the GEMMs that quantize their input
// in their main loop, where each K block waits for this maximum.
template <int LANES> DEV u32 largest_of_lanes(u32 largest)
{
    if constexpr (LANES == 32) {
        return redux_max(largest);
    } else {
        UNROLLED_FOR (int distance = 1; distance < LANES; distance *= 2)
            largest = larger(largest, __shfl_xor_sync(ALL_LANES, largest, distance));
        return largest;
    }
}

template <Type CODE, Type SCALE> struct Quantizer {
    static constexpr float MOST = CODE == Type::e4m3 ? 448 : 127;

    float scale;

    // The least scale that fits this magnitude into CODE, or NaN if the magnitude is not finite.
    static DEV Quantizer covering(u32 largest)
    {
        if (largest >= 0x7f800000)
            return {__uint_as_float(0x7fffffff)};
        const u32 bits = __float_as_uint(fmaxf(__uint_as_float(largest) / MOST, 0x1p-126f));
        return {__uint_as_float(SCALE == Type::e8m0 ? (bits + 0x7fffff) & 0x7f800000 : bits)};
    }

    DEV void store_scale(char *to) const
    {
        *reinterpret_cast<Stored<SCALE> *>(to) =
            Stored<SCALE>(__float_as_uint(scale) >> (SCALE == Type::e8m0 ? 23 : 0));
    }

    DEV float inverse() const { return 1 / scale; }

    template <int COUNT>
    static DEV Words<(COUNT + 3) / 4> codes(const float (&values)[COUNT], float inverse)
    {
        const auto integer = [](float x) {
            return x != x ? 0 : __float2int_rn(clamp(x, -MOST, MOST)) & 0xff;
        };
        Words<(COUNT + 3) / 4> out = {};
        UNROLLED_FOR (int i = 0; i < COUNT; i += 2) {
            const float low = values[i] * inverse, high = values[i + 1] * inverse;
            out.at[i / 4] |=
                (CODE == Type::e4m3 ? cvt_e4m3x2_f32(low, high) : integer(low) | integer(high) << 8)
                << i % 4 * 8;
        }
        return out;
    }
};
