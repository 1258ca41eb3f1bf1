#include "numbers.h"

#include "formats/types.h"
#include "portable.h"
#include "threads.h"

float fake_widen(unsigned bits, int mantissa)
{
    if (mantissa == 2) /* an E5M2 is the upper byte of an f16 */
        return mj_f16_float(bits << 8 & 0xffff);
    if (mantissa < 7)
        return (float)mj_load_number(&bits, mantissa ? MOEJIT_TYPE_E4M3 : MOEJIT_TYPE_I8, 0);
    return mantissa == 7 ? mj_bits_float(bits << 16) : mj_f16_float(bits & 0xffff);
}

unsigned fake_narrow(double value, int mantissa)
{
    uint16_t bits = 0;
    mj_store_number(&bits,
                    mantissa == 3   ? MOEJIT_TYPE_E4M3
                    : mantissa == 7 ? MOEJIT_TYPE_BF16
                                    : MOEJIT_TYPE_F16,
                    0, value);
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

unsigned fake_lane_word(const char *lanes, int lane, int word)
{
    return ((const unsigned *)(lanes + (size_t)lane * FAKE_LANE_BYTES))[word];
}

float fake_row_times(const char *lanes, int row, const unsigned *words, int mantissa)
{
    double sum = 0;
    for (int word = 0; word < 8; word++) {
        const unsigned a = fake_lane_word(lanes, row % 8 * 4 + word % 4, row / 8 + word / 4 * 2);
        for (int shift = 0; shift < 32; shift += mantissa < 7 ? 8 : 16)
            sum += (double)fake_widen(a >> shift, mantissa) *
                   fake_widen(words[word] >> shift, mantissa == 2 ? 3 : mantissa);
    }
    return (float)sum;
}
