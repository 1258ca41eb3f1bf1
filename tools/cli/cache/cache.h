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

/* Fails, with the reason, unless a look-up could use it. Free the contents in any case. */
moejit_status cache_read_item(const cache_run *run, const mj_cache_file *file, cache_item *item);

/* Visits the sound winners, after the kernels if those are wanted. The other files go to the
 * report's list "damaged". */
typedef void cache_item_visitor(cache_run *run, const cache_item *item, void *data);
moejit_status cache_each_item(cache_run *run, bool kernels, cache_item_visitor *visit, void *data);

/* Prints a line for people, unless the output is JSON. */
void cache_say(const cache_run *run, const char *format, ...) MJ_PRINTF(2, 3);

/* Each adds to the report. An empty list is made on first use. */
void cache_report_number(cache_run *run, const char *name, uint64_t value);
json_t *cache_report_list(cache_run *run, const char *name);

/* JSON's strings are UTF-8, and a path needn't be. */
json_t *cache_json_text(const char *text);

moejit_status cache_list(cache_run *run);
moejit_status cache_verify(cache_run *run);
moejit_status cache_prune(cache_run *run);
moejit_status cache_export(cache_run *run);
moejit_status cache_import(cache_run *run);
