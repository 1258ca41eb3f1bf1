/* A plan's descriptor as one line of text: the format's version, the op, and the fields that are
 * not zero.
 *
 *     v1 gemm experts=8 weights.format=int4-g128 weights.layout=packed-v1 weights.n=64 ...
 *
 * Text has %XX for spaces, quotes and the like, so a line is safe in a shell's single quotes. */
#pragma once

#include "api/fields.h"
#include "tune/buckets.h"
#include "util/buffer.h"

#include <moejit/moejit.h>

enum { MJ_MAX_RECORD_BYTES = 8192, MJ_MAX_RECORDS = 4096, MJ_MAX_RECORDS_BYTES = 4 << 20 };

/* A parsed record holds pointers into itself, so it must not be copied. */
typedef struct mj_record {
    mj_plan_kind kind;
    union {
        moejit_layer_desc layer;
        moejit_gemm_desc gemm;
        moejit_quantize_desc quantize;
        moejit_route_desc route;
        moejit_sort_desc sort;
    } desc;
    const char *disabled_families; /* the context's, since they change what a plan runs */
    uint32_t buckets[MJ_MAX_BUCKETS];
    size_t text_bytes;
    char texts[MJ_MAX_RECORD_BYTES];
} mj_record;

/* Copies a caller's descriptor, but not the strings and arrays that it points to. */
moejit_status mj_record_init(mj_record *record, mj_plan_kind kind, const void *desc);

/* Appends the line, with no newline. */
void mj_record_write(const mj_record *record, mj_buffer *line);

/* Checks the form alone. Making the plan checks the rest. */
moejit_status mj_record_parse(const char *line, mj_record *record);

/* Changes the fields that a list of "name=value" names. */
moejit_status mj_record_set(mj_record *record, const char *settings);

/* Distinct lines, each ending in a NUL. */
typedef struct mj_records {
    mj_buffer lines;
    size_t count;
} mj_records;

moejit_status mj_records_add(mj_records *records, const mj_record *record);

/* Adds a file's lines. Blank ones, and those that begin with #, are passed over. */
moejit_status mj_records_parse(mj_records *records, const char *text, size_t size);

/* The line after `line`, or with NULL the first. NULL past the last. */
const char *mj_records_next(const mj_records *records, const char *line);
