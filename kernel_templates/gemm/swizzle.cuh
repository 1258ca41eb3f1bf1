// The smem swizzle that TMA writes and wgmma reads, which also frees ldmatrix of bank conflicts.
//
// A line is cut into pieces of 16 bytes, and a piece's place is XORed with the low bits of the
// number of the 128 bytes that it lies in. With lines of 128 bytes, the places hold these pieces:
//
//     line 0    0 1 2 3 4 5 6 7
//     line 1    1 0 3 2 5 4 7 6
//     line 2    2 3 0 1 6 7 4 5
//     ...
//     line 7    7 6 5 4 3 2 1 0
//
// So the same piece of 8 successive lines falls into 8 different sets of banks. Lines of 64 bytes
// give TMA's 64-byte swizzle.
#pragma once

#include "base.cuh"

template <int LINE_BYTES> DEV int swizzled_at(int line, int piece)
{
    constexpr int PIECES = LINE_BYTES / 16;
    return line * LINE_BYTES + (piece ^ (line * PIECES / 8 & (PIECES - 1))) * 16;
}
