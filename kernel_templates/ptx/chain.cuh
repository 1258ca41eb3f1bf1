// Dependent launch, by which a call's kernels start before the one before them has ended. Both do
// nothing in a kernel that was launched the usual way.
#pragma once

#include "base.cuh"

// Comes before any access to global memory: the kernel before has then ended.
DEV void await_previous_kernel()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Lets the next kernel start, once every block has come this far.
DEV void release_next_kernel()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}
