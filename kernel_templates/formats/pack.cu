// Packs an expert on the GPU, one unit a block. One kernel serves every format and origin.
#include "formats/pack.h"
#include "ptx/memory.cuh"

extern "C" __global__ void __launch_bounds__(MJ_THREADS)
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
