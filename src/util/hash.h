/* SHA-256, which makes the cache's keys, and a faster checksum, which detects damaged files. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct mj_sha256 {
    uint32_t state[8];
    uint8_t block[64];
    uint64_t length;
} mj_sha256;

mj_sha256 mj_sha256_start(void);
void mj_sha256_add(mj_sha256 *hash, const void *bytes, size_t count);

/* Includes the NUL, so that "ab", "c" and "a", "bc" differ. */
void mj_sha256_add_text(mj_sha256 *hash, const char *text);

/* Writes as many of the 64 hex digits as fit. */
void mj_sha256_finish(mj_sha256 *hash, char *hex, size_t size);

uint64_t mj_checksum(const void *bytes, size_t count);
