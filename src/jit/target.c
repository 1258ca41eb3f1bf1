#include "jit/target.h"

#include "util/buffer.h"
#include "util/numbers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct generation {
    uint32_t sm, shared_kib, threads;
} generations[] = {
    {70, 96, 2048},   {72, 96, 2048},   {75, 64, 1024},   {80, 163, 2048}, {86, 99, 1536},
    {87, 163, 1536},  {88, 99, 1536},   {89, 99, 1536},   {90, 227, 2048}, {100, 227, 2048},
    {101, 227, 1536}, {103, 227, 2048}, {110, 227, 1536}, {120, 99, 1536}, {121, 99, 1536},
};

static const struct generation *find_generation(uint32_t sm)
{
    for (size_t i = 0; i < MJ_COUNT(generations); i++)
        if (generations[i].sm == sm)
            return &generations[i];
    return NULL;
}

static moejit_status parse_arch(const char *arch, uint32_t *sm, bool *ptx)
{
    *ptx = !strncmp(arch, "compute_", 8);
    if (*ptx || !strncmp(arch, "sm_", 3)) {
        char *suffix;
        *sm = (uint32_t)mj_min(strtoul(strchr(arch, '_') + 1, &suffix, 10), 1000);
        const bool plain =
            !*suffix || (*sm >= 90 && !strcmp(suffix, "a")) || (*sm >= 100 && !strcmp(suffix, "f"));
        if (plain && find_generation(*sm))
            return MOEJIT_OK;
    }
    char known[256] = "";
    for (size_t i = 0; i < MJ_COUNT(generations); i++)
        mj_append(known, sizeof known, " sm_%u", generations[i].sm);
    return mj_fail(MOEJIT_ERR_UNSUPPORTED, "unknown architecture \"%s\"; known:%s", arch, known);
}

moejit_status mj_target_init(mj_target *target, const char *arch, const mj_device *device)
{
    bool ptx = false;
    if (arch) {
        MJ_TRY(parse_arch(arch, &target->sm, &ptx));
        if (device && (ptx ? target->sm > device->sm : target->sm != device->sm))
            return mj_fail(MOEJIT_ERR_UNSUPPORTED, "%s (sm_%u) can't run code for %s", device->name,
                           device->sm, arch);
        target->shared_limit = find_generation(target->sm)->shared_kib * 1024;
        if (device)
            target->shared_limit = (uint32_t)mj_min(target->shared_limit, device->shared_limit);
    } else if (device) {
        if (device->sm < generations[0].sm)
            return mj_fail(MOEJIT_ERR_UNSUPPORTED, "%s is sm_%u; moejit needs sm_70 or later",
                           device->name, device->sm);
        target->sm = device->sm;
        target->shared_limit = device->shared_limit;
    } else {
        return mj_fail(MOEJIT_ERR_INVALID,
                       "a context with no device needs an arch, such as \"sm_90\"");
    }
    target->has_wgmma = target->sm == 90 && !ptx;
    snprintf(target->name, sizeof target->name, "%s_%u%s", ptx ? "compute" : "sm", target->sm,
             target->has_wgmma ? "a" : "");
    return MOEJIT_OK;
}

uint32_t mj_shared_per_block(const mj_target *target, uint32_t blocks)
{
    const uint32_t reserved = target->sm >= 80 ? 1024 : 0; /* by the driver, for each block */
    return (target->shared_limit + reserved) / blocks - reserved;
}

uint32_t mj_threads_per_multiprocessor(const mj_target *target)
{
    const struct generation *generation = find_generation(target->sm);
    return generation ? generation->threads : 1536;
}
