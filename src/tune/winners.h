/* Winners on disk, as text, one a file:
 *
 *     winners/<hash of the target, descriptor and bucket>/<GPU model and SM count>.txt
 */
#pragma once

#include "jit/jit.h"

typedef struct mj_winner {
    char config[MOEJIT_CONFIG_SIZE];
    bool current; /* false if it was tuned on other templates */
} mj_winner;

/* `descriptor` is one line that holds all that tuning depends on. With no device, any GPU's winner
 * is taken. One tuned on these templates is preferred. */
bool mj_winner_read(const mj_jit *jit, const char *descriptor, uint32_t tokens, mj_winner *winner);

bool mj_winner_write(const mj_jit *jit, const char *descriptor, uint32_t tokens, const char *config,
                     double microseconds);
