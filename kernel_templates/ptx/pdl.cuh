// Programmatic dependent launch (PDL), which lets a kernel start before the previous one has ended.
#pragma once

#include "base.cuh"

// Waits for the previous kernel to end. It does nothing after a launch without PDL, or when it is
// called again.
DEV void pdl_wait()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// The trigger. The next kernel may start once some thread of each CTA has called this.
DEV void pdl_launch()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// Every kernel waits before it triggers, in one CTA at least. So when a kernel starts, all kernels
// but the one just before it have ended, and it may read their results before it waits. The one
// exception is a quantizer beside the sort, and the kernel after it reads nothing early.
DEV void pdl_wait_and_launch()
{
    pdl_wait();
    pdl_launch();
}

// Orders ordinary writes to global memory before reads through the async proxy, which TMA uses.
DEV void fence_proxy_async_global()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("fence.proxy.async.global;" ::: "memory");
#endif
}
