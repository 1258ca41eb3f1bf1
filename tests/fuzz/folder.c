/* A Hugging Face folder, from config.json and its quantization config to its packed experts.
 * Form feeds part the input into the files below, and then the header of a safetensors file. */
#include "support/fuzz.h"
#include "util/buffer.h"

#include <string.h>

enum { DATA_BYTES = 8192, GROUP = 16 };

/* The data suits any tensor, even group indices. */
static void write_weights(const uint8_t *header, uint64_t size)
{
    mj_buffer file = {0};
    mj_buffer_append(&file, &size, sizeof size);
    mj_buffer_append(&file, header, size);
    uint32_t words[DATA_BYTES / 4];
    for (uint32_t i = 0; i < MJ_COUNT(words); i++)
        words[i] = i / GROUP;
    mj_buffer_append(&file, words, sizeof words);
    fuzz_write("shard.safetensors", file.data, file.size);
    mj_buffer_free(&file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const names[] = {"config.json", "quantize_config.json",
                                        "hf_quant_config.json", "model.safetensors.index.json"};
    for (size_t i = 0; i < MJ_COUNT(names); i++) {
        const uint8_t *end = memchr(data, '\f', size);
        if (!end)
            return 0;
        const size_t length = (size_t)(end - data);
        fuzz_write(names[i], length ? data : NULL, length);
        data += length + 1;
        size -= length + 1;
    }
    write_weights(data, size);
    fuzz_checkpoint(fuzz_folder());
    return 0;
}
