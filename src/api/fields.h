/* Each field of each plan's descriptor, by its name in the public header. */
#pragma once

#include "desc/names.h"

typedef enum mj_field_type {
    MJ_FIELD_NUMBER, /* unsigned, of 4 or 8 bytes */
    MJ_FIELD_ENUM,
    MJ_FIELD_FLOAT,
    MJ_FIELD_FORMAT,
    MJ_FIELD_TEXT,
    MJ_FIELD_BUCKETS, /* a GEMM's `buckets`, together with `bucket_count` */
    MJ_FIELD_STRUCT,
} mj_field_type;

/* One field of a descriptor. A list of fields ends with one whose name is NULL. */
typedef struct mj_desc_field {
    const char *name;
    size_t offset, size;
    mj_field_type type;
    mj_namer *namer;
    const struct mj_desc_field *members;
} mj_desc_field;

typedef enum mj_plan_kind {
    MJ_PLAN_GEMM,
    MJ_PLAN_LAYER,
    MJ_PLAN_QUANTIZE,
    MJ_PLAN_ROUTE,
    MJ_PLAN_SORT,
    MJ_PLAN_SWIZZLE,
    MJ_PLAN_PACK,
    MJ_PLAN_KINDS,
} mj_plan_kind;

/* Each op's whole descriptor, as a field of type MJ_FIELD_STRUCT. Its size is 0 if the op has
 * none. */
extern const mj_desc_field mj_descs[MJ_PLAN_KINDS];

mj_namer mj_name_kind;
