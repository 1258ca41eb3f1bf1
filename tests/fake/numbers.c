#include "numbers.h"

#include "formats/types.h"
#include "portable.h"
#include "threads.h"

float fake_widen(unsigned bits, int mantissa)
{
    return mantissa == 7 ? mj_bits_float(bits << 16) : mj_f16_float(bits & 0xffff);
}

unsigned fake_narrow(double value, int mantissa)
{
    uint16_t bits;
    mj_store_number(&bits, mantissa == 7 ? MOEJIT_TYPE_BF16 : MOEJIT_TYPE_F16, 0, value);
    return bits;
}

unsigned fake_fma_pairs(unsigned a, unsigned b, unsigned c, int mantissa)
{
    unsigned out = 0;
    for (int shift = 0; shift < 32; shift += 16)
        out |= fake_narrow((double)fake_widen(a >> shift, mantissa) *
                                   fake_widen(b >> shift, mantissa) +
                               fake_widen(c >> shift, mantissa),
                           mantissa)
               << shift;
    return out;
}

float fake_e4m3(unsigned code)
{
    return (float)mj_load_number(&code, MOEJIT_TYPE_E4M3, 0);
}

unsigned fake_lane_word(const char *lanes, int lane, int word)
{
    return ((const unsigned *)(lanes + (size_t)lane * FAKE_LANE_BYTES))[word];
}

float fake_row_times(const char *lanes, int row, const unsigned *pairs, int mantissa)
{
    double sum = 0;
    for (int pair = 0; pair < 8; pair++) {
        const unsigned a = fake_lane_word(lanes, row % 8 * 4 + pair % 4, row / 8 + pair / 4 * 2);
        for (int shift = 0; shift < 32; shift += 16)
            sum += (double)fake_widen(a >> shift, mantissa) *
                   fake_widen(pairs[pair] >> shift, mantissa);
    }
    return (float)sum;
}
