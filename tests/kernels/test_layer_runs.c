/* How a layer fits into a host: graphs, streams, dependent launch and batch invariance. */
#include "plan/plan.h"
#include "support/layer_case.h"
#include "support/shorthand.h"
#include "tune/timing.h"

#include <unistd.h>

#define BIASES .routed = {.up.bias_type = BF16, .down.bias_type = BF16}

#define LATENT .options.latent.norm_epsilon = 1e-5f, .shared_width = 64, .latent = 64

/* Layers that sort, and ones that don't. */
static const layer_case both[] = {
    {"sorted", "int4-g64", 4, 2, 70, 128, 64, {BIASES, .router = {MOEJIT_SCORING_SOFTMAX}}},
    {"unsorted", "int4-g64", 16, 2, 2, 128, 64, {BIASES}},
    {"a fused router",
     "int4-g64",
     16,
     2,
     2,
     128,
     64,
     {BIASES, .router = {MOEJIT_SCORING_SOFTMAX},
      .router_linear.weights.layout = MOEJIT_LAYOUT_ROW_MAJOR},
     .router_format = "bf16"},
    {"latent, sorted", "int4-g64", 4, 2, 9, 128, 64, LATENT},
    {"latent, unsorted", "int4-g64", 16, 2, 2, 128, 64, LATENT},
};

static moejit_status enqueue(void *argument, size_t index, mj_stream stream)
{
    layer_data *data = argument;
    (void)index;
    data->device.stream = stream;
    return moejit_layer(data->plan, &data->device);
}

static void a_graph_replays_on_new_tokens_and_routing(void **state)
{
    layer_case changed = *(const layer_case *)*state;
    layer_data before, after;
    mj_graph_exec graph;
    mj_timer timer;
    changed.seed++;
    make_layer(*state, &before);
    make_layer(&changed, &after);
    assert_ok(moejit_plan_warm(before.plan, changed.tokens, NULL));
    const uint64_t compiled = info_of(gpu).kernels_compiled;
    assert_ok(mj_timer_open(&timer, &gpu->device));
    assert_ok(mj_timer_capture(&timer, enqueue, &before, 1, &graph));
    assert_int_equal(info_of(gpu).kernels_compiled, compiled);
    for (int replay = 0; replay < 2; replay++) {
        assert_ok(MJ_CU(gpu->device.cu, cuGraphLaunch, graph, timer.stream));
        assert_ok(MJ_CU(gpu->device.cu, cuStreamSynchronize, timer.stream));
        check_layer(replay ? &after : &before, before.device.output);
        for (size_t i = 0; i < after.buffer_count; i++)
            assert_ok(moejit_copy(gpu, before.buffers[i].device, after.buffers[i].host,
                                  after.buffers[i].bytes));
    }
    mj_timer_discard(&timer, graph);
    mj_timer_close(&timer);
    free_layer(&before);
    free_layer(&after);
}

/* The bad argument belongs to down, so every launch before it has had its chance to run. */
static void a_refused_run_enqueues_nothing(void **state)
{
    layer_data data;
    make_layer(*state, &data);
    poison_layer(&data, &data.device);
    data.device.routed.down.expert_stride = 1;
    assert_refused(moejit_layer(data.plan, &data.device), MOEJIT_ERR_INVALID,
                   "routed.down: expert_stride");
    uint8_t *workspace = must_alloc(data.device.workspace_bytes);
    from_device(workspace, data.device.workspace, data.device.workspace_bytes);
    for (size_t i = 0; i < data.device.workspace_bytes; i++)
        assert_int_equal(workspace[i], 0xff);
    free(workspace);
    free_layer(&data);
}

/* Each stream has its own output and workspace. The alarm ends a deadlock. */
static void share_a_plan(layer_case c, uint32_t multiprocessors)
{
    moejit_layer_args args[2];
    mj_timer timers[2];
    layer_data data;
    c.options.max_multiprocessors = multiprocessors;
    make_layer(&c, &data);
    assert_ok(moejit_plan_warm(data.plan, c.tokens, NULL));
    for (int i = 0; i < 2; i++) {
        assert_ok(mj_timer_open(&timers[i], &gpu->device));
        args[i] = data.device;
        args[i].output = to_device(NULL, data.output_bytes, 16);
        args[i].workspace = to_device(NULL, args[i].workspace_bytes, 16);
        args[i].stream = timers[i].stream;
    }
    alarm(60);
    for (int run = 0; run < (on_fake ? 2 : 2000); run++)
        assert_ok(moejit_layer(data.plan, &args[run % 2]));
    for (int i = 0; i < 2; i++) {
        assert_ok(MJ_CU(gpu->device.cu, cuStreamSynchronize, timers[i].stream));
        check_layer(&data, args[i].output);
        mj_timer_close(&timers[i]);
    }
    alarm(0);
    free_layer(&data);
}

static void two_streams_share_a_plan(void **state)
{
    layer_case c = *(const layer_case *)*state;
    c.hidden = on_fake ? c.hidden : 4096; /* so that CTAs queue for the SMs */
    share_a_plan(c, 0);
    share_a_plan(c, 2);
}

#define ROWS .weights.layout = MOEJIT_LAYOUT_ROW_MAJOR
#define BY_BLOCKS                                                                                  \
    ROWS, .weight_scaling = {MOEJIT_RECIPE_128X128}, .input_type = E4M3,                           \
        .input_recipe = MOEJIT_RECIPE_1X128

/* Each has enough waves of tiles that down starts on its first experts while up still runs. */
static const layer_case overlapping[] = {
    {"hopper", "int4-g64", 140, 4, 500, 512, 128, .invalid_ids = true,
     .config = "hopper,rows=16,consumers=1,blocks=1,depth=2,stages=3"},
    {"hopper, with tiles that fit the pipeline", "int4-g64", 140, 4, 500, 128, 128,
     .config = "hopper,rows=32,consumers=1,blocks=1"},
    {"hopper, in clusters",
     "bf16",
     140,
     4,
     500,
     512,
     128,
     {.routed = {.up = {ROWS}, .down = {ROWS}}},
     .config = "hopper,rows=16,consumers=2,share=2,stages=3"},
    {"skinny", "int4-g64", 140, 4, 100, 512, 128, .invalid_ids = true,
     .config = "skinny,split=4,blocks=2"},
    {"FP8 that up quantizes",
     "e4m3",
     280,
     4,
     500,
     512,
     128,
     {.routed = {.up = {BY_BLOCKS}, .down = {BY_BLOCKS}}},
     .config = "hopper,rows=16,consumers=2,depth=1,stages=3"},
};

static bool hands_over(moejit_plan *layer, uint32_t tokens)
{
    for (const mj_plan_part *p = layer->parts; p < layer->parts + layer->part_count; p++) {
        const mj_candidate *candidate;
        if (strcmp(p->name, "routed.up") != 0 || tokens < p->first || tokens > p->last)
            continue;
        assert_ok(mj_plan_candidate(p->plan, tokens, NULL, &candidate));
        return candidate->steps[candidate->main].grid.hands_over;
    }
    return false;
}

/* A row that down read too early would be the poison's NaN. */
static void down_reads_only_rows_that_up_has_written(void **state)
{
    layer_data data;
    if (on_fake || !gpu->jit.target.has_wgmma)
        skip();
    make_layer(*state, &data);
    assert_true(hands_over(data.plan, data.c->tokens));
    char *again = must_alloc(data.output_bytes);
    for (int run = 0; run < 200; run++) {
        poison_layer(&data, &data.device);
        assert_ok(moejit_layer(data.plan, &data.device));
        if (run == 0)
            check_layer(&data, data.device.output);
        from_device(again, data.device.output, data.output_bytes);
        assert_memory_equal(again, data.output, data.output_bytes);
    }
    free(again);
    free_layer(&data);
}

typedef struct late_copies {
    size_t count;
    buffer buffers[MJ_COUNT(((layer_data *)0)->buffers)];
} late_copies;

static const char late_producer[] =
    "struct Copies { size_t count; struct { char *from, *to; size_t bytes; } buffers[32]; };\n"
    "extern \"C\" __global__ void MJ_KERNEL(Copies c) {\n"
    "    asm volatile(\"griddepcontrol.launch_dependents;\");\n"
    "    for (const long long start = clock64(); clock64() - start < 400000;) {} // over 100 us\n"
    "    for (size_t b = 0; b < c.count; b++)\n"
    "        for (size_t i = threadIdx.x; i < c.buffers[b].bytes; i += blockDim.x)\n"
    "            c.buffers[b].to[i] = c.buffers[b].from[i];\n"
    "}\n";

static mj_kernel *compile_producer(moejit_context **context)
{
    mj_kernel *kernel;
    assert_ok(moejit_context_create(
        &(moejit_context_options){.struct_size = sizeof(moejit_context_options), .cache_dir = ""},
        context));
    mj_jit *jit = &(*context)->jit;
    jit->templates.files[jit->templates.count++] = (mj_template){"late.cu", late_producer};
    assert_ok(mj_jit_get(jit, &(mj_request){&(mj_spec){"late.cu", "late", 1024}, &kernel}, 1));
    assert_ok(mj_jit_load(jit, kernel));
    return kernel;
}

/* The host's kernel triggers PDL early, and only later writes all that the layer reads. */
static void a_dependent_launch_waits_for_its_producer(void **state)
{
    layer_case c = *(const layer_case *)*state;
    moejit_context *context;
    layer_data data;
    mj_timer timer;
    if (on_fake || gpu->jit.target.sm < 90)
        skip();
    c.options.dependent_launch = 1;
    make_layer(&c, &data);
    const mj_kernel *producer = compile_producer(&context);
    late_copies copies = {data.buffer_count};
    for (size_t i = 0; i < copies.count; i++) {
        copies.buffers[i] = data.buffers[i];
        copies.buffers[i].host = to_device(data.buffers[i].host, data.buffers[i].bytes, 16);
    }
    assert_ok(moejit_plan_warm(data.plan, c.tokens, NULL));
    assert_ok(mj_timer_open(&timer, &gpu->device));
    for (int run = 0; run < 10; run++) {
        for (const buffer *b = copies.buffers; b < copies.buffers + copies.count; b++)
            assert_ok(mj_fill(&gpu->device, b->device, 0xff, b->bytes, NULL));
        poison_layer(&data, &data.device);
        assert_ok(mj_launch(&gpu->device, producer, 1, &copies, timer.stream));
        assert_ok(enqueue(&data, 0, timer.stream));
        assert_ok(MJ_CU(gpu->device.cu, cuStreamSynchronize, timer.stream));
        check_layer(&data, data.device.output);
    }
    mj_timer_close(&timer);
    free_layer(&data);
    moejit_context_destroy(context);
}

#define BLOCK_FP8                                                                                  \
    {.weights.layout = MOEJIT_LAYOUT_ROW_MAJOR,                                                    \
     .weight_scaling = {MOEJIT_RECIPE_128X128},                                                    \
     .input_type = E4M3,                                                                           \
     .input_recipe = MOEJIT_RECIPE_1X128}

static const layer_case invariant[] = {
    {"int4", "int4-g64", 4, 2, 257, 1024, 512, {BIASES, .router = {MOEJIT_SCORING_SOFTMAX}}},
    {"FP8", "e4m3", 4, 2, 257, 1024, 512, {.routed = {.up = BLOCK_FP8, .down = BLOCK_FP8}}},
    {"latent", "int4-g64", 4, 2, 257, 1024, 256, LATENT},
};

/* The largest batch runs the defaults. On a GPU the others are tuned. */
static void a_token_has_the_same_bits_in_any_batch(void **state)
{
    layer_case c = *(const layer_case *)*state;
    moejit_context *context;
    moejit_plan *plan;
    layer_data data;
    c.options.batch_invariant = 1;
    c.hidden /= on_fake ? 4 : 1;
    c.width /= on_fake ? 4 : 1;
    c.tokens = on_fake ? 70 : c.tokens;
    make_layer(&c, &data);
    assert_ok(moejit_layer(data.plan, &data.device));
    check_layer(&data, data.device.output);

    const moejit_context_options options = {.struct_size = sizeof options,
                                            .mode =
                                                on_fake ? MOEJIT_MODE_DEFAULT : MOEJIT_MODE_TUNE,
                                            .arch = mj_getenv("MOEJIT_TEST_ARCH")};
    const uint32_t batches[] = {1, 4, 64, 257};
    assert_ok(moejit_context_create(&options, &context));
    assert_ok(moejit_layer_plan(context, &data.desc, &plan));
    for (size_t i = 0; i < (on_fake ? 2 : MJ_COUNT(batches)); i++) {
        const size_t bytes = batches[i] * data.device.output_stride;
        data.device.tokens = batches[i];
        poison_layer(&data, &data.device);
        assert_ok(moejit_layer(plan, &data.device));
        from_device(data.expected, data.device.output, bytes);
        assert_memory_equal(data.expected, data.output, bytes);
    }
    moejit_plan_destroy(plan);
    moejit_context_destroy(context);
    free_layer(&data);
}

int main(void)
{
    open_gpu();
    const int failed =
        run_table(a_graph_replays_on_new_tokens_and_routing, both, NULL, release_device_memory) +
        run_table(a_refused_run_enqueues_nothing, both, NULL, release_device_memory) +
        run_table(two_streams_share_a_plan, both, NULL, release_device_memory) +
        run_table(a_dependent_launch_waits_for_its_producer, both, NULL, release_device_memory) +
        run_table(down_reads_only_rows_that_up_has_written, overlapping, NULL,
                  release_device_memory) +
        run_table(a_token_has_the_same_bits_in_any_batch, invariant, NULL, release_device_memory);
    moejit_context_destroy(gpu);
    return failed != 0;
}
