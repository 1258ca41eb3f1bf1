/* SHA-256 as in FIPS 180-4, and the checksum of the cache's files. */
#include "util/hash.h"

#include "util/numbers.h"

#include <stdio.h>
#include <string.h>

static const uint32_t round_constants[64] = {
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2,
};

mj_sha256 mj_sha256_start(void)
{
    return (mj_sha256){.state = {0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f,
                                 0x9b05688c, 0x1f83d9ab, 0x5be0cd19}};
}

static uint32_t rotate(uint32_t value, int bits)
{
    return value >> bits | value << (32 - bits);
}

static void compress(uint32_t state[8], const uint8_t block[64])
{
    uint32_t w[64];
    for (size_t i = 0; i < 16; i++)
        w[i] = (uint32_t)block[4 * i] << 24 | (uint32_t)block[4 * i + 1] << 16 |
               (uint32_t)block[4 * i + 2] << 8 | block[4 * i + 3];
    for (int i = 16; i < 64; i++)
        w[i] = w[i - 16] + (rotate(w[i - 15], 7) ^ rotate(w[i - 15], 18) ^ w[i - 15] >> 3) +
               w[i - 7] + (rotate(w[i - 2], 17) ^ rotate(w[i - 2], 19) ^ w[i - 2] >> 10);

    uint32_t a = state[0], b = state[1], c = state[2], d = state[3];
    uint32_t e = state[4], f = state[5], g = state[6], h = state[7];
    for (int i = 0; i < 64; i++) {
        const uint32_t t1 = h + (rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25)) +
                            ((e & f) ^ (~e & g)) + round_constants[i] + w[i];
        const uint32_t t2 =
            (rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
        h = g, g = f, f = e, e = d + t1;
        d = c, c = b, b = a, a = t1 + t2;
    }
    const uint32_t mixed[8] = {a, b, c, d, e, f, g, h};
    for (int i = 0; i < 8; i++)
        state[i] += mixed[i];
}

void mj_sha256_add(mj_sha256 *hash, const void *bytes, size_t count)
{
    for (size_t done = 0; done < count;) {
        const size_t used = hash->length % 64, take = mj_min(64 - used, count - done);
        memcpy(hash->block + used, (const char *)bytes + done, take);
        hash->length += take;
        done += take;
        if (used + take == 64)
            compress(hash->state, hash->block);
    }
}

void mj_sha256_add_text(mj_sha256 *hash, const char *text)
{
    mj_sha256_add(hash, text, strlen(text) + 1);
}

void mj_sha256_finish(mj_sha256 *hash, char *hex, size_t size)
{
    const uint64_t bits = __builtin_bswap64(hash->length * 8);
    const uint8_t padding[64] = {0x80};
    mj_sha256_add(hash, padding, 64 - (hash->length + 8) % 64);
    mj_sha256_add(hash, &bits, sizeof bits);
    for (size_t i = 0; i < 8 && 8 * i < size; i++)
        snprintf(hex + 8 * i, size - 8 * i, "%08x", hash->state[i]);
}

/* Each step maps different sums to different sums, so damage that stays within one 8-byte word
 * always changes the result. */
uint64_t mj_checksum(const void *bytes, size_t count)
{
    uint64_t sum = count;
    for (size_t done = 0; done < count; done += 8) {
        uint64_t word = 0;
        if (count - done >= 8)
            memcpy(&word, (const char *)bytes + done, 8);
        else
            memcpy(&word, (const char *)bytes + done, count - done);
        sum = (sum ^ word) * 0x9e3779b97f4a7c15;
        sum ^= sum >> 29;
    }
    return sum;
}
