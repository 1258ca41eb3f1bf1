// What CUDA C++ provides without a header, for the host's compiler.
#pragma once

#include "threads.h"

// NOLINTBEGIN(bugprone-reserved-identifier): these are CUDA's names
#define __device__
#define __global__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)

struct FakeIndex {
    unsigned x;
};
#define threadIdx (FakeIndex{fake_here.thread})
#define blockIdx (FakeIndex{fake_here.block})
#define gridDim (FakeIndex{fake_here.blocks})

#define __syncthreads fake_sync_threads
#define __popc __builtin_popcount
#define __clz __builtin_clz
#define __fmaf_rn __builtin_fmaf
#define __fdividef(a, b) ((a) / (b))
#define memcpy __builtin_memcpy
#define __float2int_rn(value) int(__builtin_nearbyintf(value))
#define expf __builtin_expf
#define __expf __builtin_expf
#define erff __builtin_erff
#define tanhf __builtin_tanhf
#define log1pf __builtin_log1pf
#define sqrtf __builtin_sqrtf
#define __threadfence()
#define atomicAdd(to, value) ((*(to) += (value)) - (value))
#define fabsf __builtin_fabsf
#define fminf __builtin_fminf
#define fmaxf __builtin_fmaxf
#define __float_as_uint(value) __builtin_bit_cast(unsigned, float(value))
#define __uint_as_float(bits) __builtin_bit_cast(float, unsigned(bits))

inline unsigned atomicInc(unsigned *counter, unsigned last)
{
    const unsigned before = *counter;
    *counter = before >= last ? 0 : before + 1;
    return before;
}

// Every lane's value, once the whole warp has given its own.
template <class T> struct Lanes {
    static_assert(sizeof(T) <= FAKE_LANE_BYTES);
    const char *all;

    explicit Lanes(const T &own) : all(fake_exchange(&own, sizeof own)) {}

    const T &operator[](unsigned lane) const
    {
        return *reinterpret_cast<const T *>(all + size_t(lane % 32) * FAKE_LANE_BYTES);
    }
};

inline void __syncwarp()
{
    fake_exchange("", 0);
}

template <class T> T __shfl_sync(unsigned, T value, int lane)
{
    return Lanes<T>(value)[lane];
}

template <class T> T __shfl_up_sync(unsigned, T value, unsigned distance)
{
    const unsigned lane = threadIdx.x % 32;
    return Lanes<T>(value)[lane >= distance ? lane - distance : lane];
}

template <class T> T __shfl_xor_sync(unsigned, T value, unsigned mask)
{
    return Lanes<T>(value)[threadIdx.x ^ mask];
}

inline unsigned __match_any_sync(unsigned, int value)
{
    const Lanes<int> lanes(value);
    unsigned same = 0;
    for (unsigned lane = 0; lane < 32; lane++)
        same |= unsigned(lanes[lane] == value) << lane;
    return same;
}

inline unsigned __ballot_sync(unsigned mask, bool vote)
{
    const unsigned same = __match_any_sync(mask, vote);
    return vote ? same : ~same;
}

inline bool __any_sync(unsigned mask, bool vote)
{
    return __ballot_sync(mask, vote) != 0;
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors)
{
    const unsigned long bytes = static_cast<unsigned long>(high) << 32 | low;
    unsigned out = 0;
    for (int i = 0; i < 4; i++)
        out |= unsigned(bytes >> 8 * (selectors >> 4 * i & 7) & 0xff) << 8 * i;
    return out;
}

inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift)
{
    return unsigned((static_cast<unsigned long>(high) << 32 | low) >> shift % 32);
}

inline unsigned __dp2a_lo(unsigned a, unsigned b, unsigned sum)
{
    return sum + (a & 0xffff) * (b & 0xff) + (a >> 16) * (b >> 8 & 0xff);
}

inline unsigned __dp4a(unsigned a, unsigned b, unsigned sum)
{
    for (int shift = 0; shift < 32; shift += 8)
        sum += (a >> shift & 0xff) * (b >> shift & 0xff);
    return sum;
}
// NOLINTEND(bugprone-reserved-identifier)
