/* A safetensors file: each tensor that is accepted lies inside it, and is found by its name. */
#include "checkpoint/files/safetensors.h"
#include "checkpoint/files/read.h"
#include "support/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    mj_tensors tensors = {0};
    const char *path = fuzz_write("model.safetensors", data, size);
    if (fuzz_accepts(mj_safetensors_read(&tensors, path, NULL)) &&
        fuzz_accepts(mj_tensors_sort(&tensors))) {
        for (const mj_stored *s = mj_tensors_from(&tensors, ""); s < mj_tensors_end(&tensors);
             s++) {
            FUZZ_CHECK(mj_tensors_from(&tensors, s->tensor.name) == s);
            FUZZ_CHECK(!s->tensor.type || mj_tensor_bytes(&s->tensor) == s->bytes);
            moejit_tensor tensor = s->tensor;
            FUZZ_CHECK(mj_tensor_keep(&tensors, &tensor) == MOEJIT_OK);
            fuzz_touch(tensor.data, mj_tensor_bytes(&tensor));
        }
    }
    mj_tensors_free(&tensors);
    return 0;
}
