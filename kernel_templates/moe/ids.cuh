// Reading a route's expert.
#pragma once

#include "base.cuh"
#include "moe/layer.h"

// Ids are read as unsigned, so a negative one counts as too large.
template <u32 SLOTS> DEV u64 id_of(const mj_ids &ids, u32 route)
{
    const char *row = ids.data + route / SLOTS * ids.stride;
    return ids.wide ? reinterpret_cast<const u64 *>(row)[route % SLOTS]
                    : reinterpret_cast<const u32 *>(row)[route % SLOTS];
}

// Returns EXPERT_COUNT if the id is invalid, or if its expert is on another rank.
template <u32 EXPERT_COUNT> DEV int expert_with(const mj_ids &ids, u64 id)
{
    if (id >= ids.count)
        return EXPERT_COUNT;
    return int(smaller(ids.map ? u32(ids.map[id]) : u32(id), EXPERT_COUNT));
}

template <u32 EXPERT_COUNT, u32 SLOTS> DEV int expert_of(const mj_ids &ids, u32 route)
{
    return expert_with<EXPERT_COUNT>(ids, id_of<SLOTS>(ids, route));
}
