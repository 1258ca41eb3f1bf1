/* Our declarations of the driver and NVRTC against NVIDIA's headers. Compiling is the test. */
#include "cuda/nvrtc.h"

#include <stdio.h>

#ifdef HAVE_CUDA_HEADERS
extern const mj_driver driver;
extern const mj_nvrtc nvrtc;

/* Taken before cuda.h renames some of them. */
#define OURS(name, parameters) typedef __typeof__(TABLE.name) our_##name;
#define TABLE driver
MJ_DRIVER_FUNCTIONS(OURS)
#undef TABLE
#define TABLE nvrtc
MJ_NVRTC_FUNCTIONS(OURS)

#include <cuda.h>
#include <nvrtc.h>

#define SAME_TYPE(name, parameters)                                                                \
    _Static_assert(__builtin_types_compatible_p(our_##name, __typeof__(&(name))), #name);
#define SAME_VALUE(name, value) _Static_assert((name) == (value), #name);
MJ_DRIVER_FUNCTIONS(SAME_TYPE)
MJ_NVRTC_FUNCTIONS(SAME_TYPE)
MJ_DRIVER_CONSTANTS(SAME_VALUE)
_Static_assert(sizeof(mj_launch_attribute) == sizeof(CUlaunchAttribute) &&
                   offsetof(mj_launch_attribute, value) == offsetof(CUlaunchAttribute, value),
               "CUlaunchAttribute");
_Static_assert(sizeof(mj_launch_config) == sizeof(CUlaunchConfig) &&
                   offsetof(mj_launch_config, attributes) == offsetof(CUlaunchConfig, attrs),
               "CUlaunchConfig");
#endif

int main(void)
{
#ifdef HAVE_CUDA_HEADERS
    printf("the declarations match CUDA %d\n", CUDA_VERSION);
    return 0;
#else
    printf("SKIPPED: cuda.h and nvrtc.h are not installed\n");
    return 77;
#endif
}
