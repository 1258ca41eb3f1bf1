/* The table of architectures. architecture.h explains the fields, and docs/architecture.md says how
 * to add a row. */
#include "checkpoint/architectures/architecture.h"

#include "checkpoint/architectures/quirks.h"
#include "util/buffer.h"

#include <stdio.h>
#include <string.h>

// clang-format off

/* Each lists gate_up, down, gate and up. */
static const mj_spelling
    numbered = {{NULL, "experts.#.w2", "experts.#.w1", "experts.#.w3"}, MJ_MODULES},
    stacked = {{"experts.gate_up_proj", "experts.down_proj"}, MJ_STACKS},
    aria = {{"experts.fc1", "experts.fc2"}, MJ_STACKS},
    dbrx = {{NULL, "experts.mlp.w2", "experts.mlp.w1", "experts.mlp.v1"}, MJ_FLAT_STACKS},
    granite = {{"input_linear", "output_linear"}, MJ_STACKS},
    inkling = {{"experts.w13_weight", "experts.w2_weight"}, MJ_INTERLEAVED_STACKS},
    step = {{NULL, "down_proj", "gate_proj", "up_proj"}, MJ_STACKS};

#define ALWAYS {NULL, 1}
#define SOFTMAX .scoring = MOEJIT_SCORING_SOFTMAX
#define SIGMOID .scoring = MOEJIT_SCORING_SIGMOID
#define SOFTMAX_OF_CHOSEN .scoring = MJ_SOFTMAX_OF_CHOSEN

/* The model has no dense layers of another width, so it calls its experts' width intermediate_size. */
#define ONE_WIDTH .width_keys = "intermediate_size moe_intermediate_size"

/* Each argument is what the architecture means when the config lacks the key. */
#define NORMALIZE(on) .normalize = {"norm_topk_prob moe_renormalize", on}
#define FACTOR(value) .factor = {"routed_scaling_factor", value}
#define GROUPS(count, top) .groups = {"n_group num_expert_group", count}, .top_groups = {"topk_group", top}
#define SHARED_EXPERTS(count) .shared_experts = {"n_shared_experts num_shared_experts moe_num_shared_experts", count}
#define SHARED_WIDTH(width) .shared_width = {"shared_expert_intermediate_size", width}
#define CORRECTED_SIGMOID SIGMOID, .correction = ALWAYS
#define DEEPSEEK_V3_ROUTER(normalize, factor, groups, top) CORRECTED_SIGMOID, NORMALIZE(normalize), FACTOR(factor), GROUPS(groups, top)
#define DEEPSEEK_V2_ROUTER SOFTMAX, FACTOR(1), GROUPS(0, 0), .quirk = mj_deepseek_v2_quirk
#define QWEN_SHARED(width) SHARED_WIDTH(width), .traits = MJ_SHARED_GATE, .naming.shared = "shared_expert."
#define GRANITE(shared) ONE_WIDTH, SOFTMAX_OF_CHOSEN, .shared_width = {"shared_intermediate_size", shared}, .naming = {"block_sparse_moe.", &granite, "/shared_mlp."}
#define MIXTRAL_NAMES ONE_WIDTH, .naming = {"block_sparse_moe.", &numbered}
#define CLAMP_THEN_SILU(value) .function = MOEJIT_CLAMPED_SWIGLU, .limit = {"swiglu_limit", value}
#define GPT_OSS_SWIGLU CLAMP_THEN_SILU(7), .shared_limit = {"swiglu_limit", 7}, .alpha = {"swiglu_alpha", 1.702}, .beta = ALWAYS, .function_keys = ""
#define SILU_THEN_CLAMP .function = MOEJIT_SILU_THEN_CLAMP, .limit = {"swiglu_limits expert_swiglu_limit_list"}, .shared_limit = {"swiglu_limits_shared share_expert_swiglu_limit_list"}

#define GGUF_SCORING(otherwise) .scoring = (otherwise), .scoring_key = "expert_gating_func"
#define GGUF_FACTOR .factor = {"expert_weights_scale"}
#define GGUF_ROUTER(otherwise) GGUF_SCORING(otherwise), .normalize = {"expert_weights_norm"}, GGUF_FACTOR
#define GGUF_SHARED .shared_experts = {"expert_shared_count expert_shared_feed_forward_length"}
#define GGUF_CLAMPS(kind, shared_keys) .function = (kind), .limit = {"swiglu_clamp_exp"}, .shared_limit = {shared_keys}
#define GGUF_GPT_OSS_SWIGLU .function = MOEJIT_CLAMPED_SWIGLU, .alpha = {NULL, 1.702}, .beta = ALWAYS, .limit = {NULL, 7}, .shared_limit = {NULL, 7}
#define GGUF_SITU .function = MOEJIT_SOFTCAPPED_SWIGLU, .alpha = {"activation.situ_beta"}, .beta = {"activation.situ_linear_beta"}

static const char other_input[] = "its router reads another input than its experts do",
                  normed_experts[] = "it has a norm after each expert";

/* Sizes are layers, hidden size, experts, top-k and width. */
static const mj_architecture table[] = {
    /* DeepSeek, and the models that took its block */
    {"deepseek", SOFTMAX, NORMALIZE(0), SHARED_EXPERTS(0)},
    {"deepseek_v2 deepseek_ocr2", .sizes = {32, 4096, 64, 0, 1407}, DEEPSEEK_V2_ROUTER, SHARED_EXPERTS(2)},
    {"unlimited_ocr", .sizes = {12, 1280, 64, 6, 896}, .dense_layers = 1, DEEPSEEK_V2_ROUTER, SHARED_EXPERTS(2)},
    {"deepseek_v3 deepseek_v32 kimi_k2 kimi_k25", .sizes = {61, 7168, 256, 8, 2048}, .dense_layers = 3,
     DEEPSEEK_V3_ROUTER(1, 2.5, 8, 4), SHARED_EXPERTS(1)},
    {"deepseek_v4 deepseek_ref", .sizes = {43, 4096, 256, 6, 2048}, .width_keys = "moe_intermediate_size intermediate_size",
     .scoring = MOEJIT_SCORING_SQRT_SOFTPLUS, .scoring_key = "scoring_func", .normalize = ALWAYS, FACTOR(1.5),
     .correction = ALWAYS, .quirk = mj_deepseek_v4_quirk, CLAMP_THEN_SILU(10), .shared_limit = {"swiglu_limit", 10},
     .shared_experts = ALWAYS, .naming = {"ffn.", &numbered, .correction = "gate.bias"}},
    {"axk1", .sizes = {61, 7168, 192, 8, 2048}, .dense_layers = 1, SHARED_EXPERTS(1), .gap = "it ends with a norm"},
    {"axk2", .sizes = {48, 2048, 128, 8, 512}, .dense_layers = 1, DEEPSEEK_V3_ROUTER(1, 2.5, 0, 0), .quirk = mj_axk2_quirk, SHARED_EXPERTS(1)},
    {"bailing_hybrid", .sizes = {42, 2560, 512, 8, 768}, .dense_layers = 2, DEEPSEEK_V3_ROUTER(1, 2.5, 8, 4), SILU_THEN_CLAMP, SHARED_EXPERTS(1)},
    {"beam", .sizes = {52, 5120, 256, 8, 2560}, .dense_layers = 3, DEEPSEEK_V3_ROUTER(1, 2.5, 8, 4)},
    {"dots1", .sizes = {62, 4608, 0, 0, 1408}, DEEPSEEK_V3_ROUTER(0, 1, 1, 1), SHARED_EXPERTS(0)},
    {"dots3_note", .sizes = {46, 5120, 256, 8, 1536}, .dense_layers = 1, DEEPSEEK_V3_ROUTER(1, 1, 1, 1), SHARED_EXPERTS(1),
     .shared_width = {"moe_shared_expert_intermediate_size shared_experts_intermediate_size", 1536}},
    {"exaone_moe", .sizes = {32, 4096, 64, 8, 1024}, .dense_layers = 1, DEEPSEEK_V3_ROUTER(1, 2.5, 1, 1), SHARED_EXPERTS(1)},
    {"mimo_v2_flash", .sizes = {48, 4096, 256, 8, 2048}, .dense_layers = 1, DEEPSEEK_V3_ROUTER(1, 1, 1, 1)},
    {"minicpm5_moe", .sizes = {28, 2048, 160, 16, 512}, .dense_layers = 1, DEEPSEEK_V3_ROUTER(1, 3.66, 1, 1), SHARED_EXPERTS(1)},
    {"solar_open", .sizes = {48, 4096, 128, 8, 1280}, DEEPSEEK_V3_ROUTER(1, 1, 1, 1), SHARED_EXPERTS(1)},
    {.gguf = "deepseek", SOFTMAX, GGUF_FACTOR, GGUF_SHARED},
    {.gguf = "deepseek2 deepseek2-ocr mistral4", GGUF_ROUTER(MOEJIT_SCORING_SOFTMAX), .traits = MJ_MAY_CORRECT,
     .quirk = mj_gguf_deepseek2_quirk, GGUF_SHARED},
    {.gguf = "deepseek32 dots1 bailingmoe2 exaone-moe flint", GGUF_ROUTER(0), .traits = MJ_MAY_CORRECT, GGUF_SHARED},
    {.gguf = "deepseek4", GGUF_ROUTER(0), .correction = ALWAYS, .quirk = mj_deepseek_v4_quirk,
     GGUF_CLAMPS(MOEJIT_CLAMPED_SWIGLU, "swiglu_clamp_shexp swiglu_clamp_exp"), GGUF_SHARED},
    {.gguf = "dots3note", GGUF_ROUTER(0), .correction = ALWAYS, GGUF_SHARED},
    {.gguf = "bailingmoe", SOFTMAX, .normalize = {"expert_weights_norm"}, GGUF_FACTOR, GGUF_SHARED},
    {.gguf = "bailingmoe3", GGUF_ROUTER(0), .correction = ALWAYS, GGUF_CLAMPS(MOEJIT_SILU_THEN_CLAMP, "swiglu_clamp_shexp"), GGUF_SHARED},

    /* GLM */
    {"glm4_moe glm4v_moe", .sizes = {46, 4096, 128, 8, 1408}, .dense_layers = 1, DEEPSEEK_V3_ROUTER(1, 1, 1, 1), SHARED_EXPERTS(1)},
    {"glm4_moe_lite", .sizes = {47, 2048, 64, 4, 1536}, .dense_layers = 1, DEEPSEEK_V3_ROUTER(1, 1.8, 1, 1), SHARED_EXPERTS(1)},
    {"glm_moe_dsa", .sizes = {78, 6144, 256, 8, 2048}, .dense_layers = 3, DEEPSEEK_V3_ROUTER(1, 2.5, 1, 1), SHARED_EXPERTS(1)},
    {"glm5_next", .sizes = {45, 4096, 288, 8, 2048}, .dense_layers = 3, DEEPSEEK_V3_ROUTER(1, 2.5, 1, 1),
     CLAMP_THEN_SILU(10), .shared_limit = {"swiglu_limit", 10}, SHARED_EXPERTS(1)},
    {.gguf = "glm4moe afmoe laguna beam", GGUF_ROUTER(MOEJIT_SCORING_SIGMOID), .correction = ALWAYS, GGUF_SHARED},
    {.gguf = "glm-dsa hy_v3", GGUF_ROUTER(MOEJIT_SCORING_SIGMOID), .traits = MJ_MAY_CORRECT, GGUF_SHARED},
    {.gguf = "glm5-next", GGUF_ROUTER(MOEJIT_SCORING_SIGMOID), .correction = ALWAYS,
     GGUF_CLAMPS(MOEJIT_CLAMPED_SWIGLU, "swiglu_clamp_shexp swiglu_clamp_exp"), GGUF_SHARED},

    /* Kimi. Transformers lacks Kimi-K3, whose own code adds a latent size and SiTU to kimi_linear. */
    {"kimi_linear kimi_k3", .sizes = {27, 2304, 256, 8, 1024}, .dense_layers = 1, DEEPSEEK_V3_ROUTER(1, 2.446, 1, 1),
     .alpha = {"activation_situ_beta", 1}, .beta = {"activation_situ_linear_beta"}, SHARED_EXPERTS(1),
     .latent = {"routed_expert_hidden_size"}, .latent_norm = {"latent_moe_use_norm"}, .latent_epsilon = {"rms_norm_eps", 1e-5},
     .naming = {"block_sparse_moe.", &numbered}},
    {.gguf = "kimi-linear", GGUF_SCORING(0), .normalize = ALWAYS, GGUF_FACTOR, .correction = ALWAYS, GGUF_SHARED},
    {.gguf = "kimi-k3", GGUF_ROUTER(0), .correction = ALWAYS, GGUF_SITU, GGUF_SHARED,
     .latent = {"expert_latent_length"}, .latent_epsilon = {"attention.layer_norm_rms_epsilon"}},

    /* Qwen */
    {"qwen2_moe", .sizes = {24, 2048, 60, 4, 1408}, SOFTMAX, NORMALIZE(0), QWEN_SHARED(5632)},
    {"qwen3_moe", .sizes = {24, 2048, 128, 8, 768}, SOFTMAX, NORMALIZE(0)},
    {"qwen3_vl_moe", .sizes = {24, 2048, 60, 4, 1408}, SOFTMAX_OF_CHOSEN},
    {"qwen3_omni_moe qwen3_omni_moe_thinker", .sizes = {28, 2048, 128, 8, 768}, SOFTMAX, NORMALIZE(1)},
    {"qwen3_next", .sizes = {48, 2048, 512, 10, 512}, SOFTMAX, NORMALIZE(1), QWEN_SHARED(512)},
    {"qwen3_5_moe", .sizes = {40, 2048, 256, 8, 512}, SOFTMAX_OF_CHOSEN, QWEN_SHARED(512)},
    {"qwen4_exp qwen4_moe", .sizes = {40, 2048, 512, 10, 512}, SOFTMAX, NORMALIZE(1), QWEN_SHARED(512)},
    {.gguf = "qwen2moe", SOFTMAX, .shared_experts = ALWAYS, .traits = MJ_SHARED_GATE},
    {.gguf = "qwen3next qwen35moe qwen4exp", SOFTMAX, .normalize = ALWAYS, .shared_experts = ALWAYS, .traits = MJ_SHARED_GATE},

    /* Mistral and MiniMax */
    {"mixtral minimax", .sizes = {32, 4096, 8, 2, 14336}, SOFTMAX_OF_CHOSEN, MIXTRAL_NAMES},
    {"mistral4", .sizes = {36, 4096, 128, 4, 2048}, SOFTMAX, NORMALIZE(1), FACTOR(1), GROUPS(1, 1), SHARED_EXPERTS(1)},
    {"mistral_large4", .sizes = {72, 6144, 128, 4, 6144}, .dense_layers = 1, SOFTMAX, .normalize = ALWAYS, FACTOR(1), GROUPS(1, 1),
     SHARED_EXPERTS(1), .naming = {"", &numbered}},
    {"minimax_m2", .sizes = {62, 3072, 256, 8, 1536}, CORRECTED_SIGMOID, .normalize = ALWAYS, MIXTRAL_NAMES},
    {"minimax_m3_vl", .sizes = {60, 6144, 128, 4, 3072}, CORRECTED_SIGMOID, .normalize = ALWAYS, FACTOR(2), GPT_OSS_SWIGLU,
     .shared_width = {"shared_intermediate_size", 3072}, MIXTRAL_NAMES},
    {.gguf = "llama qwen3moe qwen3vlmoe dbrx", SOFTMAX, .normalize = ALWAYS},
    {.gguf = "mistral-large4", GGUF_ROUTER(0), GGUF_SHARED},
    {.gguf = "minimax-01", SOFTMAX, .normalize = ALWAYS, .traits = MJ_MAY_CORRECT},
    {.gguf = "minimax-m2 lfm2moe", GGUF_SCORING(0), .normalize = ALWAYS, .correction = ALWAYS},
    {.gguf = "minimax-m3", GGUF_ROUTER(0), .correction = ALWAYS, GGUF_GPT_OSS_SWIGLU, GGUF_SHARED},

    /* gpt-oss, Llama-4 and Gemma-4 */
    {"gpt_oss", .sizes = {36, 2880, 128, 4, 2880}, ONE_WIDTH, SOFTMAX_OF_CHOSEN, GPT_OSS_SWIGLU,
     .traits = MJ_BIASES | MJ_INTERLEAVED | MJ_INPUTS_FIRST, .naming.routed = &stacked},
    {"openai_privacy_filter", .sizes = {8, 640, 128, 4, 640}, ONE_WIDTH, SOFTMAX_OF_CHOSEN, GPT_OSS_SWIGLU,
     .traits = MJ_BIASES | MJ_INPUTS_FIRST, .naming.routed = &stacked},
    {"llama4", .sizes = {48, 5120, 16, 1, 8192}, ONE_WIDTH, SIGMOID, .shared_experts = ALWAYS,
     .traits = MJ_WEIGHTS_INPUT | MJ_INPUTS_FIRST, .naming = {"feed_forward.", .shared = "shared_expert."}},
    {"gemma4 diffusion_gemma", .sizes = {30, 2304}, .function = MOEJIT_GELU_TANH, .function_keys = "hidden_activation",
     .naming.block = "", .gap = other_input},
    {.gguf = "gpt-oss", SOFTMAX_OF_CHOSEN, GGUF_GPT_OSS_SWIGLU, .traits = MJ_BIASES},
    {.gguf = "llama4", SIGMOID, .shared_experts = ALWAYS, .traits = MJ_WEIGHTS_INPUT},
    {.gguf = "gemma4", .function = MOEJIT_GELU_TANH, .gap = other_input},

    /* Nemotron and Granite */
    {"nemotron_h", .sizes = {0, 4096, 8, 2, 7688}, DEEPSEEK_V3_ROUTER(1, 1, 1, 1), .function = MOEJIT_RELU_SQUARED,
     .function_keys = "mlp_hidden_act", .traits = MJ_UNGATED, .shared_width = {"moe_shared_expert_intermediate_size", 7688},
     .latent = {"moe_latent_size"}, .naming.block = "mixer."},
    {"granitemoe", .sizes = {32, 4096, 8, 2, 11008}, ONE_WIDTH, SOFTMAX_OF_CHOSEN, .naming = {"block_sparse_moe.", &granite}},
    {"granitemoeshared granitemoe_swa", .sizes = {32, 4096, 8, 2, 11008}, GRANITE(0)},
    {"granitemoehybrid", .sizes = {32, 4096, 8, 2, 11008}, GRANITE(1024)},
    {.gguf = "nemotron_h_moe", SIGMOID, .normalize = {"expert_weights_norm"}, GGUF_FACTOR, .correction = ALWAYS,
     .function = MOEJIT_RELU_SQUARED, .traits = MJ_UNGATED, .shared_experts = ALWAYS, .latent = {"moe_latent_size"}},
    {.gguf = "granitemoe granitehybrid granite_swa hunyuan-moe", SOFTMAX, .normalize = ALWAYS, GGUF_SHARED},

    /* ERNIE, Hunyuan and Step */
    {"ernie4_5_moe", .sizes = {28, 2560, 64, 6, 1536}, .dense_layers = 1, SOFTMAX, .normalize = ALWAYS, .correction = ALWAYS,
     SHARED_EXPERTS(2), .shared_bias_key = "use_bias"},
    {"ernie4_5_vl_moe ernie4_5_moe_vl", .sizes = {28, 2560, 64, 6, 1536}, .dense_layers = 1, SHARED_EXPERTS(2), .shared_bias_key = "use_bias",
     .traits = MJ_VISION_EXPERTS, .gap = "it sends image tokens to a second set of experts"},
    {"hunyuan_v1_moe", .sizes = {32, 4096, 1, 1, 11008}, ONE_WIDTH, SOFTMAX_OF_CHOSEN, .shared_experts = ALWAYS,
     .naming.shared = "shared_mlp."},
    {"hy_v3", .sizes = {80, 4096, 192, 8, 1536}, .dense_layers = 1, CORRECTED_SIGMOID, .normalize = ALWAYS,
     .factor = {"router_scaling_factor", 2.826}, SHARED_EXPERTS(1), .naming.shared = "shared_mlp."},
    {"hy_v4", .sizes = {34, 2816, 256, 8, 768}, .dense_layers = 1, DEEPSEEK_V3_ROUTER(1, 2.827, 1, 1), CLAMP_THEN_SILU(10), SHARED_EXPERTS(1)},
    {"hy_v4_vl", .sizes = {78, 6144, 256, 8, 2048}, .dense_layers = 1, DEEPSEEK_V3_ROUTER(1, 2.827, 1, 1), CLAMP_THEN_SILU(10), SHARED_EXPERTS(1)},
    {"step3p5 step3p7", .sizes = {45, 4096, 288, 8, 1280}, .dense_layers = 3, CORRECTED_SIGMOID, .normalize = ALWAYS,
     .factor = {"moe_router_scaling_factor", 1}, SILU_THEN_CLAMP, .shared_width = {"share_expert_dims share_expert_dim", 1280},
     .naming = {"moe.", &step, "/share_expert."}},
    {.gguf = "ernie4_5-moe", SOFTMAX, .normalize = ALWAYS, .traits = MJ_MAY_CORRECT, GGUF_SHARED},
    {.gguf = "hy_v4", GGUF_ROUTER(0), .traits = MJ_MAY_CORRECT, GGUF_CLAMPS(MOEJIT_CLAMPED_SWIGLU, NULL), GGUF_SHARED},
    {.gguf = "step35", GGUF_ROUTER(MOEJIT_SCORING_SIGMOID), .traits = MJ_MAY_CORRECT,
     GGUF_CLAMPS(MOEJIT_SILU_THEN_CLAMP, "swiglu_clamp_shexp"), GGUF_SHARED},

    /* The others, by name */
    {"afmoe", .sizes = {32, 2048, 64, 6, 1408}, .dense_layers = 1, CORRECTED_SIGMOID, .normalize = ALWAYS, .factor = {"route_scale", 1}, SHARED_EXPERTS(2)},
    /* Aria's routed experts use SiLU whatever its config says. With no limit, this function is SiLU. */
    {"aria", .sizes = {32, 4096, 8, 2, 4096}, ONE_WIDTH, SOFTMAX_OF_CHOSEN, .function = MOEJIT_CLAMPED_SWIGLU,
     SHARED_EXPERTS(2), .traits = MJ_INPUTS_FIRST, .naming.routed = &aria},
    {"cohere2_moe", .sizes = {40, 8192, 8, 2, 22528}, ONE_WIDTH, SOFTMAX_OF_CHOSEN,
     .scoring_key = "expert_selection_fn", NORMALIZE(1), .quirk = mj_cohere2_quirk, SHARED_EXPERTS(0)},
    {"dbrx", .sizes = {24, 2048, 4, 1, 3584}, .width_keys = "ffn_hidden_size", SOFTMAX, .quirk = mj_dbrx_quirk,
     .function_keys = "ffn_act_fn", .naming = {"ffn.", &dbrx}},
    {"ergo", .sizes = {64, 8192, 256, 8, 4096}, .dense_layers = 1, .naming = {"feed_forward.", &step}, .refusal = normed_experts},
    {"flex_olmo", .sizes = {32, 4096, 7, 5, 11008}, ONE_WIDTH, SOFTMAX, NORMALIZE(0)},
    {"flint", .sizes = {49, 2048, 256, 6, 512}, .dense_layers = 2, SIGMOID, NORMALIZE(1), SHARED_WIDTH(1024), .naming.shared = "shared_expert."},
    {"inkling inkling_mm_model", .sizes = {66, 6144, 256, 6, 3072}, .width_keys = "moe_intermediate_size intermediate_size", .naming.routed = &inkling,
     .gap = "its router also weights its shared experts"},
    {"inkling2", .sizes = {48, 4608, 384, 8, 2304}, .width_keys = "moe_intermediate_size intermediate_size", CORRECTED_SIGMOID,
     .scoring_key = "scoring_func", .normalize = ALWAYS, .factor = {"routed_scaling_factor route_scale", 8},
     .function = MOEJIT_SOFTCAPPED_SWIGLU, .function_keys = "", .alpha = {"mlp_gate_softcap", 4}, .beta = {"mlp_up_softcap", 25},
     .naming = {.routed = &inkling, .correction = "gate.bias"}},
    {"inkling2_loop", .sizes = {24, 2304, 128, 8, 1152}, .width_keys = "moe_intermediate_size intermediate_size", CORRECTED_SIGMOID,
     .scoring_key = "scoring_func", .normalize = ALWAYS, .factor = {"routed_scaling_factor route_scale", 8},
     .function = MOEJIT_SOFTCAPPED_SWIGLU, .function_keys = "", .alpha = {"mlp_gate_softcap", 4}, .beta = {"mlp_up_softcap", 25},
     .naming = {.routed = &inkling, .correction = "gate.bias"}},
    {"jamba", .sizes = {32, 4096, 16, 2, 14336}, ONE_WIDTH, SOFTMAX, .naming.block = "feed_forward."},
    {"jetmoe", .sizes = {12, 2048, 8, 2, 5632}, ONE_WIDTH, .function_keys = "activation_function",
     .naming.routed = &granite, .gap = "it adds a bias to the sum of its experts"},
    {"kolibri1", .sizes = {50, 2560, 384, 6, 512}, CORRECTED_SIGMOID, NORMALIZE(0), .traits = MJ_CORRECTS_LOGITS, SHARED_WIDTH(512)},
    {"kolibri1_1", .sizes = {50, 2560, 384, 6, 512}, .dense_layers = 2, CORRECTED_SIGMOID, NORMALIZE(0), .traits = MJ_CORRECTS_LOGITS, SHARED_WIDTH(512)},
    {"laguna", .sizes = {40, 2048, 256, 8, 512}, .dense_layers = 1, CORRECTED_SIGMOID, .normalize = ALWAYS,
     .factor = {"moe_routed_scaling_factor", 1}, .quirk = mj_laguna_quirk, SHARED_WIDTH(512), .naming.shared = "shared_expert."},
    {"lara_mini", .sizes = {34, 1024, 128, 4, 512}, SOFTMAX, NORMALIZE(1), SHARED_WIDTH(512), .naming.shared = "shared_expert."},
    {"lfm2_moe", .sizes = {32, 2048, 32, 4, 1792}, .dense_layers = 2, SIGMOID, NORMALIZE(1), FACTOR(1), .correction = {"use_expert_bias", 1},
     .function_keys = "", .naming = {"feed_forward.", &numbered}},
    {"longcat_flash", .sizes = {28, 6144, 512, 12, 2048}, .width_keys = "moe_intermediate_size expert_ffn_hidden_size",
     .gap = "its router also chooses experts that pass their input through"},
    {"mellum", .sizes = {28, 2304, 64, 8, 896}, SOFTMAX, NORMALIZE(1)},
    {"muse_spark", .sizes = {62, 8192, 256, 8, 4096}, .latent = {"moe_hidden_size", 4096}, .refusal = normed_experts},
    {"olmoe", .sizes = {16, 2048, 64, 8, 2048}, ONE_WIDTH, SOFTMAX, NORMALIZE(0)},
    {"phimoe", .sizes = {32, 4096, 16, 2, 6400}, MIXTRAL_NAMES, .gap = "its router is SparseMixer"},
    {"zaya", .sizes = {40, 2048, 16, 1, 2048}, .gap = "its router is an MLP that takes the state of the layer before"},
    {.gguf = "cohere2moe", GGUF_ROUTER(MOEJIT_SCORING_SIGMOID), .quirk = mj_gguf_cohere2_quirk, GGUF_SHARED},
    {.gguf = "grok", SOFTMAX, .normalize = ALWAYS, .function = MOEJIT_GELU_TANH},
    {.gguf = "inkling2", CORRECTED_SIGMOID, .normalize = ALWAYS, GGUF_FACTOR, GGUF_SITU},
    {.gguf = "maple", SOFTMAX, .normalize = ALWAYS, GGUF_CLAMPS(MOEJIT_CLAMPED_SWIGLU, NULL)},
    {.gguf = "mellum", GGUF_SCORING(MOEJIT_SCORING_SOFTMAX), .normalize = {"expert_weights_norm", 1}},
    {.gguf = "mimo2", SIGMOID, .normalize = ALWAYS, .traits = MJ_MAY_CORRECT},
    {.gguf = "olmoe jamba llada-moe", SOFTMAX},
    {.gguf = "smallthinker", .function = MOEJIT_RELU, .gap = other_input},
};

const mj_architecture mj_unknown_architecture = {
    .width_keys = "moe_intermediate_size intermediate_size", .traits = MJ_UNKNOWN,
    .function_keys = "mlp_hidden_act hidden_act hidden_activation activation_function", SHARED_EXPERTS(0),
    .shared_width = {"shared_expert_intermediate_size moe_shared_expert_intermediate_size shared_intermediate_size"},
    .gap = "it does not know the architecture"};

// clang-format on

const mj_architecture *mj_architecture_named(const char *name, bool is_gguf)
{
    char stem[64];
    const size_t length = strlen(name), suffix = strlen("_text");
    const bool is_text = length > suffix && !strcmp(name + length - suffix, "_text");
    snprintf(stem, sizeof stem, "%.*s", (int)(is_text ? length - suffix : length), name);
    for (const mj_architecture *row = table; row < table + MJ_COUNT(table); row++) {
        const char *names = is_gguf ? row->gguf : row->types;
        if (names && mj_is_listed(stem, names))
            return row;
    }
    return NULL;
}
