/* A quantization config's pattern. As one side of an alternative, it must match as it does alone.
 */
#include "checkpoint/quantization/pattern.h"
#include "support/fuzz.h"
#include "util/buffer.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char module[] = "model.layers.12.mlp.experts.107.gate_proj";
    char *pattern = fuzz_string(data, size);
    mj_buffer either = {0};
    bool alone, within;
    mj_buffer_printf(&either, "x|(?:%s)", pattern);
    if (fuzz_accepts(mj_pattern_matches(pattern, module, &alone)) &&
        fuzz_ok(mj_pattern_matches(either.data, module, &within)))
        FUZZ_CHECK(alone == within);
    mj_buffer_free(&either);
    free(pattern);
    return 0;
}
