/* `moejit cache export` and `import`. */
#include "cli/cache/cache.h"

#include "tune/export.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct exporter {
    mj_buffer export;
    json_t *names; /* maps each exported file's name to whether that file is current */
    size_t winners, kernels;
} exporter;

/* Several cache folders may hold files of the same name. A look-up takes the first, unless that is
 * stale and a later one is current. The export adds only those, so that an import ends with the
 * same choice. */
static void export_item(cache_run *run, const cache_item *item, void *data)
{
    exporter *e = data;
    const json_t *earlier = json_object_get(e->names, item->file->name);
    (void)run;
    if (earlier && (json_is_true(earlier) || !item->current))
        return;
    *(item->is_winner ? &e->winners : &e->kernels) += !earlier;
    json_object_set_new(e->names, item->file->name, json_boolean(item->current));
    mj_export_add(&e->export, item->is_winner, &item->contents);
}

static moejit_status write_export(cache_run *run, exporter *e)
{
    const bool pipes = !strcmp(run->file, "-");
    struct stat info;
    if (pipes && (run->json || (run->kernels && isatty(STDOUT_FILENO))))
        cli_usage_error("an export on stdout takes no --json, and with --kernels it is binary");
    if (!pipes && !lstat(run->file, &info) && !S_ISREG(info.st_mode))
        return mj_fail(MOEJIT_ERR_IO, "%s is not a regular file; for a pipe, give -", run->file);
    if (!pipes)
        MJ_TRY(cli_check_output(run->file, NULL));
    mj_export_begin(&e->export);
    MJ_TRY(cache_each_item(run, run->kernels, export_item, e));
    mj_export_end(&e->export);
    MJ_TRY(mj_buffer_status(&e->export));
    if (!e->winners && !e->kernels)
        return mj_fail(MOEJIT_ERR_NOT_CACHED,
                       "the cache has no winners%s to export; `moejit warm` on a GPU makes them",
                       run->kernels ? " or kernels" : "");
    if (pipes) {
        fwrite(e->export.data, 1, e->export.size, stdout);
        return MOEJIT_OK;
    }
    MJ_TRY(mj_replace_file(run->file, e->export.data, e->export.size));
    cache_report_number(run, "winners", e->winners);
    cache_report_number(run, "kernels", e->kernels);
    cache_say(run, "exported %zu winners and %zu kernels\n", e->winners, e->kernels);
    return MOEJIT_OK;
}

moejit_status cache_export(cache_run *run)
{
    exporter e = {.names = json_object()};
    const moejit_status status = write_export(run, &e);
    mj_buffer_free(&e.export);
    json_decref(e.names);
    return status;
}

static moejit_status read_export(cache_run *run, mj_buffer *export)
{
    mj_imported counts;
    MJ_TRY(cli_read(run->file, MJ_MAX_EXPORT_BYTES, export));
    const moejit_status status = mj_import_export(run->jit, export->data, export->size, &counts);
    if (status != MOEJIT_OK)
        return mj_fail(status, "cannot import %s: %s", run->file, moejit_last_error());
    cache_report_number(run, "winners", counts.winners);
    cache_report_number(run, "kernels", counts.kernels);
    cache_report_number(run, "present", counts.present);
    cache_report_number(run, "outdated", counts.outdated);
    cache_say(run, "imported %zu winners and %zu kernels; %zu were there already, %zu outdated\n",
              (size_t)counts.winners, (size_t)counts.kernels, (size_t)counts.present,
              (size_t)counts.outdated);
    return MOEJIT_OK;
}

moejit_status cache_import(cache_run *run)
{
    mj_buffer export = {0};
    const moejit_status status = read_export(run, &export);
    mj_buffer_free(&export);
    return status;
}
