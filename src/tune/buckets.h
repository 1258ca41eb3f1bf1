/* Buckets: ranges of token counts that share one config. */
#pragma once

#include "util/error.h"

enum { MJ_MAX_BUCKETS = 32 };

/* A bucket holds the counts up to its bound. The last also holds all above. */
typedef struct mj_buckets {
    uint32_t count;
    uint32_t bounds[MJ_MAX_BUCKETS];
} mj_buckets;

/* 1, 2, 4 and so on, to the first that reaches `enough`. */
mj_buckets mj_doubling_buckets(uint64_t enough);

moejit_status mj_given_buckets(const uint32_t *bounds, uint32_t count, mj_buckets *buckets);

static inline uint32_t mj_bucket_of(const mj_buckets *buckets, uint32_t tokens)
{
    uint32_t index = 0;
    while (index + 1 < buckets->count && tokens > buckets->bounds[index])
        index++;
    return index;
}
