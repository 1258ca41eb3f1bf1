/* A block's threads, as fibers. Kernels compiled for the host call these. */
#pragma once

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct fake_place {
    unsigned thread, block, blocks;
    char *shared;
} fake_place;

/* Where the running fiber is. */
extern fake_place fake_here;

enum { FAKE_LANE_BYTES = 32 };

/* Waits for the whole warp, and returns every lane's bytes, FAKE_LANE_BYTES apart. */
const char *fake_exchange(const void *own, size_t bytes);

void fake_sync_threads(void);

/* Lets other threads run until `*word` is no longer `value`. Aborts on a deadlock. */
void fake_wait_while(const unsigned *word, unsigned value);

/* A thread's asynchronous copies land as late as they may, so that a missing wait shows. */
void fake_copy_later(char *to, const char *from);
void fake_commit_copies(void);
void fake_land_copies(int groups_left);

void fake_run_grid(void (*kernel)(const void *), const void *params, unsigned blocks,
                   unsigned threads, size_t shared_bytes);

#ifdef __cplusplus
}
#endif
