// Dependent launch, by which a kernel starts before the one before it has ended.
#pragma once

#include "base.cuh"

// Waits for the kernel before to end, and then lets the next one start. So whatever a kernel finds
// when it starts, all but the one before it have ended. It does nothing after a usual launch, or
// when called again. Every block must call it, or the next kernel could overtake the one before.
DEV void pdl_wait_and_launch()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}
