/* A ggml backend that stands in for the patched CUDA one. It makes the patch's calls in the same
 * places, keeps its memory on the host, and has ggml's CPU backend compute all the other nodes. */
#pragma once

#include "ggml-backend.h"

extern "C" ggml_backend_reg_t ggml_backend_init();

struct Standin {
    int layers, lone;  /* how many of each moejit has run */
    size_t free_bytes; /* what the device reports */
};
extern Standin standin;
