/* Runs one conformance vector through the public importers and ops, and writes `y` as f32.
 *
 *     run_vector IN.safetensors OUT.safetensors cpu|gpu [bf16|f16|f32]
 *
 * On a GPU it packs there, and checks that the CPU packs the same bytes. MOEJIT_TEST_CONFIG sets a
 * config. Exit status: 0 success, 1 failure, 2 usage. */
#include "runner.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_BLOCKS = 1024, MAX_PLANS = 4 };

moejit_context *gpu;

static struct {
    mj_tensors tensors;
    json_t *metadata;
    moejit_plan *plans[MAX_PLANS];
    size_t plan_count, host_count, device_count;
    void *host[MAX_BLOCKS], *device[MAX_BLOCKS];
} state;

static _Noreturn void finish(int code)
{
    for (size_t i = 0; i < state.host_count; i++)
        free(state.host[i]);
    for (size_t i = 0; i < state.device_count; i++)
        moejit_free(gpu, state.device[i]);
    for (size_t i = 0; i < state.plan_count; i++)
        moejit_plan_destroy(state.plans[i]);
    moejit_context_destroy(gpu);
    json_decref(state.metadata);
    mj_tensors_free(&state.tensors);
    exit(code);
}

void check(moejit_status status)
{
    if (status != MOEJIT_OK) {
        fprintf(stderr, "run_vector: %s\n", moejit_last_error());
        finish(1);
    }
}

void *host_block(size_t bytes)
{
    void *block = state.host_count < MAX_BLOCKS ? calloc(bytes + 1, 1) : NULL;
    check(block ? MOEJIT_OK : mj_no_memory());
    return state.host[state.host_count++] = block;
}

void *to_device(const void *from, size_t bytes)
{
    void *block = NULL;
    if (!gpu || !from)
        return (void *)from;
    check(state.device_count < MAX_BLOCKS ? moejit_malloc(gpu, bytes, &block) : mj_no_memory());
    state.device[state.device_count++] = block;
    check(moejit_copy(gpu, block, from, bytes));
    return block;
}

const char *text(const char *key)
{
    const char *value = json_string_value(json_object_get(state.metadata, key));
    return value ? value : "";
}

int32_t number(const char *key)
{
    return (int32_t)strtol(text(key), NULL, 10);
}

moejit_tensor tensor(const char *name, uint32_t experts, uint32_t expert)
{
    const mj_stored *stored = name ? mj_tensors_find(&state.tensors, "%s", name) : NULL;
    moejit_tensor found = stored ? stored->tensor : (moejit_tensor){0};
    check(mj_tensor_keep(&state.tensors, &found));
    if (stored && experts) {
        found.data = (const char *)found.data + stored->bytes / experts * expert;
        found.shape[0] /= experts;
    }
    return found;
}

void *device_tensor(const char *name, uint32_t type)
{
    const moejit_tensor t = tensor(name, 0, 0);
    if (!t.data)
        check(mj_fail(MOEJIT_ERR_CORRUPT, "the vector has no tensor %s", name));
    const size_t count = mj_tensor_bytes(&t) / mj_type_bytes(t.type),
                 bytes = count * mj_type_bytes(mj_or(type, t.type));
    void *aligned = host_block(bytes);
    if (type)
        check(moejit_convert(aligned, type, t.data, t.type, count));
    else
        memcpy(aligned, t.data, bytes);
    return to_device(aligned, bytes);
}

moejit_plan **plan_slot(void)
{
    check(state.plan_count < MAX_PLANS ? MOEJIT_OK : mj_no_memory());
    return &state.plans[state.plan_count++];
}

void multiply(moejit_gemm_desc desc, moejit_gemm_args args)
{
    if (!gpu) {
        check(moejit_reference_gemm(&desc, &args));
        return;
    }
    moejit_plan **plan = plan_slot();
    desc.config = mj_getenv("MOEJIT_TEST_CONFIG");
    check(moejit_gemm_plan(gpu, &desc, plan));
    args.workspace_bytes = moejit_plan_workspace_bytes(*plan, args.tokens);
    args.workspace = to_device(host_block(args.workspace_bytes), args.workspace_bytes);
    check(moejit_gemm(*plan, &args));
}

result make_result(uint32_t type, size_t matrices, size_t rows, size_t columns)
{
    const size_t bytes = mj_or(matrices, 1) * rows * columns * mj_type_bytes(type);
    return (result){to_device(memset(host_block(bytes), 0xff, bytes), bytes), type, matrices, rows,
                    columns};
}

static void write_y(const char *path, result r)
{
    const size_t count = mj_or(r.matrices, 1) * r.rows * r.columns, bytes = 4 * count;
    void *stored = gpu ? host_block(bytes) : r.data, *y = host_block(bytes);
    if (gpu)
        check(moejit_copy(gpu, stored, r.data, count * mj_type_bytes(r.type)));
    check(moejit_convert(y, MOEJIT_TYPE_F32, stored, r.type, count));

    const moejit_tensor stacked = {y, "y", MOEJIT_TYPE_F32, 3, {r.matrices, r.rows, r.columns}},
                        flat = {y, "y", MOEJIT_TYPE_F32, 2, {r.rows, r.columns}};
    check(mj_safetensors_write_floats(path, r.matrices ? &stacked : &flat, 1));
}

int main(int argc, char **argv)
{
    const uint32_t type = argc == 5 ? mj_type_named(argv[4]) : MOEJIT_TYPE_BF16;
    if (argc < 4 || argc > 5 || (strcmp(argv[3], "cpu") != 0 && strcmp(argv[3], "gpu") != 0) ||
        !mj_is_wide_float(type)) {
        fprintf(stderr,
                "Usage: run_vector IN.safetensors OUT.safetensors cpu|gpu [bf16|f16|f32]\n");
        return 2;
    }
    check(mj_safetensors_read(&state.tensors, argv[1], &state.metadata));
    check(mj_tensors_sort(&state.tensors));
    /* Untuned, unless the environment asks otherwise. */
    const moejit_context_options options = {.struct_size = sizeof options,
                                            .arch = mj_getenv("MOEJIT_TEST_ARCH"),
                                            .mode = mj_getenv("MOEJIT_MODE") ? MOEJIT_MODE_AUTO
                                                                             : MOEJIT_MODE_DEFAULT};
    if (!strcmp(argv[3], "gpu"))
        check(moejit_context_create(&options, &gpu));
    result (*run)(uint32_t) = strstr(text("format"), "grouped")     ? run_grouped
                              : !strncmp(text("format"), "moe_", 4) ? run_layer
                                                                    : run_weights;
    write_y(argv[2], run(gpu ? type : MOEJIT_TYPE_F32));
    finish(0);
}
