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

enum { MAX_THREADS = 1024, STACK_BYTES = 64 << 10, MAX_COPIES = 512, GARBAGE = 0xff };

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

fake_place fake_here;

static _Alignas(16) char stacks[MAX_THREADS][STACK_BYTES];
static fiber fibers[MAX_THREADS], host;
static warp warps[MAX_THREADS / 32];
static struct {
    void (*kernel)(const void *);
    const void *params;
    unsigned threads, live, arrived, round;
} block;

static _Noreturn void die(const char *why)
{
    fprintf(stderr, "fake driver: %s (block %u, thread %u)\n", why, fake_here.block,
            fake_here.thread);
    abort();
}

/* Not swapcontext(): AddressSanitizer wipes a stack's guards around that. */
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

static void run_another(void)
{
    fiber *from = &fibers[fake_here.thread];
    /* Within a warp first, so that warps run far apart and a missing barrier shows. */
    const unsigned first = fake_here.thread / 32 * 32;
    for (unsigned i = 0; i < 32 + block.threads; i++) {
        const unsigned index =
            i < 32 ? first + (fake_here.thread + 1 + i) % 32 : (first + i) % block.threads;
        fiber *next = &fibers[index];
        if (!next->done && (!next->word || *next->word != next->value)) {
            fake_here.thread = index;
            switch_to(from, next);
            return;
        }
    }
    if (block.live)
        die("deadlock");
    switch_to(from, &host);
}

void fake_wait_while(const unsigned *word, unsigned value)
{
    fiber *self = &fibers[fake_here.thread];
    self->word = word;
    self->value = value;
    if (*word == value)
        run_another();
    self->word = NULL;
}

const char *fake_exchange(const void *own, size_t bytes)
{
    warp *w = &warps[fake_here.thread / 32];
    const unsigned round = w->round;
    memcpy(w->lanes[round % 2][fake_here.thread % 32], own, bytes);
    if (++w->arrived == 32) {
        w->arrived = 0;
        w->round++;
    }
    fake_wait_while(&w->round, round);
    return w->lanes[round % 2][0];
}

static void release_barrier_if_full(void)
{
    if (block.arrived == block.live) {
        block.arrived = 0;
        block.round++;
    }
}

void fake_sync_threads(void)
{
    const unsigned round = block.round;
    block.arrived++;
    release_barrier_if_full();
    fake_wait_while(&block.round, round);
}

void fake_copy_later(char *to, const char *from)
{
    fiber *self = &fibers[fake_here.thread];
    if (self->pending == MAX_COPIES)
        die("too many copies in flight");
    memset(to, GARBAGE, 16);
    self->copies[self->pending++] = (copy){to, from, self->groups};
}

void fake_commit_copies(void)
{
    fibers[fake_here.thread].groups++;
}

void fake_land_copies(int groups_left)
{
    static const char zeros[16];
    fiber *self = &fibers[fake_here.thread];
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
    if (fake_here.thread == 0) { /* the one that the host switches to */
        host.stack = stack;
        host.stack_bytes = stack_bytes;
    }
    block.kernel(block.params);
    if (fibers[fake_here.thread].pending)
        die("a thread ended with copies in flight");
    fibers[fake_here.thread].done = true;
    block.live--;
    release_barrier_if_full();
    run_another();
}

static void start_fiber(unsigned index)
{
    fiber *f = &fibers[index];
    f->done = false;
    f->word = NULL;
    f->groups = f->pending = 0;
    ASAN_UNPOISON_MEMORY_REGION(stacks[index], STACK_BYTES); /* its last frames never returned */
    getcontext(&f->context);
    f->stack = f->context.uc_stack.ss_sp = stacks[index];
    f->stack_bytes = f->context.uc_stack.ss_size = STACK_BYTES;
    makecontext(&f->context, thread_main, 0);
}

void fake_run_grid(void (*kernel)(const void *), const void *params, unsigned blocks,
                   unsigned threads, size_t shared_bytes)
{
    void *shared;
    if (threads % 32 || threads > MAX_THREADS || posix_memalign(&shared, 1024, shared_bytes))
        die("a block must be whole warps");
    for (unsigned index = 0; index < blocks; index++) {
        memset(shared, GARBAGE, shared_bytes);
        memset(warps, 0, threads / 32 * sizeof *warps);
        block.kernel = kernel;
        block.params = params;
        block.threads = block.live = threads;
        block.arrived = 0;
        for (unsigned i = 0; i < threads; i++)
            start_fiber(i);
        fake_here = (fake_place){0, index, blocks, shared};
        switch_to(&host, &fibers[0]);
    }
    free(shared);
}
