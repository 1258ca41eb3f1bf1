/* A GGUF file, from its header to its packed experts. */
#include "support/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_checkpoint(fuzz_write("model.gguf", data, size));
    return 0;
}
