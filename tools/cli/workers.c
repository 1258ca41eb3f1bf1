/* Compiles kernels into the cache in forked worker processes. */
#include "cli/workers.h"

#include <malloc.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_WORKERS = 256 };

/* The workers' queue position and first failure, in memory that all the processes share. */
typedef struct shared_state {
    atomic_size_t taken;
    atomic_bool failed;
    moejit_status status;
    char message[MJ_ERROR_SIZE];
} shared_state;

typedef struct worker_pool {
    moejit_context *context;
    mj_need *needs;
    size_t count;
    shared_state *shared;
    int ticks[2]; /* a pipe that gets a byte for each kernel */
} worker_pool;

bool cli_is_on_disk(const mj_jit *jit, const mj_need *need)
{
    mj_buffer entry = {0};
    const bool found = !mj_cache_read_kernel(&jit->cache, need->key, jit->newest_major, &entry) ||
                       (jit->device && !mj_jit_read_relative(jit, &need->spec, false, &entry));
    mj_buffer_free(&entry);
    return found;
}

static void report(shared_state *shared, moejit_status status)
{
    if (status == MOEJIT_OK || atomic_exchange(&shared->failed, true))
        return;
    shared->status = status;
    mj_append(shared->message, sizeof shared->message, "%s", moejit_last_error());
}

/* NVRTC would otherwise map and unmap the same memory many times for each kernel. */
static void keep_freed_memory(void)
{
#ifdef M_TOP_PAD
    mallopt(M_TRIM_THRESHOLD, INT_MAX);
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TOP_PAD, 64 << 20);
#endif
}

static _Noreturn void work(const worker_pool *pool)
{
    mj_jit *jit = &pool->context->jit;
    close(pool->ticks[0]);
    keep_freed_memory();
    pool->context->reporter.progress = NULL;
    for (size_t i; !pool->shared->failed && (i = pool->shared->taken++) < pool->count;) {
        /* Large buckets compile slowest, so they start first. */
        mj_need *need = &pool->needs[pool->count - 1 - i];
        report(pool->shared, mj_jit_get(jit, &(mj_request){&need->spec, &need->kernel}, 1));
        if (jit->unsaved)
            report(pool->shared,
                   mj_fail(MOEJIT_ERR_IO, "a kernel could not be written to the cache: %s",
                           moejit_last_error()));
        if (write(pool->ticks[1], "", 1) != 1) /* The parent process has exited. */
            break;
    }
    _exit(0);
}

static moejit_status run_workers(const worker_pool *pool)
{
    const size_t wanted =
        mj_min(mj_min(mj_jit_threads(&pool->context->jit), pool->count), MAX_WORKERS);
    pid_t workers[MAX_WORKERS];
    size_t started = 0, done = 0;
    for (; started < wanted && (workers[started] = fork()) >= 0; started++)
        if (!workers[started])
            work(pool);
    if (!started)
        report(pool->shared, mj_io_error("start", "a process to compile in"));
    close(pool->ticks[1]);
    do
        mj_progress(&pool->context->reporter, "compiling", done++, pool->count);
    while (read(pool->ticks[0], &(char){0}, 1) == 1);
    close(pool->ticks[0]);

    for (size_t i = 0; i < started; i++) {
        int end;
        if (waitpid(workers[i], &end, 0) > 0 && WIFSIGNALED(end))
            report(pool->shared,
                   mj_fail(MOEJIT_ERR_COMPILE,
                           "a compiling process died (%s); if memory ran out, lower --jobs",
                           strsignal(WTERMSIG(end))));
    }
    return pool->shared->failed ? mj_fail(pool->shared->status, "%s", pool->shared->message)
                                : MOEJIT_OK;
}

moejit_status cli_compile_to_disk(moejit_context *context, mj_need *needs, size_t count)
{
    worker_pool pool = {context, needs, count};
    MJ_TRY(mj_jit_open_compiler(&context->jit));
    pool.shared =
        mmap(NULL, sizeof *pool.shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (pool.shared == MAP_FAILED) /* NOLINT(performance-no-int-to-ptr) */
        return mj_no_memory();
    const moejit_status status =
        pipe(pool.ticks) ? mj_io_error("open", "a pipe") : run_workers(&pool);
    munmap(pool.shared, sizeof *pool.shared);
    return status;
}
