#include "run.h"

#include "formats/format.h"
#include "formats/random.h"
#include "ops/routing.h"
#include "util/numbers.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

moejit_status run_host_block(run *r, uint64_t bytes, void **block)
{
    *block = calloc(bytes + 1, 1);
    mj_buffer_append(&r->host_blocks, block, sizeof *block);
    return *block ? MOEJIT_OK
                  : mj_fail(MOEJIT_ERR_NO_MEMORY, "cannot allocate %zu bytes on the host",
                            (size_t)bytes);
}

static moejit_status print_kernels(const run *r, moejit_plan *plan)
{
    static const char *const states[] = {"not compiled", "compiled", "cached"};
    static const char *const choices[] = {"default", "explicit", "stored winner", "tuned now"};
    moejit_bucket_info bucket = {.struct_size = sizeof bucket};
    if (!plan)
        return MOEJIT_OK;
    MJ_TRY(moejit_plan_query(plan, r->tokens, &bucket));
    if (plan != r->plans[r->layer.count])
        printf("  config  %s (%s)\n", bucket.config, choices[bucket.choice]);
    for (uint32_t i = 0; i < bucket.kernel_count; i++) {
        moejit_kernel_info kernel = {.struct_size = sizeof kernel};
        MJ_TRY(moejit_plan_kernel(plan, r->tokens, i, &kernel));
        printf("  kernel  %s (%s)\n", kernel.name, states[kernel.state]);
        if (kernel.state != MOEJIT_KERNEL_UNSEEN && cli_context_info(r->context).cache_dir[0])
            printf("  PTX     moejit dump --key %s\n", kernel.key);
    }
    return MOEJIT_OK;
}

static moejit_status route_tokens(run *r)
{
    const moejit_sort_desc desc = cli_sort_desc(&r->layer.projections[0].desc);
    const uint64_t rows = (uint64_t)r->tokens * desc.top_k;
    uint64_t seed = 2;
    if (rows > MOEJIT_MAX_ROUTES)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "%u tokens times top-%u is over %d routes",
                       r->tokens, desc.top_k, MOEJIT_MAX_ROUTES);
    r->sorted_bytes = moejit_sorted_bytes(desc.experts, desc.top_k, r->tokens);
    MJ_TRY(run_host_block(r, 4 * rows, (void **)&r->ids));
    MJ_TRY(run_host_block(r, 4 * rows, (void **)&r->router_weights));
    MJ_TRY(run_host_block(r, r->sorted_bytes, &r->sorted));
    mj_random_routing(r->ids, r->tokens, desc.experts, desc.top_k);
    for (uint64_t i = 0; i < rows; i++)
        r->router_weights[i] = (float)(mj_uniform(&seed, 0.5, 1.5) / desc.top_k);
    MJ_TRY(moejit_reference_sort(&desc, &(moejit_sort_args){.struct_size = sizeof(moejit_sort_args),
                                                            .tokens = r->tokens,
                                                            .ids = r->ids,
                                                            .sorted = r->sorted,
                                                            .sorted_bytes = r->sorted_bytes}));
    double microseconds = 0;
    if (r->on_gpu)
        MJ_TRY(run_sort_on_gpu(r, &microseconds));
    printf("\nsort: %zu routes, drawn at random\n", (size_t)rows);
    MJ_TRY(print_kernels(r, r->plans[r->layer.count]));
    if (r->on_gpu)
        printf("  time    %.1f us\n", microseconds);
    return MOEJIT_OK;
}

/* One expert at a time, so that the host holds one expert's weights. The output is f32. */
static moejit_status run_reference(run *r, const struct cli_projection *p, moejit_gemm_args args)
{
    const int32_t *starts = r->sorted;
    const uint64_t bias_stride = (uint64_t)p->desc.weights.n * mj_type_bytes(p->desc.bias_type);
    moejit_load_args load = {.struct_size = sizeof load,
                             .layer = r->layer_index,
                             .projection = p->which,
                             .expert_count = 1,
                             .packed_bytes = moejit_matrix_bytes(&p->desc.weights)};
    moejit_gemm_desc desc = p->desc;
    desc.experts = 1;
    desc.grouping = MOEJIT_GROUPING_LISTS;
    desc.output_type = MOEJIT_TYPE_F32;
    MJ_TRY(run_host_block(r, load.packed_bytes, &load.packed));
    args.weights = load.packed;
    args.routes = starts + p->desc.experts + 1;
    for (uint32_t e = 0; e < p->desc.experts; e++) {
        const int32_t count = starts[e + 1] - starts[e];
        moejit_gemm_args own = args;
        own.offsets = &starts[e];
        own.counts = &count;
        own.bias = args.bias ? (const char *)args.bias + e * bias_stride : NULL;
        load.first_expert = e;
        if (count) {
            MJ_TRY(moejit_checkpoint_load(r->checkpoint, &load));
            MJ_TRY(moejit_reference_gemm(&desc, &own));
        }
        cli_progress(NULL, "the CPU reference: expert", e + 1, p->desc.experts);
    }
    return MOEJIT_OK;
}

static moejit_status print_outcome(const run *r, const moejit_gemm_desc *d, const float *expected,
                                   const void *got, double microseconds)
{
    const uint64_t count = (uint64_t)r->tokens * d->top_k * d->weights.n;
    const double bound = mj_error_bound(d->input_type, d->input_type);
    double error = 0, norm = 0;
    for (uint64_t i = 0; i < count; i++) {
        const double difference = mj_load_number(got, d->input_type, i) - expected[i];
        error += difference * difference;
        norm += (double)expected[i] * expected[i];
    }
    error = error == 0 ? 0 : sqrt(error / norm);
    if (r->on_gpu)
        printf("  time    %.1f us\n  error   %.2e against the reference (bound %.0e)\n",
               microseconds, error, bound);
    else
        printf("  time    %.1f ms in the CPU reference\n", microseconds / 1e3);
    printf("  output  rms %.6g\n", sqrt(norm / (double)count));
    if (!isfinite(norm))
        return mj_fail(
            MOEJIT_ERR_CORRUPT,
            "the reference's output is not finite: the weights or scales hold NaN or infinity");
    if (r->on_gpu && !(error <= bound))
        return mj_fail(MOEJIT_ERR_DRIVER, "the GPU's error of %.2e is over the bound of %.0e",
                       error, bound);
    return MOEJIT_OK;
}

/* `output` gets the result in the activations' type. */
static moejit_status run_projection(run *r, uint32_t index, const void *input, void **output)
{
    const struct cli_projection *p = &r->layer.projections[index];
    const moejit_gemm_desc *d = &p->desc;
    const uint64_t count = (uint64_t)r->tokens * d->top_k * d->weights.n;
    const uint64_t bias_bytes = (uint64_t)d->experts * d->weights.n * mj_type_bytes(d->bias_type);
    moejit_gemm_args args = {.struct_size = sizeof args,
                             .tokens = r->tokens,
                             .input = input,
                             .router_weights = d->router_weights ? r->router_weights : NULL};
    MJ_TRY(run_host_block(r, 4 * count, &args.output));
    MJ_TRY(run_host_block(r, 4 * count, output));
    if (p->bias.data) { /* a file's tensors may be unaligned */
        MJ_TRY(run_host_block(r, bias_bytes, (void **)&args.bias));
        memcpy((void *)args.bias, p->bias.data, bias_bytes);
    }

    const double start = mj_seconds();
    MJ_TRY(run_reference(r, p, args));
    double microseconds = 1e6 * (mj_seconds() - start);
    if (r->on_gpu)
        MJ_TRY(run_gemm_on_gpu(r, index, &args, *output, &microseconds));
    else
        MJ_TRY(moejit_convert(*output, d->input_type, args.output, MOEJIT_TYPE_F32, count));
    printf("\n%s: %s, %u x %u, on %s\n", p->name, mj_format_name(&d->weights.format).text,
           d->weights.n, d->weights.k, moejit_type_name(d->input_type));
    MJ_TRY(print_kernels(r, r->plans[index]));
    return print_outcome(r, d, args.output, *output, microseconds);
}

/* SwiGLU on the host, so that the down GEMM gets input like a real layer's. */
static moejit_status activate(run *r, void *const outputs[2], void **hidden)
{
    const moejit_checkpoint_info info = cli_checkpoint_info(r->checkpoint);
    const uint32_t type = r->layer.projections[0].desc.input_type;
    const uint64_t width = info.intermediate, count = (uint64_t)r->tokens * info.top_k * width;
    const bool apart = r->layer.count == 3;
    MJ_TRY(run_host_block(r, 4 * count, hidden));
    for (uint64_t i = 0; i < count; i++) {
        const uint64_t at = apart              ? i
                            : info.interleaved ? 2 * i
                                               : i / width * 2 * width + i % width;
        const double gate = mj_load_number(outputs[0], type, at);
        const double up = mj_load_number(outputs[apart], type,
                                         at + (apart              ? 0
                                               : info.interleaved ? 1
                                                                  : width));
        mj_store_number(*hidden, type, i, gate / (1 + exp(-gate)) * up);
    }
    return MOEJIT_OK;
}

static moejit_status make_plans(run *r)
{
    const moejit_sort_desc sort = cli_sort_desc(&r->layer.projections[0].desc);
    for (uint32_t i = 0; i < r->layer.count; i++)
        MJ_TRY(moejit_gemm_plan(r->context, &r->layer.projections[i].desc, &r->plans[i]));
    MJ_TRY(moejit_sort_plan(r->context, &sort, &r->plans[r->layer.count]));
    if (r->on_gpu)
        return MOEJIT_OK;
    const moejit_status status =
        moejit_compile(&(moejit_compile_args){.struct_size = sizeof(moejit_compile_args),
                                              .plan_count = r->layer.count + 1,
                                              .plans = r->plans,
                                              .tokens = &r->tokens,
                                              .token_count = 1});
    const moejit_context_info info = cli_context_info(r->context);
    if (status == MOEJIT_OK)
        printf("kernels: compiled for %s but not run; their PTX is in %s\n", info.arch,
               info.cache_dir[0] ? info.cache_dir : "memory only");
    else if (status == MOEJIT_ERR_NO_COMPILER || status == MOEJIT_ERR_NOT_CACHED)
        printf("kernels: not compiled: %s\n", moejit_last_error());
    else
        return status;
    return MOEJIT_OK;
}

/* With no GPU and no --device, the kernels are still compiled, for an H100. */
static moejit_status choose_device(run *r, const char *device)
{
    moejit_context_options options = cli_context_options();
    if (device && !strcmp(device, "cpu")) {
        printf("device: the CPU reference, as asked\n");
        return MOEJIT_OK;
    }
    options.device =
        device ? MOEJIT_DEVICE((int32_t)mj_min(cli_number("device", device), INT32_MAX - 1))
               : MOEJIT_CURRENT_DEVICE;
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
    return make_plans(r);
}

static moejit_status run_layer(run *r, const char *path, const char *device, uint32_t dtype,
                               const char *config)
{
    MJ_TRY(moejit_checkpoint_open(path, &r->checkpoint));
    if (r->layer_index == CLI_UNSET)
        MJ_TRY(cli_first_layer(r->checkpoint, &r->layer_index));
    MJ_TRY(cli_layer_of(r->checkpoint, r->layer_index, dtype, &r->layer));
    for (uint32_t i = 0; i < r->layer.count; i++)
        r->layer.projections[i].desc.config = config;
    const moejit_checkpoint_info info = cli_checkpoint_info(r->checkpoint);
    printf("%s, layer %u of %u: %u experts, top-%u, hidden size %u, width %u; %u tokens\n",
           info.architecture, r->layer_index, info.layers, info.experts, info.top_k, info.hidden,
           info.intermediate, r->tokens);
    MJ_TRY(choose_device(r, device));
    MJ_TRY(route_tokens(r));

    void *input, *hidden, *outputs[3] = {0};
    uint64_t seed = 1;
    MJ_TRY(run_host_block(r, 4ul * r->tokens * info.hidden, &input));
    mj_random_numbers(input, r->layer.projections[0].desc.input_type,
                      (size_t)r->tokens * info.hidden, &seed);
    for (uint32_t i = 0; i + 1 < r->layer.count; i++)
        MJ_TRY(run_projection(r, i, input, &outputs[i]));
    MJ_TRY(activate(r, outputs, &hidden));
    MJ_TRY(run_projection(r, r->layer.count - 1, hidden, &outputs[2]));
    if (r->context) {
        const moejit_context_info used = cli_context_info(r->context);
        printf("\ncompiled %zu (%.1f s), cached %zu, tuned %zu (%.1f s)\n",
               (size_t)used.kernels_compiled, used.compile_seconds, (size_t)used.kernels_cached,
               (size_t)used.buckets_tuned, used.tune_seconds);
    }
    return MOEJIT_OK;
}

moejit_status cli_run(int argc, char **argv)
{
    run r = {.layer_index = CLI_UNSET, .tokens = 16};
    const char *path = NULL, *device = NULL, *dtype = NULL, *config = NULL;
    const cli_flag flags[] = {
        {"layer", "L", "from 0 (default: the first with experts)", .number = &r.layer_index},
        {"tokens", "T", "default 16", .number = &r.tokens},
        {"device", "cpu|N", "the CPU reference, or a GPU's number (default: a GPU if there is one)",
         .text = &device},
        {"dtype", "T", "activations: bf16, f16 or f32 (default: the model's)", .text = &dtype},
        {"config", "C", "an explicit config, such as hopper,rows=64", .text = &config},
        {0},
    };
    const cli_command command = {"run CHECKPOINT [FLAGS]",
                                 "Takes random tokens through the expert GEMMs of one layer, and "
                                 "checks them against the C reference.\n"
                                 "CHECKPOINT is a Hugging Face folder or a GGUF file. Times are "
                                 "with the weights warm in the GPU's cache.",
                                 flags, &path};
    cli_parse(&command, argc, argv);
    if (!path || !r.tokens)
        cli_usage_error(path ? "--tokens must be above 0" : "name a checkpoint");
    if (device && strcmp(device, "cpu") != 0)
        cli_number("device", device);

    const moejit_status status =
        run_layer(&r, path, device, cli_float_type("dtype", dtype), config);
    for (size_t i = 0; i < r.host_blocks.size / sizeof(void *); i++)
        free(((void **)r.host_blocks.data)[i]);
    for (size_t i = 0; i < r.device_blocks.size / sizeof(void *); i++)
        moejit_free(r.context, ((void **)r.device_blocks.data)[i]);
    mj_buffer_free(&r.host_blocks);
    mj_buffer_free(&r.device_blocks);
    for (size_t i = 0; i < MJ_COUNT(r.plans); i++)
        moejit_plan_destroy(r.plans[i]);
    moejit_context_destroy(r.context);
    moejit_checkpoint_close(r.checkpoint);
    return status;
}
