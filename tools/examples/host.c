/* A host program: packs int4 experts, sorts a batch's routes, and runs the grouped GEMM.
 *
 *     cc host.c $(pkg-config --cflags --libs moejit)
 */
#include <moejit/moejit.h>

#include <stdio.h>
#include <stdlib.h>

enum { EXPERTS = 4, TOP_K = 2, TOKENS = 2, N = 64, K = 256 };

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

int main(void)
{
    moejit_context *gpu;
    check(moejit_context_create(NULL, &gpu));

    /* One expert as compressed-tensors stores it: here every weight is (9 - 8) * 0.5. */
    static uint32_t codes[N * K / 8];
    static uint16_t scales[N * K / 128], tokens[TOKENS * K], result[TOKENS * TOP_K * N];
    for (int i = 0; i < N * K / 8; i++) {
        codes[i] = 0x99999999;
        scales[i % (N * K / 128)] = 0x3f00; /* 0.5 in bf16 */
        tokens[i % (TOKENS * K)] = 0x3f80;  /* 1 */
    }
    void *device_codes = upload(gpu, codes, sizeof codes),
         *device_scales = upload(gpu, scales, sizeof scales);
    const moejit_source source = {
        .struct_size = sizeof source,
        .origin = MOEJIT_ORIGIN_COMPRESSED_TENSORS,
        .n = N,
        .k = K,
        .bits = 4,
        .group = 128,
        .codes = {device_codes, "weight_packed", MOEJIT_TYPE_I32, 2, {N, K / 8}},
        .scales = {device_scales, "weight_scale", MOEJIT_TYPE_BF16, 2, {N, K / 128}},
    };
    moejit_matrix matrix;
    check(moejit_describe(&source, 1, &matrix));
    const size_t expert_bytes = moejit_matrix_bytes(&matrix),
                 sorted_bytes = moejit_sorted_bytes(EXPERTS, TOP_K, TOKENS);
    char *weights = upload(gpu, NULL, EXPERTS * expert_bytes);
    for (size_t e = 0; e < EXPERTS; e++)
        check(moejit_pack(&(moejit_pack_args){.struct_size = sizeof(moejit_pack_args),
                                              .parts = &source,
                                              .packed = weights + e * expert_bytes,
                                              .packed_bytes = expert_bytes,
                                              .context = gpu}));

    const int32_t top_k_ids[TOKENS][TOP_K] = {{0, 3}, {3, 1}};
    void *ids = upload(gpu, top_k_ids, sizeof top_k_ids), *sorted = upload(gpu, NULL, sorted_bytes);
    void *input = upload(gpu, tokens, sizeof tokens), *output = upload(gpu, NULL, sizeof result);

    // clang-format off
    moejit_plan *sort, *gemm; /* made once; every layer of this shape shares them */
    check(moejit_sort_plan(gpu, &(moejit_sort_desc){sizeof(moejit_sort_desc),
        .experts = EXPERTS, .top_k = TOP_K}, &sort));
    check(moejit_gemm_plan(gpu, &(moejit_gemm_desc){sizeof(moejit_gemm_desc),
        .experts = EXPERTS, .top_k = TOP_K, .weights = matrix}, &gemm));

    /* Each batch. The first of its size compiles and tunes; later ones only launch. */
    check(moejit_sort(sort, &(moejit_sort_args){sizeof(moejit_sort_args),
        .tokens = TOKENS, .ids = ids, .sorted = sorted, .sorted_bytes = sorted_bytes}));
    check(moejit_gemm(gemm, &(moejit_gemm_args){sizeof(moejit_gemm_args),
        .tokens = TOKENS, .weights = weights, .input = input, .sorted = sorted, .output = output}));
    // clang-format on

    float first;
    check(moejit_copy(gpu, result, output, sizeof result));
    check(moejit_convert(&first, MOEJIT_TYPE_F32, result, MOEJIT_TYPE_BF16, 1));
    printf("output[0][0] = %g\n", first); /* 256 * 0.5 */

    void *blocks[] = {device_codes, device_scales, weights, ids, sorted, input, output};
    for (size_t i = 0; i < sizeof blocks / sizeof *blocks; i++)
        moejit_free(gpu, blocks[i]);
    moejit_plan_destroy(gemm);
    moejit_plan_destroy(sort);
    moejit_context_destroy(gpu);
    return 0;
}
