/* Integer helpers, a seeded generator and the clock. */
#pragma once

#include <stdint.h>
#include <time.h>

static inline uint64_t mj_min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t mj_max(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static inline uint64_t mj_ceil_div(uint64_t a, uint64_t b)
{
    return (a + b - 1) / b;
}

static inline uint64_t mj_round_up(uint64_t a, uint64_t multiple)
{
    return mj_ceil_div(a, multiple) * multiple;
}

/* Applies the API's rule that a field of zero stands for its default. */
static inline uint64_t mj_or(uint64_t value, uint64_t fallback)
{
    return value ? value : fallback;
}

/* The largest power of two that divides `value`, up to `most`, which is a power of two. */
static inline uint32_t mj_alignment_of(uint64_t value, uint32_t most)
{
    return 1u << __builtin_ctzll(value | most);
}

/* The largest power of two up to `value`; 1 for 0. */
static inline uint32_t mj_power_of_two_in(uint32_t value)
{
    return 1u << (31 - __builtin_clz(value | 1));
}

/* The splitmix64 generator. */
static inline uint64_t mj_random(uint64_t *state)
{
    uint64_t z = *state += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
}

static inline double mj_uniform(uint64_t *state, double low, double high)
{
    return low + (high - low) * (double)(mj_random(state) >> 11) * 0x1p-53;
}

static inline double mj_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}
