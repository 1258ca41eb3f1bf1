/* The table of GPU architectures, and making a target from a device or an architecture's name. */
#include "jit/target.h"

#include "util/buffer.h"
#include "util/numbers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct generation {
    uint32_t sm, shared_kib, threads;
    const char *gpus; /* names that people know it by */
    bool is_tegra;    /* a Tegra shares no cubins with other versions */
} generations[] = {
    {70, 96, 2048, "volta v100"},
    {72, 96, 2048, "xavier", true},
    {75, 64, 1024, "turing t4 rtx2080"},
    {80, 163, 2048, "a100 a800 a30"},
    {86, 99, 1536, "a10 a10g a40 a5000 a6000 rtxa5000 rtxa6000 rtx3080 rtx3090"},
    {87, 163, 1536, "orin", true},
    {88, 99, 1536, "", true},
    {89, 99, 1536, "ada l4 l20 l40 l40s rtx4080 rtx4090"},
    {90, 227, 2048, "hopper h100 h200 h800 h20 gh200"},
    {100, 227, 2048, "b100 b200 gb200"},
    {101, 227, 1536, "", true},
    {103, 227, 2048, "b300 gb300"},
    {107, 227, 1024, ""},
    {110, 227, 1536, "thor", true},
    {120, 99, 1536, "rtx5080 rtx5090 rtxpro6000"},
    {121, 99, 1536, "gb10"},
};

static const struct generation *find_generation(uint32_t sm)
{
    for (size_t i = 0; i < MJ_COUNT(generations); i++)
        if (generations[i].sm == sm)
            return &generations[i];
    return NULL;
}

static const char *skip(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) ? text : text + strlen(prefix);
}

/* "SM_90a", "sm90a" and "9.0a" all become "90a", and "RTX 4090" becomes "rtx4090". */
static const char *simplify(const char *arch, char *simple, size_t size)
{
    simple[0] = '\0';
    for (; *arch; arch++)
        if (!strchr("_-. ", *arch))
            mj_append(simple, size, "%c", *arch >= 'A' && *arch <= 'Z' ? *arch - 'A' + 'a' : *arch);
    return skip(skip(skip(simple, "nvidia"), "geforce"), "sm");
}

/* `suffix` gets NVRTC's "a" or "f", or "". */
static moejit_status parse_arch(const char *arch, uint32_t *sm, bool *ptx, const char **suffix)
{
    char simple[32], known[256] = "", *rest;
    const char *name = simplify(arch, simple, sizeof simple), *number = skip(name, "compute");
    *ptx = number != name;
    *sm = (uint32_t)mj_min(strtoul(number, &rest, 10), 1000);
    *suffix = *sm >= 90 && !strcmp(rest, "a") ? "a" : *sm >= 100 && !strcmp(rest, "f") ? "f" : "";
    /* TORCH_CUDA_ARCH_LIST and CMAKE_CUDA_ARCHITECTURES have these endings. */
    if (find_generation(*sm) && (!*rest || **suffix || mj_is_listed(rest, "+ptx real")))
        return MOEJIT_OK;
    for (const struct generation *g = generations; g < generations + MJ_COUNT(generations); g++) {
        *sm = g->sm;
        *suffix = "";
        if (mj_is_listed(name, g->gpus))
            return MOEJIT_OK;
        mj_append(known, sizeof known, " sm_%u", g->sm);
    }
    return mj_fail(
        MOEJIT_ERR_UNSUPPORTED, "%s architecture \"%s\"; known:%s, and GPUs such as h100",
        mj_is_listed(name, "ampere blackwell") ? "there is more than one" : "unknown", arch, known);
}

/* A cubin also runs on later minor versions, unless it is specific to one architecture. */
static bool runs_cubin(uint32_t gpu, uint32_t sm, const char *suffix)
{
    const struct generation *own = find_generation(gpu);
    return sm == gpu || (sm < gpu && sm / 10 == gpu / 10 && sm != 90 && strcmp(suffix, "a") != 0 &&
                         !find_generation(sm)->is_tegra && !(own && own->is_tegra));
}

static void name_target(mj_target *target, bool ptx, const char *suffix)
{
    /* A cubin for sm_90 is always compiled as sm_90a, which unlocks that GPU's own instructions. */
    const bool is_arch_specific = target->sm == 90 && !ptx;
    target->has_wgmma = target->sm == 90 && is_arch_specific;
    target->has_clusters = target->sm == 90 && !ptx;
    snprintf(target->gpu_name, sizeof target->gpu_name, "%s_%u%s", ptx ? "compute" : "sm",
             target->sm, is_arch_specific ? "a" : "");
    target->name[0] = '\0';
    mj_append(target->name, sizeof target->name, "%s%s", target->gpu_name,
              target->sm >= 100 ? suffix : "");
}

moejit_status mj_target_init(mj_target *target, const char *arch, const mj_device *device)
{
    bool ptx = false;
    const char *suffix = "";
    if (arch) {
        MJ_TRY(parse_arch(arch, &target->sm, &ptx, &suffix));
        if (ptx && suffix[0])
            return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                           "%s would be PTX that later GPUs can't run; give compute_%u or sm_%u%s",
                           arch, target->sm, target->sm, suffix);
        if (device &&
            !(ptx ? target->sm <= device->sm : runs_cubin(device->sm, target->sm, suffix)))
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
        /* The limit is capped at the table's, so that this device gets the same kernels as a cache
         * that was warmed by its architecture's name. */
        const struct generation *known = find_generation(device->sm);
        target->shared_limit =
            (uint32_t)mj_min(device->shared_limit, known ? known->shared_kib * 1024 : UINT32_MAX);
    } else {
        return mj_fail(MOEJIT_ERR_INVALID,
                       "a context with no device needs an arch, such as \"sm_90\"");
    }
    name_target(target, ptx, suffix);
    return MOEJIT_OK;
}

size_t mj_target_relatives(const mj_target *target, mj_target relatives[MJ_MAX_RELATIVES])
{
    static const char *const suffixes[] = {"", "f", "a"};
    size_t count = 0;
    for (size_t i = MJ_COUNT(generations); i-- > 0 && !strncmp(target->name, "sm_", 3);) {
        const uint32_t sm = generations[i].sm;
        for (size_t j = 0; j < (sm >= 100 ? MJ_COUNT(suffixes) : 1) && count < MJ_MAX_RELATIVES;
             j++) {
            relatives[count] = *target;
            relatives[count].sm = sm;
            name_target(&relatives[count], false, suffixes[j]);
            count += runs_cubin(target->sm, sm, suffixes[j]) &&
                     strcmp(relatives[count].name, target->name) != 0;
        }
    }
    return count;
}

uint32_t mj_shared_per_block(const mj_target *target, uint32_t ctas)
{
    const uint32_t reserved = target->sm >= 80 ? 1024 : 0; /* by the driver, for each CTA */
    return (target->shared_limit + reserved) / ctas - reserved;
}

uint32_t mj_threads_per_multiprocessor(const mj_target *target)
{
    const struct generation *generation = find_generation(target->sm);
    return generation ? generation->threads : 1536;
}
