// Hopper's warpgroup MMA: accum[64 x WIDTH] += a[64 x k] * b[k x WIDTH], where k is 32 bytes.
//
// Each warp holds 16 rows of the accumulator, and with RS wgmma also of `a`, laid out as for
// mma_sync().
#pragma once

#include "ptx/memory.cuh"

// Describes an operand in smem, which has rows of 128 bytes along K in the 128-byte swizzle.
struct SmemDescriptor {
    u32 start;
    u32 pitch = 1024; // the bytes from one octet of rows to the next

    // The shuffle keeps the descriptor in a uniform register.
    static DEV SmemDescriptor at(const char *rows)
    {
        return {__shfl_sync(ALL_LANES, 1 << 16 | cvta_to_shared(rows) >> 4, 0)};
    }

    DEV SmemDescriptor operator+(int bytes) const { return {start + bytes / 16, pitch}; }
    DEV SmemDescriptor every_other_octet() const { return {start, 2 * pitch}; }

    DEV u64 descriptor() const { return 1ul << 62 | u64(pitch / 16) << 32 | start; }
};

// The types of wgmma's operands. In the last, A is E5M2 and B is E4M3.
enum class WgmmaType { bf16, f16, e4m3, i8, e5m2_e4m3 };

// PTX needs every accumulator register named, so each width lists those after the first.
// clang-format off
#define MJ_ACCUM_8(F) F(1) F(2) F(3)
#define MJ_ACCUM_16(F) MJ_ACCUM_8(F) F(4) F(5) F(6) F(7)
#define MJ_ACCUM_24(F) MJ_ACCUM_16(F) F(8) F(9) F(10) F(11)
#define MJ_ACCUM_32(F) MJ_ACCUM_24(F) F(12) F(13) F(14) F(15)
#define MJ_ACCUM_40(F) MJ_ACCUM_32(F) F(16) F(17) F(18) F(19)
#define MJ_ACCUM_48(F) MJ_ACCUM_40(F) F(20) F(21) F(22) F(23)
#define MJ_ACCUM_56(F) MJ_ACCUM_48(F) F(24) F(25) F(26) F(27)
#define MJ_ACCUM_64(F) MJ_ACCUM_56(F) F(28) F(29) F(30) F(31)
#define MJ_ACCUM_72(F) MJ_ACCUM_64(F) F(32) F(33) F(34) F(35)
#define MJ_ACCUM_80(F) MJ_ACCUM_72(F) F(36) F(37) F(38) F(39)
#define MJ_ACCUM_88(F) MJ_ACCUM_80(F) F(40) F(41) F(42) F(43)
#define MJ_ACCUM_96(F) MJ_ACCUM_88(F) F(44) F(45) F(46) F(47)
#define MJ_ACCUM_104(F) MJ_ACCUM_96(F) F(48) F(49) F(50) F(51)
#define MJ_ACCUM_112(F) MJ_ACCUM_104(F) F(52) F(53) F(54) F(55)
#define MJ_ACCUM_120(F) MJ_ACCUM_112(F) F(56) F(57) F(58) F(59)
#define MJ_ACCUM_128(F) MJ_ACCUM_120(F) F(60) F(61) F(62) F(63)
#define MJ_ACCUM_136(F) MJ_ACCUM_128(F) F(64) F(65) F(66) F(67)
#define MJ_ACCUM_144(F) MJ_ACCUM_136(F) F(68) F(69) F(70) F(71)
#define MJ_ACCUM_152(F) MJ_ACCUM_144(F) F(72) F(73) F(74) F(75)
#define MJ_ACCUM_160(F) MJ_ACCUM_152(F) F(76) F(77) F(78) F(79)
#define MJ_ACCUM_168(F) MJ_ACCUM_160(F) F(80) F(81) F(82) F(83)
#define MJ_ACCUM_176(F) MJ_ACCUM_168(F) F(84) F(85) F(86) F(87)
#define MJ_ACCUM_184(F) MJ_ACCUM_176(F) F(88) F(89) F(90) F(91)
#define MJ_ACCUM_192(F) MJ_ACCUM_184(F) F(92) F(93) F(94) F(95)
#define MJ_ACCUM_NAME(i) ", %" #i
#define MJ_FLOAT(i) "+f"(accum[i])
#define MJ_INTEGER(i) "+r"(accum[i])
#define MJ_FLOAT_NEXT(i) , MJ_FLOAT(i)
#define MJ_INTEGER_NEXT(i) , MJ_INTEGER(i)

// Wgmma<T, WIDTH, ADD>::issue(accum, a, b) starts one wgmma on operands of type T. `a` is four
// registers (RS) or an SmemDescriptor (SS). Unless ADD, it overwrites the accumulator.
template <WgmmaType T, int WIDTH, bool ADD> struct Wgmma;

// n0 to n5 are the numbers of the operands that follow the accumulator.
#define MJ_WGMMA_OF(type, ending, ACCUM, rs_end, ss_end, width, n0, n1, n2, n3, n4, n5) \
    template <bool ADD> struct Wgmma<WgmmaType::type, width, ADD> { \
        template <class Accum> static DEV void issue(Accum *accum, const SmemDescriptor &a, SmemDescriptor b) \
        { \
            asm volatile("wgmma.mma_async.sync.aligned.m64n" #width ending \
                         " {%0" MJ_ACCUM_##width(MJ_ACCUM_NAME) "}, %" #n0 ", %" #n1 ", %" #n2 ss_end ";" \
                         : ACCUM(0) MJ_ACCUM_##width(ACCUM##_NEXT) \
                         : "l"(a.descriptor()), "l"(b.descriptor()), "n"(int(ADD))); \
        } \
        template <class Accum> static DEV void issue(Accum *accum, const u32 (&a)[4], SmemDescriptor b) \
        { \
            asm volatile("wgmma.mma_async.sync.aligned.m64n" #width ending \
                         " {%0" MJ_ACCUM_##width(MJ_ACCUM_NAME) "}," \
                         " {%" #n0 ", %" #n1 ", %" #n2 ", %" #n3 "}, %" #n4 ", %" #n5 rs_end ";" \
                         : ACCUM(0) MJ_ACCUM_##width(ACCUM##_NEXT) \
                         : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b.descriptor()), "n"(int(ADD))); \
        } \
    };

// For each type: the instruction's ending, the accumulator's constraint, and the last operands of
// the RS form and of the SS form.
#define MJ_WGMMA_bf16(...) MJ_WGMMA_OF(bf16, "k16.f32.bf16.bf16", MJ_FLOAT, ", 1, 1, 0", ", 1, 1, 0, 0", __VA_ARGS__)
#define MJ_WGMMA_f16(...) MJ_WGMMA_OF(f16, "k16.f32.f16.f16", MJ_FLOAT, ", 1, 1, 0", ", 1, 1, 0, 0", __VA_ARGS__)
#define MJ_WGMMA_e4m3(...) MJ_WGMMA_OF(e4m3, "k32.f32.e4m3.e4m3", MJ_FLOAT, ", 1, 1", ", 1, 1", __VA_ARGS__)
#define MJ_WGMMA_e5m2_e4m3(...) MJ_WGMMA_OF(e5m2_e4m3, "k32.f32.e5m2.e4m3", MJ_FLOAT, ", 1, 1", ", 1, 1", __VA_ARGS__)
#define MJ_WGMMA_i8(...) MJ_WGMMA_OF(i8, "k32.s32.s8.s8", MJ_INTEGER, "", "", __VA_ARGS__)

#define MJ_WGMMA_WIDTHS(type) \
    MJ_WGMMA_##type(8, 4, 5, 6, 7, 8, 9) \
    MJ_WGMMA_##type(16, 8, 9, 10, 11, 12, 13) \
    MJ_WGMMA_##type(24, 12, 13, 14, 15, 16, 17) \
    MJ_WGMMA_##type(32, 16, 17, 18, 19, 20, 21) \
    MJ_WGMMA_##type(40, 20, 21, 22, 23, 24, 25) \
    MJ_WGMMA_##type(48, 24, 25, 26, 27, 28, 29) \
    MJ_WGMMA_##type(56, 28, 29, 30, 31, 32, 33) \
    MJ_WGMMA_##type(64, 32, 33, 34, 35, 36, 37) \
    MJ_WGMMA_##type(72, 36, 37, 38, 39, 40, 41) \
    MJ_WGMMA_##type(80, 40, 41, 42, 43, 44, 45) \
    MJ_WGMMA_##type(88, 44, 45, 46, 47, 48, 49) \
    MJ_WGMMA_##type(96, 48, 49, 50, 51, 52, 53) \
    MJ_WGMMA_##type(104, 52, 53, 54, 55, 56, 57) \
    MJ_WGMMA_##type(112, 56, 57, 58, 59, 60, 61) \
    MJ_WGMMA_##type(120, 60, 61, 62, 63, 64, 65) \
    MJ_WGMMA_##type(128, 64, 65, 66, 67, 68, 69) \
    MJ_WGMMA_##type(136, 68, 69, 70, 71, 72, 73) \
    MJ_WGMMA_##type(144, 72, 73, 74, 75, 76, 77) \
    MJ_WGMMA_##type(152, 76, 77, 78, 79, 80, 81) \
    MJ_WGMMA_##type(160, 80, 81, 82, 83, 84, 85) \
    MJ_WGMMA_##type(168, 84, 85, 86, 87, 88, 89) \
    MJ_WGMMA_##type(176, 88, 89, 90, 91, 92, 93) \
    MJ_WGMMA_##type(184, 92, 93, 94, 95, 96, 97) \
    MJ_WGMMA_##type(192, 96, 97, 98, 99, 100, 101)

// Defines Wgmma for one type. A kernel says this once for each type that it multiplies, because
// parsing the long operand lists of them all would slow down every compilation.
#define DEFINE_WGMMA(type) MJ_WGMMA_WIDTHS(type)
// clang-format on

// Keeps the compiler from moving a register's accesses across the wgmma calls around this one.
DEV void fence_operand(u32 &value)
{
    asm volatile("" : "+r"(value)::"memory");
}

DEV void fence_operand(int &value)
{
    asm volatile("" : "+r"(value)::"memory");
}

DEV void fence_operand(float &value)
{
    asm volatile("" : "+f"(value)::"memory");
}

// This must come between writing a wgmma's registers and issuing that wgmma.
DEV void wgmma_fence()
{
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

DEV void wgmma_commit_group()
{
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int PENDING> DEV void wgmma_wait_group()
{
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// A warpgroup lowers its register count, or raises it with the registers that others gave up.
template <int COUNT> DEV void setmaxnreg_dec()
{
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}

template <int COUNT> DEV void setmaxnreg_inc()
{
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}
