/* The arithmetic of the fake primitives. It is compiled once, and optimized, unlike the kernels.
 * A 16-bit float is named by its mantissa bits: 7 or 10. */
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

float fake_widen(unsigned bits, int mantissa);
unsigned fake_narrow(double value, int mantissa);
unsigned fake_fma_pairs(unsigned a, unsigned b, unsigned c, int mantissa);
float fake_e4m3(unsigned code);

/* `lanes` is from fake_exchange(). */
unsigned fake_lane_word(const char *lanes, int lane, int word);

/* One row of the A operand that the lanes' first four words hold, times 8 pairs along K. */
float fake_row_times(const char *lanes, int row, const unsigned *pairs, int mantissa);

#ifdef __cplusplus
}
#endif
