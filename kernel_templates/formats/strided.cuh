// Reads a matrix and its scales in place, from the caller's own tensors. The library supplies the
// template arguments in a kernel's #defines.
#pragma once

#include "formats/numbers.cuh"
#include "formats/views.h"

// Here a row always runs along K, even if the matrix is stored column-major.
template <Type T, bool COLUMN_MAJOR, int ALIGNED_TO> struct Strided {
    static constexpr Type TYPE = T;
    static constexpr bool BY_COLUMN = COLUMN_MAJOR;
    static constexpr int BITS = BITS_OF<T>, ALIGNMENT = ALIGNED_TO;

    template <int COUNT> using Run = Words<(COUNT * BITS + 31) / 32>;

    // Whether COUNT codes that start at a multiple of COUNT can be read with one load.
    template <int COUNT>
    static constexpr bool LOADS_WHOLE = !BY_COLUMN && 8 * ALIGNMENT >= COUNT * BITS;

    const char *data;
    u64 stride;

    DEV const char *address(u32 row, u32 k) const
    {
        return data + (BY_COLUMN ? k : row) * stride + u64(BY_COLUMN ? row : k) * BITS / 8;
    }

    DEV u32 code(u32 row, u32 k) const
    {
        const u32 stored = *reinterpret_cast<const Stored<T> *>(address(row, k));
        return BITS == 4 ? stored >> (BY_COLUMN ? row : k) % 2 * 4 & 15 : stored;
    }

    // The codes of columns column(0) to column(COUNT - 1). Those from `end` on read as zero.
    template <int COUNT, class Columns>
    DEV Run<COUNT> gather(u32 row, u32 end, Columns column) const
    {
        Run<COUNT> out = {};
        UNROLLED_FOR (int i = 0; i < COUNT; i++)
            if (const u32 k = column(i); k < end)
                out.at[i * BITS / 32] |= code(row, k) << i * BITS % 32;
        return out;
    }

    // COUNT codes from column k on. EVEN promises that k and `end` are multiples of COUNT.
    template <int COUNT, bool EVEN> DEV Run<COUNT> run(u32 row, u32 k, u32 end) const
    {
        if constexpr (LOADS_WHOLE<COUNT>) {
            using Whole =
                Either<COUNT * BITS >= 32, Run<COUNT>, Either<COUNT * BITS == 16, u16, u8>>;
            if (k + COUNT <= end && (EVEN || k % COUNT == 0))
                return Run<COUNT>{*reinterpret_cast<const Whole *>(address(row, k))};
            if (EVEN)
                return {};
        }
        return gather<COUNT>(row, end, [k](int i) { return k + i; });
    }
};

enum class Outer { none, matrix, row };

// An outer scale holds along all of K, so the epilogue applies it once to the accumulator. A block
// scale is of type T, and covers ROWS rows by COLUMNS columns of K.
template <Outer OUTER_SCALE, Type T, int ROWS, int COLUMNS, bool IS_SWIZZLED> struct Scales {
    static constexpr Outer OUTER = OUTER_SCALE;
    static constexpr Type TYPE = T;
    static constexpr bool HAS_BLOCKS = T != Type::none, SWIZZLED = IS_SWIZZLED;
    static constexpr int BLOCK_ROWS = ROWS, BLOCK_K = COLUMNS;

    const mj_scales &all;
    u64 origin; // the byte offset of the current matrix of scales
    u32 columns = all.columns, first_row = 0, first_column = 0;

    static DEV float outer(const mj_scales &all, int expert, u32 row)
    {
        if constexpr (OUTER == Outer::none)
            return 1;
        return load_number<Type::f32>(all.outer + u32(expert) * all.outer_expert_stride +
                                      (OUTER == Outer::row ? 4ul * row : 0));
    }

    // Past the end of K this repeats the last scale. The codes there read as zero, but the memory
    // after the last scale could hold a NaN, which would spoil the product all the same.
    DEV const char *address(u32 row, u32 k) const
    {
        const u32 column = smaller(k / BLOCK_K - first_column, columns - 1);
        const u64 at =
            SWIZZLED
                ? smaller(origin + mj_swizzled_at(row - first_row, column, columns), all.bytes - 1)
                : origin + row / BLOCK_ROWS * all.row_stride + column * all.block_stride;
        return all.blocks + at;
    }

    // bits() loads a scale and value() converts it. They are separate so that a caller can issue
    // the load early, and stall on it only when it needs the value.
    DEV u32 bits(u32 row, u32 k) const
    {
        return HAS_BLOCKS ? whole_word(*reinterpret_cast<const Stored<T> *>(address(row, k))) : 0;
    }

    static DEV float value(u32 bits) { return HAS_BLOCKS ? widen<T>(&bits, 0) : 1; }
};
