/* Racing graphs: heats among all of them, then a final between the fastest and the default. */
#include "tune/race.h"

enum { HEAT_ROUNDS = 5, FINAL_ROUNDS = 9 };

/* A graph shorter than this gets an untimed replay before each timed one. Otherwise the GPU would
 * be idle at the start, and the launch latency would be a visible part of its time. */
static const double short_microseconds = 1000;

/* Each round times every graph once, so that a drift in the GPU's clock affects them all alike. */
static moejit_status time_rounds(const mj_timer *timer, const mj_graph_exec *graphs, size_t count,
                                 int rounds, double (*samples)[FINAL_ROUNDS])
{
    for (int round = 0; round < rounds; round++) {
        for (size_t i = 0; i < count; i++) {
            const int untimed = round == 0 || samples[i][0] < short_microseconds;
            if (graphs[i])
                MJ_TRY(mj_timer_replay(timer, graphs[i], untimed, &samples[i][round], 1));
        }
    }
    return MOEJIT_OK;
}

moejit_status mj_race_run(const mj_timer *timer, double margin, mj_race *race)
{
    double samples[MJ_MAX_CANDIDATES][FINAL_ROUNDS] = {{0}};
    MJ_TRY(time_rounds(timer, race->graphs, race->count, HEAT_ROUNDS, samples));
    size_t best = 0;
    for (size_t i = 0; i < race->count; i++) {
        race->microseconds[i] = mj_quantile(samples[i], HEAT_ROUNDS, 0.5);
        if (race->graphs[i] &&
            (!race->graphs[best] || race->microseconds[i] < race->microseconds[best]))
            best = i;
    }
    race->winner = best;
    if (best == 0 || !race->graphs[0])
        return MOEJIT_OK;

    /* The fastest of many candidates owes some of its lead to noise, so it must beat the default
     * again, in all rounds of a final but one. Rounds are judged one by one, since a GPU at its
     * power limit changes speed between them. */
    const mj_graph_exec finalists[] = {race->graphs[0], race->graphs[best]};
    MJ_TRY(time_rounds(timer, finalists, 2, FINAL_ROUNDS, samples));
    int lost = 0;
    for (int round = 0; round < FINAL_ROUNDS; round++)
        lost += samples[1][round] * margin >= samples[0][round];
    race->winner = lost > 1 ? 0 : best;
    return MOEJIT_OK;
}
