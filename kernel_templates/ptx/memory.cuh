// Memory instructions: smem, streaming loads and stores, cp.async and ldmatrix.
#pragma once

#include "base.cuh"

// The CTA's dynamic smem, as a T. The library chooses its size, so this checks that T fits.
template <class T> DEV T &dynamic_smem()
{
    static_assert(sizeof(T) <= MJ_SHARED_BYTES, "the launch has too little shared memory");
    extern __shared__ __align__(1024) char dynamic_shared[];
    return *reinterpret_cast<T *>(dynamic_shared);
}

DEV u32 cvta_to_shared(const void *pointer)
{
    return u32(__cvta_generic_to_shared(pointer));
}

// Hides how a global address was computed, so that it stays in registers. Otherwise the compiler
// would add up its terms again for every access.
DEV const char *opaque_global(const char *pointer)
{
    asm("" : "+l"(pointer));
    __builtin_assume(__isGlobal(pointer));
    return pointer;
}

// A load that bypasses L1. Weights are read only once, so this leaves L1 to the activations.
template <int COUNT> DEV Words<COUNT> ld_global_no_allocate(const char *from)
{
    Words<COUNT> w;
    if constexpr (COUNT == 4)
        asm volatile("ld.global.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(w.at[0]), "=r"(w.at[1]), "=r"(w.at[2]), "=r"(w.at[3])
                     : "l"(from));
    else if constexpr (COUNT == 2)
        asm volatile("ld.global.L1::no_allocate.v2.u32 {%0, %1}, [%2];"
                     : "=r"(w.at[0]), "=r"(w.at[1])
                     : "l"(from));
    else
        asm volatile("ld.global.L1::no_allocate.u32 %0, [%1];" : "=r"(w.at[0]) : "l"(from));
    return w;
}

// Stores the first SIZE bytes of `words` under a predicate. With a branch around each store, the
// compiler could not overlap one store's shuffles and address arithmetic with another's.
#define MJ_ST_GLOBAL_IF(type, values, ...)                                                         \
    asm volatile("{ .reg .pred p; setp.eq.u32 p, %0, 0; @p st.global.L1::no_allocate." type        \
                 " [%1], " values "; }" ::"r"(u32(!wanted)),                                       \
                 "l"(to), __VA_ARGS__                                                              \
                 : "memory")

template <int SIZE> DEV void st_global_if(bool wanted, char *to, const u32 *words)
{
    if constexpr (SIZE == 16)
        MJ_ST_GLOBAL_IF("v4.u32", "{%2, %3, %4, %5}", "r"(words[0]), "r"(words[1]), "r"(words[2]),
                        "r"(words[3]));
    else if constexpr (SIZE == 8)
        MJ_ST_GLOBAL_IF("v2.u32", "{%2, %3}", "r"(words[0]), "r"(words[1]));
    else if constexpr (SIZE == 4)
        MJ_ST_GLOBAL_IF("u32", "%2", "r"(words[0]));
    else if constexpr (SIZE == 2)
        MJ_ST_GLOBAL_IF("u16", "%2", "r"(words[0]));
    else
        MJ_ST_GLOBAL_IF("u8", "%2", "r"(words[0]));
}

DEV void prefetch_l1(const char *address)
{
    asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

// Lets L2 drop an aligned line of 128 bytes without writing it to DRAM. Its contents are then
// undefined. Cards before sm_80 do nothing.
DEV void discard_l2(const char *line)
{
#if __CUDA_ARCH__ >= 800
    asm volatile("discard.global.L2 [%0], 128;" ::"l"(line) : "memory");
#endif
}

// Starts loading a run of 16-byte pieces into L2. Cards before sm_90 do nothing.
DEV void cp_async_bulk_prefetch(const char *from, int bytes)
{
#if __CUDA_ARCH__ >= 900
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
#endif
}

// Starts copying 16 bytes to smem. Unless `valid`, it reads nothing and writes zeros. AHEAD makes
// L2 fetch 256 bytes at a time, which helps where rows are read in short runs. Cards before sm_80
// have no cp.async, and copy at once.
template <bool AHEAD = false> DEV void cp_async(char *to, const char *from, bool valid = true)
{
#if __CUDA_ARCH__ >= 800
    if constexpr (AHEAD)
        asm volatile(
            "cp.async.cg.shared.global.L2::256B [%0], [%1], 16, %2;" ::"r"(cvta_to_shared(to)),
            "l"(from), "r"(valid ? 16 : 0)
            : "memory");
    else
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(cvta_to_shared(to)),
                     "l"(from), "r"(valid ? 16 : 0)
                     : "memory");
#else
    *reinterpret_cast<Words<4> *>(to) =
        valid ? *reinterpret_cast<const Words<4> *>(from) : Words<4>{};
#endif
}

// cp_async() under a predicate. Inside a branch, the compiler would compute each copy's addresses
// from scratch.
DEV void cp_async_if(bool wanted, char *to, const char *from, bool valid)
{
#if __CUDA_ARCH__ >= 800
    asm volatile("{ .reg .pred p; setp.eq.u32 p, %3, 0; @p cp.async.cg.shared.global [%0], [%1], "
                 "16, %2; }" ::"r"(cvta_to_shared(to)),
                 "l"(from), "r"(valid ? 16 : 0), "r"(u32(!wanted))
                 : "memory");
#else
    if (wanted)
        cp_async(to, from, valid);
#endif
}

// Ends a group of this thread's copies.
DEV void cp_async_commit_group()
{
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits until at most PENDING of this thread's groups are unfinished.
template <int PENDING> DEV void cp_async_wait_group()
{
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
}

// Loads four 8x8 matrices as MMA fragments. Lane l names row l % 8 of matrix l / 8.
template <bool TRANSPOSED = false> DEV Words<4> ldmatrix(const char *row)
{
    Words<4> w;
    if constexpr (TRANSPOSED)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(w.at[0]), "=r"(w.at[1]), "=r"(w.at[2]), "=r"(w.at[3])
                     : "r"(cvta_to_shared(row))
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(w.at[0]), "=r"(w.at[1]), "=r"(w.at[2]), "=r"(w.at[3])
                     : "r"(cvta_to_shared(row))
                     : "memory");
    return w;
}

// The inverse of ldmatrix<true>(). It needs sm_90.
DEV void stmatrix_trans(char *row, const Words<4> &w)
{
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                     cvta_to_shared(row)),
                 "r"(w.at[0]), "r"(w.at[1]), "r"(w.at[2]), "r"(w.at[3])
                 : "memory");
}

// A named barrier for COUNT threads, in which the CTA's other threads take no part. The Hopper
// loop's producers and consumers reach it from different branches. PTX allows that only for
// `barrier.sync`, and not for its aligned form, `bar.sync`.
template <int COUNT, int NAME = 1> DEV void bar_sync()
{
    asm volatile("barrier.sync %0, %1;" ::"n"(NAME), "n"(COUNT) : "memory");
}
