// Weights where the host keeps them. See weights.cuh.
#pragma once

using WeightMatrix = Strided<MJ_WEIGHT_MATRIX>;
using WeightScales = Scales<MJ_WEIGHT_SCALES>;

constexpr bool HAS_OFFSET = false;

// So many of a lane's four features have one scale: all, those of a slice, or each its own.
constexpr int SHARING_FEATURES = WeightScales::BLOCK_ROWS < STRIP ? 1
                                 : GATING != Gating::halves       ? 4
                                 : N % STRIP == 0                 ? 2
                                                                  : 1;

// Codes narrower than the MMA's type are widened in registers. A lane then has 16 adjacent columns
// of a chunk, under one scale, and the prepare step puts the input in that order.
constexpr bool WIDENED = BITS < BITS_OF<MMA_TYPE>;

struct KBlock {
    u32 codes[2][K_BLOCK * BITS / 64];
    float scales[SPANS][4];

    DEV Group group(int span, int feature) const { return {scales[span][feature]}; }

    template <class Codes = Element>
    DEV void dequantize(u32 (&fragment)[4], int slice, int step) const
    {
        UNROLLED_FOR (int i = 0; i < 4; i++) {
            if constexpr (IS_8BIT_MMA)
                fragment[i] = codes[slice][4 * step + i];
            else if constexpr (!WIDENED)
                fragment[i] = Codes::template pair<Pair>(codes[slice], 4 * step + i, 0);
            else
                fragment[i] = Codes::template pair<Pair>(codes[slice] + i % 2 * BITS / 2,
                                                         2 * step + i / 2, 0);
            if constexpr (WIDENED && WeightScales::HAS_BLOCKS) {
                const float scale = group(0, 2 * slice + i % 2).scale;
                fragment[i] = multiply<Pair>(fragment[i], Pair::pack(scale, scale));
            }
        }
    }
};

// A staged chunk has a line for each feature, as a tensor copy would write it. One of aligned
// 16-bit columns stays transposed, with a line for each of K.
struct Weights {
    static constexpr bool TRANSPOSED =
        WeightMatrix::BY_COLUMN && BITS == 16 && WeightMatrix::ALIGNMENT == 16 && OUTPUTS % 8 == 0;
    static constexpr int K_BLOCK_BYTES = STRIP * K_BLOCK * BITS / 8;
    static constexpr int LINE_BYTES = TRANSPOSED ? 2 * STRIP : K_BLOCK * BITS / 8;
    static constexpr int PIECES = LINE_BYTES / 16, PIECE = 128 / BITS; // of 16 bytes

    // Lane 4g + t has the scales of its four features for quarter t of the chunk.
    struct Beside {
        u32 bits[4 / SHARING_FEATURES];
    };

    const WeightMatrix matrix;
    const WeightScales scales;
    const int strip;

    DEV Weights(const Params &p, const Tile &tile, int its_strip)
        : matrix{p.weights.data + u32(tile.expert) * p.weights.expert_stride, p.weights.stride},
          scales(scales_of<WeightScales, false>(p, tile.expert)), strip(its_strip)
    {
    }

    // As wgmma deals out the rows of a tile in shared memory.
    static DEV int feature_of(int i, int lane) { return i % 2 * 16 + i / 2 * 8 + lane; }
    static DEV int feature(int i) { return feature_of(i, lane_id() / 4); }

    // With halves, a strip has 8 rows of the gate and the same 8 of up, twice. So a slice has one.
    static constexpr int HALVES = GATING == Gating::halves ? 2 : 1;
    static constexpr int HALF_ROWS = N / HALVES, RUN = STRIP / HALVES;

    static DEV constexpr int half_of(int feature) { return feature / 8 % HALVES; }
    static DEV constexpr int in_half(int feature)
    {
        return feature / (8 * HALVES) * 8 + feature % 8;
    }

    static DEV bool exists(int strip, int feature)
    {
        return HALF_ROWS % RUN == 0 || strip * RUN + in_half(feature) < HALF_ROWS;
    }

    // Past the last row, that row again.
    static DEV int row_of(int strip, int feature)
    {
        return half_of(feature) * HALF_ROWS +
               smaller(strip * RUN + in_half(feature), HALF_ROWS - 1);
    }

    static DEV int row(int strip, int i) { return row_of(strip, feature(i)); }

    static DEV float factor(const Params &p, int expert, int feature)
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
        return line * LINE_BYTES + 16 * (piece ^ (WIDENED ? 0 : line * PIECES / 8 % PIECES));
    }

    // How far the source of a staged line is from that of the first.
    static DEV constexpr int lines_to(int line)
    {
        return TRANSPOSED ? line : half_of(line) * HALF_ROWS + in_half(line);
    }

    // Columns past K read as zero. Features past N hold garbage, in sums that are never stored.
    DEV void copy_k_block(char *staged, int k) const
    {
        if constexpr (TRANSPOSED || (WeightMatrix::LOADS_WHOLE<PIECE> && K % PIECE == 0)) {
            const int piece = lane_id() % PIECES, first_line = lane_id() / PIECES;
            const int feature = TRANSPOSED ? PIECE * piece : first_line,
                      column = k + (TRANSPOSED ? first_line : PIECE * piece);
            const char *from = opaque_global(matrix.address(row_of(strip, feature), column));
            UNROLLED_FOR (int line = 0; line < K_BLOCK_BYTES / LINE_BYTES; line += 32 / PIECES) {
                const bool real = K % K_BLOCK == 0 || column + (TRANSPOSED ? line : 0) < K;
                if (exists(strip, feature + (TRANSPOSED ? 0 : line)))
                    cp_async<true>(staged + piece_at(first_line + line, piece),
                                   real ? from : matrix.data, real);
                from += (lines_to(line + 32 / PIECES) - lines_to(line)) * i64(matrix.stride);
            }
        } else {
            const int feature = row_of(strip, lane_id());
            ROLLED_FOR (int piece = 0; piece < PIECES; piece++)
                *reinterpret_cast<Words<4> *>(staged + piece_at(lane_id(), piece)) =
                    matrix.run<PIECE, false>(feature, k + PIECE * piece, K);
        }
    }

    template <int SLOTS, int COUNT>
    DEV void copy(char *stage, int slot, const Tile &tile, int first) const
    {
        UNROLLED_FOR (int i = 0; i < COUNT; i++)
            if (tile.has_k_block<COUNT>(first, i))
                copy_k_block(stage + staged_at<SLOTS, COUNT>(slot, i), (first + i) * K_BLOCK);
    }

    DEV Beside load_beside(const Tile &tile, int k_block) const
    {
        const int k = tile.column(k_block) +
                      (WeightScales::BLOCK_K < K_BLOCK ? lane_id() % 4 * K_BLOCK / 4 : 0);
        Beside out;
        UNROLLED_FOR (int i = 0; i < 4; i += SHARING_FEATURES)
            out.bits[i / SHARING_FEATURES] = scales.bits(
                SHARING_FEATURES > 1 ? row_of(strip, feature_of(i, 0)) : row(strip, i), k);
        return out;
    }

    // A thread takes a sector of the scales of 8 rows, or of one where each has its own.
    template <int SLOTS, int THREADS>
    static DEV void prefetch_scales(const Params &p, const Tile &tile)
    {
        constexpr int LINES = WeightScales::BLOCK_ROWS >= STRIP ? 4 * SLOTS : STRIP * SLOTS;
        constexpr int SECTOR_K = 32 / larger(BYTES<WeightScales::TYPE>, 1) * WeightScales::BLOCK_K;
        const WeightScales scales = scales_of<WeightScales, false>(p, tile.expert);
        UNROLLED_FOR (int base = 0; WeightScales::HAS_BLOCKS && base < LINES; base += THREADS) {
            const int i = base + int(threadIdx.x % THREADS),
                      feature = i % LINES * (SLOTS * STRIP / LINES);
            const int strip = smaller(tile.strip + feature / STRIP, STRIPS - 1);
            prefetch_l1(scales.address(row_of(strip, feature % STRIP),
                                       tile.column(tile.begin()) + i / LINES * SECTOR_K));
        }
    }

    static DEV void attach(KBlock &k_block, const Beside &beside)
    {
        constexpr bool BY_SPAN = !WIDENED && WeightScales::BLOCK_K < K_BLOCK;
        UNROLLED_FOR (int i = 0; i < 4 * SPANS; i++) {
            const int span = i / 4, feature = i % 4;
            float &scale = k_block.scales[span][feature];
            if (feature % SHARING_FEATURES) {
                scale = k_block.scales[span][feature - 1];
                continue;
            }
            scale = WeightScales::value(beside.bits[feature / SHARING_FEATURES]);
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
                UNROLLED_FOR (int w = 0; w < WORDS; w++) // 4-bit pairs then match 8-bit ones
                    k_block.codes[i / 2][i % 2 * WORDS + w] =
                        BITS == 4 ? __byte_perm(own.at[w], 0, 0x3120) : own.at[w];
            }
        } else {
            const int row = lane_id() % 8, half = lane_id() / 8 % 2, later = lane_id() / 16;
            UNROLLED_FOR (int i = 0; i < 2 * STEPS; i++) {
                const int slice = i % 2, step = i / 2, feature = feature_of(2 * slice + half, 0);
                const Words<4> four = ldmatrix<TRANSPOSED>(
                    staged + (TRANSPOSED ? piece_at(16 * step + 8 * later + row, feature / 8)
                                         : piece_at(feature + row, 2 * step + later)));
                UNROLLED_FOR (int j = 0; j < 4; j++)
                    k_block.codes[slice][4 * step + j] = four.at[j];
            }
        }
        return k_block;
    }
};
