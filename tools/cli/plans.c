/* Turns a checkpoint, a shape or a host's recorded plans into the list of plans to work on. */
#include "cli/plans.h"

#include "desc/layer.h"
#include "util/files.h"

#include <dirent.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

static moejit_status make_record(const cli_plans *p, mj_plan_kind kind, const void *desc,
                                 mj_record *record)
{
    MJ_TRY(mj_record_init(record, kind, desc));
    if (p->settings.size && mj_record_set(record, p->settings.data) != MOEJIT_OK)
        cli_usage_error("--set: %s", moejit_last_error());
    return MOEJIT_OK;
}

static moejit_status add_desc(cli_plans *p, mj_plan_kind kind, const void *desc)
{
    mj_record record;
    MJ_TRY(make_record(p, kind, desc, &record));
    MJ_TRY(mj_records_add(&p->records, &record));
    if (kind != MJ_PLAN_GEMM || record.desc.gemm.grouping != MOEJIT_GROUPING_SORTED)
        return MOEJIT_OK;
    const moejit_sort_desc sort = cli_sort_desc(&record.desc.gemm);
    MJ_TRY(mj_record_init(&record, MJ_PLAN_SORT, &sort));
    return mj_records_add(&p->records, &record);
}

static void quantize_inputs(const char *how, moejit_layer_desc *desc)
{
    moejit_linear *linears[] = {&desc->routed.gate, &desc->routed.up, &desc->routed.down,
                                &desc->shared.gate, &desc->shared.up, &desc->shared.down,
                                &desc->latent.in,   &desc->latent.out};
    /* A second format shares its linear's layout, and floats have none for 8-bit input. */
    const bool has_floats_in_up = mj_is_wide_float(desc->mixed.gate.format.element) ||
                                  mj_is_wide_float(desc->mixed.up.format.element);
    const bool stays[MJ_COUNT(linears)] = {has_floats_in_up, has_floats_in_up,
                                           mj_is_wide_float(desc->mixed.down.format.element)};
    char type[32] = "";
    const char *recipe = mj_next_item(how, ",", type, sizeof type);
    if (!recipe || !*recipe)
        cli_usage_error("--quantize takes a type and a recipe, as in e4m3,1x128");
    const uint32_t input_type = cli_type("quantize", type, "e4m3|i8");
    for (size_t i = 0; i < MJ_COUNT(linears); i++) {
        moejit_linear *l = linears[i];
        if (!l->weights.n || stays[i] || mj_is_wide_float(l->weights.format.element))
            continue;
        l->input_type = input_type;
        l->input_recipe = cli_named("quantize", recipe + 1, mj_name_recipe);
        l->weights.layout = mj_8bit_layout_for(&l->weights.format);
    }
}

/* False where --set describes a host that can't have a `router_linear`, as `capacity=1` does. */
static bool may_make_logits(const cli_plans *p, const moejit_layer_desc *desc)
{
    mj_record record;
    mj_layer_shape shape;
    return desc->router.scoring && !p->ids && !p->logits &&
           make_record(p, MJ_PLAN_LAYER, desc, &record) == MOEJIT_OK &&
           mj_layer_shape_init(&shape, &record.desc.layer) == MOEJIT_OK;
}

static bool flags_describe_another_host(const cli_plans *p)
{
    return p->ids || p->logits || p->quantize || p->shape.compute_type;
}

/* vLLM and llama.cpp run the router and any shared expert themselves, and pass ids and weights. */
static moejit_layer_desc routed_experts_of(const moejit_layer_desc *whole)
{
    return (moejit_layer_desc){.struct_size = sizeof *whole,
                               .experts = whole->experts,
                               .top_k = whole->top_k,
                               .type = whole->type,
                               .routed = whole->routed,
                               .activation = whole->activation,
                               .weights_input = whole->weights_input,
                               .global_experts = whole->global_experts};
}

/* Whatever the files hold, vLLM keeps FP8's scales in f32, and those of integers in the layer's
 * type. Returns whether that changes the format. */
static bool convert_scales_as_vllm(moejit_format *format, uint32_t layer_type)
{
    const uint32_t stored = format->scale;
    if (format->group && mj_is_wide_float(stored))
        format->scale = format->element == MOEJIT_TYPE_E4M3 ? MOEJIT_TYPE_F32 : layer_type;
    return format->scale != stored;
}

/* Adds the layer as src/python/moejit/vllm runs it, where that takes other kernels. The plugin
 * quantizes the input of FP8 weights if the GPU has FP8 MMAs, and one cache may serve GPUs of both
 * kinds. */
static moejit_status add_vllm_layers(cli_plans *p, const moejit_layer_desc *whole)
{
    moejit_layer_desc desc = routed_experts_of(whole);
    if (!p->covers_vllm || flags_describe_another_host(p) || desc.type == MOEJIT_TYPE_F32)
        return MOEJIT_OK;
    bool differs = whole->shared.down.weights.n || whole->latent.in.weights.n;
    differs |= convert_scales_as_vllm(&desc.routed.up.weights.format, desc.type);
    differs |= convert_scales_as_vllm(&desc.routed.down.weights.format, desc.type);
    /* vLLM gives every tensor-parallel rank a bias for down, which is zero on all but the first. */
    if (desc.routed.up.bias_type && !desc.routed.down.bias_type) {
        desc.routed.down.bias_type = desc.routed.up.bias_type;
        differs = true;
    }
    if (differs)
        MJ_TRY(add_desc(p, MJ_PLAN_LAYER, &desc));
    const moejit_format *format = &desc.routed.down.weights.format;
    if (format->element != MOEJIT_TYPE_E4M3 || (format->group && format->group != 128))
        return MOEJIT_OK;
    quantize_inputs(format->group ? "e4m3,1x128" : "e4m3,row", &desc);
    return add_desc(p, MJ_PLAN_LAYER, &desc);
}

/* Adds what integrations/llama.cpp/src/describe.cpp asks for: the routed experts as a layer, and
 * each of their matrices as a lone GEMM. It leaves floats and `.scale` tensors to ggml. */
static moejit_status add_llama_plans(cli_plans *p, const moejit_layer_desc *whole)
{
    moejit_layer_desc layer = routed_experts_of(whole);
    layer.type = MOEJIT_TYPE_F32;
    layer.compute_type = MOEJIT_TYPE_BF16;
    layer.dependent_launch = 1;
    const moejit_matrix matrices[] = {layer.routed.up.weights, layer.routed.down.weights,
                                      layer.routed.gate.weights};
    const size_t count = layer.routed.gating == MOEJIT_GATING_SEPARATE ? 3 : 2;
    if (!p->covers_llama || flags_describe_another_host(p) || p->shape.config || p->settings.size ||
        p->tensor_ranks > 1)
        return MOEJIT_OK;
    for (size_t i = 0; i < count; i++)
        if (!matrices[i].format.scale || matrices[i].format.flags)
            return MOEJIT_OK;
    for (size_t i = 0; i < count; i++) {
        moejit_gemm_desc gemm = {sizeof gemm, layer.experts, matrices[i],
                                 .input_type = MOEJIT_TYPE_F32, .compute_type = MOEJIT_TYPE_BF16};
        gemm.weights.interleaved = 0;
        MJ_TRY(add_desc(p, MJ_PLAN_GEMM, &gemm));
    }
    return add_desc(p, MJ_PLAN_LAYER, &layer);
}

/* A block that makes its own logits may fuse its router, so a host that passes them needs a plan of
 * its own. */
static moejit_status add_layer(cli_plans *p, moejit_layer_desc desc)
{
    desc.compute_type = cli_float_type("compute-type", p->shape.compute_type);
    if (p->quantize)
        quantize_inputs(p->quantize, &desc);
    if (may_make_logits(p, &desc)) {
        MJ_TRY(add_desc(p, MJ_PLAN_LAYER, &desc));
        if (!p->covers_parts)
            return MOEJIT_OK;
    }
    desc.router_linear = (moejit_linear){0};
    if (p->ids) {
        desc.router = (moejit_router){0};
        desc.id_type = cli_type("ids", p->ids, "i32|u32|i64");
    }
    desc.router.logits_type = cli_float_type("logits", p->logits);
    return add_desc(p, MJ_PLAN_LAYER, &desc);
}

static moejit_layer_desc without_shared(moejit_layer_desc desc)
{
    desc.router_linear.weights.n -= desc.router.scoring && desc.shared_gate;
    desc.shared = (moejit_mlp){0};
    desc.shared_gate = 0;
    desc.shared_limit = 0;
    return desc;
}

/* Each expert-parallel rank has a run of the experts, and a host may run the shared expert on any
 * of them. */
static moejit_status add_rank(cli_plans *p, const moejit_checkpoint *checkpoint,
                              moejit_part_of_layer part)
{
    const uint32_t all = cli_checkpoint_info(checkpoint).experts,
                   dtype = cli_float_type("dtype", p->shape.dtype);
    moejit_layer_desc whole, own;
    MJ_TRY(cli_layer_desc(checkpoint, (mj_share){part}, dtype, p->shape.config, &whole));
    if (p->expert_ranks <= 1) {
        MJ_TRY(add_layer(p, whole));
        if (p->covers_parts) /* With a shared expert folded in, the routed kernels are others. */
            MJ_TRY(add_layer(p, without_shared(whole)));
        MJ_TRY(add_llama_plans(p, &whole));
        return add_vllm_layers(p, &whole);
    }
    if (p->expert_ranks > all)
        return mj_fail(MOEJIT_ERR_INVALID, "--ep is %u, but a layer has only %u experts",
                       p->expert_ranks, all);
    for (uint32_t rank = 0; rank < p->expert_ranks; rank++) {
        const uint32_t first = all * rank / p->expert_ranks,
                       end = all * (rank + 1) / p->expert_ranks;
        MJ_TRY(cli_layer_desc(checkpoint, (mj_share){part, {first, end - first}}, dtype,
                              p->shape.config, &own));
        MJ_TRY(add_layer(p, own));
        moejit_layer_desc other = whole;
        other.experts = own.experts;
        other.global_experts = all;
        other.routed = own.routed;
        other.mixed = own.mixed;
        MJ_TRY(add_layer(p, other));
        MJ_TRY(add_vllm_layers(p, &other));
        MJ_TRY(add_layer(p, without_shared(other)));
    }
    return MOEJIT_OK;
}

static moejit_status add_layers(cli_plans *p, const moejit_checkpoint *checkpoint)
{
    uint32_t layer;
    MJ_TRY(cli_first_layer(checkpoint, &layer));
    for (; layer < cli_checkpoint_info(checkpoint).layers; layer++) {
        if (!moejit_checkpoint_has_experts(checkpoint, layer))
            continue;
        for (uint32_t rank = 0; rank < mj_or(p->tensor_ranks, 1); rank++)
            MJ_TRY(add_rank(p, checkpoint, (moejit_part_of_layer){layer, rank, p->tensor_ranks}));
    }
    return MOEJIT_OK;
}

/* Adds the layers that a config.json describes. `model_type` gets the model's activation type. */
static moejit_status add_config(cli_plans *p, const char *folder, uint32_t scale_type,
                                uint32_t *model_type)
{
    moejit_checkpoint *checkpoint;
    MJ_TRY(moejit_checkpoint_open_config(folder, scale_type, &checkpoint));
    *model_type = cli_checkpoint_info(checkpoint).activation_type;
    const moejit_status status = add_layers(p, checkpoint);
    moejit_checkpoint_close(checkpoint);
    return status;
}

/* True for a config.json, or a folder with no weights. */
static bool find_lone_config(const char *path, char folder[PATH_MAX])
{
    const char *name = basename(path);
    if (!strcmp(name, "config.json"))
        return name == path ? mj_path(folder, ".")
                            : mj_path(folder, "%.*s", (int)(name - path), path);
    DIR *files = opendir(path);
    if (!files)
        return false;
    bool has_weights = false;
    for (const struct dirent *file; !has_weights && (file = readdir(files));) {
        const char *dot = strrchr(file->d_name, '.');
        has_weights = dot && !strcmp(dot, ".safetensors");
    }
    closedir(files);
    return !has_weights && mj_path(folder, "%s", path);
}

static moejit_status add_checkpoint(cli_plans *p)
{
    char folder[PATH_MAX];
    uint32_t model_type;
    moejit_checkpoint *checkpoint;
    p->lacks_weights = find_lone_config(p->checkpoint, folder);
    if (p->lacks_weights) {
        p->covers_llama = false;
        MJ_TRY(add_config(p, folder, cli_float_type("scales", p->scales), &model_type));
        /* Some quantization tools keep scales in the model's type, and the config doesn't tell. */
        return p->scales ? MOEJIT_OK : add_config(p, folder, model_type, &model_type);
    }
    if (p->scales)
        cli_usage_error("--scales is for config.json alone; these weights have their own");
    struct stat file;
    /* The plugin serves only folders, and llama.cpp only GGUF files. */
    const bool is_folder = !stat(p->checkpoint, &file) && S_ISDIR(file.st_mode);
    p->covers_vllm &= is_folder;
    p->covers_llama &= !is_folder;
    MJ_TRY(moejit_checkpoint_open(p->checkpoint, &checkpoint));
    const moejit_status status = add_layers(p, checkpoint);
    moejit_checkpoint_close(checkpoint);
    return status;
}

static moejit_status add_text(cli_plans *p, const mj_buffer *text, const char *source)
{
    const moejit_status status = mj_records_parse(&p->records, text->data, text->size);
    if (status != MOEJIT_OK)
        return mj_fail(status, "%s: %s", source, moejit_last_error());
    return p->records.count ? MOEJIT_OK : mj_fail(MOEJIT_ERR_INVALID, "%s holds no plans", source);
}

static moejit_status add_file(cli_plans *p, const char *path)
{
    mj_buffer text = {0};
    moejit_status status = cli_read(path, MJ_MAX_RECORDS_BYTES, &text);
    if (status == MOEJIT_OK)
        status = add_text(p, &text, path);
    mj_buffer_free(&text);
    return status;
}

moejit_status cli_plans_collect(cli_plans *p)
{
    const bool has_shape = cli_shape_given(&p->shape);
    char path[PATH_MAX];
    moejit_gemm_desc gemm;
    if (p->checkpoint ? has_shape : !has_shape && !cli_has_records(p))
        cli_usage_error("give either a checkpoint or a shape, or --plans");
    if (!p->checkpoint &&
        (p->tensor_ranks || p->expert_ranks || p->ids || p->logits || p->quantize || p->scales))
        cli_usage_error("--tp, --ep, --ids, --logits, --quantize and --scales need a checkpoint");
    if (!p->checkpoint && !has_shape &&
        (p->settings.size || p->shape.dtype || p->shape.compute_type || p->shape.config))
        cli_usage_error(
            "recorded plans are whole, so they take no --set, --dtype, --compute-type or --config");

    for (const char *list = p->files.data; (list = mj_next_item(list, "\n", path, sizeof path));)
        MJ_TRY(add_file(p, path));
    if (p->lines.size)
        MJ_TRY(add_text(p, &p->lines, "--plan"));
    if (has_shape) {
        MJ_TRY(cli_shape_desc(&p->shape, &gemm));
        MJ_TRY(add_desc(p, MJ_PLAN_GEMM, &gemm));
    }
    if (p->checkpoint)
        MJ_TRY(add_checkpoint(p));
    return p->records.count ? MOEJIT_OK : mj_fail(MOEJIT_ERR_INVALID, "--plans names no file");
}

void cli_plans_free(cli_plans *p)
{
    mj_buffer_free(&p->files);
    mj_buffer_free(&p->lines);
    mj_buffer_free(&p->settings);
    mj_buffer_free(&p->records.lines);
}
