/* `moejit bench`: chooses the cells to time, and writes their table and CSV. A cell is one GEMM or
 * layer, in one format, at one token count. */
#include "cli/bench/bench.h"
#include "cli/workers.h"

#include "util/files.h"
#include "util/numbers.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct model {
    const char *name;
    uint32_t experts, top_k, hidden, width;
} models[] = {
    {"qwen3-30b", 128, 8, 2048, 768},        {"mixtral-8x7b", 8, 2, 4096, 14336},
    {"gpt-oss-120b", 128, 4, 2880, 2880},    {"deepseek-v3-tp8", 256, 8, 7168, 256},
    {"llama4-scout-tp8", 16, 1, 5120, 1024}, {"dense", 1, 1},
};

/* The model "dense" has no experts. Its ops are the projections of DeepSeek-V4.1, as NxK. */
static const char dense_ops[] = "1792x5120,4096x1280,8192x1280,16384x1280,32768x1280,5120x2048,"
                                "5120x4096,5120x8192,1152x5120,2304x5120,4608x5120,5120x576,"
                                "5120x1152,5120x2304,25600x6144,5120x15360,1536x5120,512x5120";
static const char dense_formats[] = "fp8-tensor mxfp8-32x32";

#define MOE_MODELS "qwen3-30b|mixtral-8x7b|gpt-oss-120b|deepseek-v3-tp8|llama4-scout-tp8"

enum { MAX_GEMMS = 1024, MAX_TOKEN_COUNTS = 64 };

typedef struct gemm {
    char format[MOEJIT_FORMAT_NAME_SIZE], op[24];
    const char *model;
    moejit_gemm_desc desc;   /* for a layer, its up GEMM */
    moejit_layer_desc layer; /* used only if its `experts` is above 0 */
    uint32_t token_count, tokens[MAX_TOKEN_COUNTS];
    moejit_plan *plan, *generic; /* `generic` computes what a layer's output is checked against */
} gemm;

typedef struct bench {
    cli_shape shape;
    const char *formats, *models, *ops, *token_list, *routing, *csv_path;
    bench_method method;
    bool costs, packing, exact_sums, invariant;
    uint32_t workspace_mib, multiprocessors;
    uint32_t gemm_count;
    gemm gemms[MAX_GEMMS];
    moejit_context *context;
    FILE *csv;
    uint32_t compared; /* cells whose candidates were timed */
    double log_gains, log_losses;
} bench;

static void choose_tokens(const char *list, gemm *g)
{
    char item[64];
    while ((list = mj_next_item(list, ",", item, sizeof item))) {
        if (g->token_count == MAX_TOKEN_COUNTS || !cli_number("tokens", item))
            cli_usage_error("--tokens takes up to %d numbers above 0", MAX_TOKEN_COUNTS);
        g->tokens[g->token_count++] = cli_number("tokens", item);
    }
}

static void shape_projection(const struct model *model, const char *op, cli_shape *shape)
{
    shape->experts = model->experts;
    shape->top_k = model->top_k;
    if (model->hidden) {
        const bool down = cli_choice("op", op, "up|down|layer") == 1;
        shape->n = down ? model->hidden : 2 * model->width;
        shape->k = down ? model->width : model->hidden;
        return;
    }
    char n[24];
    const char *k = mj_next_item(op, "x", n, sizeof n);
    if (!k || *k != 'x')
        cli_usage_error("the ops of the model dense are NxK, such as 4096x1280, not \"%s\"", op);
    shape->n = cli_number("op", n);
    shape->k = cli_number("op", k + 1);
    shape->grouping = shape->grouping ? shape->grouping : "batched";
    shape->op = NULL;
}

static void make_layer(const bench *b, gemm *g)
{
    const cli_shape *s = &b->shape;
    if (b->costs || b->packing || b->method.candidates || s->grouping || s->split_k ||
        s->input_layout || s->rows || s->block_rows)
        cli_usage_error("--op layer arranges its own GEMMs, so it takes no flags of theirs, nor "
                        "--candidates, --costs or --packing");
    g->layer = bench_layer_desc(&g->desc);
    g->layer.batch_invariant = b->invariant;
    g->layer.max_workspace_bytes = (uint64_t)b->workspace_mib << 20;
    g->layer.max_multiprocessors = b->multiprocessors;
}

/* The configs that a cell ran: a GEMM's, or those of a layer's GEMMs. */
static moejit_status write_configs(moejit_plan *plan, uint32_t tokens, char *text, size_t size)
{
    moejit_bucket_info bucket = {.struct_size = sizeof bucket};
    moejit_part_info part = {.struct_size = sizeof part};
    for (uint32_t i = 0; moejit_plan_part(plan, i, &part) == MOEJIT_OK && part.name; i++) {
        const uint32_t chunk = mj_next_chunk(plan, tokens);
        MJ_TRY(moejit_plan_query(part.plan, chunk, &bucket));
        if (chunk >= part.first_tokens && chunk <= part.last_tokens && strchr(bucket.config, ','))
            mj_append(text, size, "%s%s", text[0] ? ";" : "", bucket.config);
    }
    if (!bucket.config[0]) {
        MJ_TRY(moejit_plan_query(plan, tokens, &bucket));
        mj_append(text, size, "%s", bucket.config);
    }
    return MOEJIT_OK;
}

/* A NULL model stands for a shape that the user gave. */
static moejit_status add_gemms(bench *b, const char *format, const struct model *model)
{
    const bool dense = model && !model->hidden;
    char op[sizeof b->gemms->op];
    const char *usual = dense ? dense_ops : model ? "up,down" : "up";
    for (const char *ops = b->ops ? b->ops : usual;
         (ops = mj_next_item(ops, ",", op, sizeof op));) {
        cli_shape shape = b->shape;
        shape.format = format;
        shape.op = strcmp(op, "layer") != 0 ? op : NULL;
        shape.fast_accumulation |= !strcmp(format, "fp8-row") && !b->exact_sums;
        if (model)
            shape_projection(model, op, &shape);
        if (b->gemm_count == MAX_GEMMS)
            cli_usage_error("that is over %d GEMMs", MAX_GEMMS);
        gemm *g = &b->gemms[b->gemm_count++];
        g->model = model ? model->name : "custom";
        mj_append(g->format, sizeof g->format, "%s%s%s", format, shape.dtype ? "/" : "",
                  shape.dtype ? shape.dtype : "");
        if (shape.compute_type)
            mj_append(g->format, sizeof g->format, "/%s", shape.compute_type);
        mj_append(g->op, sizeof g->op, "%s", op);
        choose_tokens(b->token_list ? b->token_list
                      : dense       ? "1,16,128,1024,4096"
                                    : "1,16,128,1024,8192",
                      g);
        MJ_TRY(cli_shape_desc(&shape, &g->desc));
        if (!strcmp(op, "layer"))
            make_layer(b, g);
        else if (b->invariant || b->workspace_mib || b->multiprocessors)
            cli_usage_error(
                "--batch-invariant, --workspace and --multiprocessors go with --op layer");
    }
    return MOEJIT_OK;
}

static moejit_status choose_cells(bench *b)
{
    char format[MOEJIT_FORMAT_NAME_SIZE], item[64];
    const bool own = b->shape.experts || b->shape.n || b->shape.k || b->shape.top_k;
    if (own && b->models)
        cli_usage_error("give --model or a shape of your own, not both");
    for (const char *formats = b->formats;
         (formats = mj_next_item(formats, ",", format, sizeof format));) {
        if (own)
            MJ_TRY(add_gemms(b, format, NULL));
        const char *usual = mj_is_listed(format, dense_formats) ? "dense" : MOE_MODELS;
        for (const char *rest = b->models ? b->models : usual;
             !own && (rest = mj_next_item(rest, ",|", item, sizeof item));)
            MJ_TRY(add_gemms(b, format, &models[cli_choice("model", item, MOE_MODELS "|dense")]));
    }
    if (!b->gemm_count || !b->gemms->token_count)
        cli_usage_error("a list is empty, so there is nothing to time");
    return MOEJIT_OK;
}

static moejit_status write_row(const bench *b, const gemm *g, const bench_cell *cell,
                               const char *configs)
{
    fprintf(b->csv, "%s,%s,%s,%u,%.2f,%.1e,\"%s\"", g->format, g->model, g->op, b->method.tokens,
            cell->microseconds, cell->error, configs);
    if (b->method.candidates)
        fprintf(b->csv, ",%.2f,%.2f", cell->default_microseconds, cell->best_microseconds);
    if (fputc('\n', b->csv) == EOF || fflush(b->csv) || ferror(b->csv))
        return mj_io_error("write", b->csv_path);
    return MOEJIT_OK;
}

static moejit_status time_cell(bench *b, const gemm *g, uint32_t tokens)
{
    bench_cell cell;
    char configs[2 * MOEJIT_CONFIG_SIZE] = "";
    if ((uint64_t)tokens * g->desc.top_k > MOEJIT_MAX_ROUTES)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "%u tokens times top-%u is over %d routes", tokens,
                       g->desc.top_k, MOEJIT_MAX_ROUTES);
    b->method.tokens = tokens;
    const moejit_status status =
        g->layer.experts ? bench_time_layer(g->plan, g->generic, &g->layer, b->method, &cell)
                         : bench_time_cell(b->context, g->plan, &g->desc, b->method, &cell);
    if (status != MOEJIT_OK)
        return mj_fail(status, "%s %s %s at %u tokens: %s", g->format, g->model, g->op, tokens,
                       moejit_last_error());
    MJ_TRY(write_configs(g->plan, tokens, configs, sizeof configs));

    const double flop = (g->layer.experts ? 3.0 : 2.0) * tokens * g->desc.top_k *
                        g->desc.weights.n * (double)mj_or(g->desc.rows, g->desc.weights.k);
    printf("%-12s %-17s %-10s %6u %9.2f %6.0f %7.1f %8.1e  %s\n", g->format, g->model, g->op,
           tokens, cell.microseconds, cell.weight_bytes / cell.microseconds / 1e3,
           flop / cell.microseconds / 1e6, cell.error, configs);
    if (b->method.candidates) {
        b->compared++;
        b->log_gains += log(cell.default_microseconds / cell.microseconds);
        b->log_losses += log(cell.microseconds / cell.best_microseconds);
    }
    return b->csv ? write_row(b, g, &cell, configs) : MOEJIT_OK;
}

static moejit_status find_needs(bench *b, mj_buffer *needs)
{
    const bool tunes = b->context->mode == MOEJIT_MODE_TUNE;
    const mj_coverage coverage = b->method.candidates ? MJ_TO_TUNE_AFRESH
                                 : tunes              ? MJ_TO_TUNE
                                                      : MJ_TO_SERVE;
    for (gemm *g = b->gemms; g < b->gemms + b->gemm_count; g++) {
        for (uint32_t t = 0; t < g->token_count; t++)
            MJ_TRY(mj_add_needs(g->plan, g->tokens[t], coverage, needs));
        if (g->generic)
            MJ_TRY(mj_add_needs(g->generic, 1, MJ_TO_SERVE, needs));
    }
    return MOEJIT_OK;
}

/* Compiles every cell's kernels on all cores. A failure is ignored here, because the cell then
 * compiles the kernel itself, and reports the error. */
static moejit_status compile_ahead(bench *b)
{
    mj_buffer buffer = {0};
    const moejit_status status = find_needs(b, &buffer);
    mj_need *needs = (mj_need *)buffer.data;
    size_t missing = 0;
    for (size_t i = 0; i < buffer.size / sizeof *needs; i++)
        if (!cli_is_on_disk(&b->context->jit, &needs[i]))
            needs[missing++] = needs[i];
    if (missing && cli_context_info(b->context).cache_dir[0])
        cli_compile_to_disk(b->context, needs, missing);
    mj_buffer_free(&buffer);
    return status;
}

static moejit_status time_cells(bench *b)
{
    for (gemm *g = b->gemms; g < b->gemms + b->gemm_count; g++) {
        MJ_TRY(g->layer.experts ? moejit_layer_plan(b->context, &g->layer, &g->plan)
                                : moejit_gemm_plan(b->context, &g->desc, &g->plan));
        if (g->layer.experts)
            MJ_TRY(bench_generic_layer(b->context, g->layer, &g->generic));
    }
    if (b->csv_path) {
        b->csv = fopen(b->csv_path, "we");
        if (!b->csv)
            return mj_io_error("write", b->csv_path);
        fprintf(b->csv, "format,model,op,tokens,us,error,config%s\n",
                b->method.candidates ? ",default_us,best_us" : "");
    }
    MJ_TRY(compile_ahead(b));

    printf("%-12s %-17s %-10s %6s %9s %6s %7s %8s  %s\n", "format", "model", "op", "tokens", "us",
           "GB/s", "TFLOP/s", "error", "config");
    for (const gemm *g = b->gemms; g < b->gemms + b->gemm_count; g++)
        for (uint32_t t = 0; t < g->token_count; t++)
            MJ_TRY(time_cell(b, g, g->tokens[t]));
    if (b->compared)
        printf(
            "As geometric means, the defaults take %.3f times as long as these configs, and these "
            "%.3f times as long as the best candidates.\n",
            exp(b->log_gains / b->compared), exp(b->log_losses / b->compared));
    return MOEJIT_OK;
}

static moejit_status run_bench(bench *b)
{
    MJ_TRY(choose_cells(b));
    if (b->csv_path)
        MJ_TRY(cli_check_output(b->csv_path, NULL));
    MJ_TRY(cli_open_context(cli_context_options(), NULL, NULL, &b->context));
    /* Creates the CUDA context before any timing. */
    MJ_TRY(moejit_copy(b->context, NULL, NULL, 0));
    printf("%s (%s)\n", cli_context_info(b->context).device_name,
           cli_context_info(b->context).arch);
    if (!b->costs && !b->packing)
        return time_cells(b);
    for (const gemm *g = b->gemms; g < b->gemms + b->gemm_count; g++) {
        printf("%s %s %s\n", g->format, g->model, g->op);
        if (b->costs)
            MJ_TRY(bench_costs(&g->desc, g->tokens, g->token_count));
        if (b->packing)
            MJ_TRY(bench_packing(b->context, g->desc.weights.n, g->desc.weights.k));
    }
    return MOEJIT_OK;
}

moejit_status cli_bench(int argc, char **argv)
{
    static bench b = {.formats = "int4-g128", .routing = "uniform"};
    const cli_flag flags[] = {
        {"format", "F,...", "default int4-g128", .text = &b.formats},
        {"model", "M,...", MOE_MODELS " (the default), or dense", .text = &b.models},
        {"op", "O,...", "up, down or layer (default for models: up,down); NxK for dense",
         .text = &b.ops},
        {"tokens", "T,...", "default 1,16,128,1024,8192, and for dense up to 4096",
         .text = &b.token_list},
        {"routing", "R", "uniform (the default) or zipf; tuning is on uniform either way",
         .text = &b.routing},
        {"candidates", NULL, "also time the default, and all else that tuning tries",
         .on = &b.method.candidates},
        {"launches", "L", "the fewest in a graph (default 4); many keep a GPU at its power limit",
         .number = &b.method.launches},
        {"exact-sums", NULL, "time fp8-row without fast accumulation, which its peers use",
         .on = &b.exact_sums},
        {"batch-invariant", NULL, "for a layer", .on = &b.invariant},
        {"workspace", "MIB", "for a layer: the most that it may use", .number = &b.workspace_mib},
        {"multiprocessors", "M", "for a layer: the most that it may use",
         .number = &b.multiprocessors},
        {"csv", "FILE", "also write the rows there", .text = &b.csv_path},
        {"costs", NULL, "instead, measure compiling, tuning, a warm start and a call's host time",
         .on = &b.costs},
        {"packing", NULL, "instead, measure how fast experts pack", .on = &b.packing},
        CLI_SHAPE_FLAGS(b.shape),
        {0},
    };
    const cli_command command = {"bench [FLAGS]",
                                 "Times grouped GEMMs or layers with their weights cold, after "
                                 "tuning them and checking their "
                                 "output.\n"
                                 "With --experts, --n and --k it times that shape instead of the "
                                 "models; a layer's is that of its up.",
                                 flags};
    cli_parse(&command, argc, argv);
    b.method.zipf = cli_choice("routing", b.routing, "uniform|zipf") == 1;
    if ((b.csv_path || b.method.zipf || b.method.candidates) && (b.costs || b.packing))
        cli_usage_error("--csv, --routing and --candidates go with neither --costs nor --packing");
    if (b.method.launches > BENCH_MOST_LAUNCHES)
        cli_usage_error("--launches is at most %d", BENCH_MOST_LAUNCHES);
    if (b.method.candidates && b.shape.config)
        cli_usage_error("--config leaves no --candidates to time");

    const moejit_status status = run_bench(&b);
    if (b.csv)
        fclose(b.csv);
    for (uint32_t i = 0; i < b.gemm_count; i++) {
        moejit_plan_destroy(b.gemms[i].plan);
        moejit_plan_destroy(b.gemms[i].generic);
    }
    moejit_context_destroy(b.context);
    return status;
}
