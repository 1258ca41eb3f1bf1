/* A context ties together one GPU (or a named architecture), the compiler and the cache. */
#ifndef MOEJIT_CONTEXT_H
#define MOEJIT_CONTEXT_H

#include <moejit/core.h>

typedef struct moejit_context moejit_context;

/* Whether a context may compile and tune. In every mode, a bucket runs its explicit config if it
 * has one, else a stored winner, else the default config.
 *
 * MOEJIT_MODE_DEFAULT means "use the default configs, and never tune". It is not the mode that a
 * context has by default: that is MOEJIT_MODE_AUTO, which tunes unless the environment says
 * otherwise. */
typedef enum moejit_mode {
    MOEJIT_MODE_AUTO = 0,       /* $MOEJIT_MODE ("tune", "default" or "cache-only"), else tune */
    MOEJIT_MODE_TUNE = 1,       /* tune a bucket on its first use */
    MOEJIT_MODE_DEFAULT = 2,    /* compile what is missing, never tune */
    MOEJIT_MODE_CACHE_ONLY = 3, /* never compile or tune */
} moejit_mode;

typedef enum moejit_log_level {
    MOEJIT_LOG_WARNING = 1,
    MOEJIT_LOG_INFO = 2,
    MOEJIT_LOG_DEBUG = 3,
} moejit_log_level;

/* Every callback runs on the thread that called moejit, and must not call back into moejit. */
typedef void (*moejit_log_fn)(void *user, uint32_t level, const char *message);
typedef void (*moejit_progress_fn)(void *user, const char *task, uint32_t done, uint32_t total);

/* Lends the tuner device memory, aligned to 256 bytes. Returns NULL if there is none to spare. */
typedef void *(*moejit_alloc_fn)(void *user, uint64_t bytes);
typedef void (*moejit_release_fn)(void *user, void *memory);

/* Called when the driver has too little free memory to load a kernel or to tune. A host with a
 * caching allocator should return its unused memory to the driver. moejit then tries once more. */
typedef void (*moejit_reclaim_fn)(void *user);

/* The values of moejit_context_options.device. */
#define MOEJIT_CURRENT_DEVICE 0 /* the device of the thread's CUDA context, else the first */
#define MOEJIT_FIRST_DEVICE 1   /* add a CUDA ordinal to it, for any other */
#define MOEJIT_DEVICE(ordinal) (MOEJIT_FIRST_DEVICE + (ordinal))
#define MOEJIT_NO_DEVICE (-1) /* compile and inspect only; the driver is never opened */

/* A field that is set overrides the environment variable named beside it. Strings are copied. */
typedef struct moejit_context_options {
    uint32_t struct_size;
    int32_t device;
    /* With MOEJIT_NO_DEVICE this is required, and names the GPU to compile for: "sm_90", "9.0" or
     * "h100". With a device, a virtual architecture such as "compute_80" makes it run that older
     * generation's kernels, which the driver compiles from PTX. */
    const char *arch;
    uint32_t mode;                 /* a moejit_mode; MOEJIT_MODE */
    uint32_t compile_threads;      /* default: the CPUs that this process may use */
    const char *cache_dir;         /* the writable cache, "" for none; MOEJIT_CACHE_DIR */
    const char *cache_path;        /* read-only caches, colon-separated; MOEJIT_CACHE_PATH */
    const char *nvrtc_path;        /* the library or its folder; MOEJIT_NVRTC */
    const char *template_dir;      /* replaces the embedded templates; MOEJIT_TEMPLATE_DIR */
    const char *disabled_families; /* such as "hopper,dependent-launch"; MOEJIT_DISABLE */
    /* Gets every message of every level. If it is NULL, each kind of warning goes to stderr once,
     * or MOEJIT_LOG chooses what does. */
    moejit_log_fn log;
    moejit_progress_fn progress;
    moejit_alloc_fn alloc; /* default: the driver's allocator */
    moejit_release_fn release;
    void *user; /* passed to the callbacks */
    /* The most bytes of kernels that `cache_dir` keeps; UINT64_MAX is no limit. The default is
     * MOEJIT_CACHE_LIMIT, else 4 GiB. */
    uint64_t cache_limit;
    /* A file that gets a line for each plan, for `moejit warm --plans`; "" for none. Making a plan
     * fails if its line can't be written. The default is MOEJIT_RECORD. */
    const char *record_path;
    /* 12 or 13 restricts the context to kernels that a driver of that CUDA version can load, both
     * in the cache and when it chooses an NVRTC. */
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
    uint32_t shared_memory; /* the most bytes of smem that one CTA may use */
    const char *cache_dir;  /* "" when kernels are kept in memory only */
    const char *cache_path;
    /* Counters. A kernel counts once, however many plans use it. */
    uint64_t kernels_compiled;
    uint64_t kernels_cached;  /* read from the disk cache */
    uint64_t kernels_unsaved; /* compiled, but could not be written to disk */
    uint64_t buckets_tuned;
    uint64_t winners_unsaved; /* tuned, but could not be written to disk */
    double compile_seconds;
    double tune_seconds; /* not counting the candidates' compiles */
    /* Look-ups that the cache could not serve. A kernel that can't be compiled either is counted
     * again at each try. */
    uint64_t kernels_missed;
    uint64_t winners_used; /* buckets that were loaded with a stored winner */
    uint64_t cache_limit;
} moejit_context_info;

MOEJIT_API moejit_status moejit_context_query(moejit_context *context, moejit_context_info *info);

#endif
