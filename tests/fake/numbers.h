/* The arithmetic of the fake primitives. It is compiled once, and optimized, unlike the kernels.
 * A type is named by its mantissa bits: 7 or 10, 3 for E4M3, 2 for E5M2, and 0 for i8. */
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

float fake_widen(unsigned bits, int mantissa);
unsigned fake_narrow(double value, int mantissa);
unsigned fake_fma_pairs(unsigned a, unsigned b, unsigned c, int mantissa);

/* `lanes` is from fake_exchange(). */
unsigned fake_lane_word(const char *lanes, int lane, int word);

/* One row of the A operand that the lanes' first four words hold, times 8 words along K. Those are
 * E4M3 if A is E5M2. */
float fake_row_times(const char *lanes, int row, const unsigned *words, int mantissa);

#ifdef __cplusplus
}
#endif
