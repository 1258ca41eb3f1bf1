/* Seeing which kernels a plan runs, and what is inside them. */
#ifndef MOEJIT_INSPECT_H
#define MOEJIT_INSPECT_H

#include <moejit/plan.h>

#define MOEJIT_CONFIG_SIZE 128
#define MOEJIT_KEY_SIZE 33

/* Where a bucket's config comes from. */
typedef enum moejit_choice {
    MOEJIT_CHOICE_DEFAULT = 0,
    MOEJIT_CHOICE_EXPLICIT = 1,
    MOEJIT_CHOICE_STORED = 2, /* a winner from the cache */
    MOEJIT_CHOICE_TUNED = 3,  /* a winner found by this plan */
} moejit_choice;

typedef struct moejit_bucket_info {
    uint32_t struct_size;
    uint32_t tokens;       /* the bucket's largest token count, at which it is tuned */
    uint32_t choice;       /* a moejit_choice */
    uint32_t kernel_count; /* launches per run, at most */
    char config[MOEJIT_CONFIG_SIZE];
    uint32_t main_kernel; /* which of the launches the config describes */
} moejit_bucket_info;

/* Describes what the bucket of `tokens` runs or, before its first use, what it would run without
 * tuning. A context with no device reports a winner that any GPU of its architecture has stored. */
MOEJIT_API moejit_status moejit_plan_query(moejit_plan *plan, uint32_t tokens,
                                           moejit_bucket_info *info);

/* A layer's plan is made of parts, which are plans of simpler ops such as its sort and its GEMMs.
 * To inspect a layer, pass its parts to the other calls in this header. A layer takes its tokens in
 * chunks, and the size of a chunk decides which parts run. */
typedef struct moejit_part_info {
    uint32_t struct_size;
    uint32_t first_tokens, last_tokens; /* the part runs for chunks of this range of sizes */
    uint32_t chunk_tokens;              /* the most tokens in one chunk */
    const char *name;                   /* such as "routed.up"; NULL past the last part */
    moejit_plan *plan;                  /* owned by the layer's plan */
} moejit_part_info;

MOEJIT_API moejit_status moejit_plan_part(moejit_plan *plan, uint32_t index,
                                          moejit_part_info *info);

typedef enum moejit_kernel_state {
    MOEJIT_KERNEL_UNSEEN = 0, /* the context has not needed it yet */
    MOEJIT_KERNEL_COMPILED = 1,
    MOEJIT_KERNEL_CACHED = 2,
} moejit_kernel_state;

typedef struct moejit_kernel_info {
    uint32_t struct_size;
    uint32_t state; /* a moejit_kernel_state */
    uint32_t threads;
    uint32_t shared_bytes;
    char name[160]; /* the symbol, as a profiler shows it */
    char key[MOEJIT_KEY_SIZE];
} moejit_kernel_info;

/* Describes launch `index` of the bucket of `tokens`. */
MOEJIT_API moejit_status moejit_plan_kernel(moejit_plan *plan, uint32_t tokens, uint32_t index,
                                            moejit_kernel_info *info);

/* Writes config `index` of those that tuning would try, or "" past the last. Config 0 is the
 * default. */
MOEJIT_API moejit_status moejit_plan_candidate(moejit_plan *plan, uint32_t tokens, uint32_t index,
                                               char config[MOEJIT_CONFIG_SIZE]);

typedef enum moejit_emit {
    MOEJIT_EMIT_PTX = 0,
    MOEJIT_EMIT_SOURCE = 1, /* the #defines and templates, as one file */
    MOEJIT_EMIT_CUBIN = 2,
    MOEJIT_EMIT_STATS = 3, /* lines of "name: value": registers, spills, shared memory */
} moejit_emit;

typedef struct moejit_dump_args {
    uint32_t struct_size;
    uint32_t emit; /* a moejit_emit */
    /* Either a launch of a plan's bucket, which is compiled if need be... */
    moejit_plan *plan;
    uint32_t tokens, index;
    /* ...or the key of a kernel in the cache, which needs no NVRTC. */
    const char *key;
    uint32_t lineinfo; /* 1 maps a plan's PTX to lines of the templates */
    uint32_t reserved;
} moejit_dump_args;

/* `*data` gets `*bytes` bytes and a final NUL; release it with free(). */
MOEJIT_API moejit_status moejit_dump(moejit_context *context, const moejit_dump_args *args,
                                     void **data, uint64_t *bytes);

#endif
