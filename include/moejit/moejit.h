/* moejit: just-in-time GPU kernels for quantized Mixture-of-Experts layers.
 *
 * Rules that hold for every call:
 *   - If a struct begins with `struct_size`, set that to the struct's sizeof, which lets later
 *     releases add fields. Zero in any other field means the default, so start from
 *     `{.struct_size = sizeof args}`.
 *   - A failed call returns a status and leaves the reason in moejit_last_error().
 *     The library never aborts, and prints only warnings, unless MOEJIT_LOG says otherwise.
 *   - Device memory, streams and CUDA contexts stay yours. Strides count bytes. */
#ifndef MOEJIT_MOEJIT_H
#define MOEJIT_MOEJIT_H

#include <moejit/context.h>
#include <moejit/core.h>
#include <moejit/format.h>
#include <moejit/gemm.h>
#include <moejit/inspect.h>
#include <moejit/layer.h>
#include <moejit/memory.h>
#include <moejit/pack.h>
#include <moejit/plan.h>
#include <moejit/quantize.h>
#include <moejit/reference.h>
#include <moejit/router.h>
#include <moejit/scales.h>
#include <moejit/sort.h>

#endif
