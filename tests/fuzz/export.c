/* An export, imported into a cache. One that is refused must write nothing; one that is accepted
 * must write only inside the cache, and files that a look-up accepts. */
#include "tune/export.h"
#include "jit/entry.h"
#include "support/fuzz.h"
#include "tune/winners.h"

#include <ftw.h>
#include <stdio.h>
#include <string.h>

static char root[PATH_MAX];
static uint64_t files;

static int check_and_remove(const char *path, const struct stat *info, int kind, struct FTW *walk)
{
    (void)info;
    if (!walk->level)
        return 0;
    FUZZ_CHECK(!strncmp(path, root, strlen(root)));
    if (kind == FTW_F) {
        mj_winner winner;
        mj_buffer entry = {0};
        FUZZ_CHECK(
            !mj_winner_load(&(mj_cache_file){root, path + strlen(root) + 1, path}, &winner) ||
            (!mj_read_file(path, MJ_MAX_ENTRY_BYTES, &entry) && !mj_entry_check(&entry, NULL)));
        mj_buffer_free(&entry);
        files++;
    }
    return remove(path);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static mj_jit jit = {.cache = {"", root}};
    mj_imported counts;
    mj_path(root, "%s/cache", fuzz_folder());
    const bool accepted = fuzz_accepts(mj_import_export(&jit, (const char *)data, size, &counts));
    files = 0;
    nftw(fuzz_folder(), check_and_remove, 8, FTW_DEPTH | FTW_PHYS);
    FUZZ_CHECK(files <= counts.winners + counts.kernels && (accepted || !files));
    return 0;
}
