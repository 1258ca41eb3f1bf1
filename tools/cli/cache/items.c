/* `moejit cache list`, `verify` and `prune`. */
#include "cli/cache/cache.h"

#include "jit/entry.h"
#include "jit/prune.h"

#include <stdio.h>
#include <string.h>

#define MIB (1024.0 * 1024)

static moejit_status read_kernel(const cache_run *run, cache_item *item)
{
    char name[MJ_CACHE_NAME_SIZE];
    MJ_TRY(mj_cache_check_trust(item->file));
    MJ_TRY(mj_peek_file(item->file->path, MJ_MAX_ENTRY_BYTES, &item->contents));
    MJ_TRY(mj_entry_check(&item->contents, NULL));
    const mj_entry_header header = mj_entry_header_of(&item->contents);
    item->current = !memcmp(header.templates, run->jit->templates.hash, sizeof header.templates);
    mj_kernel_file_name(&item->contents, name);
    return strcmp(name, item->file->name) ? mj_fail(MOEJIT_ERR_CORRUPT, "it belongs at %s", name)
                                          : MOEJIT_OK;
}

moejit_status cache_read_item(const cache_run *run, const mj_cache_file *file, cache_item *item)
{
    *item = (cache_item){file, !strncmp(file->name, MJ_WINNERS, strlen(MJ_WINNERS))};
    if (!item->is_winner)
        return read_kernel(run, item);
    MJ_TRY(mj_winner_load(file, &item->winner));
    item->current = mj_winner_is_current(run->jit, &item->winner);
    mj_winner_format(&item->winner, &item->contents);
    return mj_buffer_status(&item->contents);
}

typedef struct walk {
    cache_run *run;
    cache_item_visitor *visit;
    void *data;
} walk;

static moejit_status visit_file(void *data, const mj_cache_file *file)
{
    const walk *w = data;
    cache_item item;
    if (cache_read_item(w->run, file, &item) == MOEJIT_OK) {
        w->visit(w->run, &item, w->data);
    } else {
        fprintf(stderr, "damaged: %s: %s\n", mj_escaped(file->path).text, moejit_last_error());
        json_array_append_new(cache_report_list(w->run, "damaged"),
                              json_pack("{s:o,s:o}", "path", cache_json_text(file->path), "reason",
                                        cache_json_text(moejit_last_error())));
    }
    mj_buffer_free(&item.contents);
    return MOEJIT_OK;
}

moejit_status cache_each_item(cache_run *run, bool kernels, cache_item_visitor *visit, void *data)
{
    const mj_cache cache = mj_cache_quietly(&run->jit->cache);
    walk w = {run, visit, data};
    cache_report_list(run, "damaged");
    if (kernels)
        MJ_TRY(mj_cache_visit_all(&cache, MJ_KERNELS, MJ_KERNEL_SUFFIX, visit_file, &w));
    return mj_cache_visit_all(&cache, MJ_WINNERS, MJ_WINNER_SUFFIX, visit_file, &w);
}

static json_t *list_kernel(const cache_run *run, const cache_item *item)
{
    const mj_entry_header h = mj_entry_header_of(&item->contents);
    const char *name = mj_entry_section(&item->contents, MJ_SECTION_NAME, NULL);
    char compiler[24], key[sizeof h.key + 1];
    snprintf(key, sizeof key, "%.*s", (int)sizeof h.key, h.key);
    snprintf(compiler, sizeof compiler, "%u.%u", h.compiler / 1000, h.compiler % 1000 / 10);
    cache_say(run, "kernel %s %-7s NVRTC %s %5zu KiB %s", mj_escaped(key).text,
              mj_escaped(h.target).text, compiler, item->contents.size / 1024,
              mj_escaped(name).text);
    return json_pack("{s:s%,s:o,s:o,s:s,s:I}", "key", h.key, sizeof h.key, "name",
                     cache_json_text(name), "target", cache_json_text(h.target), "nvrtc", compiler,
                     "bytes", (json_int_t)item->contents.size);
}

static json_t *list_winner(const cache_run *run, const mj_winner *w)
{
    cache_say(run, "winner %s (%zu SMs), %zu tokens: %s, %.1f us; %s", mj_escaped(w->gpu).text,
              (size_t)w->multiprocessors, (size_t)w->tokens, mj_escaped(w->config).text,
              (double)w->nanoseconds / 1e3, mj_escaped(w->descriptor).text);
    return json_pack("{s:o,s:I,s:o,s:o,s:I,s:o,s:I}", "gpu", cache_json_text(w->gpu),
                     "multiprocessors", (json_int_t)w->multiprocessors, "target",
                     cache_json_text(w->target), "descriptor", cache_json_text(w->descriptor),
                     "tokens", (json_int_t)w->tokens, "config", cache_json_text(w->config),
                     "nanoseconds", (json_int_t)w->nanoseconds);
}

static void list_item(cache_run *run, const cache_item *item, void *bytes)
{
    json_t *row = item->is_winner ? list_winner(run, &item->winner) : list_kernel(run, item);
    cache_say(run, "%s\n", item->current ? "" : " (stale)");
    json_object_set_new(row, "stale", json_boolean(!item->current));
    json_object_set_new(row, "path", cache_json_text(item->file->path));
    json_array_append_new(cache_report_list(run, item->is_winner ? "winners" : "kernels"), row);
    *(uint64_t *)bytes += item->contents.size;
}

moejit_status cache_list(cache_run *run)
{
    const json_t *kernels = cache_report_list(run, "kernels"),
                 *winners = cache_report_list(run, "winners");
    uint64_t bytes = 0;
    MJ_TRY(cache_each_item(run, true, list_item, &bytes));
    cache_report_number(run, "bytes", bytes);
    cache_say(run, "%zu kernels and %zu winners in %.1f MiB\n", json_array_size(kernels),
              json_array_size(winners), (double)bytes / MIB);
    return MOEJIT_OK;
}

static void count_item(cache_run *run, const cache_item *item, void *count)
{
    (void)run;
    (void)item;
    ++*(size_t *)count;
}

moejit_status cache_verify(cache_run *run)
{
    size_t sound = 0;
    MJ_TRY(cache_each_item(run, true, count_item, &sound));
    const size_t damaged = json_array_size(cache_report_list(run, "damaged"));
    cache_report_number(run, "sound", sound);
    cache_say(run, "%zu sound, %zu damaged\n", sound, damaged);
    if (damaged)
        return mj_fail(MOEJIT_ERR_CORRUPT,
                       "%zu files can't be used; `moejit cache prune` removes those that are "
                       "damaged, and `moejit warm` makes them again",
                       damaged);
    return MOEJIT_OK;
}

typedef struct pruner {
    cache_run *run;
    uint64_t freed;
} pruner;

/* An undamaged winner always stays, because it is small and finding it again needs a GPU. */
static mj_verdict judge(void *data, const mj_cache_file *file, double idle)
{
    const cache_run *run = ((const pruner *)data)->run;
    cache_item item;
    const moejit_status status = cache_read_item(run, file, &item);
    mj_buffer_free(&item.contents);
    if (status == MOEJIT_ERR_CORRUPT || status == MOEJIT_ERR_UNSUPPORTED)
        return MJ_REMOVE;
    if (item.is_winner)
        return MJ_KEEP;
    const bool stale = status == MOEJIT_OK && !item.current, old = idle > 86400.0 * run->days;
    return (run->stale && stale) || old ? MJ_REMOVE : MJ_KEEP_IF_ROOM;
}

static void note_removed(void *data, const char *path, uint64_t bytes)
{
    pruner *p = data;
    p->freed += bytes;
    json_array_append_new(cache_report_list(p->run, "removed"), cache_json_text(path));
    if (p->run->dry)
        cache_say(p->run, "%s\n", mj_escaped(path).text);
}

moejit_status cache_prune(cache_run *run)
{
    const mj_cache *cache = &run->jit->cache;
    char path[PATH_MAX];
    pruner p = {run};
    mj_pruning pruning = {MJ_KERNELS, MJ_KERNEL_SUFFIX, cache->limit, judge, note_removed,
                          &p,         run->dry};
    uint64_t kernel_bytes, winner_bytes;
    if (run->max_size && !mj_parse_size(run->max_size, &pruning.limit))
        cli_usage_error("--max-size takes a size such as 500M or 1.5G, not \"%s\"", run->max_size);
    MJ_TRY(mj_cache_own_path(cache, "", path)); /* This fails if there is no writable cache. */
    const json_t *removed = cache_report_list(run, "removed");
    MJ_TRY(mj_cache_prune(cache, &pruning, &kernel_bytes));
    pruning.kind = MJ_WINNERS;
    pruning.suffix = MJ_WINNER_SUFFIX;
    MJ_TRY(mj_cache_prune(cache, &pruning, &winner_bytes));
    cache_report_number(run, "freed_bytes", p.freed);
    cache_report_number(run, "kept_bytes", kernel_bytes + winner_bytes);
    cache_say(run, "%s %zu files of %.1f MiB, leaving %.1f MiB\n",
              run->dry ? "would remove" : "removed", json_array_size(removed),
              (double)p.freed / MIB, (double)(kernel_bytes + winner_bytes) / MIB);
    return MOEJIT_OK;
}
