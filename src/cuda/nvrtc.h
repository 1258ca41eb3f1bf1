/* Finding and opening NVRTC. tests/cuda/test_declarations.c checks the signatures. */
#pragma once

#include "cuda/driver.h"

#include <limits.h>

typedef struct _nvrtcProgram *mj_program; /* NOLINT(bugprone-reserved-identifier): NVRTC's tag */

#define MJ_NVRTC_FUNCTIONS(X)                                                                      \
    X(nvrtcVersion, (int *, int *))                                                                \
    X(nvrtcGetNumSupportedArchs, (int *))                                                          \
    X(nvrtcGetSupportedArchs, (int *))                                                             \
    X(nvrtcCreateProgram,                                                                          \
      (mj_program *, const char *, const char *, int, const char *const *, const char *const *))   \
    X(nvrtcDestroyProgram, (mj_program *))                                                         \
    X(nvrtcCompileProgram, (mj_program, int, const char *const *))                                 \
    X(nvrtcGetProgramLogSize, (mj_program, size_t *))                                              \
    X(nvrtcGetProgramLog, (mj_program, char *))                                                    \
    X(nvrtcGetPTXSize, (mj_program, size_t *))                                                     \
    X(nvrtcGetPTX, (mj_program, char *))                                                           \
    X(nvrtcGetCUBINSize, (mj_program, size_t *))                                                   \
    X(nvrtcGetCUBIN, (mj_program, char *))

typedef struct mj_nvrtc {
    int version; /* 13000 for 13.0, as the driver counts; 0 until opened */
    char path[PATH_MAX];
    MJ_NVRTC_FUNCTIONS(MJ_POINTER)
} mj_nvrtc;

typedef struct mj_nvrtc_needs {
    const char *path; /* the library or its folder; if set, nothing else is tried */
    int newest_major; /* a driver can't load what a newer major compiles; 0 for any */
    uint32_t sm;      /* 0 for any */
} mj_nvrtc_needs;

/* Opens the first NVRTC 12 or 13 that meets the needs. It stays loaded. */
moejit_status mj_nvrtc_open(const mj_nvrtc_needs *needs, mj_nvrtc *nvrtc);
