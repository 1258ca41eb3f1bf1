/* What the parts of run_vector share. Any failure ends the program, and nothing that these
 * functions return needs to be freed. */
#pragma once

#include "checkpoint/files/read.h"
#include "checkpoint/files/safetensors.h"
#include "formats/types.h"
#include "util/files.h"
#include "util/numbers.h"

#include <moejit/moejit.h>

extern moejit_context *gpu; /* NULL on the CPU */

void check(moejit_status status);

void *host_block(size_t bytes);

/* Copies to the GPU. When running on the CPU, the "device" is host memory. */
void *to_device(const void *from, size_t bytes);

/* Returns a place to keep a new plan, so that it is destroyed at exit. */
moejit_plan **plan_slot(void);

/* The vector's metadata: "" and 0 for what it lacks. */
const char *text(const char *key);
int32_t number(const char *key);

/* With `experts` above 0, that expert's part of the tensor. Its data is NULL if the vector lacks
 * it. */
moejit_tensor tensor(const char *name, uint32_t experts, uint32_t expert);

/* A tensor that the vector must have, on the device: as `type`, or as it is if that is none. */
void *device_tensor(const char *name, uint32_t type);

/* Runs a GEMM on the CPU or the GPU. */
void multiply(moejit_gemm_desc desc, moejit_gemm_args args);

/* Poisoned device memory for `y`, of shape [matrices, rows, columns], or without the first if it is
 * 0. */
typedef struct result {
    void *data;
    uint32_t type;
    size_t matrices, rows, columns;
} result;

result make_result(uint32_t type, size_t matrices, size_t rows, size_t columns);

/* One for each kind of vector. */
result run_weights(uint32_t type);
result run_grouped(uint32_t type);
result run_layer(uint32_t type);
