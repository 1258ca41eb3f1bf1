/* Listing the kernels that a plan can ask for. The library and `moejit warm` both compile this
 * list. */
#pragma once

#include "plan/plan.h"

/* Visits the buckets that runs of `tokens` use, or with 0 those of any run. For a layer, `plan` is
 * one of its parts. */
typedef moejit_status mj_bucket_visitor(void *data, moejit_plan *plan, uint32_t bucket);
moejit_status mj_each_bucket(moejit_plan *plan, uint32_t tokens, mj_bucket_visitor *visit,
                             void *data);

typedef enum mj_coverage {
    MJ_TO_SERVE,       /* the defaults and the stored winners */
    MJ_TO_TUNE,        /* also the candidates of buckets that have no current winner */
    MJ_TO_TUNE_AFRESH, /* and those of the rest, as another GPU would need them */
} mj_coverage;

typedef struct mj_need {
    mj_spec spec;
    char key[MOEJIT_KEY_SIZE];
    mj_kernel *kernel; /* for a request to fill in */
} mj_need;

/* Adds the plan's kernels to `needs`, a buffer of mj_need, without duplicates. The caller holds the
 * context's lock. */
moejit_status mj_add_needs(moejit_plan *plan, uint32_t tokens, mj_coverage coverage,
                           mj_buffer *needs);

/* NULL if the key, which needn't end in a NUL, is not among them. */
const mj_need *mj_find_need(const mj_buffer *needs, const char *key);
