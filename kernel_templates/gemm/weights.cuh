// Where weights come from. Both sources stand for one strip of one expert, and provide:
//
//     stage_bytes(chunks)          the shared memory that a strip's run of chunks takes
//     load<COUNT>(first, index)    global memory to registers, for a run of COUNT chunks
//     copy<COUNT>(stage, first)    global to shared memory, by one warp
//     read(stage, index)           shared memory to registers
//     BULK                         whether a stage is one range of bytes: see address() and bytes()
#pragma once

#include "gemm/operand.cuh"
#include "ptx/memory.cuh"

template <class T> DEV T read_as(const char *from)
{
    if constexpr (alignof(T) < 4) // no words at all
        return {};
    else
        return *reinterpret_cast<const T *>(from);
}

// The layout of formats/layout.h.
struct PackedWeights {
    static constexpr bool BULK = true;
    static constexpr int UNIT_CHUNKS = MJ_UNIT_K / CHUNK, UNIT_BYTES = MJ_UNIT_BYTES;
    static constexpr int UNITS = ceil_div(CHUNKS, UNIT_CHUNKS), SLICE_BYTES = 128 * BITS;

    const char *units;

    DEV PackedWeights(const Params &p, int expert, int strip)
        : units(held(p.weights + u32(expert) * p.expert_stride +
                     u32(strip) * (u64(UNITS) * UNIT_BYTES)))
    {
    }

    static DEV constexpr int stage_bytes(int chunks) { return chunks / UNIT_CHUNKS * UNIT_BYTES; }

    DEV const char *address(int first) const
    {
        return units + u64(u32(first) / UNIT_CHUNKS) * UNIT_BYTES;
    }

    static DEV int bytes(int first, int chunks)
    {
        return CHUNKS % chunks == 0 ? stage_bytes(chunks)
                                    : stage_bytes(smaller(chunks, UNITS * UNIT_CHUNKS - first));
    }

    template <bool GLOBAL, int WORDS> static DEV void read_plane(u32 *to, const char *plane)
    {
        constexpr int VECTOR = smaller(WORDS, 4);
        UNROLLED_FOR (int word = 0; word < WORDS; word += VECTOR) {
            const char *from = plane + mj_word_at(WORDS, lane_id(), word);
            const auto vector = GLOBAL ? load_once<VECTOR>(from) : read_as<Words<VECTOR>>(from);
            UNROLLED_FOR (int i = 0; i < VECTOR; i++)
                to[word + i] = vector.at[i];
        }
    }

    template <bool GLOBAL> static DEV Chunk read_unit(const char *unit, u32 half)
    {
        constexpr int LOW = BITS == 5 || BITS == 6 ? 4 : BITS;
        Chunk chunk;
        UNROLLED_FOR (int slice = 0; slice < 2; slice++) {
            const char *planes = unit + (2 * half + slice) * SLICE_BYTES;
            read_plane<GLOBAL, LOW>(chunk.codes[slice], planes);
            if constexpr (BITS > LOW)
                read_plane<GLOBAL, larger(BITS - LOW, 1)>(chunk.codes[slice] + LOW,
                                                          planes + 128 * LOW);
        }
        const u32 quad = lane_id() / 4, record = MJ_SPAN > CHUNK ? quad : 8 * half + quad;
        chunk.scales =
            read_as<decltype(chunk.scales)>(unit + MJ_SCALES_AT + record * sizeof chunk.scales);
        chunk.zeros =
            read_as<decltype(chunk.zeros)>(unit + MJ_ZEROS_AT + record * sizeof chunk.zeros);
        chunk.super_scales =
            read_as<decltype(chunk.super_scales)>(unit + MJ_SUPER_SCALES_AT + 8 * quad);
        chunk.super_zeros =
            read_as<decltype(chunk.super_zeros)>(unit + MJ_SUPER_ZEROS_AT + 8 * quad);
        return chunk;
    }

    template <int COUNT> DEV Chunk load(int first, int index) const
    {
        if constexpr (COUNT % UNIT_CHUNKS == 0)
            return read_unit<true>(address(first) + index / UNIT_CHUNKS * UNIT_BYTES,
                                   index % UNIT_CHUNKS);
        else
            return read_unit<true>(address(first + index), u32(first + index) % UNIT_CHUNKS);
    }

    template <int COUNT> DEV void copy(char *stage, int first) const
    {
        UNROLLED_FOR (int base = 0; base < stage_bytes(COUNT); base += 512) {
            const int at = base + 16 * lane_id();
            if (at < bytes(first, COUNT))
                copy_async(stage + at, address(first) + at);
        }
    }

    static DEV Chunk read(const char *stage, int index)
    {
        return read_unit<false>(stage + index / UNIT_CHUNKS * UNIT_BYTES, index % UNIT_CHUNKS);
    }
};

// 16-bit rows where the host keeps them. Columns past K read as zero.
struct RowMajorWeights {
    static constexpr bool BULK = false;
    static constexpr int CHUNK_BYTES = STRIP * CHUNK * 2;

    const char *rows;
    u64 stride;
    int features;

    DEV RowMajorWeights(const Params &p, int expert, int strip)
        : rows(p.weights + expert * p.expert_stride + u64(strip) * STRIP * p.weight_row_stride),
          stride(p.weight_row_stride), features(N - strip * STRIP)
    {
    }

    static DEV constexpr int stage_bytes(int chunks) { return chunks * CHUNK_BYTES; }

    DEV u32 load_pair(int feature, int k) const
    {
        if (feature >= features || k >= K)
            return 0;
        const u16 *two = reinterpret_cast<const u16 *>(rows + feature * stride) + k;
        if constexpr (MJ_WEIGHT_ALIGNMENT >= 4 && K % 2 == 0)
            return *reinterpret_cast<const u32 *>(two);
        else
            return two[0] | (k + 1 < K ? u32(two[1]) << 16 : 0);
    }

    template <int COUNT> DEV Chunk load(int first, int index) const
    {
        Chunk chunk;
        UNROLLED_FOR (int slice = 0; slice < 2; slice++)
            UNROLLED_FOR (int pair = 0; pair < BITS; pair++)
                chunk.codes[slice][pair] =
                    load_pair(mj_pair_feature(slice, lane_id(), pair),
                              (first + index) * CHUNK + mj_pair_column(lane_id(), pair));
        return chunk;
    }

    // An MMA's eight rows are features 4 apart, so swizzling by those avoids bank conflicts.
    static DEV int staged_at(int feature, int piece)
    {
        return feature * 128 + (piece ^ feature / 4) * 16;
    }

    // Features past N are left as garbage, which only reaches sums that are never stored.
    template <int COUNT> DEV void copy(char *stage, int first) const
    {
        const int piece = lane_id() % 8, row = lane_id() / 8;
        const char *from = held(rows + row * stride + i64(first) * 128 + 16 * piece);
        UNROLLED_FOR (int quad = 0; quad < 8; quad++, from += 4 * stride) {
            UNROLLED_FOR (int i = 0; i < COUNT; i++) {
                const bool real = K % (COUNT * CHUNK) == 0 || (first + i) * CHUNK + 8 * piece < K;
                if (N % STRIP == 0 || 4 * quad + row < features)
                    copy_async<true>(stage + i * CHUNK_BYTES + staged_at(4 * quad + row, piece),
                                     real ? from + 128 * i : rows, real);
            }
        }
    }

    static DEV Chunk read(const char *stage, int index)
    {
        const int matrix = lane_id() / 8; // one for each register of a step's fragment
        Chunk chunk;
        UNROLLED_FOR (int i = 0; i < BITS / 2; i++) {
            const int slice = i % 2, step = i / 2;
            const int feature = int(mj_pair_feature(slice, lane_id() % 8 * 4, matrix));
            const Words<4> four = load_matrices(stage + index * CHUNK_BYTES +
                                                staged_at(feature, 2 * step + matrix / 2));
            UNROLLED_FOR (int j = 0; j < 4; j++)
                chunk.codes[slice][4 * step + j] = four.at[j];
        }
        return chunk;
    }
};

using Weights = Either<MJ_PACKED, PackedWeights, RowMajorWeights>;
