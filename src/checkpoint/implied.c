#include "checkpoint/implied.h"

#include "util/numbers.h"

#include <stdio.h>
#include <string.h>

static bool is_llama4(const moejit_checkpoint *c)
{
    return mj_is_listed(c->architecture, "llama4 llama4_text");
}

moejit_status mj_imply_blocks(moejit_checkpoint *c, const json_t *config)
{
    int64_t first = 0, step = 1, shared_experts = 0, shared_width = 0;
    MJ_TRY(mj_json_integer(config, "first_k_dense_replace", 0, &first));
    MJ_TRY(mj_json_integer(config, "decoder_sparse_step", 1, &step));
    MJ_TRY(mj_json_integer(config, "interleave_moe_layer_step", 1, &step));
    MJ_TRY(mj_json_integer(config, "n_shared_experts", 0, &shared_experts));
    MJ_TRY(mj_json_integer(config, "shared_expert_intermediate_size", 0, &shared_width));
    for (int64_t layer = first; layer < c->info.layers; layer++)
        c->implied.has_experts[layer] = (layer + 1) % step == 0;
    const json_t *dense = mj_json_get(config, "mlp_only_layers");
    for (size_t i = 0; i < json_array_size(dense); i++) {
        const double layer = json_number_value(json_array_get(dense, i));
        if (layer >= 0 && layer < MJ_MAX_LAYERS)
            c->implied.has_experts[(size_t)layer] = false;
    }
    c->implied.extras =
        (mj_block_extras){.shared = shared_experts || shared_width || is_llama4(c),
                          .shared_gate = shared_width > 0,
                          .correction = mj_is_listed(c->architecture, "deepseek_v3 kimi_k2")};
    c->implied.shared_name = shared_experts ? "shared_experts" : "shared_expert";
    c->implied.bias_type = c->info.interleaved ? c->info.activation_type : MOEJIT_TYPE_NONE;
    return MOEJIT_OK;
}

/* `projection` is not MOEJIT_GATE_UP. Expert 0 stands for all. */
static void name_module(const moejit_checkpoint *c, uint32_t layer, uint32_t projection,
                        char name[MJ_NAME_SIZE])
{
    static const char *const names[2][MOEJIT_SHARED] = {{"", "down_proj", "gate_proj", "up_proj"},
                                                        {"", "w2", "w1", "w3"}};
    const bool mixtral = mj_is_listed(c->architecture, "mixtral phimoe");
    snprintf(name, MJ_NAME_SIZE, "%smodel.layers.%u.%s.%s.%s",
             mj_json_get(c->config, "text_config") ? "language_model." : "", layer,
             mixtral        ? "block_sparse_moe"
             : is_llama4(c) ? "feed_forward"
                            : "mlp",
             projection >= MOEJIT_SHARED ? c->implied.shared_name : "experts.0",
             names[mixtral][projection % MOEJIT_SHARED]);
}

static moejit_status imply_format(const moejit_checkpoint *c, uint32_t layer, uint32_t projection,
                                  moejit_matrix *matrix)
{
    char module[MJ_NAME_SIZE];
    name_module(c, layer, projection, module);
    return mj_implied_format(&c->quantization, module, matrix->k, c->info.activation_type,
                             c->implied.scale_type, &matrix->format);
}

moejit_status mj_imply_projection(const moejit_checkpoint *c, const moejit_part_of_layer *part,
                                  uint32_t projection, moejit_matrix *matrix)
{
    const uint32_t own = projection % MOEJIT_SHARED, first = projection - own;
    const uint64_t whole = first ? c->block.shared_width : c->info.intermediate;
    moejit_range width = {0, (uint32_t)mj_min(whole, INT32_MAX)};
    *matrix = (moejit_matrix){.layout = MOEJIT_LAYOUT_PACKED_V1, c->info.hidden, width.count};
    MJ_TRY(imply_format(c, part->layer, first + MOEJIT_DOWN, matrix));
    if (part->rank || part->ranks > 1)
        MJ_TRY(moejit_shard(matrix, part->rank, part->ranks, &width));
    if (width.count < matrix->k && matrix->format.flags & MOEJIT_FORMAT_ACT_ORDER)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "weights in act-order can't be sliced among ranks");
    matrix->k = width.count;
    if (own == MOEJIT_DOWN)
        return MOEJIT_OK;

    matrix->n = width.count * (own == MOEJIT_GATE_UP ? 2 : 1);
    matrix->k = c->info.hidden;
    moejit_matrix gate = *matrix;
    MJ_TRY(imply_format(c, part->layer, first + MOEJIT_GATE, &gate));
    MJ_TRY(imply_format(c, part->layer, first + (own == MOEJIT_GATE ? own : MOEJIT_UP), matrix));
    if (own == MOEJIT_GATE_UP && memcmp(&gate, matrix, sizeof gate) != 0)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "gate and up differ in format");
    return MOEJIT_OK;
}
