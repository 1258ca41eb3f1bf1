/* `moejit run`: takes random tokens through one MoE block of a checkpoint, and reports on it. */
#include "cli/run/run.h"

#include "checkpoint/files/safetensors.h"
#include "plan/plan.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void print_router(const run *r)
{
    static const char *const scorings[] = {"", "softmax", "sigmoid", "root of softplus"};
    const moejit_router *router = &r->desc.router;
    if (!router->scoring) {
        moejit_checkpoint_check_block(r->checkpoint, r->layer);
        printf("router: none, so routes are drawn at random (%s)\n", moejit_last_error());
        return;
    }
    printf("router: %s%s%s", scorings[router->scoring], router->correction ? ", corrected" : "",
           router->normalize ? ", normalized" : "");
    if (router->groups)
        printf(", in %u of %u groups", router->top_groups, router->groups);
    if (router->factor != 0)
        printf(", times %g", router->factor);
    printf("%s\n", r->desc.weights_input ? ", on the input" : "");
}

static void print_activation(const moejit_layer_desc *d)
{
    static const char *const functions[] = {"SiLU",
                                            "GELU",
                                            "GELU by tanh",
                                            "ReLU",
                                            "squared ReLU",
                                            "clamped SwiGLU",
                                            "",
                                            "SiLU, then a clamp",
                                            "soft-capped SwiGLU"};
    printf("activation: %s, %s", functions[d->activation.function],
           d->routed.gating == MOEJIT_GATING_NONE ? "ungated" : "gated");
    if (d->activation.limit != 0)
        printf(", limit %g", d->activation.limit);
    if (d->shared_limit != 0)
        printf(", shared limit %g", d->shared_limit);
    printf("\n");
}

static void print_block(const run *r)
{
    static const char *const names[] = {"gate+up",        "down",        "gate",        "up",
                                        "shared gate+up", "shared down", "shared gate", "shared up",
                                        "latent in",      "latent out"};
    const moejit_layer_desc *d = &r->desc;
    const moejit_checkpoint_info info = cli_checkpoint_info(r->checkpoint);
    moejit_layer_args unused;
    printf("%s, layer %u of %u: %u experts, top-%u, hidden size %u, width %u; %u tokens of %s\n",
           mj_escaped(info.architecture).text, r->layer, info.layers, info.experts, info.top_k,
           info.hidden, info.intermediate, r->tokens, moejit_type_name(d->type));
    print_router(r);
    print_activation(d);
    for (int i = 0; i < MJ_PACKED_LINEARS; i++) {
        const mj_packed_linear l = mj_packed_linear_at(d, &unused, i);
        const moejit_matrix *matrix = &l.desc->weights;
        if (!matrix->n)
            continue;
        printf("%s: %s, %u x %u", names[l.projection], mj_format_name(&matrix->format).text,
               matrix->n, matrix->k);
        if (l.second)
            printf("; %s in %u of the experts", mj_format_name(&l.second->format).text,
                   l.second->experts);
        printf("\n");
    }
}

static moejit_status print_part(const run *r, const moejit_part_info *part, uint32_t tokens)
{
    static const char *const states[] = {"not compiled", "compiled", "cached"};
    static const char *const choices[] = {"default", "explicit", "stored winner", "tuned now"};
    moejit_bucket_info bucket = {.struct_size = sizeof bucket};
    MJ_TRY(moejit_plan_query(part->plan, tokens, &bucket));
    printf("\n%s\n", part->name);
    if (strchr(bucket.config, ',') || bucket.choice)
        printf("  config  %s (%s)\n", mj_escaped(bucket.config).text, choices[bucket.choice]);
    for (uint32_t i = 0; i < bucket.kernel_count; i++) {
        moejit_kernel_info kernel = {.struct_size = sizeof kernel};
        MJ_TRY(moejit_plan_kernel(part->plan, tokens, i, &kernel));
        printf("  kernel  %s (%s)\n", kernel.name, states[kernel.state]);
        if (kernel.state != MOEJIT_KERNEL_UNSEEN && cli_context_info(r->context).cache_dir[0])
            printf("  PTX     moejit dump --key %s\n", kernel.key);
    }
    return MOEJIT_OK;
}

static moejit_status print_parts(const run *r)
{
    moejit_part_info part = {.struct_size = sizeof part};
    for (uint32_t i = 0; r->plan && moejit_plan_part(r->plan, i, &part) == MOEJIT_OK && part.name;
         i++) {
        const uint32_t tokens = mj_next_chunk(r->plan, r->tokens);
        if (tokens >= part.first_tokens && tokens <= part.last_tokens)
            MJ_TRY(print_part(r, &part, tokens));
    }
    return MOEJIT_OK;
}

static moejit_status print_outcome(const run *r, const float *expected, const float *got,
                                   double microseconds)
{
    const uint64_t count = (uint64_t)r->tokens * r->hidden;
    const double bound = mj_layer_error_bound(&r->desc);
    double error = 0, norm = 0;
    for (uint64_t i = 0; i < count; i++) {
        error += pow(got[i] - expected[i], 2);
        norm += pow(expected[i], 2);
    }
    error = error == 0 ? 0 : sqrt(error / norm);
    printf("\nthe layer\n");
    if (r->on_gpu)
        printf("  time    %.1f us\n  error   %.2e against the reference (bound %.1e)\n",
               microseconds, error, bound);
    else
        printf("  time    %.1f ms in the CPU reference\n", microseconds / 1e3);
    printf("  output  rms %.6g\n", sqrt(norm / (double)count));
    if (!isfinite(norm))
        return mj_fail(
            MOEJIT_ERR_CORRUPT,
            "the reference's output is not finite: the weights or scales hold NaN or infinity");
    if (r->on_gpu && !(error <= bound))
        return mj_fail(MOEJIT_ERR_DRIVER, "the GPU's error of %.2e is over the bound of %.1e",
                       error, bound);
    return MOEJIT_OK;
}

static moejit_status load_block(run *r)
{
    const moejit_block_options options = {sizeof options, {r->layer}, .desc = &r->desc};
    moejit_block_info info = {.struct_size = sizeof info};
    MJ_TRY(moejit_block_load(r->checkpoint, r->context, &options, &r->block));
    MJ_TRY(moejit_block_query(r->block, &info));
    r->plan = info.plan;
    return MOEJIT_OK;
}

static moejit_status compile_only(run *r)
{
    MJ_TRY(moejit_layer_plan(r->context, &r->desc, &r->plan));
    const moejit_status status =
        moejit_compile(&(moejit_compile_args){.struct_size = sizeof(moejit_compile_args),
                                              .plan_count = 1,
                                              .plans = &r->plan,
                                              .tokens = &r->tokens,
                                              .token_count = 1});
    const moejit_context_info info = cli_context_info(r->context);
    if (status == MOEJIT_OK)
        printf("kernels: compiled for %s but not run; their PTX is in %s\n", info.arch,
               info.cache_dir[0] ? mj_escaped(info.cache_dir).text : "memory only");
    else if (status == MOEJIT_ERR_NO_COMPILER || status == MOEJIT_ERR_NOT_CACHED)
        printf("kernels: not compiled: %s\n", moejit_last_error());
    else
        return status;
    return MOEJIT_OK;
}

static bool is_cpu(const char *device)
{
    return device && !strcasecmp(device, "cpu");
}

/* Also takes PyTorch's spellings, "cuda" and "cuda:N". */
static int32_t gpu_number(const char *device)
{
    if (!strcasecmp(device, "cuda"))
        return 0;
    device += strncasecmp(device, "cuda:", 5) ? 0 : 5;
    return (int32_t)mj_min(cli_number("device", device), INT32_MAX - 1);
}

/* With no GPU and no --device, the kernels are still compiled, for an H100. */
static moejit_status choose_device(run *r, const char *device)
{
    moejit_context_options options = cli_context_options();
    if (is_cpu(device)) {
        printf("device: the CPU reference, as asked\n");
        return MOEJIT_OK;
    }
    options.device = device ? MOEJIT_DEVICE(gpu_number(device)) : MOEJIT_CURRENT_DEVICE;
    const moejit_status status = moejit_context_create(&options, &r->context);
    r->on_gpu = status == MOEJIT_OK;
    if (r->on_gpu) {
        printf("device: %s (%s)\n", cli_context_info(r->context).device_name,
               cli_context_info(r->context).arch);
    } else if (status == MOEJIT_ERR_NO_DRIVER && !device) {
        printf("device: the CPU reference, as there is no GPU (%s)\n", moejit_last_error());
        MJ_TRY(cli_open_context(options, "sm_90", NULL, &r->context));
    } else {
        return status;
    }
    return r->on_gpu ? load_block(r) : compile_only(r);
}

static moejit_status run_both(run *r, const char *save)
{
    float *expected, *got;
    MJ_TRY(run_make_input(r));
    MJ_TRY(run_host_block(r, 4ul * r->tokens * r->hidden, &expected));
    MJ_TRY(run_host_block(r, 4ul * r->tokens * r->hidden, &got));
    const double start = mj_seconds();
    MJ_TRY(run_reference(r, expected));
    double microseconds = 1e6 * (mj_seconds() - start);
    if (r->on_gpu)
        MJ_TRY(run_on_gpu(r, got, &microseconds));
    const moejit_tensor saved[] = {
        {r->input, "x", MOEJIT_TYPE_F32, 2, {r->tokens, r->hidden}},
        {r->on_gpu ? got : expected, "y", MOEJIT_TYPE_F32, 2, {r->tokens, r->hidden}}};
    if (save)
        MJ_TRY(mj_safetensors_write_floats(save, saved, MJ_COUNT(saved)));
    MJ_TRY(print_parts(r));
    return print_outcome(r, expected, saved[1].data, microseconds);
}

static moejit_status run_layer(run *r, const char *path, const char *device, uint32_t dtype,
                               const char *config, const char *save)
{
    MJ_TRY(moejit_checkpoint_open(path, &r->checkpoint));
    if (save)
        MJ_TRY(cli_check_output(save, path));
    if (r->layer == CLI_UNSET)
        MJ_TRY(cli_first_layer(r->checkpoint, &r->layer));
    MJ_TRY(cli_layer_desc(r->checkpoint, (mj_share){{r->layer}}, dtype, config, &r->desc));
    r->hidden = cli_checkpoint_info(r->checkpoint).hidden;
    print_block(r);
    MJ_TRY(choose_device(r, device));
    MJ_TRY(run_both(r, save));
    if (r->context) {
        const moejit_context_info used = cli_context_info(r->context);
        printf("\ncompiled %zu (%.1f s), cached %zu, missed %zu, tuned %zu (%.1f s)\n",
               (size_t)used.kernels_compiled, used.compile_seconds, (size_t)used.kernels_cached,
               (size_t)used.kernels_missed, (size_t)used.buckets_tuned, used.tune_seconds);
    }
    return MOEJIT_OK;
}

moejit_status cli_run(int argc, char **argv)
{
    run r = {.layer = CLI_UNSET, .tokens = 16};
    const char *path = NULL, *device = NULL, *dtype = NULL, *config = NULL, *save = NULL;
    const cli_flag flags[] = {
        {"layer", "L", "from 0 (default: the first with experts)", .number = &r.layer},
        {"tokens", "T", "default 16", .number = &r.tokens},
        {"device", "cpu|N", "the CPU reference, or a GPU's number (default: a GPU if there is one)",
         .text = &device},
        {"dtype", "T", "activations: bf16, f16 or f32 (default: the model's)", .text = &dtype},
        {"config", "C", "an explicit config, such as hopper,rows=64", .text = &config},
        {"save", "FILE", "write the input and the output there, as the safetensors x and y",
         .text = &save},
        {0},
    };
    const cli_command command = {"run CHECKPOINT [FLAGS]",
                                 "Takes random tokens through one layer's whole MoE block, and "
                                 "checks it against the C reference.\n"
                                 "CHECKPOINT is a Hugging Face folder or a GGUF file. Times are "
                                 "with the weights warm in the GPU's cache.",
                                 flags, &path};
    cli_parse(&command, argc, argv);
    if (!path || !r.tokens)
        cli_usage_error(path ? "--tokens must be above 0" : "name a checkpoint");
    if (device && !is_cpu(device))
        gpu_number(device);

    const moejit_status status =
        run_layer(&r, path, device, cli_float_type("dtype", dtype), config, save);
    for (size_t i = 0; i < r.host_blocks.size / sizeof(void *); i++)
        free(((void **)r.host_blocks.data)[i]);
    for (size_t i = 0; i < r.device_blocks.size / sizeof(void *); i++)
        moejit_free(r.context, ((void **)r.device_blocks.data)[i]);
    mj_buffer_free(&r.host_blocks);
    mj_buffer_free(&r.device_blocks);
    if (!r.block)
        moejit_plan_destroy(r.plan);
    moejit_block_destroy(r.block);
    moejit_context_destroy(r.context);
    moejit_checkpoint_close(r.checkpoint);
    return status;
}
