/* What kernels are compiled for. A device and its architecture's name give the same target. */
#pragma once

#include "cuda/device.h"

typedef struct mj_target {
    char name[16];         /* NVRTC's: "sm_90a", or "compute_80" for PTX */
    char gpu_name[16];     /* as a device would name it: "sm_100" for "sm_100f" */
    uint32_t sm;           /* 90 */
    uint32_t shared_limit; /* the most smem of one CTA, in bytes */
    bool has_wgmma;        /* Hopper's warpgroup MMA, which only sm_90a has */
    /* Whether kernels may be launched as clusters of CTAs. Later GPUs have clusters too, but
     * moejit uses them only on sm_90a. */
    bool has_clusters;
} mj_target;

/* `arch`, `device` or both are given. */
moejit_status mj_target_init(mj_target *target, const char *arch, const mj_device *device);

/* Lists the other targets whose cubins this one's GPU can run, best first. Those of its own version
 * are as good as its own. Those of earlier minor versions follow, and may be slower. */
enum { MJ_MAX_RELATIVES = 8 };
size_t mj_target_relatives(const mj_target *target, mj_target relatives[MJ_MAX_RELATIVES]);

/* The smem that each CTA can have when `ctas` of them share one SM. */
uint32_t mj_shared_per_block(const mj_target *target, uint32_t ctas);

uint32_t mj_threads_per_multiprocessor(const mj_target *target);
