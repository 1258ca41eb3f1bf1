#include "checkpoint/quantization/pattern.h"

#include "util/buffer.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_STEPS = 1000000, MAX_HEAP_KIB = 16 << 10 };

typedef struct compiled {
    const char *pattern;
    pcre2_code *code;
} compiled;

struct mj_patterns {
    pthread_mutex_t lock;
    void *tree; /* of compiled */
    pcre2_match_context *limits;
};

mj_patterns *mj_patterns_create(void)
{
    mj_patterns *patterns = malloc(sizeof *patterns);
    pcre2_match_context *limits = patterns ? pcre2_match_context_create(NULL) : NULL;
    if (!limits) {
        free(patterns);
        return NULL;
    }
    pcre2_set_match_limit(limits, MAX_STEPS);
    pcre2_set_heap_limit(limits, MAX_HEAP_KIB);
    *patterns = (mj_patterns){PTHREAD_MUTEX_INITIALIZER, NULL, limits};
    return patterns;
}

static void free_compiled(void *item)
{
    compiled *c = item;
    pcre2_code_free(c->code);
    free((char *)c->pattern);
    free(c);
}

void mj_patterns_free(mj_patterns *patterns)
{
    if (!patterns)
        return;
    tdestroy(patterns->tree, free_compiled);
    pcre2_match_context_free(patterns->limits);
    free(patterns);
}

/* Whether Python takes the text after a "{" for a count of repeats. */
static bool is_count(const char *text)
{
    static const char digits[] = "0123456789";
    const char *end = text + strspn(text, digits);
    if (*end == ',')
        end += 1 + strspn(end + 1, digits);
    return *end == '}' && end > text;
}

/* Respells what PCRE2 would read differently from Python: \Z, which there also matches before a
 * final newline; {,n}, which is literal before version 10.43; braces around spaces, which are a
 * count from that version on; and POSIX classes such as [:alpha:], which Python lacks. */
static void translate(const char *pattern, mj_buffer *out)
{
    const char *members = NULL; /* where those of the current [...] start */
    for (const char *c = pattern; *c; c++) {
        if (*c == '\\' && c[1]) {
            mj_buffer_append(out, c[1] == 'Z' ? "\\z" : c, 2);
            c++;
            continue;
        }
        if (members ? strchr("[:.=", *c) != NULL : *c == '{' && !is_count(c + 1))
            mj_buffer_append(out, "\\", 1);
        mj_buffer_append(out, c, 1);
        if (members)
            members = *c == ']' && c > members ? NULL : members;
        else if (*c == '[')
            members = c + 1 + (c[1] == '^');
        else if (*c == '{' && c[1] == ',' && is_count(c + 1))
            mj_buffer_append(out, "0", 1);
    }
}

static moejit_status refuse(const char *pattern, int error)
{
    PCRE2_UCHAR reason[128];
    if (error == PCRE2_ERROR_NOMEMORY || error == PCRE2_ERROR_HEAP_FAILED)
        return mj_no_memory();
    pcre2_get_error_message(error, reason, sizeof reason);
    return mj_fail(MOEJIT_ERR_UNSUPPORTED, "the pattern \"%.200s\" is not supported: %s", pattern,
                   (const char *)reason);
}

static moejit_status compile(const char *pattern, pcre2_code **code)
{
    mj_buffer text = {0};
    int error = PCRE2_ERROR_NOMEMORY;
    PCRE2_SIZE error_at;
    translate(pattern, &text);
    if (!text.failed)
        *code = pcre2_compile((PCRE2_SPTR)(text.size ? text.data : ""), text.size,
                              PCRE2_NEVER_UTF | PCRE2_NEVER_BACKSLASH_C, &error, &error_at, NULL);
    mj_buffer_free(&text);
    return *code ? MOEJIT_OK : refuse(pattern, error);
}

static int by_pattern(const void *a, const void *b)
{
    return strcmp(((const compiled *)a)->pattern, ((const compiled *)b)->pattern);
}

/* The caller holds the lock. */
static moejit_status find_code(mj_patterns *patterns, const char *pattern, const pcre2_code **code)
{
    compiled *const *known = tfind(&(compiled){pattern}, &patterns->tree, by_pattern);
    if (known) {
        *code = (*known)->code;
        return MOEJIT_OK;
    }
    compiled *made = malloc(sizeof *made);
    if (!made)
        return mj_no_memory();
    *made = (compiled){strdup(pattern)};
    moejit_status status = made->pattern ? compile(pattern, &made->code) : mj_no_memory();
    if (status == MOEJIT_OK && !tsearch(made, &patterns->tree, by_pattern))
        status = mj_no_memory();
    if (status == MOEJIT_OK)
        *code = made->code;
    else
        free_compiled(made);
    return status; /* NOLINT(clang-analyzer-unix.Malloc): the tree has the pattern */
}

static moejit_status run(mj_patterns *patterns, const char *pattern, const char *text,
                         uint32_t options, bool *matches)
{
    const pcre2_code *code = NULL;
    pthread_mutex_lock(&patterns->lock);
    const moejit_status status = find_code(patterns, pattern, &code);
    pthread_mutex_unlock(&patterns->lock);
    MJ_TRY(status);
    pcre2_match_data *scratch = pcre2_match_data_create(1, NULL);
    if (!scratch)
        return mj_no_memory();
    const int result = pcre2_match(code, (PCRE2_SPTR)text, PCRE2_ZERO_TERMINATED, 0, options,
                                   scratch, patterns->limits);
    pcre2_match_data_free(scratch);
    *matches = result >= 0;
    return *matches || result == PCRE2_ERROR_NOMATCH ? MOEJIT_OK : refuse(pattern, result);
}

moejit_status mj_pattern_match(mj_patterns *patterns, const char *pattern, const char *text,
                               bool *matches)
{
    return run(patterns, pattern, text, PCRE2_ANCHORED, matches);
}

moejit_status mj_pattern_search(mj_patterns *patterns, const char *pattern, const char *text,
                                bool *matches)
{
    return run(patterns, pattern, text, 0, matches);
}
