/* A host on the CUDA driver API, which owns the context, the stream and all memory. It packs int4
 * weights from plain arrays, routes the tokens itself, and checks the layer against the reference.
 *
 *     cc driver_host.c $(pkg-config --cflags --libs moejit) -lm \
 *         -I$CUDA_HOME/include -L$CUDA_HOME/lib64/stubs -lcuda
 */
#include <cuda.h>
#include <moejit/moejit.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { EXPERTS = 4, TOP_K = 2, TOKENS = 3, HIDDEN = 128, WIDTH = 64, GROUP = 32 };

static void require(int condition, const char *problem)
{
    if (!condition) {
        fprintf(stderr, "%s\n", problem);
        exit(1);
    }
}

#define CU(call) require((call) == CUDA_SUCCESS, #call " failed")
#define MOEJIT(call) ((call) == MOEJIT_OK ? (void)0 : require(0, moejit_last_error()))

static CUdeviceptr blocks[8];
static size_t block_count;

/* moejit takes device addresses as pointers. */
static void *upload(const void *from, size_t bytes)
{
    CUdeviceptr *block = &blocks[block_count++];
    CU(cuMemAlloc(block, bytes));
    if (from)
        CU(cuMemcpyHtoD(*block, from, bytes));
    return (void *)*block; /* NOLINT(performance-no-int-to-ptr) */
}

/* Random experts of n by k, packed in host memory. */
static void *make_experts(uint32_t n, uint32_t k, moejit_matrix *matrix)
{
    static uint8_t codes[2 * WIDTH * HIDDEN];
    static uint16_t scales[sizeof codes / GROUP];
    *matrix = (moejit_matrix){.layout = MOEJIT_LAYOUT_PACKED_V1, .n = n, .k = k};
    MOEJIT(moejit_format_parse("int4-g32", &matrix->format));
    const size_t bytes = moejit_matrix_bytes(matrix);
    char *packed = malloc(EXPERTS * bytes);
    require(packed != NULL, "out of memory");
    for (size_t e = 0; e < EXPERTS; e++) {
        for (size_t i = 0; i < sizeof codes; i++) {
            codes[i] = (uint8_t)(rand() % 16);
            scales[i / GROUP] = (uint16_t)(0x3c80 + rand() % 128); /* bf16, from 1/64 to 1/32 */
        }
        const moejit_plain plain = {sizeof plain, .codes = codes, .scales = scales};
        MOEJIT(moejit_pack_plain(matrix, &plain, packed + e * bytes, bytes));
    }
    return packed;
}

/* Runs on the GPU what `host` describes in host memory. */
static void run(const moejit_layer_desc *desc, const moejit_layer_args *host, CUstream stream)
{
    const size_t row_bytes = sizeof(float) * TOKENS * HIDDEN;
    moejit_context *context;
    moejit_plan *plan;
    MOEJIT(moejit_context_create(NULL, &context)); /* on the device of this thread's CUcontext */
    MOEJIT(moejit_layer_plan(context, desc, &plan));

    moejit_layer_args args = {sizeof args, TOKENS, .stream = stream};
    args.routed.up.weights =
        upload(host->routed.up.weights, EXPERTS * moejit_matrix_bytes(&desc->routed.up.weights));
    args.routed.down.weights = upload(host->routed.down.weights,
                                      EXPERTS * moejit_matrix_bytes(&desc->routed.down.weights));
    args.ids = upload(host->ids, sizeof(int32_t) * TOKENS * TOP_K);
    args.weights = upload(host->weights, sizeof(float) * TOKENS * TOP_K);
    args.input = upload(host->input, row_bytes);
    args.output = upload(NULL, row_bytes);
    args.workspace_bytes = moejit_plan_workspace_bytes(plan, TOKENS);
    args.workspace = upload(NULL, args.workspace_bytes);

    MOEJIT(moejit_layer(plan, &args));
    CU(cuStreamSynchronize(stream));
    CU(cuMemcpyDtoH(host->output, (CUdeviceptr)args.output, row_bytes));

    while (block_count)
        CU(cuMemFree(blocks[--block_count]));
    moejit_plan_destroy(plan);
    moejit_context_destroy(context);
}

int main(void)
{
    CUdevice device;
    CUcontext cuda;
    CUstream stream;
    CU(cuInit(0));
    CU(cuDeviceGet(&device, 0));
    CU(cuDevicePrimaryCtxRetain(&cuda, device));
    CU(cuCtxSetCurrent(cuda));
    CU(cuStreamCreate(&stream, CU_STREAM_DEFAULT));

    static const int32_t ids[TOKENS][TOP_K] = {{0, 3}, {1, 3}, {2, 0}};
    static const float weights[TOKENS][TOP_K] = {{0.5f, 0.5f}, {0.9f, 0.1f}, {0.3f, 0.7f}};
    static float input[TOKENS * HIDDEN], output[TOKENS * HIDDEN], expected[TOKENS * HIDDEN];
    for (int i = 0; i < TOKENS * HIDDEN; i++)
        input[i] = sinf((float)i);

    moejit_layer_desc desc = {sizeof desc, EXPERTS, TOP_K, .type = MOEJIT_TYPE_F32,
                              .routed.gating = MOEJIT_GATING_INTERLEAVED};
    void *up = make_experts(2 * WIDTH, HIDDEN, &desc.routed.up.weights),
         *down = make_experts(HIDDEN, WIDTH, &desc.routed.down.weights);
    moejit_layer_args args = {sizeof args,
                              TOKENS,
                              input,
                              .output = output,
                              .ids = ids,
                              .weights = weights[0],
                              .routed = {.up.weights = up, .down.weights = down}};
    run(&desc, &args, stream);
    args.output = expected;
    MOEJIT(moejit_reference_layer(&desc, &args));

    double error = 0, norm = 0;
    for (int i = 0; i < TOKENS * HIDDEN; i++) {
        error = hypot(error, output[i] - expected[i]);
        norm = hypot(norm, expected[i]);
    }
    printf("relative error %.1e\n", error / norm);

    free(up);
    free(down);
    CU(cuStreamDestroy(stream));
    return error / norm < 1e-4 ? 0 : 1;
}
