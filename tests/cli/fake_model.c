/* With LD_PRELOAD, this makes the fake driver pose as the GPU model that FAKE_CUDA_MODEL names. A
 * kernel's time depends on its own name and the model's, so default configs often lose, and models
 * have different winners. A model with "full" in its name has no memory to spare. */
#include "fake/fake.h"
#include "util/hash.h"

#include <stdlib.h>
#include <string.h>

static double time_by_name(const char *kernel)
{
    const uint64_t seed =
        mj_checksum(kernel, strlen(kernel)) ^ mj_checksum(fake.name, strlen(fake.name));
    return 10 + (double)(seed % 97);
}

__attribute__((constructor)) static void become_a_model(void)
{
    const char *name = getenv("FAKE_CUDA_MODEL");
    fake.name = name ? name : fake.name;
    fake.free_bytes = strstr(fake.name, "full") ? 4096 : fake.free_bytes;
    fake.microseconds = time_by_name;
}
