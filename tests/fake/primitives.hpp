// Plain versions of everything in kernel_templates/ptx/, from the PTX manual's definitions.
// The fake driver puts this file in their place, after base.cuh.
#pragma once

#include "numbers.h"

inline u32 lop3_and_or(u32 mask, u32 value, u32 bits)
{
    return (value & mask) | bits;
}

inline u32 lop3_and_not_or(u32 mask, u32 value, u32 bits)
{
    return (~value & mask) | bits;
}

inline u32 lop3_and_xor(u32 mask, u32 value, u32 bits)
{
    return (value & mask) ^ bits;
}

inline u32 lop3_select(u32 mask, u32 set, u32 clear)
{
    return (set & mask) | (clear & ~mask);
}

inline u32 prmt(u32 low, u32 high, u32 selectors)
{
    u32 out = 0;
    for (int i = 0; i < 4; i++) {
        const u32 selector = selectors >> 4 * i, byte = __byte_perm(low, high, selector & 7) & 0xff;
        out |= (selector & 8 ? byte / 128 * 0xff : byte) << 8 * i;
    }
    return out;
}

template <Type T, int MANTISSA_BITS> struct FakePair {
    static constexpr Type TYPE = T;
    static constexpr int MANTISSA = MANTISSA_BITS, BIAS = (1 << (14 - MANTISSA)) - 1;

    static float widen(u32 pair, int half) { return fake_widen(pair >> 16 * half, MANTISSA); }
    static u32 pack(double low, double high)
    {
        return fake_narrow(low, MANTISSA) | fake_narrow(high, MANTISSA) << 16;
    }
    static u32 fma(u32 a, u32 b, u32 c) { return fake_fma_pairs(a, b, c, MANTISSA); }
};
using F16 = FakePair<Type::f16, 10>;
using Bf16 = FakePair<Type::bf16, 7>;

inline u32 cvt_f16x2_e4m3x2(u32 word, int half)
{
    return F16::pack(fake_widen(word >> 16 * half, 3), fake_widen(word >> (16 * half + 8), 3));
}

inline u32 e8m0_pair(u32 word, int half)
{
    const auto power = [](u8 code) {
        return code == 255 ? __builtin_nan("") : __builtin_ldexp(1, code - 127);
    };
    return Bf16::pack(power(word >> 16 * half), power(word >> (16 * half + 8)));
}

inline u32 cvt_e4m3x2_f32(float low, float high)
{
    return fake_narrow(low, 3) | fake_narrow(high, 3) << 8;
}

inline u32 held_constant(u32 value)
{
    return value;
}

inline u32 whole_word(u32 value)
{
    return value;
}

inline u32 splat(u32 word, int half)
{
    return (word >> 16 * half & 0xffff) * 0x10001;
}

inline u32 max_u16x2(u32 a, u32 b)
{
    return larger(a >> 16, b >> 16) << 16 | larger(a & 0xffff, b & 0xffff);
}

inline u32 vabsdiff4(u32 a, u32 b)
{
    u32 out = 0;
    for (int shift = 0; shift < 32; shift += 8)
        out |= u32(__builtin_abs(int(a >> shift & 0xff) - int(b >> shift & 0xff))) << shift;
    return out;
}

template <class T> T &dynamic_smem()
{
    static_assert(sizeof(T) <= MJ_SHARED_BYTES);
    return *reinterpret_cast<T *>(fake_here.shared);
}

inline const char *opaque_global(const char *pointer)
{
    return pointer;
}

template <int COUNT> Words<COUNT> ld_global_no_allocate(const char *from)
{
    return *reinterpret_cast<const Words<COUNT> *>(from);
}

template <int SIZE> void st_global_if(bool wanted, char *to, const u32 *words)
{
    if (wanted && u64(to) % SIZE)
        __builtin_abort();
    if (wanted)
        __builtin_memcpy(to, words, SIZE);
}

inline void require_aligned(const char *a, const char *b, u64 bytes = 16)
{
    if ((u64(a) | u64(b) | bytes) % 16)
        __builtin_abort();
}

template <bool AHEAD = false> void cp_async(char *to, const char *from, bool valid = true)
{
    require_aligned(to, from);
    fake_copy_later(to, valid ? from : nullptr);
}

inline void cp_async_if(bool wanted, char *to, const char *from, bool valid)
{
    if (wanted)
        cp_async(to, from, valid);
}

inline void cp_async_commit_group()
{
    fake_commit_copies();
}

template <int PENDING> void cp_async_wait_group()
{
    fake_land_copies(PENDING);
}

// Word t of row g, in the transpose of the 8x8 matrix whose 16-bit numbers at() gives.
template <class At> u32 transposed_word(int g, int t, At at)
{
    return at(2 * t, g) | u32(at(2 * t + 1, g)) << 16;
}

template <bool TRANSPOSED = false> Words<4> ldmatrix(const char *row)
{
    const Lanes<Words<4>> rows(*reinterpret_cast<const Words<4> *>(row));
    const int g = lane_id() / 4, t = lane_id() % 4;
    Words<4> out;
    for (int i = 0; i < 4; i++) {
        const auto at = [&](int r, int c) { return u16(rows[8 * i + r].at[c / 2] >> c % 2 * 16); };
        out.at[i] = TRANSPOSED ? transposed_word(g, t, at) : rows[8 * i + g].at[t];
    }
    return out;
}

inline void stmatrix_trans(char *row, const Words<4> &own)
{
    const Lanes<Words<4>> lanes(own);
    const auto at = [&](int r, int c) {
        return u16(lanes[4 * r + c / 2].at[lane_id() / 8] >> c % 2 * 16);
    };
    for (int t = 0; t < 4; t++)
        reinterpret_cast<Words<4> *>(row)->at[t] = transposed_word(lane_id() % 8, t, at);
}

template <int COUNT, int NAME = 1> void bar_sync()
{
    fake_sync_named(NAME, COUNT);
}

inline u32 redux_max(u32 value)
{
    const Lanes<u32> lanes(value);
    for (unsigned lane = 0; lane < 32; lane++)
        value = larger(value, lanes[lane]);
    return value;
}

inline float rcp_approx(float x)
{
    return 1 / x;
}

inline float tanh_approx(float x)
{
    return __builtin_tanhf(x);
}

inline void cluster_sync()
{
    fake_sync_cluster();
}

inline void cluster_arrive_relaxed()
{
    fake_sync_cluster();
}

// A phase ends once all arrivals and all expected bytes are in.
struct Mbarrier {
    unsigned state; // twice the arrivals of a phase, plus its parity
    unsigned pending : 10;
    int expected_bytes : 22;

    void init(int arrivals) { *this = {2 * unsigned(arrivals), unsigned(arrivals), 0}; }

    void update(int arrived, int bytes)
    {
        if (arrived && !pending)
            __builtin_abort();
        pending -= arrived;
        expected_bytes += bytes;
        if (!pending && !expected_bytes) {
            pending = state / 2;
            state ^= 1;
        }
    }

    void arrive(int times = 1) { update(times, 0); }
    Mbarrier &in(u32 rank) { return *static_cast<Mbarrier *>(fake_in_block(this, rank)); }
    void arrive_cluster(u32 rank) { in(rank).arrive(); }
    void arrive_expect_tx(int bytes) { update(1, bytes); }
    void wait(int phase) const { fake_wait_while(&state, state / 2 * 2 + phase); }
    void wait_acquire_cluster(int phase) const { wait(phase); }

    void cp_async_arrive_noinc()
    {
        cp_async_commit_group();
        cp_async_wait_group<0>();
        arrive();
    }
};

struct CachePolicy {
    explicit CachePolicy(bool) { __syncwarp(); }
};

inline bool elect_one()
{
    __syncwarp();
    return lane_id() == 0;
}

inline u32 multiprocessors()
{
    return 2;
}

inline void cp_async_bulk(char *to, const char *from, int bytes, Mbarrier &landed, CachePolicy)
{
    require_aligned(to, from, bytes);
    __builtin_memcpy(to, from, bytes);
    landed.update(0, -bytes);
}

// It changes no data, but must still name bytes that exist.
inline void cp_async_bulk_prefetch(const char *from, int bytes)
{
    require_aligned(from, from, bytes);
    [[maybe_unused]] const char last = *static_cast<const volatile char *>(from + bytes - 1);
}

template <class T> void st_async(u32 rank, T &own, const T &value, Mbarrier &landed)
{
    *static_cast<T *>(fake_in_block(&own, rank)) = value;
    landed.in(rank).update(0, -int(sizeof value));
}

template <int RANK> struct TmaCoord {
    int at[RANK];
};

template <int CTAS = 1, int RANK, class Map>
void tma_load(char *to, const Map &map, TmaCoord<RANK> corner, Mbarrier &landed,
              const CachePolicy * = nullptr)
{
    for (u32 rank = 0; rank < CTAS; rank++) {
        char *there = CTAS > 1 ? static_cast<char *>(fake_in_block(to, rank)) : to;
        const int bytes =
            fake_move_box(reinterpret_cast<const fake_map *>(&map), corner.at, RANK, there, 0);
        (CTAS > 1 ? landed.in(rank) : landed).update(0, -bytes);
    }
}

template <class Map> void tma_store(const Map &map, TmaCoord<3> corner, const char *from)
{
    fake_move_box(reinterpret_cast<const fake_map *>(&map), corner.at, 3, const_cast<char *>(from),
                  1);
}

template <Type T>
constexpr int MANTISSA_OF = T == Type::bf16   ? 7
                            : T == Type::f16  ? 10
                            : T == Type::e4m3 ? 3
                                              : 0;

constexpr bool HAS_FP8_MMA = false; // as on Hopper, which the fake stands in for

template <Type T, class Accum> void mma_sync(Accum *accum, const u32 (&a)[4], u32 b0, u32 b1)
{
    const u32 own[6] = {a[0], a[1], a[2], a[3], b0, b1};
    const char *lanes = fake_exchange(own, sizeof own);
    for (int i = 0; i < 4; i++) {
        const int column = lane_id() % 4 * 2 + i % 2;
        u32 b[8];
        for (int word = 0; word < 8; word++)
            b[word] = fake_lane_word(lanes, 4 * column + word % 4, 4 + word / 4);
        accum[i] += Accum(fake_row_times(lanes, lane_id() / 4 + i / 2 * 8, b, MANTISSA_OF<T>));
    }
}

struct SmemDescriptor {
    u32 address, pitch = 1024;

    static SmemDescriptor at(const char *rows) { return {u32(rows - fake_here.shared)}; }
    SmemDescriptor operator+(int bytes) const { return {address + bytes, pitch}; }
    SmemDescriptor every_other_octet() const { return {address, 2 * pitch}; }

    // The swizzle XORs bits 7 to 9 of an address into bits 4 to 6.
    Words<4> piece(int row, int half) const
    {
        const u32 plain = address + row / 8 * pitch + row % 8 * 128 + 16 * half;
        return *reinterpret_cast<const Words<4> *>(fake_here.shared +
                                                   (plain ^ (plain >> 3 & 0x70)));
    }
};

#define DEFINE_WGMMA(type) // One template serves every type.

enum class WgmmaType { bf16, f16, e4m3, i8, e5m2_e4m3 };

template <WgmmaType T, int WIDTH, bool ADD> struct Wgmma {
    static constexpr int MANTISSAS[] = {7, 10, 3, 0, 2}; // of operand A

    template <class Accum> static void issue(Accum *accum, const u32 (&a)[4], SmemDescriptor tile)
    {
        const char *lanes = fake_exchange(a, sizeof a);
        for (int i = 0; i < WIDTH / 2; i++) {
            const int row = lane_id() / 4 + i / 2 % 2 * 8,
                      column = i / 4 * 8 + lane_id() % 4 * 2 + i % 2;
            const Words<4> b[2] = {tile.piece(column, 0), tile.piece(column, 1)};
            accum[i] = (ADD ? accum[i] : 0) +
                       Accum(fake_row_times(lanes, row, reinterpret_cast<const u32 *>(b),
                                            MANTISSAS[int(T)]));
        }
    }

    template <class Accum> static void issue(Accum *accum, SmemDescriptor a, SmemDescriptor tile)
    {
        u32 own[4];
        for (int i = 0; i < 4; i++) {
            const int octet = int(threadIdx.x / 32 % 4) * 2 + i % 2;
            own[i] = a.piece(8 * octet + lane_id() / 4, i / 2).at[lane_id() % 4];
        }
        issue(accum, own, tile);
    }
};

// The fake does all its work in program order, so fences, waits and prefetches do nothing.
inline void fence_proxy_async() {}
inline void fence_proxy_async_global() {}
inline void pdl_wait() {}
inline void pdl_launch() {}
inline void pdl_wait_and_launch() {}
inline void cluster_wait() {}
// These bytes are NaNs, so a test sees any later read of the line.
inline void discard_l2(const char *line)
{
    if (reinterpret_cast<u64>(line) % 128)
        __builtin_trap();
    __builtin_memset(const_cast<char *>(line), 0xff, 128);
}

inline void prefetch_l1(const char *) {}
inline void tma_store_commit_group() {}
template <int PENDING> void tma_store_wait_group() {}
template <class Map> void prefetch_tensormap(const Map &) {}
inline void wgmma_fence() {}
inline void wgmma_commit_group() {}
template <class T> void fence_operand(T &) {}
template <int PENDING> void wgmma_wait_group() {}
template <int COUNT> void setmaxnreg_dec() {}
template <int COUNT> void setmaxnreg_inc() {}
