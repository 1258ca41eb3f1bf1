/* The table of GGUF's tensor types. A tensor's row is a run of GGUF blocks, each of which holds
 * some weights with their scales. Every type has its size here, so that any file can be opened and
 * an unsupported tensor refused by name. A supported type also says where a block keeps each value.
 *
 * The table is in a header because the checkpoint library reads it too. */
#pragma once

#include "formats/part.h"
#include "util/error.h"

/* Where a GGUF block keeps one kind of value, in the terms of mj_field. The digits are those of the
 * value's index within the block; the importer adds a last digit, which counts the blocks. */
typedef struct mj_ggml_field {
    uint32_t bits, first_bit; /* bits is 0 if the block has no such value */
    mj_digit digits[MJ_DIGITS - 1];
    uint32_t flip;
} mj_ggml_field;

typedef struct mj_ggml_type {
    const char *name;
    uint32_t weights, bytes; /* of one GGUF block; 0 if the type is unknown */
    const char *format;      /* for moejit_format_parse(); NULL if the type is not supported */
    /* A value that is split over several fields has its low bits in the first. */
    mj_ggml_field codes[MJ_CODE_FIELDS], scales[2], zeros[2], super_scale, super_zero;
    mj_coding coding;
} mj_ggml_type;

// clang-format off
#define BYTE(i) (8 * (i))
#define HALF(at) {.bits = 16, .first_bit = BYTE(at)}
#define MINUS_HALF(at) {.bits = 16, .first_bit = BYTE(at), .flip = 0x8000}
#define NIBBLES(at) {.bits = 4, .first_bit = BYTE(at), .digits = {{8, 16}, {4, 2}}}
#define FIFTH_BITS(at) {.bits = 1, .first_bit = BYTE(at), .digits = {{1, 32}}}
#define K_CRUMBS(at) {.bits = 2, .first_bit = BYTE(at), .digits = {{8, 32}, {2, 4}, {256, 2}}}
#define K_NIBBLES(at) {.bits = 4, .first_bit = BYTE(at), .digits = {{8, 32}, {4, 2}, {256, 4}}}

/* Q4_K and Q5_K fit eight 6-bit scales and eight 6-bit mins into 12 bytes. GGUF subtracts a min,
 * but moejit adds an offset, so the sign of the mins' super-scale (`dmin`) is flipped. */
#define K_SCALES \
    .scales = {{4, BYTE(4), {{8, 4}, {64, 2}}, 0}, {2, BYTE(4) + 4, {{8, 4}, {2, 2}}, 0}}, \
    .zeros  = {{4, BYTE(8), {{8, 4}, {36, 2}}, 0}, {2, BYTE(8) + 4, {{8, 4}, {2, 2}}, 0}}, \
    .super_scale = HALF(0), .super_zero = MINUS_HALF(2)

/* In a codebook's type, a first digit of stride 0 gives all the weights of a vector the same value. */
#define OF_8(bits, first_bit, ...) {bits, first_bit, {{0, 8}, __VA_ARGS__}, 0}
#define OF_4(bits, first_bit, ...) {bits, first_bit, {{0, 4}, __VA_ARGS__}, 0}
#define RUN(bits, at, count) {bits, BYTE(at), {{bits, count}}, 0}

static inline mj_ggml_type mj_ggml_type_of(uint32_t id)
{
    static const mj_ggml_type types[] = {
        [0]  = {"F32",       1,   4, "f32",  .codes = {{.bits = 32}}},
        [1]  = {"F16",       1,   2, "f16",   .codes = {HALF(0)}},
        [2]  = {"Q4_0",     32,  18, "q4_0",  .codes = {NIBBLES(2)}, .scales = {HALF(0)}},
        [3]  = {"Q4_1",     32,  20, "q4_1",  .codes = {NIBBLES(4)}, .scales = {HALF(0)}, .zeros = {HALF(2)}},
        [6]  = {"Q5_0",     32,  22, "q5_0",  .codes = {NIBBLES(6), FIFTH_BITS(2)}, .scales = {HALF(0)}},
        [7]  = {"Q5_1",     32,  24, "q5_1",  .codes = {NIBBLES(8), FIFTH_BITS(4)}, .scales = {HALF(0)}, .zeros = {HALF(2)}},
        [8]  = {"Q8_0",     32,  34, "q8_0",  .codes = {{8, BYTE(2), {{8, 32}}, .flip = 0x80}}, .scales = {HALF(0)}},
        [9]  = {"Q8_1",     32,  40},
        [10] = {"Q2_K",    256,  84, "q2_k", .codes = {K_CRUMBS(16)}, .scales = {{4, 0, {{8, 16}}, 0}}, .zeros = {{4, 4, {{8, 16}}, 0}},
                                              .super_scale = HALF(80), .super_zero = MINUS_HALF(82)},
        [11] = {"Q3_K",    256, 110, "q3_k", .codes = {K_CRUMBS(32), {1, 0, {{8, 32}, {1, 8}}, 0}},
                                              .scales = {{4, BYTE(96), {{8, 8}, {4, 2}}, 0}, {2, BYTE(104), {{8, 4}, {2, 4}}, 0}},
                                              .super_scale = HALF(108)},
        [12] = {"Q4_K",    256, 144, "q4_k",  .codes = {K_NIBBLES(16)}, K_SCALES},
        [13] = {"Q5_K",    256, 176, "q5_k",  .codes = {K_NIBBLES(48), {1, BYTE(16), {{8, 32}, {1, 8}}, 0}}, K_SCALES},
        [14] = {"Q6_K",    256, 210, "q6_k",  .codes = {{4, BYTE(0),   {{8, 64}, {4, 2}, {512, 2}}, 0},
                                                        {2, BYTE(128), {{8, 32}, {2, 4}, {256, 2}}, 0}},
                                              .scales = {{8, BYTE(192), {{8, 16}}, 0}}, .super_scale = HALF(208)},
        [15] = {"Q8_K",    256, 292},
        [16] = {"IQ2_XXS", 256,  66, "iq2_xxs", .codes = {OF_8(8, BYTE(2), {8, 4}, {64, 8}), OF_8(7, BYTE(6), {7, 4}, {64, 8})},
                                              .scales = {{4, BYTE(6) + 28, {{64, 8}}, 0}}, .super_scale = HALF(0), .coding = MJ_CODING_PARITY},
        [17] = {"IQ2_XS",  256,  74, "iq2_xs", .codes = {OF_8(8, BYTE(2), {16, 32}), OF_8(1, BYTE(3), {16, 32}), OF_8(7, BYTE(3) + 1, {16, 32})},
                                              .scales = {RUN(4, 66, 16)}, .super_scale = HALF(0), .coding = MJ_CODING_PARITY},
        [18] = {"IQ3_XXS", 256,  98, "iq3_xxs", .codes = {OF_4(8, BYTE(2), {8, 64}), OF_8(7, BYTE(66), {7, 4}, {32, 8})},
                                              .scales = {{4, BYTE(66) + 28, {{32, 8}}, 0}}, .super_scale = HALF(0), .coding = MJ_CODING_PARITY},
        [19] = {"IQ1_S",   256,  50, "iq1_s", .codes = {OF_8(8, BYTE(2), {8, 32}), OF_8(3, BYTE(34), {3, 4}, {16, 8}), OF_8(1, BYTE(34) + 15, {0, 4}, {16, 8})},
                                              .scales = {{3, BYTE(34) + 12, {{16, 8}}, 0}}, .super_scale = HALF(0)},
        [20] = {"IQ4_NL",   32,  18, "iq4_nl", .codes = {NIBBLES(2)}, .scales = {HALF(0)}},
        [21] = {"IQ3_S",   256, 110, "iq3_s", .codes = {OF_4(8, BYTE(2), {8, 64}), OF_4(1, BYTE(66), {1, 64}), RUN(1, 74, 256)},
                                              .scales = {RUN(4, 106, 8)}, .super_scale = HALF(0)},
        [22] = {"IQ2_S",   256,  82, "iq2_s", .codes = {OF_8(8, BYTE(2), {8, 32}), OF_8(2, BYTE(66), {2, 32}), RUN(1, 34, 256)},
                                              .scales = {RUN(4, 74, 16)}, .super_scale = HALF(0)},
        [23] = {"IQ4_XS",  256, 136, "iq4_xs", .codes = {{4, BYTE(8), {{8, 16}, {4, 2}, {128, 8}}, 0}}, .scales = {RUN(4, 4, 8), RUN(2, 2, 8)},
                                              .super_scale = HALF(0)},
        [24] = {"I8",        1,   1},
        [25] = {"I16",       1,   2},
        [26] = {"I32",       1,   4},
        [27] = {"I64",       1,   8},
        [28] = {"F64",       1,   8},
        [29] = {"IQ1_M",   256,  56, "iq1_m", .codes = {OF_8(8, 0, {8, 32}), OF_8(4, BYTE(32), {4, 32})},
                                              .scales = {{3, BYTE(48), {{3, 4}, {16, 4}}, 0}}, .super_scale = {4, BYTE(48) + 12, {{16, 4}}, 0}},
        [30] = {"BF16",      1,   2, "bf16",  .codes = {HALF(0)}},
        [34] = {"TQ1_0",   256,  54, "tq1_0", .codes = {{2, 0, {{0, 256}}, 0}}, .scales = {HALF(52)}, .coding = MJ_CODING_TRITS},
        [35] = {"TQ2_0",   256,  66, "tq2_0", .codes = {K_CRUMBS(0)}, .scales = {HALF(64)}},
        [39] = {"MXFP4",    32,  17, "mxfp4", .codes = {NIBBLES(1)}, .scales = {{.bits = 8}}},
        [40] = {"NVFP4",    64,  36, "e2m1-g16-e4m3", .codes = {{4, BYTE(4), {{8, 8}, {4, 2}, {64, 4}}, 0}},
                                              .scales = {RUN(8, 0, 4)}, .coding = MJ_CODING_UNSIGNED_E4M3},
        [41] = {"Q1_0",    128,  18, "q1_0", .codes = {RUN(1, 2, 128)}, .scales = {HALF(0)}},
        [42] = {"Q2_0",     64,  18, "q2_0", .codes = {RUN(2, 2, 64)}, .scales = {HALF(0)}},
        [43] = {"F8_E4M3",   1,   1, "e4m3", .codes = {{.bits = 8}}},
    };
    return id < MJ_COUNT(types) && types[id].name ? types[id] : (mj_ggml_type){.name = "unknown"};
}
// clang-format on

#undef BYTE
#undef HALF
#undef NIBBLES
#undef FIFTH_BITS
#undef K_NIBBLES
#undef K_SCALES
#undef K_CRUMBS
#undef MINUS_HALF
#undef OF_8
#undef OF_4
#undef RUN
