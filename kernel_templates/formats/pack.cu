// Packs an expert on the GPU, with one CTA for each unit. This one kernel serves every format and
// origin, because the job describes them at run time.
#include "formats/pack.h"
#include "ptx/memory.cuh"

extern "C" __global__ void __launch_bounds__(MJ_THREADS, 6)
    MJ_KERNEL(const __grid_constant__ mj_pack_job job)
{
    const mj_pack_worker worker = {&job,
                                   &dynamic_smem<mj_pack_scratch>(),
                                   blockIdx.x / job.layout.units,
                                   blockIdx.x % job.layout.units,
                                   threadIdx.x,
                                   MJ_THREADS};
    mj_pack_addresses(&worker);
    __syncthreads();
    mj_pack_gather(&worker);
    __syncthreads();
    mj_pack_write(&worker);
}
