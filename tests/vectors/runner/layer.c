/* Runs the vectors of a whole MoE block, starting from its router's logits. Stacked bf16 experts
 * are read in place. */
#include "runner.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct block {
    moejit_layer_desc desc;
    moejit_layer_args args;
    uint32_t hidden, width;
} block;

static moejit_tensor named(const char *stem, uint32_t expert, const char *module)
{
    char name[128];
    snprintf(name, sizeof name, "%s", stem);
    if (!strstr(stem, "shared"))
        mj_append(name, sizeof name, ".%u", expert);
    mj_append(name, sizeof name, ".%s.weight", module);
    return tensor(name, 0, 0);
}

static moejit_source unquantized(moejit_tensor weight)
{
    return (moejit_source){sizeof(moejit_source), MOEJIT_ORIGIN_UNQUANTIZED,
                           (uint32_t)weight.shape[0], (uint32_t)weight.shape[1], .codes = weight};
}

/* Adds an expert to the host's copy of a linear's weights, and uploads them after the last. */
static void pack(const moejit_source *parts, uint32_t count, uint32_t expert, uint32_t experts,
                 moejit_linear *linear, moejit_linear_args *args)
{
    check(moejit_describe(parts, count, &linear->weights));
    linear->weights.interleaved = count == 2;
    const size_t bytes = moejit_matrix_bytes(&linear->weights);
    args->weights = expert ? args->weights : host_block(experts * bytes);
    check(moejit_pack(&(moejit_pack_args){sizeof(moejit_pack_args), count, parts,
                                          (char *)args->weights + expert * bytes, bytes,
                                          .matrix = &linear->weights}));
    if (expert + 1 == experts)
        args->weights = to_device(args->weights, experts * bytes);
}

static void pack_modules(const char *stem, const char *const names[3], uint32_t experts,
                         moejit_mlp *mlp, moejit_mlp_args *args)
{
    for (uint32_t e = 0; e < experts; e++) {
        const moejit_source parts[] = {unquantized(named(stem, e, names[0])),
                                       unquantized(named(stem, e, names[1])),
                                       unquantized(named(stem, e, names[2]))};
        pack(parts, 2, e, experts, &mlp->up, &args->up);
        pack(parts + 2, 1, e, experts, &mlp->down, &args->down);
    }
}

static moejit_tensor slice(const char *stem, const char *suffix, uint32_t experts, uint32_t expert)
{
    char name[128];
    snprintf(name, sizeof name, "%s%s", stem, suffix);
    return tensor(name, experts, expert);
}

/* Takes a linear whose experts share one tensor: ONNX's, MXFP4's, or bf16 stored as [K, N]. */
static void take_stacked(const block *b, const char *stem, uint32_t n, uint32_t k,
                         moejit_linear *linear, moejit_linear_args *args)
{
    const bool onnx = !strncmp(stem, "fc", 2);
    const uint32_t experts = b->desc.experts;
    const moejit_tensor bias = slice(stem, onnx ? "_experts_bias" : "_bias", 0, 0);
    linear->bias_type = bias.type;
    args->bias = bias.data ? device_tensor(bias.name, MOEJIT_TYPE_NONE) : NULL;
    if (tensor(stem, 0, 0).data) {
        linear->weights = (moejit_matrix){{MOEJIT_TYPE_BF16}, MOEJIT_LAYOUT_COLUMN_MAJOR, n, k};
        args->weights = device_tensor(stem, MOEJIT_TYPE_BF16);
        return;
    }
    for (uint32_t e = 0; e < experts; e++) {
        const moejit_source source = {
            sizeof source,
            onnx ? MOEJIT_ORIGIN_ONNX_QMOE : MOEJIT_ORIGIN_MXFP4,
            n,
            k,
            .bits = (uint32_t)number("bits"),
            .group = onnx && number("group_size") > 0 ? (uint32_t)number("group_size") : 0,
            .codes = slice(stem, onnx ? "_experts_weights" : "_blocks", experts, e),
            .scales = slice(stem, "_scales", experts, e),
            .zeros = slice(stem, "_zero_points", experts, e)};
        pack(&source, 1, e, experts, linear, args);
    }
}

static void take_both_stacked(block *b, const char *up, const char *down)
{
    take_stacked(b, up, 2 * b->width, b->hidden, &b->desc.routed.up, &b->args.routed.up);
    take_stacked(b, down, b->hidden, b->width, &b->desc.routed.down, &b->args.routed.down);
}

static float real(const char *key, float fallback)
{
    return text(key)[0] ? strtof(text(key), NULL) : fallback;
}

static void take_block(block *b, const char *format)
{
    static const char *const usual[] = {"gate_proj", "up_proj", "down_proj"}, *const mixtral[] = {
                                                                                  "w1", "w3", "w2"};
    moejit_layer_desc *d = &b->desc;
    d->router =
        (moejit_router){MOEJIT_SCORING_SOFTMAX, .normalize = real("norm_topk_prob", 1) != 0};
    if (!strcmp(format, "moe_mixtral")) {
        pack_modules("block_sparse_moe.experts", mixtral, d->experts, &d->routed, &b->args.routed);
    } else if (!strcmp(format, "moe_qwen3") || !strcmp(format, "moe_deepseek_v3")) {
        pack_modules("mlp.experts", usual, d->experts, &d->routed, &b->args.routed);
    } else if (!strcmp(format, "moe_llama4")) {
        take_both_stacked(b, "feed_forward.experts.gate_up_proj", "feed_forward.experts.down_proj");
        pack_modules("feed_forward.shared_expert", usual, 1, &d->shared, &b->args.shared);
        d->router = (moejit_router){MOEJIT_SCORING_SIGMOID};
        d->weights_input = 1;
    } else if (!strcmp(format, "moe_gptoss") || !strcmp(format, "moe_onnx_qmoe")) {
        const bool onnx = strstr(format, "onnx");
        take_both_stacked(b, onnx ? "fc1" : "mlp.experts.gate_up_proj",
                          onnx ? "fc2" : "mlp.experts.down_proj");
        d->routed.gating = MOEJIT_GATING_INTERLEAVED;
        d->activation = (moejit_activation){MOEJIT_CLAMPED_SWIGLU, real("activation_alpha", 1),
                                            real("activation_beta", 1), real("swiglu_limit", 0)};
    } else {
        check(
            mj_fail(MOEJIT_ERR_UNSUPPORTED, "vectors of format \"%s\" are not supported", format));
    }
    if (!strcmp(format, "moe_deepseek_v3")) {
        pack_modules("mlp.shared_experts", usual, 1, &d->shared, &b->args.shared);
        d->router =
            (moejit_router){MOEJIT_SCORING_SIGMOID,           0, d->router.normalize,
                            real("routed_scaling_factor", 1), 1, (uint32_t)number("n_group"),
                            (uint32_t)number("topk_group")};
        b->args.correction = device_tensor("mlp.gate.e_score_correction_bias", MOEJIT_TYPE_F32);
    }
}

result run_layer(uint32_t type)
{
    block b = {
        {sizeof b.desc, (uint32_t)number("experts"), (uint32_t)number("top_k"), .type = type},
        {sizeof b.args, (uint32_t)tensor("x", 0, 0).shape[0], device_tensor("x", type),
         .logits = device_tensor("router_logits", MOEJIT_TYPE_F32)},
        (uint32_t)number("k"),
        (uint32_t)number("n")};
    const result y = make_result(type, 0, b.args.tokens, b.hidden);
    take_block(&b, text("format"));
    b.args.output = y.data;
    if (!gpu) {
        check(moejit_reference_layer(&b.desc, &b.args));
        return y;
    }
    moejit_plan **plan = plan_slot();
    b.desc.routed.up.config = b.desc.routed.down.config = mj_getenv("MOEJIT_TEST_CONFIG");
    check(moejit_layer_plan(gpu, &b.desc, plan));
    b.args.workspace_bytes = moejit_plan_workspace_bytes(*plan, b.args.tokens);
    b.args.workspace =
        to_device(memset(host_block(b.args.workspace_bytes), 0xff, b.args.workspace_bytes),
                  b.args.workspace_bytes);
    check(moejit_layer(*plan, &b.args));
    return y;
}
