/* A quantization config's pattern. What matches at the start of a name is also found within it. */
#include "checkpoint/quantization/pattern.h"
#include "support/fuzz.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char module[] = "model.layers.12.mlp.experts.107.gate_proj";
    char *pattern = fuzz_string(data, size);
    mj_patterns *patterns = mj_patterns_create();
    bool matches, is_found;
    FUZZ_CHECK(patterns);
    if (fuzz_accepts(mj_pattern_match(patterns, pattern, module, &matches)) &&
        fuzz_ok(mj_pattern_search(patterns, pattern, module, &is_found)))
        FUZZ_CHECK(!matches || is_found);
    mj_patterns_free(patterns);
    free(pattern);
    return 0;
}
