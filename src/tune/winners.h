/* Winners on disk, as text, one a file:
 *
 *     winners/<hash of the target, descriptor and bucket>/<GPU model and SM count>.txt
 */
#pragma once

#include "jit/jit.h"

#define MJ_WINNERS "winners"
#define MJ_WINNER_SUFFIX ".txt"

enum { MJ_WINNER_VERSION = 1, MJ_MAX_WINNER_BYTES = 4096, MJ_IDENTITY_SIZE = 512 };

typedef struct mj_winner {
    char target[16];
    char descriptor[MJ_IDENTITY_SIZE]; /* one line that holds all that tuning depends on */
    uint64_t tokens;
    char gpu[96];
    uint64_t multiprocessors;
    char templates[MOEJIT_KEY_SIZE]; /* the hash of the templates it was tuned on */
    char config[MOEJIT_CONFIG_SIZE];
    uint64_t nanoseconds;
} mj_winner;

/* Accepts only the exact bytes that mj_winner_format() writes. */
moejit_status mj_winner_parse(const char *text, size_t size, mj_winner *winner);
void mj_winner_format(const mj_winner *winner, mj_buffer *text);

void mj_winner_file_name(const mj_winner *winner, char name[MJ_CACHE_NAME_SIZE]);

/* Refuses a file that isn't trusted, or that lies where another winner belongs. */
moejit_status mj_winner_load(const mj_cache_file *file, mj_winner *winner);

/* Whether the winner was tuned on the templates that this context compiles. */
bool mj_winner_is_current(const mj_jit *jit, const mj_winner *winner);

/* Visits this GPU's winners for a bucket, in each of the cache's folders. With no device, it visits
 * those of every GPU of the target. */
typedef void mj_winner_visitor(void *data, const mj_winner *winner);
void mj_winners_visit(const mj_jit *jit, const char *descriptor, uint32_t tokens,
                      mj_winner_visitor *visit, void *data);

/* Reads the first winner that mj_winners_visit() finds, preferring one that was tuned on the
 * current templates. Returns false if there is none. */
bool mj_winner_read(const mj_jit *jit, const char *descriptor, uint32_t tokens, mj_winner *winner);

moejit_status mj_winner_write(const mj_jit *jit, const char *descriptor, uint32_t tokens,
                              const char *config, double microseconds);
