/* Seeded draws of format, shape, routing, options and config. MOEJIT_TEST_SEED draws others. */
#include "support/gemm_case.h"

enum { ON_FAKE = 40, ON_GPU = 240 };

typedef struct texts {
    char name[256], format[MOEJIT_FORMAT_NAME_SIZE], config[MOEJIT_CONFIG_SIZE];
} texts;

static uint64_t seed;

static uint32_t below(uint64_t bound)
{
    return (uint32_t)(mj_random(&seed) % bound);
}

#define ONE_OF(...)                                                                                \
    ((const uint32_t[]){__VA_ARGS__}[below(MJ_COUNT(((const uint32_t[]){__VA_ARGS__})))])
#define TYPE(name) MOEJIT_TYPE_##name

static void draw_format(char *name)
{
    moejit_format f = {0};
    do {
        f.element = below(MJ_TYPE_COUNT);
        f.scale = ONE_OF(0, TYPE(BF16), TYPE(F16), TYPE(F32), TYPE(E8M0), TYPE(E4M3), TYPE(U8),
                         TYPE(I8), TYPE(U4), TYPE(ODD4), TYPE(I6));
        f.group = f.scale ? ONE_OF(0, 16, 32, 48, 64, 128, 192, 256) : 0;
        f.zero = below(2) ? below(4) : 0;
        f.flags = below(2) ? below(4) : 0;
    } while (moejit_format_name(&f, name) != MOEJIT_OK);
}

static void draw_config(char *config)
{
    const uint32_t family = below(8), step = ONE_OF(8, 16, 32), rows = step * (1 + below(4)),
                   depth = ONE_OF(1, 2, 2, 4);
    const uint32_t stages = 2 + below(3), split = ONE_OF(1, 2, 3, 4), strips = 1 + below(2);
    if (family < 3)
        snprintf(config, MOEJIT_CONFIG_SIZE, "skinny,rows=%u,split=%u,warps=%u,depth=%u", step,
                 split, split * strips, depth);
    else if (family < 5)
        snprintf(config, MOEJIT_CONFIG_SIZE,
                 "hopper,rows=%u,step=%u,consumers=%u,depth=%u,stages=%u,blocks=1,%s=%u", rows,
                 step, strips, depth, stages, below(2) ? "split" : "share", 1 + below(2));
    else if (family < 7)
        snprintf(config, MOEJIT_CONFIG_SIZE, "ampere,rows=%u,step=%u,warps=%u,depth=%u,stages=%u",
                 rows, step, 2 * split, depth, stages);
    else
        snprintf(config, MOEJIT_CONFIG_SIZE, "generic");
}

/* Quantized input, weights in place and the rest. Many draws are refused, and then drawn again. */
static void draw_operands(gemm_case *c, texts *t)
{
    moejit_gemm_desc *o = &c->options;
    const uint32_t kind = below(4);
    if (kind == 0) {
        snprintf(t->format, sizeof t->format, "%s", below(3) ? "e4m3" : "e2m1");
        c->row_major = below(4);
        c->column_major = !c->row_major;
        o->weight_scaling = (moejit_scaling){below(MJ_RECIPES), below(4) == 0};
    }
    if (kind <= 1) {
        o->input_type = ONE_OF(TYPE(E4M3), TYPE(E4M3), TYPE(E2M1), TYPE(I8));
        o->input_scaling = (moejit_scaling){below(MJ_RECIPES), below(4) == 0};
        c->scales_by_column = below(2);
    }
    o->input_layout = below(5) ? 0 : MOEJIT_LAYOUT_COLUMN_MAJOR;
    o->output_layout = below(5) ? 0 : MOEJIT_LAYOUT_COLUMN_MAJOR;
    o->split_k = below(5) ? 0 : 2;
    o->scatter_add = below(5) ? 0 : TYPE(I32);
    c->destinations = o->scatter_add ? 1 + below(9) : 0;
}

static void draw_case(gemm_case *c, texts *t)
{
    const uint32_t size = on_fake ? 1 : 4;
    draw_format(t->format);
    draw_config(t->config);
    *c = (gemm_case){
        .name = t->name, .format = t->format, .options.config = t->config, .seed = seed};
    c->experts = 1 + below(5ul * size);
    c->top_k = 1 + below(3);
    c->tokens = 4 + below(20ul * size);
    c->n = 16 + below(60ul * size);
    c->k = below(2) ? 16 + below(300ul * size) : 32 * (1 + below(10ul * size));
    c->routing = below(ROUTE_BY_SIZES);
    c->min_rows = below(4) ? 0 : below(6);
    c->padding = 16 * below(2);
    c->row_major = moejit_type_bits(matrix_of(t->format, 1, 1).format.element) == 16 && below(2);

    moejit_gemm_desc *o = &c->options;
    o->input_type = TYPE(BF16) + below(3);
    o->output_type = below(4) ? 0 : ONE_OF(TYPE(BF16), TYPE(F32));
    o->bias_type = below(4);
    o->router_weights = below(2);
    o->grouping = below(MOEJIT_GROUPING_K_OFFSETS);
    draw_operands(c, t);
    const mj_grouping *g = &mj_groupings[o->grouping];
    if (o->grouping == MOEJIT_GROUPING_BLOCKS) {
        o->block_rows = ONE_OF(8, 16, 20, 48, 64);
        c->min_rows = 0;
    } else {
        o->index_type = (g->reads_offsets || g->reads_counts) && below(2) ? TYPE(I64) : 0;
        o->input_rows = g->has_routes ? below(4) : 0;
        o->output_rows = below(2) ? 0 : MOEJIT_ROWS_POSITION;
    }
    if (g->is_batched) {
        c->top_k = 1;
        c->tokens = 1 + c->tokens / 2;
    }
    t->name[0] = '\0';
    mj_append(t->name, sizeof t->name, "%s on %s, %u x %u x %u, grouping %u, %s", t->format,
              moejit_type_name(o->input_type), c->tokens, c->n, c->k, o->grouping, t->config);
}

static void agrees(void **state)
{
    check_case(*state, false);
}

int main(void)
{
    static gemm_case cases[ON_GPU];
    static texts names[ON_GPU];
    open_gpu();
    seed = mj_getenv("MOEJIT_TEST_SEED") ? strtoull(mj_getenv("MOEJIT_TEST_SEED"), NULL, 10) : 1;
    const size_t count = on_fake ? ON_FAKE : ON_GPU;
    for (size_t i = 0; i < count;) {
        draw_case(&cases[i], &names[i]);
        const moejit_gemm_desc desc = desc_of_case(&cases[i]);
        i += moejit_gemm_supported(gpu, &desc) == MOEJIT_OK;
    }
    precompile_cases(cases, count, false);
    const int failed =
        run_rows("properties", agrees, cases, count, sizeof *cases, NULL, release_device_memory);
    moejit_context_destroy(gpu);
    return failed != 0;
}
