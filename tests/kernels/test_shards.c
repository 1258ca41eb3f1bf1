/* The ranks of a sharded layer, run in turn, sum to the whole. */
#include "desc/layer.h"
#include "formats/random.h"
#include "support/gpu.h"

/* 11 groups and 10 experts, which 4 and 8 ranks can't share evenly. */
enum { EXPERTS = 10, TOP_K = 3, TOKENS = 6, HIDDEN = 64, GROUP = 32, WIDTH = 11 * GROUP };

static struct {
    uint64_t codes[EXPERTS][MJ_LINEARS][HIDDEN * WIDTH / 16];
    uint16_t scales[EXPERTS][MJ_LINEARS][HIDDEN * WIDTH / GROUP];
    uint16_t input[TOKENS][HIDDEN];
    float up_bias[EXPERTS][2][WIDTH], down_bias[EXPERTS][HIDDEN], logits[TOKENS][EXPERTS];
} model;

typedef struct rank {
    moejit_range experts, width;
    bool adds_bias;
} rank;

static void make_model(void)
{
    uint64_t seed = 1;
    for (size_t i = 0; i < sizeof model.codes / 8; i++)
        ((uint64_t *)model.codes)[i] = mj_random(&seed);
    for (size_t i = 0; i < sizeof model.scales / 2; i++)
        mj_store_number(model.scales, MOEJIT_TYPE_BF16, i, mj_uniform(&seed, 0.02, 0.06));
    mj_random_numbers(model.input, MOEJIT_TYPE_BF16, sizeof model.input / 2, &seed);
    mj_random_numbers(model.up_bias, MOEJIT_TYPE_F32, sizeof model.up_bias / 4, &seed);
    mj_random_numbers(model.down_bias, MOEJIT_TYPE_F32, sizeof model.down_bias / 4, &seed);
    mj_random_numbers(model.logits, MOEJIT_TYPE_F32, sizeof model.logits / 4, &seed);
}

static moejit_source source_of(uint32_t expert, int linear, moejit_range width)
{
    const uint32_t n = linear == MJ_DOWN ? HIDDEN : WIDTH, k = HIDDEN * WIDTH / n;
    moejit_source s = {
        sizeof s,
        MOEJIT_ORIGIN_COMPRESSED_TENSORS,
        n,
        k,
        4,
        GROUP,
        .codes = {model.codes[expert][linear], NULL, MOEJIT_TYPE_I32, 2, {n, k / 8}},
        .scales = {model.scales[expert][linear], NULL, MOEJIT_TYPE_BF16, 2, {n, k / GROUP}}};
    *(linear == MJ_DOWN ? &s.columns : &s.rows) = width;
    return s;
}

/* Packs the linears from `first`, of which there are `count`, into one. The caller frees it. */
static char *pack(const rank *r, int first, uint32_t count, moejit_matrix *matrix)
{
    char *packed = NULL;
    for (uint32_t e = 0; e < r->experts.count; e++) {
        const moejit_source parts[] = {source_of(r->experts.first + e, first, r->width),
                                       source_of(r->experts.first + e, MJ_UP, r->width)};
        assert_ok(moejit_describe(parts, count, matrix));
        matrix->interleaved = count == 2;
        const size_t bytes = moejit_matrix_bytes(matrix);
        packed = packed ? packed : must_alloc(r->experts.count * bytes);
        assert_ok(moejit_pack(&(moejit_pack_args){sizeof(moejit_pack_args), count, parts,
                                                  packed + e * bytes, bytes, .matrix = matrix}));
    }
    return packed;
}

static const void *place(bool on_device, const void *host, size_t bytes)
{
    return on_device ? to_device(host, bytes, 16) : host;
}

static void run_on_device(const moejit_layer_desc *desc, moejit_layer_args args)
{
    moejit_plan *plan;
    void *output = args.output;
    assert_ok(moejit_layer_plan(gpu, desc, &plan));
    args.output = to_device(NULL, sizeof model.input, 16);
    args.workspace_bytes = moejit_plan_workspace_bytes(plan, TOKENS);
    args.workspace = to_device(NULL, args.workspace_bytes, 16);
    assert_ok(moejit_layer(plan, &args));
    from_device(output, args.output, sizeof model.input);
    moejit_plan_destroy(plan);
    assert_int_equal(release_device_memory(NULL), 0);
}

static void add_rank(const rank *r, bool on_device, double *sums)
{
    const size_t experts = r->experts.count, width = r->width.count;
    moejit_layer_desc d = {sizeof d,
                           r->experts.count,
                           TOP_K,
                           .routed = {.up.bias_type = MOEJIT_TYPE_F32,
                                      .down.bias_type = r->adds_bias ? MOEJIT_TYPE_F32 : 0},
                           .router = {MOEJIT_SCORING_SOFTMAX, .normalize = 1},
                           .global_experts = EXPERTS};
    char *up = pack(r, MJ_GATE, 2, &d.routed.up.weights),
         *down = pack(r, MJ_DOWN, 1, &d.routed.down.weights);
    float bias[EXPERTS * 2 * WIDTH];
    uint16_t output[TOKENS * HIDDEN];
    int32_t map[EXPERTS];
    for (size_t i = 0; i < 2 * experts; i++)
        memcpy(bias + i * width, model.up_bias[r->experts.first + i / 2][i % 2] + r->width.first,
               4 * width);
    for (uint32_t id = 0; id < EXPERTS; id++)
        map[id] = id - r->experts.first < experts ? (int32_t)(id - r->experts.first) : -1;

    const moejit_layer_args args = {
        sizeof args,
        TOKENS,
        place(on_device, model.input, sizeof model.input),
        .output = output,
        .routed.up = {place(on_device, up, experts * moejit_matrix_bytes(&d.routed.up.weights)),
                      .bias = place(on_device, bias, 8 * experts * width)},
        .routed.down = {place(on_device, down,
                              experts * moejit_matrix_bytes(&d.routed.down.weights)),
                        .bias = r->adds_bias ? place(on_device, model.down_bias[r->experts.first],
                                                     4 * experts * HIDDEN)
                                             : NULL},
        .logits = place(on_device, model.logits, sizeof model.logits),
        .expert_map = place(on_device, map, sizeof map)};
    if (on_device)
        run_on_device(&d, args);
    else
        assert_ok(moejit_reference_layer(&d, &args));
    for (size_t i = 0; i < MJ_COUNT(output); i++)
        sums[i] += mj_load_number(output, MOEJIT_TYPE_BF16, i);
    free(up);
    free(down);
}

static const struct sharding {
    const char *name;
    bool by_tensor;
    uint32_t ranks;
} shardings[] = {{"experts on 2", false, 2}, {"experts on 4", false, 4}, {"experts on 8", false, 8},
                 {"tensors on 2", true, 2},  {"tensors on 4", true, 4},  {"tensors on 8", true, 8}};

static void the_ranks_sum_to_the_whole(void **state)
{
    const struct sharding *s = *state;
    const rank whole = {{0, EXPERTS}, {0, WIDTH}, true};
    const moejit_source source = source_of(0, MJ_DOWN, whole.width);
    double expected[TOKENS * HIDDEN] = {0}, sums[TOKENS * HIDDEN] = {0}, error = 0, norm = 0;
    moejit_matrix down;
    assert_ok(moejit_describe(&source, 1, &down));
    add_rank(&whole, false, expected);
    for (uint32_t i = 0; i < s->ranks; i++) {
        const uint32_t first = i * EXPERTS / s->ranks;
        rank r = {whole.experts, whole.width, !s->by_tensor || i == 0};
        if (s->by_tensor)
            assert_ok(moejit_shard(&down, i, s->ranks, &r.width));
        else
            r.experts = (moejit_range){first, (i + 1) * EXPERTS / s->ranks - first};
        add_rank(&r, true, sums);
    }
    for (size_t i = 0; i < MJ_COUNT(sums); i++) {
        error += pow(sums[i] - expected[i], 2);
        norm += pow(expected[i], 2);
    }
    assert_true(sqrt(error / norm) <= mj_layer_error_bound(&(moejit_layer_desc){0}));
}

int main(void)
{
    open_gpu();
    make_model();
    const int failed =
        run_table(the_ranks_sum_to_the_whole, shardings, NULL, release_device_memory);
    moejit_context_destroy(gpu);
    return failed != 0;
}
