/* The fake driver's fibers, with the barriers, shuffles and asynchronous copies between them. */
#include "threads.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_UNPOISON_MEMORY_REGION(...) (void)0
#define __sanitizer_start_switch_fiber(...) (void)0  /* NOLINT(bugprone-reserved-identifier) */
#define __sanitizer_finish_switch_fiber(...) (void)0 /* NOLINT(bugprone-reserved-identifier) */
#endif

enum {
    MAX_CLUSTER = 8,
    MAX_THREADS = 4096,
    STACK_BYTES = 64 << 10,
    MAX_COPIES = 512,
    GARBAGE = 0xff
};

typedef struct copy {
    char *to;
    const char *from; /* NULL writes zeros */
    int group;
} copy;

typedef struct fiber {
    ucontext_t context;
    const void *stack;
    size_t stack_bytes;
    bool done;
    const unsigned *word; /* blocked while this is `value` */
    unsigned value;
    int groups, pending;
    copy copies[MAX_COPIES];
} fiber;

/* Two buffers suffice: no lane gets two exchanges ahead of another. */
typedef struct warp {
    unsigned arrived, round;
    _Alignas(16) char lanes[2][32][FAKE_LANE_BYTES];
} warp;

typedef struct barrier {
    unsigned live, arrived, round;
} barrier;

fake_place fake_here;

static _Alignas(16) char stacks[MAX_THREADS][STACK_BYTES];
static fiber fibers[MAX_THREADS], host;
static warp warps[MAX_THREADS / 32];
static struct {
    void (*kernel)(const void *);
    const void *params;
    fake_grid grid;
    unsigned first_block, running; /* `running` counts the cluster's threads */
    char *shared[MAX_CLUSTER];
    barrier blocks[MAX_CLUSTER], named[MAX_CLUSTER][2], all;
} cluster;

static _Noreturn void die(const char *why)
{
    fprintf(stderr, "fake driver: %s (block %u, thread %u)\n", why, fake_here.block,
            fake_here.thread);
    abort();
}

/* This avoids swapcontext(), around which AddressSanitizer wipes the stack's guards. */
static void switch_to(fiber *from, fiber *to)
{
    volatile bool resumed = false;
    void *fake_stack = NULL;
    getcontext(&from->context);
    if (!resumed) {
        resumed = true;
        __sanitizer_start_switch_fiber(from->done ? NULL : &fake_stack, to->stack, to->stack_bytes);
        setcontext(&to->context);
    }
    __sanitizer_finish_switch_fiber(fake_stack, NULL, NULL);
    (void)fake_stack;
}

static void enter(unsigned index)
{
    const unsigned rank = index / cluster.grid.threads;
    cluster.running = index;
    fake_here = (fake_place){index % cluster.grid.threads, cluster.first_block + rank,
                             cluster.grid.blocks, cluster.shared[rank]};
}

static void run_another(void)
{
    fiber *from = &fibers[cluster.running];
    /* Prefer another lane of the same warp, so that warps drift far apart and a missing barrier
     * shows. The next warp is drawn at random. In a fixed order, the same warp would always win a
     * race between two, and a fault in the other outcome would never show. */
    static unsigned seed = 1;
    const unsigned first = cluster.running / 32 * 32,
                   count = cluster.grid.cluster * cluster.grid.threads,
                   drawn = (unsigned)rand_r(&seed) / 32 * 32 % count;
    for (unsigned i = 0; i < 32 + count; i++) {
        const unsigned index =
            i < 32 ? first + (cluster.running + 1 + i) % 32 : (drawn + i) % count;
        fiber *next = &fibers[index];
        if (!next->done && (!next->word || *next->word != next->value)) {
            enter(index);
            switch_to(from, next);
            return;
        }
    }
    if (cluster.all.live)
        die("deadlock");
    switch_to(from, &host);
}

void fake_wait_while(const unsigned *word, unsigned value)
{
    fiber *self = &fibers[cluster.running];
    self->word = word;
    self->value = value;
    if (*word == value)
        run_another();
    self->word = NULL;
}

const char *fake_exchange(const void *own, size_t bytes)
{
    warp *w = &warps[cluster.running / 32];
    const unsigned round = w->round;
    memcpy(w->lanes[round % 2][fake_here.thread % 32], own, bytes);
    if (++w->arrived == 32) {
        w->arrived = 0;
        w->round++;
    }
    fake_wait_while(&w->round, round);
    return w->lanes[round % 2][0];
}

static void release_if_full(barrier *b)
{
    if (b->arrived == b->live) {
        b->arrived = 0;
        b->round++;
    }
}

static void wait_at(barrier *b)
{
    const unsigned round = b->round;
    b->arrived++;
    release_if_full(b);
    fake_wait_while(&b->round, round);
}

static barrier *own_block(void)
{
    return &cluster.blocks[fake_here.block - cluster.first_block];
}

void fake_sync_threads(void)
{
    wait_at(own_block());
}

void fake_sync_named(unsigned name, unsigned threads)
{
    barrier *b = &cluster.named[fake_here.block - cluster.first_block][name - 1];
    b->live = threads;
    wait_at(b);
}

void fake_sync_cluster(void)
{
    wait_at(&cluster.all);
}

void *fake_in_block(const void *own, unsigned rank)
{
    if (rank >= cluster.grid.cluster || !cluster.blocks[rank].live)
        die("that block of the cluster has ended, or never was");
    return cluster.shared[rank] + ((const char *)own - fake_here.shared);
}

int fake_move_box(const fake_map *map, const int *corner, unsigned rank, char *shared, int storing)
{
    const size_t size = map->strides[0];
    if ((size_t)shared % (map->swizzle_mask ? 8 * (map->swizzle_mask + 16) : 128) ||
        corner[0] * size % 16 || rank != map->rank)
        die("a box is misaligned, or has the wrong rank");
    for (size_t i = 0;; i++) {
        size_t rest = i, offset = 0;
        bool inside = true;
        for (unsigned side = 0; side < rank; rest /= map->box[side++]) {
            const size_t at = corner[side] + rest % map->box[side];
            inside = inside && at < map->sides[side];
            offset += at * map->strides[side];
        }
        if (rest)
            return (int)(i * size);
        char *staged = shared + (i * size ^ (i * size >> 3 & map->swizzle_mask));
        if (inside)
            memcpy(storing ? map->data + offset : staged, storing ? staged : map->data + offset,
                   size);
        else if (!storing)
            memset(staged, 0, size);
    }
}

void fake_copy_later(char *to, const char *from)
{
    fiber *self = &fibers[cluster.running];
    if (self->pending == MAX_COPIES)
        die("too many copies in flight");
    memset(to, GARBAGE, 16);
    self->copies[self->pending++] = (copy){to, from, self->groups};
}

void fake_commit_copies(void)
{
    fibers[cluster.running].groups++;
}

void fake_land_copies(int groups_left)
{
    static const char zeros[16];
    fiber *self = &fibers[cluster.running];
    int landed = 0;
    for (; landed < self->pending && self->copies[landed].group < self->groups - groups_left;
         landed++)
        memcpy(self->copies[landed].to,
               self->copies[landed].from ? self->copies[landed].from : zeros, 16);
    self->pending -= landed;
    memmove(self->copies, self->copies + landed, (size_t)self->pending * sizeof(copy));
}

static void thread_main(void)
{
    const void *stack = NULL;
    size_t stack_bytes = 0;
    __sanitizer_finish_switch_fiber(NULL, &stack, &stack_bytes);
    if (cluster.running == 0) { /* the one that the host switches to */
        host.stack = stack;
        host.stack_bytes = stack_bytes;
    }
    cluster.kernel(cluster.params);
    if (fibers[cluster.running].pending)
        die("a thread ended with copies in flight");
    fibers[cluster.running].done = true;
    own_block()->live--;
    cluster.all.live--;
    release_if_full(own_block());
    release_if_full(&cluster.all);
    run_another();
}

static void start_fiber(unsigned index)
{
    fiber *f = &fibers[index];
    f->done = false;
    f->word = NULL;
    f->groups = f->pending = 0;
    /* The stack's previous fiber never returned from its last frames, which are still poisoned. */
    ASAN_UNPOISON_MEMORY_REGION(stacks[index], STACK_BYTES);
    getcontext(&f->context);
    f->stack = f->context.uc_stack.ss_sp = stacks[index];
    f->stack_bytes = f->context.uc_stack.ss_size = STACK_BYTES;
    makecontext(&f->context, thread_main, 0);
}

void fake_run_grid(void (*kernel)(const void *), const void *params, fake_grid grid)
{
    const unsigned count = grid.cluster * grid.threads;
    if (grid.threads % 32 || count > MAX_THREADS || grid.cluster > MAX_CLUSTER ||
        grid.blocks % grid.cluster)
        die("a block must be whole warps, and a grid whole clusters");
    cluster.kernel = kernel;
    cluster.params = params;
    cluster.grid = grid;
    for (unsigned rank = 0; rank < grid.cluster; rank++)
        if (posix_memalign((void **)&cluster.shared[rank], 1024, grid.shared_bytes))
            die("out of memory");
    for (cluster.first_block = 0; cluster.first_block < grid.blocks;
         cluster.first_block += grid.cluster) {
        for (unsigned rank = 0; rank < grid.cluster; rank++) {
            memset(cluster.shared[rank], GARBAGE, grid.shared_bytes);
            cluster.blocks[rank] = (barrier){.live = grid.threads};
        }
        cluster.all = (barrier){.live = count};
        memset(warps, 0, count / 32 * sizeof *warps);
        for (unsigned i = 0; i < count; i++)
            start_fiber(i);
        enter(0);
        switch_to(&host, &fibers[0]);
    }
    for (unsigned rank = 0; rank < grid.cluster; rank++)
        free(cluster.shared[rank]);
}
