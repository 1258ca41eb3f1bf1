// The router: a warp chooses one token's experts. Lane l holds the keys of experts l, l + 32, ...,
// and ends with the expert of slot l.
#include "formats/numbers.cuh"
#include "moe/layer.h"
#include "ptx/chain.cuh"
#include "ptx/memory.cuh"

enum class Scoring { softmax, sigmoid };

constexpr Scoring SCORING = Scoring::MJ_SCORING;
constexpr Type LOGITS = Type::MJ_LOGITS;
constexpr int EXPERTS = MJ_EXPERTS, TOP_K = MJ_TOP_K, HELD = ceil_div(EXPERTS, 32);
constexpr int GROUPS = MJ_GROUPS, GROUP_SIZE = EXPERTS / GROUPS, WARPS = MJ_THREADS / 32;

// Keys order as their numbers do, above three that stand for no number.
enum : u32 { TAKEN, LEFT_OUT, NOT_A_NUMBER };

using Keys = u32[HELD];

DEV u32 key_of(float value)
{
    const u32 bits = __float_as_uint(value + 0.f); // which makes -0 tie with 0
    return value != value ? NOT_A_NUMBER : bits >> 31 ? ~bits : bits | 1u << 31;
}

DEV float sigmoid(float x)
{
    return 1 / (1 + expf(-x));
}

DEV float logit_of(const char *logits, int expert)
{
    return load_number<LOGITS>(logits + expert * BYTES<LOGITS>);
}

// Lane g rates group g. Returns a bit for each group that a token may choose from.
DEV u32 best_groups(const float *scores)
{
    float best = -__uint_as_float(0x7f800000), second = best;
    for (int i = 0; i < GROUP_SIZE && lane_id() < GROUPS; i++) {
        const float score = scores[lane_id() * GROUP_SIZE + (i + lane_id()) % GROUP_SIZE];
        second = score > best ? best : fmaxf(second, score);
        best = fmaxf(best, score);
    }
    const u32 key = key_of(GROUP_SIZE > 1 ? best + second : best);
    int ahead = 0;
    UNROLLED_FOR (int group = 0; group < GROUPS; group++) {
        const u32 other = __shfl_sync(ALL_LANES, key, group);
        ahead += other > key || (other == key && group < lane_id());
    }
    return __ballot_sync(ALL_LANES, ahead < MJ_TOP_GROUPS);
}

// Both scorings keep the logits' order, so only a correction or groups need the scores themselves.
DEV void make_keys(Keys &keys, const mj_route_params &p, const char *logits)
{
    auto &scores = shared_memory<float[WARPS][(GROUPS > 1 ? EXPERTS : 1)]>()[threadIdx.x / 32];
    UNROLLED_FOR (int i = 0; i < HELD; i++) {
        const int expert = smaller(32 * i + lane_id(), EXPERTS - 1);
        float score = logit_of(logits, expert);
        if constexpr (MJ_CORRECTION || GROUPS > 1)
            score = sigmoid(score) + (MJ_CORRECTION ? p.correction[expert] : 0);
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

DEV int take_best(Keys &keys)
{
    u32 own = TAKEN, at = 0;
    UNROLLED_FOR (int i = 0; i < HELD; i++) {
        at = keys[i] > own ? i : at;
        own = larger(own, keys[i]);
    }
    const u32 best = warp_max(own);
    const int expert = int(~warp_max(own == best ? ~(32 * at + lane_id()) : 0));
    UNROLLED_FOR (int i = 0; i < HELD; i++)
        keys[i] = 32 * i + lane_id() == expert ? TAKEN : keys[i];
    return expert;
}

DEV float weight_of(const char *logits, int expert)
{
    const bool chosen = lane_id() < TOP_K;
    const float logit = logit_of(logits, expert), largest = __shfl_sync(ALL_LANES, logit, 0);
    const float score = SCORING == Scoring::softmax ? expf(logit - largest) : sigmoid(logit);
    if constexpr (MJ_NORMALIZE)
        return score / (warp_sum(chosen ? score : 0) + 1e-20f);
    if constexpr (SCORING == Scoring::sigmoid)
        return score;
    float all = 0;
    for (int other = lane_id(); other < EXPERTS; other += 32)
        all += expf(logit_of(logits, other) - largest);
    return score / warp_sum(all);
}

extern "C" __global__ void __launch_bounds__(MJ_THREADS)
    MJ_KERNEL(const __grid_constant__ mj_route_params p)
{
    join_chain();
    for (u32 token = blockIdx.x * WARPS + warp_id(); token < p.tokens; token += gridDim.x * WARPS) {
        const char *logits = p.logits + token * p.logits_stride;
        Keys keys;
        make_keys(keys, p, logits);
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
}
