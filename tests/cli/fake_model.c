/* Preloaded, it makes the fake driver a GPU model of its own: FAKE_CUDA_MODEL names it, and each
 * kernel's time follows from both names. So defaults often lose, and models differ in winners.
 * One with "full" in its name has no memory to spare. */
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
