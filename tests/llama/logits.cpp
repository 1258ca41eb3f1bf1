/* Writes a model's logits as raw f32: those of a batch of tokens, and then of single tokens, which
 * are enough for ggml to capture a CUDA graph and replay it.
 *
 * Usage: logits MODEL OUTPUT BATCH STEPS [cpu] [lora=FILE] [on-cpu=PATTERN] */
#include "llama-cpp.h"

#include <cstdio>
#include <string>

#pragma GCC diagnostic ignored "-Wdeprecated-declarations" /* llama_batch is the shortest way */

static int fail(const char *what)
{
    fprintf(stderr, "logits: %s\n", what);
    return 1;
}

int main(int argc, char **argv)
{
    if (argc < 5)
        return fail("give MODEL OUTPUT BATCH STEPS");
    const int batch_tokens = std::stoi(argv[3]), all_tokens = batch_tokens + std::stoi(argv[4]);
    ggml_backend_load_all();
    llama_model_params loading = llama_model_default_params();
    ggml_backend_dev_t no_devices[] = {nullptr};
    llama_model_tensor_buft_override overrides[2] = {};
    const char *lora = nullptr;
    for (char **argument = argv + 5; *argument; argument++) {
        const std::string option = *argument;
        if (option == "cpu")
            loading.devices = no_devices;
        else if (!option.rfind("lora=", 0))
            lora = *argument + 5;
        else if (!option.rfind("on-cpu=", 0))
            overrides[0] = {*argument + 7, ggml_backend_cpu_buffer_type()};
        else
            return fail("unknown option");
    }
    loading.tensor_buft_overrides = overrides;
    const llama_model_ptr model(llama_model_load_from_file(argv[1], loading));
    if (!model)
        return fail("the model did not load");

    llama_context_params running = llama_context_default_params();
    running.n_ctx = running.n_batch = all_tokens + 256;
    running.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    running.type_k = running.type_v = GGML_TYPE_F32;
    if (const char *threads = getenv("OMP_NUM_THREADS"))
        running.n_threads = running.n_threads_batch = atoi(threads);
    const llama_context_ptr context(llama_init_from_model(model.get(), running));
    llama_adapter_lora *adapter = lora ? llama_adapter_lora_init(model.get(), lora) : nullptr;
    float scale = 1;
    if (!context ||
        (lora && (!adapter || llama_set_adapters_lora(context.get(), &adapter, 1, &scale))))
        return fail("the context or the adapter did not load");

    const size_t vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model.get()));
    llama_batch batch = llama_batch_init(batch_tokens, 0, 1);
    FILE *output = fopen(argv[2], "wb");
    for (int done = 0; done < all_tokens; done += batch.n_tokens) {
        batch.n_tokens = done ? 1 : batch_tokens;
        for (int i = 0; i < batch.n_tokens; i++) {
            batch.token[i] = (llama_token)((done + i + 1) * size_t{7919} % vocabulary);
            batch.pos[i] = done + i;
            batch.n_seq_id[i] = batch.logits[i] = 1;
            batch.seq_id[i][0] = 0;
        }
        if (llama_decode(context.get(), batch))
            return fail("a batch failed");
        const size_t count = batch.n_tokens * vocabulary;
        if (!output ||
            fwrite(llama_get_logits(context.get()), sizeof(float), count, output) != count)
            return fail("the output can't be written");
    }
    llama_batch_free(batch);
    return fclose(output) != 0;
}
