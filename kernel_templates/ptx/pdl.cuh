// Programmatic dependent launch (PDL), which lets a kernel start before the previous one has ended.
#pragma once

#include "base.cuh"

// Waits for the previous kernel to end, and only then lets the next one start. So when a kernel
// starts, all kernels but the one just before it have ended, and it may read their results before
// this call. Every CTA must call it, or the next kernel could overtake the previous one. It does
// nothing after a launch without PDL, or when it is called again.
DEV void pdl_wait_and_launch()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}
