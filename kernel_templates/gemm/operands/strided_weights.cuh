// The source of weights that are read in place, from the caller's own row-major or column-major
// tensor. weights.cuh describes the interface.
#pragma once

#include "gemm/groups.cuh"
#include "gemm/operands/elements.cuh"
#include "gemm/swizzle.cuh"
#include "ptx/memory.cuh"

template <class P> struct StridedKBlock {
    using Pair = typename P::Pair;
    using WeightScales = typename P::WeightScales;
    static constexpr int BITS = Element<P>::BITS;

    static constexpr bool HAS_OFFSET = false;

    // A scale block covers all four of a lane's features, the two of a half-strip, or just one.
    static constexpr int SHARING_FEATURES = WeightScales::BLOCK_ROWS < STRIP ? 1
                                            : P::GATING != Gating::halves    ? 4
                                            : P::N % STRIP == 0              ? 2
                                                                             : 1;

    // Codes with fewer bits than the MMA's type are widened in registers. A lane then reads 16
    // adjacent columns of a K block, which have one scale. That is not the MMA's order of K, so the
    // prepare pass permutes the input's columns to match.
    static constexpr bool WIDENED = BITS < BITS_OF<P::MMA_TYPE>;

    u32 codes[2][P::K_BLOCK * BITS / 64];
    float scales[P::SPANS][4];

    DEV Group group(int span, int feature) const { return {scales[span][feature]}; }

    DEV void dequantize(u32 (&fragment)[4], int half_strip, int step) const
    {
        UNROLLED_FOR (int i = 0; i < 4; i++) {
            if constexpr (P::IS_8BIT_MMA)
                fragment[i] = codes[half_strip][4 * step + i];
            else if constexpr (!WIDENED)
                fragment[i] = Element<P>::template pair<Pair>(codes[half_strip], 4 * step + i, 0);
            else
                fragment[i] = Element<P>::template pair<Pair>(codes[half_strip] + i % 2 * BITS / 2,
                                                              2 * step + i / 2, 0);
            if constexpr (WIDENED && WeightScales::HAS_BLOCKS) {
                const float scale = group(0, 2 * half_strip + i % 2).scale;
                fragment[i] = multiply<Pair>(fragment[i], Pair::pack(scale, scale));
            }
        }
    }
};

// A staged K block has a line for each feature, laid out as TMA would write it. Aligned 16-bit
// column-major weights stay transposed instead, with a line for each column of K.
template <class P> struct StridedWeights {
    using KBlock = StridedKBlock<P>;
    using WeightMatrix = typename P::WeightMatrix;
    using WeightScales = typename P::WeightScales;
    static constexpr int BITS = KBlock::BITS, SHARING_FEATURES = KBlock::SHARING_FEATURES;
    static constexpr bool WIDENED = KBlock::WIDENED;

    static constexpr bool TRANSPOSED = WeightMatrix::BY_COLUMN && BITS == 16 &&
                                       WeightMatrix::ALIGNMENT == 16 && P::OUTPUTS % 8 == 0;
    static constexpr int K_BLOCK_BYTES = STRIP * P::K_BLOCK * BITS / 8;
    static constexpr int LINE_BYTES = TRANSPOSED ? 2 * STRIP : P::K_BLOCK * BITS / 8;
    static constexpr int PIECES = LINE_BYTES / 16, PIECE = 128 / BITS; // A piece is 16 bytes.

    // Lane 4g + t loads the scales of its four features for quarter t of a K block.
    static constexpr int SCALE_WORDS = 4 / SHARING_FEATURES;

    const WeightMatrix matrix;
    const WeightScales scales;
    const int strip;

    DEV StridedWeights(const Params<P> &p, const Tile<P> &tile, int its_strip)
        : matrix{p.weights.data + u32(tile.expert) * p.weights.expert_stride, p.weights.stride},
          scales(scales_of<WeightScales, false>(p, tile.expert)), strip(its_strip)
    {
    }

    // Which feature of the strip is a lane's i-th. This is how SS wgmma assigns the lines of an
    // smem tile to lanes, and ldmatrix is made to match.
    static DEV int feature_of(int i, int lane) { return i % 2 * 16 + i / 2 * 8 + lane; }
    static DEV int feature(int i) { return feature_of(i, lane_id() / 4); }

    // Where the gate and up are the two halves of the matrix, a strip alternates between 8 rows of
    // the gate and the same 8 rows of up. Each lane then has both values for its outputs.
    static constexpr int HALVES = P::GATING == Gating::halves ? 2 : 1;
    static constexpr int HALF_ROWS = P::N / HALVES, RUN = STRIP / HALVES;

    static DEV constexpr int half_of(int feature) { return feature / 8 % HALVES; }
    static DEV constexpr int in_half(int feature)
    {
        return feature / (8 * HALVES) * 8 + feature % 8;
    }

    static DEV bool exists(int strip, int feature)
    {
        return HALF_ROWS % RUN == 0 || strip * RUN + in_half(feature) < HALF_ROWS;
    }

    // The matrix's row for a feature of a strip. Features past the last row repeat that row.
    static DEV int row_of(int strip, int feature)
    {
        return half_of(feature) * HALF_ROWS +
               smaller(strip * RUN + in_half(feature), HALF_ROWS - 1);
    }

    static DEV int row(int strip, int i) { return row_of(strip, feature(i)); }

    static DEV float factor(const Params<P> &p, int expert, int feature)
    {
        return WeightScales::outer(p.weight_scales, expert, feature);
    }

    static DEV constexpr int stage_bytes(int k_blocks) { return k_blocks * K_BLOCK_BYTES; }

    template <int SLOTS, int COUNT> static DEV int staged_at(int slot, int index)
    {
        return (index * SLOTS + slot) * K_BLOCK_BYTES;
    }

    static DEV int piece_at(int line, int piece)
    {
        return WIDENED ? line * LINE_BYTES + 16 * piece : swizzled_at<LINE_BYTES>(line, piece);
    }

    // How many of the matrix's lines lie between the sources of staged lines 0 and `line`.
    static DEV constexpr int lines_to(int line)
    {
        return TRANSPOSED ? line : half_of(line) * HALF_ROWS + in_half(line);
    }

    // Columns past K read as zero. Features past N hold garbage, which only reaches accumulators
    // that are never stored.
    DEV void copy_k_block(char *staged, int k) const
    {
        if constexpr (TRANSPOSED ||
                      (WeightMatrix::template LOADS_WHOLE<PIECE> && P::K % PIECE == 0)) {
            const int piece = lane_id() % PIECES, first_line = lane_id() / PIECES;
            const int feature = TRANSPOSED ? PIECE * piece : first_line,
                      column = k + (TRANSPOSED ? first_line : PIECE * piece);
            const char *from = opaque_global(matrix.address(row_of(strip, feature), column));
            UNROLLED_FOR (int line = 0; line < K_BLOCK_BYTES / LINE_BYTES; line += 32 / PIECES) {
                const bool real = P::K % P::K_BLOCK == 0 || column + (TRANSPOSED ? line : 0) < P::K;
                if (exists(strip, feature + (TRANSPOSED ? 0 : line)))
                    cp_async<true>(staged + piece_at(first_line + line, piece),
                                   real ? from : matrix.data, real);
                from += (lines_to(line + 32 / PIECES) - lines_to(line)) * i64(matrix.stride);
            }
        } else {
            const int feature = row_of(strip, lane_id());
            ROLLED_FOR (int piece = 0; piece < PIECES; piece++)
                *reinterpret_cast<Words<4> *>(staged + piece_at(lane_id(), piece)) =
                    matrix.template run<PIECE, false>(feature, k + PIECE * piece, P::K);
        }
    }

    DEV void prefetch(int k_blocks) const
    {
        if constexpr (!WeightMatrix::BY_COLUMN && WeightMatrix::ALIGNMENT == 16 && P::K >= PIECE)
            cp_async_bulk_prefetch(matrix.address(row_of(strip, lane_id()), 0),
                                   smaller(k_blocks * LINE_BYTES, P::K / PIECE * 16));
    }

    template <int SLOTS, int COUNT>
    DEV void copy(char *stage, int slot, const Tile<P> &tile, int first) const
    {
        UNROLLED_FOR (int i = 0; i < COUNT; i++)
            if (has_k_block<COUNT>(tile, first, i))
                copy_k_block(stage + staged_at<SLOTS, COUNT>(slot, i), (first + i) * P::K_BLOCK);
    }

    DEV Words<SCALE_WORDS> load_scales(const Tile<P> &tile, int k_block) const
    {
        const int k = tile.column(k_block) +
                      (WeightScales::BLOCK_K < P::K_BLOCK ? lane_id() % 4 * P::K_BLOCK / 4 : 0);
        Words<SCALE_WORDS> out;
        UNROLLED_FOR (int i = 0; i < 4; i += SHARING_FEATURES)
            out.at[i / SHARING_FEATURES] = scales.bits(
                SHARING_FEATURES > 1 ? row_of(strip, feature_of(i, 0)) : row(strip, i), k);
        return out;
    }

    // Prefetches a tile's first scales into L1. Each thread takes one 32-byte sector, for 8
    // features if they share their scales, or else for one.
    template <int SLOTS, int THREADS>
    static DEV void prefetch_scales(const Params<P> &p, const Tile<P> &tile)
    {
        constexpr int LINES = WeightScales::BLOCK_ROWS >= STRIP ? 4 * SLOTS : STRIP * SLOTS;
        constexpr int SECTOR_K = 32 / larger(BYTES<WeightScales::TYPE>, 1) * WeightScales::BLOCK_K;
        const WeightScales scales = scales_of<WeightScales, false>(p, tile.expert);
        UNROLLED_FOR (int base = 0; WeightScales::HAS_BLOCKS && base < LINES; base += THREADS) {
            const int i = base + int(threadIdx.x % THREADS),
                      feature = i % LINES * (SLOTS * STRIP / LINES);
            const int strip = smaller(tile.strip + feature / STRIP, P::STRIPS - 1);
            prefetch_l1(scales.address(row_of(strip, feature % STRIP),
                                       tile.column(tile.begin()) + i / LINES * SECTOR_K));
        }
    }

    static DEV void attach_scales(KBlock &k_block, const Words<SCALE_WORDS> &loaded)
    {
        constexpr bool BY_SPAN = !WIDENED && WeightScales::BLOCK_K < P::K_BLOCK;
        UNROLLED_FOR (int i = 0; i < 4 * P::SPANS; i++) {
            const int span = i / 4, feature = i % 4;
            float &scale = k_block.scales[span][feature];
            if (feature % SHARING_FEATURES) {
                scale = k_block.scales[span][feature - 1];
                continue;
            }
            scale = WeightScales::value(loaded.at[feature / SHARING_FEATURES]);
            if constexpr (BY_SPAN)
                scale = __shfl_sync(ALL_LANES, scale, lane_id() / 4 * 4 + span);
        }
    }

    static DEV KBlock read(const char *staged, int)
    {
        KBlock k_block;
        if constexpr (WIDENED) {
            constexpr int WORDS = LINE_BYTES / 16;
            UNROLLED_FOR (int i = 0; i < 4; i++) {
                const auto own = reinterpret_cast<const Words<WORDS> *>(
                    staged + feature(i) * LINE_BYTES)[lane_id() % 4];
                UNROLLED_FOR (int w = 0; w < WORDS; w++) // Order 4-bit pairs like 8-bit ones.
                    k_block.codes[i / 2][i % 2 * WORDS + w] =
                        BITS == 4 ? __byte_perm(own.at[w], 0, 0x3120) : own.at[w];
            }
        } else {
            const int row = lane_id() % 8, half = lane_id() / 8 % 2, later = lane_id() / 16;
            UNROLLED_FOR (int i = 0; i < 2 * K_STEPS; i++) {
                const int half_strip = i % 2, step = i / 2,
                          feature = feature_of(2 * half_strip + half, 0);
                const Words<4> four = ldmatrix<TRANSPOSED>(
                    staged + (TRANSPOSED ? piece_at(16 * step + 8 * later + row, feature / 8)
                                         : piece_at(feature + row, 2 * step + later)));
                UNROLLED_FOR (int j = 0; j < 4; j++)
                    k_block.codes[half_strip][4 * step + j] = four.at[j];
            }
        }
        return k_block;
    }
};
