/* A host program: packs int4 experts, and takes a batch through the layer.
 *
 *     cc host.c $(pkg-config --cflags --libs moejit)
 */
#include <moejit/moejit.h>

#include <stdio.h>
#include <stdlib.h>

enum { EXPERTS = 4, TOP_K = 2, TOKENS = 2, HIDDEN = 256, WIDTH = 128, WEIGHTS = HIDDEN * WIDTH };

static void check(moejit_status status)
{
    if (status != MOEJIT_OK) {
        fprintf(stderr, "%s\n", moejit_last_error());
        exit(1);
    }
}

static void *upload(moejit_context *gpu, const void *from, size_t bytes)
{
    void *memory;
    check(moejit_malloc(gpu, bytes, &memory)); /* or cudaMalloc, or a framework's allocator */
    check(from ? moejit_copy(gpu, memory, from, bytes) : MOEJIT_OK);
    return memory;
}

/* Packs `parts` matrices of n by k, as compressed-tensors stores them, for each expert. Here all
 * are the same, and every weight is (9 - 8) / 16. */
static void *pack(moejit_context *gpu, uint32_t parts, uint32_t n, uint32_t k,
                  moejit_matrix *matrix)
{
    static uint32_t codes[WEIGHTS / 8];
    static uint16_t scales[WEIGHTS / 128];
    for (int i = 0; i < WEIGHTS / 8; i++) {
        codes[i] = 0x99999999;
        scales[i / 16] = 0x3d80; /* 1 / 16 in bf16 */
    }
    void *device_codes = upload(gpu, codes, sizeof codes),
         *device_scales = upload(gpu, scales, sizeof scales);
    const moejit_source source = {
        .struct_size = sizeof source,
        .origin = MOEJIT_ORIGIN_COMPRESSED_TENSORS,
        .n = n,
        .k = k,
        .bits = 4,
        .group = 128,
        .codes = {device_codes, "weight_packed", MOEJIT_TYPE_I32, 2, {n, k / 8}},
        .scales = {device_scales, "weight_scale", MOEJIT_TYPE_BF16, 2, {n, k / 128}},
    };
    const moejit_source sources[] = {source, source};
    check(moejit_describe(sources, parts, matrix));
    matrix->interleaved = parts == 2; /* gate and up, as a layer needs them */
    const size_t bytes = moejit_matrix_bytes(matrix);
    char *weights = upload(gpu, NULL, EXPERTS * bytes);
    for (size_t e = 0; e < EXPERTS; e++)
        check(moejit_pack(&(moejit_pack_args){sizeof(moejit_pack_args), parts, sources,
                                              weights + e * bytes, bytes, gpu, .matrix = matrix}));
    check(moejit_copy(gpu, NULL, NULL, 0)); /* waits for the GPU */
    moejit_free(gpu, device_codes);
    moejit_free(gpu, device_scales);
    return weights;
}

int main(void)
{
    moejit_context *gpu;
    moejit_matrix up, down;
    check(moejit_context_create(NULL, &gpu));
    void *up_weights = pack(gpu, 2, WIDTH, HIDDEN, &up),
         *down_weights = pack(gpu, 1, HIDDEN, WIDTH, &down);

    static const float router_logits[TOKENS][EXPERTS] = {{2, 0, 1, 2}, {0, 3, 1, 2}};
    static uint16_t rows[TOKENS * HIDDEN];
    for (int i = 0; i < TOKENS * HIDDEN; i++)
        rows[i] = 0x3f80; /* 1 in bf16 */
    void *input = upload(gpu, rows, sizeof rows), *output = upload(gpu, NULL, sizeof rows);
    void *logits = upload(gpu, router_logits, sizeof router_logits);

    // clang-format off
    moejit_plan *layer; /* made once; every layer of this shape shares it */
    check(moejit_layer_plan(gpu, &(moejit_layer_desc){sizeof(moejit_layer_desc),
        .experts = EXPERTS, .top_k = TOP_K, .router = {MOEJIT_SCORING_SOFTMAX, .normalize = 1},
        .routed = {.up.weights = up, .down.weights = down}}, &layer));
    const uint64_t bytes = moejit_plan_workspace_bytes(layer, TOKENS);
    void *workspace = upload(gpu, NULL, bytes);

    /* Do this for each batch. The first of a size compiles and tunes; later ones only launch. */
    check(moejit_layer(layer, &(moejit_layer_args){sizeof(moejit_layer_args),
        .tokens = TOKENS, .input = input, .logits = logits, .output = output,
        .routed = {.up.weights = up_weights, .down.weights = down_weights},
        .workspace = workspace, .workspace_bytes = bytes}));
    // clang-format on

    float first;
    check(moejit_copy(gpu, rows, output, sizeof rows));
    check(moejit_convert(&first, MOEJIT_TYPE_F32, rows, MOEJIT_TYPE_BF16, 1));
    printf("output[0][0] = %g\n", first); /* 128 * silu(16) * 16 / 16 */

    void *blocks[] = {up_weights, down_weights, input, output, logits, workspace};
    for (size_t i = 0; i < sizeof blocks / sizeof *blocks; i++)
        moejit_free(gpu, blocks[i]);
    moejit_plan_destroy(layer);
    moejit_context_destroy(gpu);
    return 0;
}
