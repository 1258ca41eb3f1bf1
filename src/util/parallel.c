/* A parallel loop on threads that last for one call, which the JIT compiles on. */
#include "util/parallel.h"

#include "util/numbers.h"

#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

/* The stack's size is explicit because NVRTC overflows a small one. */
enum { MAX_THREADS = 256, STACK_BYTES = 16 << 20 };

typedef struct pool {
    pthread_mutex_t lock;
    pthread_cond_t one_ended;
    size_t count, started, ended;
    size_t *order; /* the tasks' indices, in the order in which they ended */
    mj_task work;
    void *data;
} pool;

static uint64_t quota_cpus(void)
{
    char line[64] = "", *rest;
    FILE *file = fopen("/sys/fs/cgroup/cpu.max", "re");
    if (!file)
        return UINT32_MAX;
    const uint64_t quota = strtoull(fgets(line, sizeof line, file) ? line : "", &rest, 10);
    const uint64_t period = strtoull(rest, NULL, 10);
    fclose(file);
    return quota && period ? mj_ceil_div(quota, period) : UINT32_MAX;
}

uint32_t mj_usable_cpus(void)
{
    cpu_set_t set;
    if (sched_getaffinity(0, sizeof set, &set))
        return 1;
    return (uint32_t)mj_min((uint64_t)CPU_COUNT(&set), quota_cpus());
}

static void *take_work(void *argument)
{
    pool *p = argument;
    pthread_mutex_lock(&p->lock);
    while (p->started < p->count) {
        const size_t index = p->started++;
        pthread_mutex_unlock(&p->lock);
        p->work(p->data, index);
        pthread_mutex_lock(&p->lock);
        p->order[p->ended++] = index;
        pthread_cond_signal(&p->one_ended);
    }
    pthread_mutex_unlock(&p->lock);
    return NULL;
}

static size_t start_threads(pool *p, pthread_t *ids, size_t wanted)
{
    pthread_attr_t attributes;
    if (!p->order || pthread_attr_init(&attributes))
        return 0;
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    size_t started = 0;
    while (started < wanted && !pthread_create(&ids[started], &attributes, take_work, p))
        started++;
    pthread_attr_destroy(&attributes);
    return started;
}

static size_t await_ended(pool *p, size_t nth)
{
    pthread_mutex_lock(&p->lock);
    while (p->ended <= nth)
        pthread_cond_wait(&p->one_ended, &p->lock);
    const size_t index = p->order[nth];
    pthread_mutex_unlock(&p->lock);
    return index;
}

void mj_parallel_for(size_t count, uint32_t threads, mj_task work, mj_task finished, void *data)
{
    pool p = {.lock = PTHREAD_MUTEX_INITIALIZER,
              .one_ended = PTHREAD_COND_INITIALIZER,
              .count = count,
              .order = calloc(count + 1, sizeof(size_t)),
              .work = work,
              .data = data};
    pthread_t ids[MAX_THREADS];
    const size_t running = start_threads(&p, ids, mj_min(mj_min(threads, count), MAX_THREADS));
    for (size_t i = 0; i < count; i++) {
        if (!running)
            work(data, i);
        finished(data, running ? await_ended(&p, i) : i);
    }
    for (size_t i = 0; i < running; i++)
        pthread_join(ids[i], NULL);
    free(p.order);
}
