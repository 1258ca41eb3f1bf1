// The dequantizer of every element in codebook.h.
//
// An MMA's A operand spreads a vector over the lanes of a quad. If each lane looked up its own two
// weights, the bank conflicts of so many random loads would limit a GEMM. So one lane looks up a
// whole vector, at a nibble for each weight, and shuffles hand the nibbles to the lanes that need
// them. `prmt` then looks the levels up in registers.
#pragma once

#include "formats/codebook.h"
#include "formats/dequantizer.cuh"
#include "ptx/memory.cuh"

template <Type T> struct CodebookTables;
#define TABLES(name, vector, is_signed)                                                            \
    template <> struct CodebookTables<Type::name> {                                                \
        static constexpr int VECTOR = vector;                                                      \
        static constexpr bool SIGNED = is_signed;                                                  \
        static DEV constexpr float level(int place)                                                \
        {                                                                                          \
            constexpr float LEVELS[8] = {MJ_LEVELS_##name};                                        \
            return LEVELS[place];                                                                  \
        }                                                                                          \
        static DEV const u32 *vectors()                                                            \
        {                                                                                          \
            alignas(16) static const u32 WORDS[] = {MJ_VECTORS_##name};                            \
            return WORDS;                                                                          \
        }                                                                                          \
    };
MJ_CODEBOOKS(TABLES)
#undef TABLES

// The bits of the bf16 or f16 that equals `value`, which must be 0 or a normal number of that type.
template <class Pair> DEV constexpr u32 exact_bits(float value)
{
    if (value <= 0)
        return value == 0 ? 0 : 0x8000 | exact_bits<Pair>(-value);
    constexpr u32 DOUBLING = 1 << Pair::MANTISSA;
    return value >= 2  ? exact_bits<Pair>(value / 2) + DOUBLING
           : value < 1 ? exact_bits<Pair>(value * 2) - DOUBLING
                       : Pair::BIAS * DOUBLING + u32((value - 1) * DOUBLING);
}

template <Type T> struct CodebookDequantizer {
    using Tables = CodebookTables<T>;
    static constexpr int BITS = BITS_OF<T>, VECTOR = Tables::VECTOR, INDEX_BITS = BITS - 1;
    static constexpr bool SIGNED = Tables::SIGNED;

    static DEV constexpr mj_codebook book() { return {VECTOR, INDEX_BITS, SIGNED}; }

    static constexpr int RECORD_HALVES = mj_record_halves(book());
    static constexpr bool SIGNS_IN_NIBBLES = mj_signs_in_nibbles(book());
    static constexpr int SMEM_BYTES = mj_codebook_bytes(book());

    // The library reserves the end of a CTA's smem for the codebook.
    static DEV char *in_smem()
    {
        return dynamic_smem<char[MJ_SHARED_BYTES]>() + (MJ_SHARED_BYTES - SMEM_BYTES);
    }

    template <int THREADS> static DEV void stage()
    {
        UNROLLED_FOR (int first = 0; first < SMEM_BYTES / 16; first += THREADS) {
            const int i = first + int(threadIdx.x);
            if (first + THREADS <= SMEM_BYTES / 16 || i < SMEM_BYTES / 16)
                reinterpret_cast<Words<4> *>(in_smem())[i] =
                    reinterpret_cast<const Words<4> *>(Tables::vectors())[i];
        }
        __syncthreads(); // The whole codebook is in smem.
    }

    // COUNT bits of the record, from bit `at`, moved to bit TO.
    template <int COUNT, int TO> static DEV u32 field(const u32 *record, int at)
    {
        const int word = at / 32, from = at % 32;
        const u32 moved = from + COUNT > 32
                              ? __funnelshift_r(record[word], record[word + 1], from - TO)
                          : from >= TO ? record[word] >> (from - TO)
                                       : record[word] << (TO - from);
        // With a plain AND, the compiler would OR the codebook's address in, at one more
        // instruction.
        return lop3_and_or(((1 << COUNT) - 1) << TO, moved, 0);
    }

    // A vector's nibbles.
    static DEV u32 look_up(const u32 *record, int lookup)
    {
        using Entry = Either<VECTOR == 8, u32, u16>;
        const int at = int(mj_lookup_at(book(), lookup));
        // A dot product picks a whole byte and scales it in one instruction.
        const u32 offset = INDEX_BITS == 8
                               ? __dp4a(record[at / 32], u32(sizeof(Entry)) << at % 32, 0u)
                               : field<INDEX_BITS, sizeof(Entry) / 2>(record, at);
        const u32 nibbles = *reinterpret_cast<const Entry *>(in_smem() + offset);
        return SIGNED ? nibbles : nibbles + field<1, 0>(record, at + INDEX_BITS) * 0x44444444;
    }

    // The nibbles of this lane's four pairs of fragment `index`, a byte for each pair. A byte of
    // what a lane looks up belongs to each of the lanes that share the vector, so this is a
    // transpose.
    static DEV u32 own_nibbles(const u32 *record, int index)
    {
        const auto exchange = [](u32 word, int distance, u32 if_lower, u32 if_upper) {
            return prmt(word, __shfl_xor_sync(ALL_LANES, word, distance),
                        lane_id() & distance ? if_upper : if_lower);
        };
        if constexpr (VECTOR == 8)
            return exchange(exchange(look_up(record, index), 1, 0x6240, 0x3715), 2, 0x5410, 0x3276);
        else
            return exchange(look_up(record, 2 * index) + (look_up(record, 2 * index + 1) << 16), 1,
                            0x6420, 0x3175);
    }

    static DEV constexpr float level(int place)
    {
        return SIGNS_IN_NIBBLES && place >= 4 ? -Tables::level(place - 4) : Tables::level(place);
    }

    // The low (byte = 0) or high bytes of four levels.
    template <class Pair> static DEV constexpr u32 level_bytes(int first, int byte)
    {
        u32 bytes = 0;
        for (int i = 0; i < 4; i++)
            bytes |= (exact_bits<Pair>(level(first + i)) >> 8 * byte & 0xff) << 8 * i;
        return bytes;
    }

    template <class Pair, int BYTE> static DEV u32 pick_bytes(u32 nibbles)
    {
        constexpr u32 FIRST = level_bytes<Pair>(0, BYTE), SECOND = level_bytes<Pair>(4, BYTE);
        return prmt(held_constant(FIRST), SECOND, nibbles);
    }

    template <class Pair>
    static DEV void fragment(u32 (&pairs)[4], const u32 *record, int half_strip, int step)
    {
        u32 nibbles = own_nibbles(record, 4 * half_strip + step);
        const u32 signs = record[half_strip];
        if constexpr (SIGNS_IN_NIBBLES)
            nibbles =
                lop3_and_or(0x44444444, step <= 2 ? signs << (2 - step) : signs >> 1, nibbles);
        UNROLLED_FOR (int i = 0; i < 2; i++) {
            const u32 four = half_for_prmt(nibbles, i), low = pick_bytes<Pair, 0>(four);
            u32 high = pick_bytes<Pair, 1>(four);
            if constexpr (SIGNED && !SIGNS_IN_NIBBLES)
                high = lop3_and_or(BYTE_SIGNS, signs << (2 * step + i), high);
            pairs[2 * i] = __byte_perm(low, high, 0x5140);
            pairs[2 * i + 1] = __byte_perm(low, high, 0x7362);
        }
    }
};

#define DEQUANTIZER(name, ...)                                                                     \
    template <> struct Dequantizer<Type::name> : CodebookDequantizer<Type::name> {                 \
    };
MJ_CODEBOOKS(DEQUANTIZER)
#undef DEQUANTIZER
