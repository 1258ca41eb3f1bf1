#include "tune/winners.h"

#include "util/hash.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { MAX_WINNER_BYTES = 1 << 16, LINE = 1024 };

typedef struct subject {
    char head[LINE]; /* the file's first lines, which say what it is about */
    char gpu[160];   /* its next lines; "" with no device */
    char folder[48], file[128];
} subject;

static subject subject_of(const mj_jit *jit, const char *descriptor, uint32_t tokens)
{
    subject s = {.folder = "winners/"};
    mj_append(s.head, sizeof s.head, "moejit winner 1\ntarget: %s\ndescriptor: %s\ntokens: %u\n",
              jit->target.name, descriptor, tokens);
    mj_sha256 hash = mj_sha256_start();
    mj_sha256_add_text(&hash, s.head);
    mj_sha256_finish(&hash, s.folder + strlen(s.folder), MOEJIT_KEY_SIZE);
    if (jit->device) {
        mj_append(s.gpu, sizeof s.gpu, "gpu: %s\nmultiprocessors: %u\n", jit->device->name,
                  jit->device->multiprocessors);
        mj_append(s.file, sizeof s.file, "%s-%u", jit->device->name, jit->device->multiprocessors);
        for (char *c = s.file; *c; c++)
            *c = isalnum((unsigned char)*c) ? *c : '-';
        mj_append(s.file, sizeof s.file, ".txt");
    }
    return s;
}

static void checksum_line(const char *text, size_t size, char line[32])
{
    snprintf(line, 32, "checksum: %016" PRIx64 "\n", mj_checksum(text, size));
}

static bool read_value(const char *text, const char *label, char *value, size_t size)
{
    const char *line = strstr(text, label);
    return line && mj_next_item(line + strlen(label), "\n", value, size);
}

static moejit_status parse(const mj_jit *jit, const subject *s, const char *text, mj_winner *winner)
{
    char expected[32], templates[MOEJIT_KEY_SIZE];
    const char *last = strstr(text, "\nchecksum: ");
    if (last)
        checksum_line(text, (size_t)(last + 1 - text), expected);
    if (!last || strcmp(last + 1, expected) != 0)
        return mj_fail(MOEJIT_ERR_CORRUPT, "its checksum is wrong");
    if (strncmp(text, s->head, strlen(s->head)) != 0 ||
        strncmp(text + strlen(s->head), s->gpu, strlen(s->gpu)) != 0)
        return mj_fail(MOEJIT_ERR_CORRUPT, "it is for another shape or GPU");
    if (!read_value(text, "\ntemplates: ", templates, sizeof templates) ||
        !read_value(text, "\nconfig: ", winner->config, sizeof winner->config))
        return mj_fail(MOEJIT_ERR_CORRUPT, "it lacks a line");
    winner->current = !strcmp(templates, jit->templates.hash);
    return MOEJIT_OK;
}

typedef struct look_up {
    const mj_jit *jit;
    subject subject;
    mj_winner *best;
} look_up;

static void consider_winner(void *data, const char *path)
{
    const look_up *l = data;
    mj_buffer text = {0};
    mj_winner winner;
    if (mj_read_file(path, MAX_WINNER_BYTES, &text) ||
        parse(l->jit, &l->subject, text.data, &winner))
        mj_log(l->jit->reporter, MOEJIT_LOG_WARNING, "ignoring %s: %s", path, moejit_last_error());
    else if (!l->best->config[0] || (winner.current && !l->best->current))
        *l->best = winner;
    mj_buffer_free(&text);
}

bool mj_winner_read(const mj_jit *jit, const char *descriptor, uint32_t tokens, mj_winner *winner)
{
    look_up l = {jit, subject_of(jit, descriptor, tokens), winner};
    *winner = (mj_winner){0};
    mj_cache_visit(&jit->cache, l.subject.folder, l.subject.file, ".txt", consider_winner, &l);
    return winner->config[0];
}

bool mj_winner_write(const mj_jit *jit, const char *descriptor, uint32_t tokens, const char *config,
                     double microseconds)
{
    const subject s = subject_of(jit, descriptor, tokens);
    char name[sizeof s.folder + sizeof s.file], checksum[32];
    mj_buffer text = {0};
    mj_buffer_printf(&text, "%s%stemplates: %s\nconfig: %s\nnanoseconds: %.0f\n", s.head, s.gpu,
                     jit->templates.hash, config, 1e3 * microseconds);
    checksum_line(text.data, text.size, checksum);
    mj_buffer_printf(&text, "%s", checksum);
    snprintf(name, sizeof name, "%s/%s", s.folder, s.file);
    const bool stored = mj_cache_store(&jit->cache, name, &text);
    mj_buffer_free(&text);
    return stored;
}
