/* For tests that run kernels, on a GPU or on the fake driver. */
#pragma once

#include "plan/context.h"
#include "support/testing.h"

extern moejit_context *gpu;
extern bool on_fake; /* keep shapes small, and never report a result as a GPU's */

/* Opens `gpu` without tuning; exits as skipped if there is none. MOEJIT_TEST_ARCH, such as
 * compute_80, runs an older generation's code. */
void open_gpu(void);

/* Device memory, as a copy of `from` or else as NaNs. On a GPU it ends at an unmapped page, give
 * or take `alignment`; on the fake driver AddressSanitizer guards it. No bytes give NULL. */
void *to_device(const void *from, size_t bytes, size_t alignment);
void from_device(void *to, const void *from, size_t bytes);

/* Releases all that to_device() gave. Its signature suits a cmocka teardown. */
int release_device_memory(void **state);
