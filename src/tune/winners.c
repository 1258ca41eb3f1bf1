/* Formatting, parsing, finding and storing the files that hold winners. */
#include "tune/winners.h"

#include "util/hash.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static const char title[] = "moejit winner ";

/* The lines of a winner's file, between its title and its checksum. A `size` of 0 marks a
 * number. */
#define TEXT(name) {#name ": ", offsetof(mj_winner, name), sizeof(((mj_winner *)0)->name)}
#define NUMBER(name) {#name ": ", offsetof(mj_winner, name)}
static const struct line {
    const char *label;
    size_t offset, size;
} lines[] = {TEXT(target), TEXT(descriptor),        NUMBER(tokens),
             TEXT(gpu),    NUMBER(multiprocessors), TEXT(templates),
             TEXT(config), NUMBER(nanoseconds)};

void mj_winner_format(const mj_winner *winner, mj_buffer *text)
{
    const size_t start = text->size;
    mj_buffer_printf(text, "%s%d\n", title, MJ_WINNER_VERSION);
    for (const struct line *l = lines; l < lines + MJ_COUNT(lines); l++) {
        const char *value = (const char *)winner + l->offset;
        if (l->size)
            mj_buffer_printf(text, "%s%s\n", l->label, value);
        else
            mj_buffer_printf(text, "%s%" PRIu64 "\n", l->label, *(const uint64_t *)value);
    }
    if (!text->failed)
        mj_buffer_printf(text, "checksum: %016" PRIx64 "\n",
                         mj_checksum(text->data + start, text->size - start));
}

static moejit_status parse_line(const char **rest, const struct line *l, void *value)
{
    char line[MJ_IDENTITY_SIZE + 32];
    const size_t labelled = strlen(l->label);
    *rest = mj_next_item(*rest, "\n", line, sizeof line);
    if (*rest && !strncmp(line, l->label, labelled)) {
        if (l->size)
            mj_append(value, l->size, "%s", line + labelled);
        if (l->size || mj_parse_number(line + labelled, UINT64_MAX, value))
            return MOEJIT_OK;
    }
    return mj_fail(MOEJIT_ERR_CORRUPT, "it lacks the line \"%s...\"", l->label);
}

moejit_status mj_winner_parse(const char *text, size_t size, mj_winner *winner)
{
    char copy[MJ_MAX_WINNER_BYTES + 1];
    const char *rest = copy;
    uint64_t version;
    *winner = (mj_winner){0};
    if (size > MJ_MAX_WINNER_BYTES)
        return mj_fail(MOEJIT_ERR_CORRUPT, "it is over %d bytes", MJ_MAX_WINNER_BYTES);
    *(char *)mempcpy(copy, text, size) = '\0';
    MJ_TRY(parse_line(&rest, &(struct line){title}, &version));
    if (version != MJ_WINNER_VERSION)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "its format is version %" PRIu64 ", not %d", version,
                       MJ_WINNER_VERSION);
    for (const struct line *l = lines; l < lines + MJ_COUNT(lines); l++)
        MJ_TRY(parse_line(&rest, l, (char *)winner + l->offset));

    /* Formatting the winner again verifies the checksum, and also catches a value that was
     * truncated or text that was not parsed. */
    mj_buffer again = {0};
    mj_winner_format(winner, &again);
    moejit_status status = mj_buffer_status(&again);
    if (status == MOEJIT_OK && (again.size != size || memcmp(again.data, text, size) != 0))
        status = mj_fail(MOEJIT_ERR_CORRUPT, "its checksum is wrong");
    mj_buffer_free(&again);
    return status;
}

void mj_winner_file_name(const mj_winner *w, char name[MJ_CACHE_NAME_SIZE])
{
    char folder[MOEJIT_KEY_SIZE], gpu[sizeof w->gpu];
    mj_sha256 hash = mj_sha256_start();
    mj_sha256_add_text(&hash, w->target);
    mj_sha256_add_text(&hash, w->descriptor);
    mj_sha256_add(&hash, &w->tokens, sizeof w->tokens);
    mj_sha256_finish(&hash, folder, sizeof folder);
    memcpy(gpu, w->gpu, sizeof gpu);
    for (char *c = gpu; *c; c++)
        *c = isascii(*c) && isalnum((unsigned char)*c) ? *c : '-';
    snprintf(name, MJ_CACHE_NAME_SIZE, MJ_WINNERS "/%s/%s-%" PRIu64 MJ_WINNER_SUFFIX, folder, gpu,
             w->multiprocessors);
}

moejit_status mj_winner_load(const mj_cache_file *file, mj_winner *winner)
{
    char name[MJ_CACHE_NAME_SIZE];
    mj_buffer text = {0};
    MJ_TRY(mj_cache_check_trust(file));
    moejit_status status = mj_read_file(file->path, MJ_MAX_WINNER_BYTES, &text);
    if (status == MOEJIT_OK)
        status = mj_winner_parse(text.data, text.size, winner);
    mj_buffer_free(&text);
    MJ_TRY(status);
    mj_winner_file_name(winner, name);
    return strcmp(name, file->name) ? mj_fail(MOEJIT_ERR_CORRUPT, "it is for another shape or GPU")
                                    : MOEJIT_OK;
}

bool mj_winner_is_current(const mj_jit *jit, const mj_winner *winner)
{
    return !strcmp(winner->templates, jit->templates.hash);
}

/* A winner for the context's GPU, with no config yet. */
static mj_winner winner_for(const mj_jit *jit, const char *descriptor, uint32_t tokens)
{
    mj_winner w = {.tokens = tokens,
                   .multiprocessors = jit->device ? jit->device->multiprocessors : 0};
    mj_append(w.target, sizeof w.target, "%s", jit->target.gpu_name);
    mj_append(w.descriptor, sizeof w.descriptor, "%s", descriptor);
    mj_append(w.gpu, sizeof w.gpu, "%s", jit->device ? jit->device->name : "");
    mj_append(w.templates, sizeof w.templates, "%s", jit->templates.hash);
    return w;
}

typedef struct visitor {
    mj_winner_visitor *visit;
    void *data;
} visitor;

static moejit_status visit_file(void *data, const mj_cache_file *file)
{
    const visitor *v = data;
    mj_winner winner;
    MJ_TRY(mj_winner_load(file, &winner));
    v->visit(v->data, &winner);
    return MOEJIT_OK;
}

void mj_winners_visit(const mj_jit *jit, const char *descriptor, uint32_t tokens,
                      mj_winner_visitor *visit, void *data)
{
    char folder[MJ_CACHE_NAME_SIZE];
    const mj_winner wanted = winner_for(jit, descriptor, tokens);
    mj_winner_file_name(&wanted, folder);
    char *file = strrchr(folder, '/');
    *file++ = '\0';
    mj_cache_visit(&jit->cache, folder, jit->device ? file : "", MJ_WINNER_SUFFIX, visit_file,
                   &(visitor){visit, data});
}

typedef struct look_up {
    const mj_jit *jit;
    mj_winner *best;
} look_up;

static void consider_winner(void *data, const mj_winner *winner)
{
    const look_up *l = data;
    if (!l->best->config[0] ||
        (mj_winner_is_current(l->jit, winner) && !mj_winner_is_current(l->jit, l->best)))
        *l->best = *winner;
}

bool mj_winner_read(const mj_jit *jit, const char *descriptor, uint32_t tokens, mj_winner *winner)
{
    *winner = (mj_winner){0};
    mj_winners_visit(jit, descriptor, tokens, consider_winner, &(look_up){jit, winner});
    return winner->config[0];
}

moejit_status mj_winner_write(const mj_jit *jit, const char *descriptor, uint32_t tokens,
                              const char *config, double microseconds)
{
    char name[MJ_CACHE_NAME_SIZE];
    mj_buffer text = {0};
    mj_winner winner = winner_for(jit, descriptor, tokens);
    mj_append(winner.config, sizeof winner.config, "%s", config);
    winner.nanoseconds = (uint64_t)(1e3 * microseconds + 0.5);
    mj_winner_format(&winner, &text);
    mj_winner_file_name(&winner, name);
    const moejit_status status = mj_cache_store(&jit->cache, name, &text);
    mj_buffer_free(&text);
    return status;
}
