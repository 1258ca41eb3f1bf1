/* Writing and importing exports. export.h shows the format. */
#include "tune/export.h"

#include "jit/entry.h"
#include "tune/winners.h"
#include "util/numbers.h"

#include <string.h>

#define TITLE "moejit export"
#define END "end\n"
enum { VERSION = 1 };

void mj_export_begin(mj_buffer *export)
{
    mj_buffer_printf(export, TITLE " %d\n", VERSION);
}

void mj_export_add(mj_buffer *export, bool is_winner, const mj_buffer *contents)
{
    mj_buffer_printf(export, "%s %zu\n", is_winner ? "winner" : "kernel", contents->size);
    mj_buffer_append(export, contents->data, contents->size);
}

void mj_export_end(mj_buffer *export)
{
    mj_buffer_printf(export, END);
}

typedef struct reader {
    const char *data;
    size_t size, at;
} reader;

typedef struct item {
    mj_buffer contents; /* a view into the export */
    bool is_winner;
    mj_winner winner;
    char name[MJ_CACHE_NAME_SIZE];
} item;

/* Takes the next line if it is `word` and a number. */
static bool take_line(reader *r, const char *word, uint64_t *number)
{
    char line[48] = "";
    memcpy(line, r->data + r->at, mj_min(r->size - r->at, sizeof line - 1));
    char *end = strchr(line, '\n');
    const size_t length = strlen(word);
    if (!end || strncmp(line, word, length) != 0 || line[length] != ' ')
        return false;
    *end = '\0';
    if (!mj_parse_number(line + length + 1, UINT64_MAX, number))
        return false;
    r->at += (size_t)(end + 1 - line);
    return true;
}

static moejit_status read_title(reader *r)
{
    uint64_t version;
    if (r->size > MJ_MAX_EXPORT_BYTES)
        return mj_fail(MOEJIT_ERR_CORRUPT, "it is over %lu bytes", MJ_MAX_EXPORT_BYTES);
    if (!take_line(r, TITLE, &version))
        return mj_fail(MOEJIT_ERR_CORRUPT, "%s",
                       memmem(r->data, mj_min(r->size, 24), "\r\n", 2)
                           ? "its line ends were changed to CRLF: copy it as a binary file"
                           : "it does not begin with \"" TITLE "\"");
    if (version != VERSION)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "its format is version %zu, not %d", (size_t)version,
                       VERSION);
    return MOEJIT_OK;
}

static moejit_status read_item(reader *r, item *it)
{
    uint64_t size;
    it->is_winner = take_line(r, "winner", &size);
    if (!it->is_winner && !take_line(r, "kernel", &size))
        return mj_fail(MOEJIT_ERR_CORRUPT, "expected a winner, a kernel, or the last line \"end\"");
    if (size > r->size - r->at)
        return mj_fail(MOEJIT_ERR_CORRUPT, "it is truncated");
    if (size > MJ_MAX_ENTRY_BYTES)
        return mj_fail(MOEJIT_ERR_CORRUPT, "an item is over %d bytes", MJ_MAX_ENTRY_BYTES);
    it->contents = (mj_buffer){(char *)r->data + r->at, size};
    r->at += size;
    MJ_TRY(it->is_winner ? mj_winner_parse(it->contents.data, size, &it->winner)
                         : mj_entry_check(&it->contents, NULL));
    if (it->is_winner)
        mj_winner_file_name(&it->winner, it->name);
    else
        mj_kernel_file_name(&it->contents, it->name);
    return MOEJIT_OK;
}

static bool holds(const mj_cache_file *file, const mj_buffer *contents)
{
    mj_buffer old = {0};
    const bool same = !mj_cache_check_trust(file) &&
                      !mj_peek_file(file->path, contents->size + 1, &old) &&
                      old.size == contents->size && !memcmp(old.data, contents->data, old.size);
    mj_buffer_free(&old);
    return same;
}

static moejit_status store_item(const mj_jit *jit, const item *it, mj_imported *counts)
{
    char path[PATH_MAX];
    mj_winner old;
    MJ_TRY(mj_cache_own_path(&jit->cache, it->name, path));
    const mj_cache_file file = {jit->cache.writable, it->name, path};
    if (holds(&file, &it->contents)) {
        counts->present++;
    } else if (it->is_winner && !mj_winner_is_current(jit, &it->winner) &&
               !mj_winner_load(&file, &old) && mj_winner_is_current(jit, &old)) {
        counts->outdated++;
    } else {
        MJ_TRY(mj_cache_store(&jit->cache, it->name, &it->contents));
        ++*(it->is_winner ? &counts->winners : &counts->kernels);
    }
    return MOEJIT_OK;
}

/* Checks every item and, unless `counts` is NULL, stores it. */
static moejit_status read_items(const mj_jit *jit, reader r, mj_imported *counts)
{
    while (r.size - r.at != strlen(END) || memcmp(r.data + r.at, END, strlen(END)) != 0) {
        const size_t start = r.at;
        item it;
        const moejit_status status = read_item(&r, &it);
        if (status != MOEJIT_OK)
            return mj_fail(status, "at byte %zu: %s", start, moejit_last_error());
        if (counts)
            MJ_TRY(store_item(jit, &it, counts));
    }
    return MOEJIT_OK;
}

moejit_status mj_import_export(const mj_jit *jit, const char *data, size_t size,
                               mj_imported *counts)
{
    reader r = {data, size};
    *counts = (mj_imported){0};
    MJ_TRY(read_title(&r));
    MJ_TRY(read_items(jit, r, NULL));
    return read_items(jit, r, counts);
}
