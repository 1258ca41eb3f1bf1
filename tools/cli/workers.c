#include "cli/workers.h"

#include <malloc.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_WORKERS = 256 };

/* In memory that the processes share. */
typedef struct board {
    atomic_size_t taken;
    atomic_bool failed;
    moejit_status status;
    char message[MJ_ERROR_SIZE];
} board;

typedef struct team {
    moejit_context *context;
    mj_need *needs;
    size_t count;
    board *board;
    int ticks[2]; /* a pipe that gets a byte for each kernel */
} team;

bool cli_is_on_disk(const mj_jit *jit, const mj_need *need)
{
    mj_buffer entry = {0};
    const bool found = !mj_cache_read_kernel(&jit->cache, need->key, jit->newest_major, &entry) ||
                       (jit->device && !mj_jit_read_relative(jit, &need->spec, false, &entry));
    mj_buffer_free(&entry);
    return found;
}

static void report(board *b, moejit_status status)
{
    if (status == MOEJIT_OK || atomic_exchange(&b->failed, true))
        return;
    b->status = status;
    mj_append(b->message, sizeof b->message, "%s", moejit_last_error());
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

static _Noreturn void work(const team *t)
{
    mj_jit *jit = &t->context->jit;
    close(t->ticks[0]);
    keep_freed_memory();
    t->context->reporter.progress = NULL;
    for (size_t i; !t->board->failed && (i = t->board->taken++) < t->count;) {
        mj_need *need = &t->needs[t->count - 1 - i]; /* large buckets take longest */
        report(t->board, mj_jit_get(jit, &(mj_request){&need->spec, &need->kernel}, 1));
        if (jit->unsaved)
            report(t->board,
                   mj_fail(MOEJIT_ERR_IO, "a kernel could not be written to the cache: %s",
                           moejit_last_error()));
        if (write(t->ticks[1], "", 1) != 1) /* the command has gone */
            break;
    }
    _exit(0);
}

static moejit_status lead(const team *t)
{
    const size_t wanted = mj_min(mj_min(mj_jit_threads(&t->context->jit), t->count), MAX_WORKERS);
    pid_t workers[MAX_WORKERS];
    size_t started = 0, done = 0;
    for (; started < wanted && (workers[started] = fork()) >= 0; started++)
        if (!workers[started])
            work(t);
    if (!started)
        report(t->board, mj_io_error("start", "a process to compile in"));
    close(t->ticks[1]);
    do
        mj_progress(&t->context->reporter, "compiling", done++, t->count);
    while (read(t->ticks[0], &(char){0}, 1) == 1);
    close(t->ticks[0]);

    for (size_t i = 0; i < started; i++) {
        int end;
        if (waitpid(workers[i], &end, 0) > 0 && WIFSIGNALED(end))
            report(t->board,
                   mj_fail(MOEJIT_ERR_COMPILE,
                           "a compiling process died (%s); if memory ran out, lower --jobs",
                           strsignal(WTERMSIG(end))));
    }
    return t->board->failed ? mj_fail(t->board->status, "%s", t->board->message) : MOEJIT_OK;
}

moejit_status cli_compile_to_disk(moejit_context *context, mj_need *needs, size_t count)
{
    team t = {context, needs, count};
    MJ_TRY(mj_jit_open_compiler(&context->jit));
    t.board =
        mmap(NULL, sizeof *t.board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (t.board == MAP_FAILED) /* NOLINT(performance-no-int-to-ptr) */
        return mj_no_memory();
    const moejit_status status = pipe(t.ticks) ? mj_io_error("open", "a pipe") : lead(&t);
    munmap(t.board, sizeof *t.board);
    return status;
}
