// One warp chooses one token's experts. Lane l holds the sort keys of experts l, l + 32 and so on.
// The warp takes the largest key TOP_K times, and lane l keeps the expert of slot l.
#pragma once

#include "formats/numbers.cuh"
#include "moe/layer.h"

enum class Scoring { softmax, sigmoid, sqrt_softplus };

constexpr Scoring SCORING = Scoring::MJ_SCORING;
constexpr Type LOGITS = Type::MJ_LOGITS;
constexpr int EXPERTS = MJ_EXPERTS, TOP_K = MJ_TOP_K, HELD = ceil_div(EXPERTS, 32);
constexpr int GROUPS = MJ_GROUPS, GROUP_SIZE = EXPERTS / GROUPS;
constexpr bool GROUPS_BY_BEST = MJ_GROUPS_BY_BEST, CORRECT_LOGITS = MJ_CORRECT_LOGITS;

// Every scoring function is monotonic. So without a correction or expert groups, experts can be
// chosen by their logits, and only the weights need scores.
constexpr bool BY_LOGITS_ALONE = !MJ_CORRECTION && GROUPS == 1;

// A key is an unsigned integer that orders as its float does. These three keys are below those of
// all numbers: for an expert that is already chosen, one outside the best expert groups, and a NaN.
enum : u32 { TAKEN, LEFT_OUT, NOT_A_NUMBER };

using Keys = u32[HELD];
using Scores = float[GROUPS > 1 ? EXPERTS : 1]; // a warp's smem, in which it rates expert groups

DEV u32 key_of(float value)
{
    const u32 bits = __float_as_uint(value + 0.f); // adding 0 turns -0 into 0, so the two tie
    return value != value ? NOT_A_NUMBER : bits >> 31 ? ~bits : bits | 1u << 31;
}

DEV float logit_of(const char *logits, int expert)
{
    return load_number<LOGITS>(logits + expert * BYTES<LOGITS>);
}

// Under softmax, the score is not yet divided by the sum. Subtracting `largest` keeps exp() from
// overflowing.
DEV float score_of(float logit, float largest)
{
    if constexpr (SCORING == Scoring::softmax)
        return expf(logit - largest);
    if constexpr (SCORING == Scoring::sigmoid)
        return 1 / (1 + expf(-logit));
    // Softplus is exp(logit) below -20 and the logit above 20, to the precision of a float. Halving
    // the exponent takes the root before it can underflow.
    return logit < -20 ? expf(0.5f * logit) : sqrtf(logit > 20 ? logit : log1pf(expf(logit)));
}

// The largest value in the warp, ignoring NaNs.
DEV float warp_largest(float value)
{
    UNROLLED_FOR (int distance = 1; distance < 32; distance *= 2)
        value = fmaxf(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
}

DEV float largest_logit(const char *logits)
{
    float largest = logit_of(logits, 0);
    for (int expert = lane_id(); expert < EXPERTS; expert += 32)
        largest = fmaxf(largest, logit_of(logits, expert));
    return warp_largest(largest);
}

// The softmax's divisor. It leaves out NaN logits, which must not spoil the other experts' keys.
DEV float sum_of_scores(const char *logits, float largest)
{
    float sum = 0;
    for (int expert = lane_id(); expert < EXPERTS; expert += 32)
        if (const float logit = logit_of(logits, expert); logit == logit)
            sum += score_of(logit, largest);
    return warp_sum(sum);
}

// Lane g rates expert group g. Returns a mask of the groups from which the token may choose.
DEV u32 best_groups(const float *scores)
{
    float best = -__uint_as_float(0x7f800000), second = best;
    for (int i = 0; i < GROUP_SIZE && lane_id() < GROUPS; i++) {
        const float score = scores[lane_id() * GROUP_SIZE + (i + lane_id()) % GROUP_SIZE];
        second = score > best ? best : fmaxf(second, score);
        best = fmaxf(best, score);
    }
    const u32 key = key_of(GROUP_SIZE > 1 && !GROUPS_BY_BEST ? best + second : best);
    int ahead = 0;
    UNROLLED_FOR (int group = 0; group < GROUPS; group++) {
        const u32 other = __shfl_sync(ALL_LANES, key, group);
        ahead += other > key || (other == key && group < lane_id());
    }
    return __ballot_sync(ALL_LANES, ahead < MJ_TOP_GROUPS);
}

DEV void make_keys(Keys &keys, const mj_route_params &p, const char *logits, Scores &scores)
{
    constexpr bool NEEDS_SOFTMAX =
        SCORING == Scoring::softmax && !BY_LOGITS_ALONE && !CORRECT_LOGITS;
    const float largest = NEEDS_SOFTMAX ? largest_logit(logits) : 0;
    const float total = NEEDS_SOFTMAX ? sum_of_scores(logits, largest) : 1;
    UNROLLED_FOR (int i = 0; i < HELD; i++) {
        const int expert = smaller(32 * i + lane_id(), EXPERTS - 1);
        float score = logit_of(logits, expert);
        if constexpr (!BY_LOGITS_ALONE)
            score = (CORRECT_LOGITS ? score : score_of(score, largest) / total) +
                    (MJ_CORRECTION ? p.correction[expert] : 0);
        keys[i] = 32 * i + lane_id() < EXPERTS ? key_of(score) : TAKEN;
        if (GROUPS > 1 && keys[i] != TAKEN)
            scores[expert] = score;
    }
    if constexpr (GROUPS > 1) {
        __syncwarp(); // the scores are written
        const u32 allowed = best_groups(scores);
        UNROLLED_FOR (int i = 0; i < HELD; i++)
            if (keys[i] != TAKEN && !(allowed >> (32 * i + lane_id()) / GROUP_SIZE & 1))
                keys[i] = LEFT_OUT;
    }
}

// Returns the expert with the warp's largest key, the lowest id among equals, and marks it as
// taken.
DEV int take_best(Keys &keys)
{
    u32 own = TAKEN, at = 0;
    UNROLLED_FOR (int i = 0; i < HELD; i++) {
        at = keys[i] > own ? i : at;
        own = larger(own, keys[i]);
    }
    const u32 best = redux_max(own);
    const int expert = int(~redux_max(own == best ? ~(32 * at + lane_id()) : 0));
    UNROLLED_FOR (int i = 0; i < HELD; i++)
        keys[i] = 32 * i + lane_id() == expert ? TAKEN : keys[i];
    return expert;
}

DEV float weight_of(const char *logits, int expert)
{
    const bool chosen = lane_id() < TOP_K;
    const float logit = logit_of(logits, expert);
    float largest = __shfl_sync(ALL_LANES, logit, 0);
    if constexpr (SCORING == Scoring::softmax && !BY_LOGITS_ALONE)
        largest = MJ_NORMALIZE ? warp_largest(chosen ? logit : largest) : largest_logit(logits);
    const float score = score_of(logit, largest);
    if constexpr (MJ_NORMALIZE)
        return score / (warp_sum(chosen ? score : 0) + 1e-20f);
    if constexpr (SCORING != Scoring::softmax)
        return score;
    float all = 0;
    for (int other = lane_id(); other < EXPERTS; other += 32)
        all += score_of(logit_of(logits, other), largest);
    return score / warp_sum(all);
}

// Writes the token's ids and weights. Its logits may be in global memory or in smem.
DEV void choose_experts(const mj_route_params &p, u32 token, const char *logits, Scores &scores)
{
    Keys keys;
    make_keys(keys, p, logits, scores);
    int own = 0;
    ROLLED_FOR (int slot = 0; slot < TOP_K; slot++) {
        const int expert = take_best(keys);
        own = slot == lane_id() ? expert : own;
    }
    const float weight = weight_of(logits, own) * MJ_FACTOR;
    if (lane_id() < TOP_K) {
        p.ids[token * TOP_K + lane_id()] = own;
        p.weights[token * TOP_K + lane_id()] = weight;
    }
}
