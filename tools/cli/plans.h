/* The plans that a command works on: a checkpoint's layers, a shape, or a host's records. */
#pragma once

#include "api/record.h"
#include "cli/shape.h"

typedef struct cli_plans {
    const char *checkpoint;
    cli_shape shape;
    mj_buffer files, lines; /* of --plans and --plan */
    /* How the host runs the model, which a checkpoint does not say. */
    uint32_t tensor_ranks, expert_ranks;
    const char *ids, *logits, *quantize, *scales;
    mj_buffer settings;
    /* Also plan for the vLLM plugin and for llama.cpp, unless the flags describe another host. */
    bool covers_vllm, covers_llama;
    bool covers_parts; /* also plan for hosts that run a part of the block themselves */
    /* The results of cli_plans_collect(). */
    mj_records records;
    bool lacks_weights;
} cli_plans;

// clang-format off
#define CLI_RECORD_FLAGS(p) \
    {"plans", "FILE", "a host's plans, as MOEJIT_RECORD=FILE wrote them; - is stdin", .list = &(p).files}, \
    {"plan", "LINE", "one such plan, as the error of a miss gives it", .list = &(p).lines}
#define CLI_HOST_FLAGS(p) \
    {"tp", "N", "every rank of this tensor-parallel size", .number = &(p).tensor_ranks}, \
    {"ep", "N", "every rank of this expert-parallel size, with an expert map", .number = &(p).expert_ranks}, \
    {"ids", "T", "the host routes, and passes ids of i32, u32 or i64", .text = &(p).ids}, \
    {"logits", "T", "the router's logits: f32 (default), bf16 or f16", .text = &(p).logits}, \
    {"quantize", "T,R", "quantize activations to e4m3 or i8 by a recipe, as in e4m3,1x128", .text = &(p).quantize}, \
    {"scales", "T", "with config.json alone: the scales' type (default: each likely one)", .text = &(p).scales}, \
    {"set", "NAME=VALUE", "any other field of the descriptor, as in batch_invariant=1", .list = &(p).settings}
// clang-format on

static inline bool cli_has_records(const cli_plans *plans)
{
    return plans->files.size || plans->lines.size;
}

/* Fills in `records`. Exits with 2 if the flags don't go together. */
moejit_status cli_plans_collect(cli_plans *plans);
void cli_plans_free(cli_plans *plans);
