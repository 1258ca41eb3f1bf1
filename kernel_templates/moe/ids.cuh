// Reading a route's expert.
#pragma once

#include "base.cuh"
#include "moe/layer.h"

// Returns EXPERT_COUNT if the id is invalid, or if its expert is on another rank. Ids are read as
// unsigned, so a negative one counts as too large.
template <u32 EXPERT_COUNT, u32 SLOTS> DEV int expert_of(const mj_ids &ids, u32 route)
{
    const char *row = ids.data + route / SLOTS * ids.stride;
    const u64 id = ids.wide ? reinterpret_cast<const u64 *>(row)[route % SLOTS]
                            : reinterpret_cast<const u32 *>(row)[route % SLOTS];
    if (id >= ids.count)
        return EXPERT_COUNT;
    return int(smaller(ids.map ? u32(ids.map[id]) : u32(id), EXPERT_COUNT));
}
