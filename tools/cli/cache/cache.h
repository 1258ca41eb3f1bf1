/* `moejit cache`: what its actions share. */
#pragma once

#include "cli/cli.h"
#include "tune/winners.h"

#include <jansson.h>

typedef struct cache_run {
    const char *folder, *file, *max_size;
    uint32_t days;
    bool json, stale, dry, kernels;
    const mj_jit *jit;
    json_t *report; /* what --json prints */
} cache_run;

/* One file of the cache. */
typedef struct cache_item {
    const mj_cache_file *file;
    bool is_winner;
    bool current; /* made from this moejit's templates */
    mj_buffer contents;
    mj_winner winner;
} cache_item;

/* Reads a file of the cache. Fails, with the reason, if a look-up could not use it. Free
 * `item->contents` in either case. */
moejit_status cache_read_item(const cache_run *run, const mj_cache_file *file, cache_item *item);

/* Visits each usable kernel, if `kernels` is set, and then each usable winner. Files that can't be
 * used are added to the report's list "damaged". */
typedef void cache_item_visitor(cache_run *run, const cache_item *item, void *data);
moejit_status cache_each_item(cache_run *run, bool kernels, cache_item_visitor *visit, void *data);

/* Prints a line for people, unless the output is JSON. */
void cache_say(const cache_run *run, const char *format, ...) MJ_PRINTF(2, 3);

/* Both add to the JSON report. A list is created, empty, on its first use. */
void cache_report_number(cache_run *run, const char *name, uint64_t value);
json_t *cache_report_list(cache_run *run, const char *name);

/* A JSON string must be UTF-8 and a path need not be, so other bytes are spelled as \xff. */
json_t *cache_json_text(const char *text);

moejit_status cache_list(cache_run *run);
moejit_status cache_verify(cache_run *run);
moejit_status cache_prune(cache_run *run);
moejit_status cache_export(cache_run *run);
moejit_status cache_import(cache_run *run);
