/* A context ties together one GPU (or a named architecture), the compiler and the cache. */
#ifndef MOEJIT_CONTEXT_H
#define MOEJIT_CONTEXT_H

#include <moejit/core.h>

typedef struct moejit_context moejit_context;

/* In every mode an explicit config beats a stored winner, which beats the default. */
typedef enum moejit_mode {
    MOEJIT_MODE_AUTO = 0,    /* as MOEJIT_MODE says ("tune", "default", "cache-only"), else tune */
    MOEJIT_MODE_TUNE = 1,    /* tune a bucket on its first use */
    MOEJIT_MODE_DEFAULT = 2, /* compile what is missing, never tune */
    MOEJIT_MODE_CACHE_ONLY = 3, /* never compile or tune */
} moejit_mode;

typedef enum moejit_log_level {
    MOEJIT_LOG_WARNING = 1,
    MOEJIT_LOG_INFO = 2,
    MOEJIT_LOG_DEBUG = 3,
} moejit_log_level;

/* Called on the thread that called moejit, and must not call back into it. */
typedef void (*moejit_log_fn)(void *user, uint32_t level, const char *message);
typedef void (*moejit_progress_fn)(void *user, const char *task, uint32_t done, uint32_t total);

/* Lends the tuner device memory, aligned to 256 bytes. NULL means that there is none to spare. */
typedef void *(*moejit_alloc_fn)(void *user, uint64_t bytes);
typedef void (*moejit_release_fn)(void *user, void *memory);

/* The driver lacks the memory to load a kernel or to tune. A host whose allocator keeps freed
 * blocks should give them back to the driver, and moejit then tries once more. */
typedef void (*moejit_reclaim_fn)(void *user);

#define MOEJIT_CURRENT_DEVICE 0 /* that of the thread's CUDA context, else the first */
#define MOEJIT_DEVICE(ordinal) ((ordinal) + 1)
#define MOEJIT_NO_DEVICE (-1) /* compile and inspect only; the driver is never opened */

/* A field that is set beats the environment variable named beside it. Strings are copied. */
typedef struct moejit_context_options {
    uint32_t struct_size;
    int32_t device;
    /* Required with MOEJIT_NO_DEVICE: "sm_90", "9.0" or "h100" stands for such a device. On a
     * device, "compute_80" runs the kernels of that older generation, as PTX. */
    const char *arch;
    uint32_t mode;                 /* a moejit_mode; MOEJIT_MODE */
    uint32_t compile_threads;      /* default: the CPUs that this process may use */
    const char *cache_dir;         /* the writable cache, "" for none; MOEJIT_CACHE_DIR */
    const char *cache_path;        /* read-only caches, colon-separated; MOEJIT_CACHE_PATH */
    const char *nvrtc_path;        /* the library or its folder; MOEJIT_NVRTC */
    const char *template_dir;      /* replaces the embedded templates; MOEJIT_TEMPLATE_DIR */
    const char *disabled_families; /* such as "hopper,dependent-launch"; MOEJIT_DISABLE */
    /* Gets every message of every level. Without it, stderr gets each warning once, or what
     * MOEJIT_LOG asks for. */
    moejit_log_fn log;
    moejit_progress_fn progress;
    moejit_alloc_fn alloc; /* default: the driver's allocator */
    moejit_release_fn release;
    void *user; /* passed to the callbacks */
    /* The most bytes of kernels that `cache_dir` keeps; UINT64_MAX is no limit.
     * MOEJIT_CACHE_LIMIT, else 4 GiB. */
    uint64_t cache_limit;
    /* A file that gets a line for each plan, for `moejit warm --plans`; "" for none. A plan that
     * can't be written there is not made. MOEJIT_RECORD */
    const char *record_path;
    /* 12 or 13: takes and compiles only kernels that a driver of that CUDA version can load. */
    uint32_t cuda_major;
    uint32_t reserved;
    moejit_reclaim_fn reclaim;
} moejit_context_options;

/* `options` may be NULL. Threads may share a context.
 *
 * Calls work in the thread's CUDA context, which must be on this device. A thread that has none
 * gets the device's primary context, as with the CUDA runtime. NVRTC is opened on first need.
 * A cache folder that any user can write to is refused, since a kernel is code. */
MOEJIT_API moejit_status moejit_context_create(const moejit_context_options *options,
                                               moejit_context **context);

/* Unloads the kernels: first destroy its plans and any CUDA graph that captured them. */
MOEJIT_API void moejit_context_destroy(moejit_context *context);

/* The strings live as long as the context. */
typedef struct moejit_context_info {
    uint32_t struct_size;
    uint32_t mode;
    const char *arch;        /* the compiler's target, such as "sm_90a" */
    const char *device_name; /* "" without a device */
    uint32_t multiprocessors;
    uint32_t shared_memory; /* the most bytes that one block may use */
    const char *cache_dir;  /* "" when kernels are kept in memory only */
    const char *cache_path;
    /* Counters. A kernel counts once, however many plans use it. */
    uint64_t kernels_compiled;
    uint64_t kernels_cached;  /* found sound on disk */
    uint64_t kernels_unsaved; /* compiled, but could not be written to disk */
    uint64_t buckets_tuned;
    uint64_t winners_unsaved; /* tuned, but could not be written to disk */
    double compile_seconds;
    double tune_seconds; /* without compiling */
    /* Look-ups that the cache could not serve. One that fails is counted again at each try. */
    uint64_t kernels_missed;
    uint64_t winners_used; /* buckets that were loaded with a stored winner */
    uint64_t cache_limit;
} moejit_context_info;

MOEJIT_API moejit_status moejit_context_query(moejit_context *context, moejit_context_info *info);

#endif
