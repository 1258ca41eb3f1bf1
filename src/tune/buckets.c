/* Making a plan's buckets, by doubling or from the caller's bounds. */
#include "tune/buckets.h"

mj_buckets mj_doubling_buckets(uint64_t enough)
{
    mj_buckets buckets = {.count = 1, .bounds = {1}};
    for (; buckets.count < MJ_MAX_BUCKETS && buckets.bounds[buckets.count - 1] < enough;
         buckets.count++)
        buckets.bounds[buckets.count] = 1u << buckets.count;
    return buckets;
}

moejit_status mj_given_buckets(const uint32_t *bounds, uint32_t count, mj_buckets *buckets)
{
    if (!bounds || !count || count > MJ_MAX_BUCKETS)
        return mj_fail(MOEJIT_ERR_INVALID,
                       "bucket_count is %u and buckets is %s; give 1 to %d bounds", count,
                       bounds ? "set" : "NULL", MJ_MAX_BUCKETS);
    buckets->count = count;
    for (uint32_t i = 0; i < count; i++) {
        if (bounds[i] <= (i ? bounds[i - 1] : 0))
            return mj_fail(MOEJIT_ERR_INVALID, "buckets[%u] is %u; bounds must ascend from 1", i,
                           bounds[i]);
        buckets->bounds[i] = bounds[i];
    }
    return MOEJIT_OK;
}
