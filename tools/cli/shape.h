/* The GEMMs that the command works on: a shape given by flags, or a checkpoint's layer. */
#pragma once

#include "checkpoint/block/block.h"
#include "cli/cli.h"

typedef struct cli_shape {
    const char *format, *op, *dtype, *compute_type, *bias, *layout, *grouping, *config;
    const char *recipe, *weight_recipe, *input_layout;
    uint32_t experts, n, k, top_k, block_rows, rows, split_k;
    bool fast_accumulation;
} cli_shape;

/* The default grouping is sorted, or offsets for weights in place. */
// clang-format off
#define CLI_SHAPE_FLAGS(s) \
    {"experts", "E", "experts in the layer", .number = &(s).experts}, \
    {"n", "N", "output features of one expert", .number = &(s).n}, \
    {"k", "K", "input features", .number = &(s).k}, \
    {"top-k", "K", "experts for each token (default 1)", .number = &(s).top_k}, \
    {"dtype", "T", "activations: bf16 (default), f16, f32, e4m3, e2m1 or i8", .text = &(s).dtype}, \
    {"compute-type", "T", "bf16 rounds f32 activations to it, which is faster", .text = &(s).compute_type}, \
    {"recipe", "R", "scales of 8- or 4-bit activations (default row): ", .text = &(s).recipe, .names = mj_name_recipe}, \
    {"weight-recipe", "R", "scales of e4m3 or e2m1 weights in place", .text = &(s).weight_recipe}, \
    {"fast-accumulation", NULL, "sum e4m3 in the tensor cores' own precision", .on = &(s).fast_accumulation}, \
    {"split-k", "S", "parts of K, which a second launch adds up", .number = &(s).split_k}, \
    {"bias", "T", "add a bias of this type", .text = &(s).bias}, \
    {"layout", "L", "weights: packed, row-major (the default for bare floats), column-major or packed-8bit-v1", .text = &(s).layout}, \
    {"input-layout", "L", "activations: row-major (default) or column-major", .text = &(s).input_layout}, \
    {"grouping", "G", "", .text = &(s).grouping, .names = mj_name_grouping}, \
    {"block-rows", "B", "for --grouping blocks", .number = &(s).block_rows}, \
    {"rows", "M", "for --grouping k_offsets, in place of --k", .number = &(s).rows}, \
    {"config", "C", "an explicit config, such as hopper,rows=64", .text = &(s).config}
#define CLI_FORMAT_AND_OP_FLAGS(s) \
    {"format", "F", "the weights', such as int4-g128 or q4_k, or both operands', such as fp8-block", .text = &(s).format}, \
    {"op", "O", "up (default) gathers by token; down reads by route and weights it", .text = &(s).op}
// clang-format on

bool cli_shape_given(const cli_shape *shape);

/* Exits with 2 if a flag is missing or misspelled. */
moejit_status cli_shape_desc(const cli_shape *given, moejit_gemm_desc *desc);

moejit_sort_desc cli_sort_desc(const moejit_gemm_desc *gemm);

/* Describes a share of a layer as moejit_block_describe() does, with `config` for each routed GEMM.
 * The descriptor has no router if moejit can't run the whole MoE block. A `dtype` of 0 stands for
 * the model's own, and a count of 0 for all the experts. */
moejit_status cli_layer_desc(const moejit_checkpoint *checkpoint, mj_share share, uint32_t dtype,
                             const char *config, moejit_layer_desc *desc);

moejit_checkpoint_info cli_checkpoint_info(const moejit_checkpoint *checkpoint);

/* Fails if no layer has experts. */
moejit_status cli_first_layer(const moejit_checkpoint *checkpoint, uint32_t *layer);
