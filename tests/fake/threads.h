/* Runs the threads of a cluster as fibers. Kernels that are compiled for the host call these
 * functions. */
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
void fake_sync_named(unsigned name, unsigned threads);
void fake_sync_cluster(void);

/* The address, in another CTA of the cluster, of the smem that this CTA has at `own`. */
void *fake_in_block(const void *own, unsigned rank);

/* Lets other threads run until `*word` is no longer `value`. Aborts on a deadlock. */
void fake_wait_while(const unsigned *word, unsigned value);

/* A thread's asynchronous copies land as late as they may, so that a missing wait shows. */
void fake_copy_later(char *to, const char *from);
void fake_commit_copies(void);
void fake_land_copies(int groups_left);

/* What the fake cuTensorMapEncodeTiled() writes. */
typedef struct fake_map {
    char *data;
    size_t strides[5]; /* the first is an element's size */
    unsigned rank, sides[5], box[5];
    unsigned swizzle_mask; /* an address is XORed with (address >> 3) & swizzle_mask */
} fake_map;

/* Does a TMA load or store of one box, and returns the box's bytes. */
int fake_move_box(const fake_map *map, const int *corner, unsigned rank, char *shared, int storing);

typedef struct fake_grid {
    unsigned blocks, cluster, threads, shared_bytes;
} fake_grid;

void fake_run_grid(void (*kernel)(const void *), const void *params, fake_grid grid);

#ifdef __cplusplus
}
#endif
