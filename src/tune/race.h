/* Picks the fastest of several graphs that do the same work. */
#pragma once

#include "tune/timing.h"

enum { MJ_MAX_CANDIDATES = 16 };

typedef struct mj_race {
    size_t count;
    /* The first is the default, which wins unless another is clearly faster. A NULL graph is left
     * out. */
    mj_graph_exec graphs[MJ_MAX_CANDIDATES];
    double microseconds[MJ_MAX_CANDIDATES]; /* each one's median */
    size_t winner;
} mj_race;

/* At least one graph must be set. To win, another must beat the default by the factor `margin`. */
moejit_status mj_race_run(const mj_timer *timer, double margin, mj_race *race);
