/* A cached kernel: as it is, and then with the right checksum, which few inputs have. */
#include "jit/entry.h"
#include "jit/cache.h"
#include "support/fuzz.h"

#include <fnmatch.h>

static void read_all_of(const mj_buffer *entry)
{
    char name[MJ_CACHE_NAME_SIZE];
    mj_buffer stats = {0};
    size_t size;
    for (mj_section i = 0; i < MJ_SECTIONS; i++) {
        const char *section = mj_entry_section(entry, i, &size);
        FUZZ_CHECK(section + size < entry->data + entry->size && !section[size]);
    }
    mj_entry_stats(entry, &stats);
    mj_buffer_free(&stats);
    mj_kernel_file_name(entry, name);
    FUZZ_CHECK(!fnmatch(MJ_KERNELS "/*/*" MJ_KERNEL_SUFFIX, name, FNM_PATHNAME | FNM_PERIOD));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    mj_buffer sealed = {0};
    fuzz_accepts(mj_entry_check(&(mj_buffer){(char *)data, size}, NULL));
    if (size < sizeof(mj_entry_header))
        return 0;
    mj_buffer_append(&sealed, data, size);
    mj_entry_seal(&sealed);
    if (fuzz_accepts(mj_entry_check(&sealed, NULL)))
        read_all_of(&sealed);
    mj_buffer_free(&sealed);
    return 0;
}
