/* The op that moves one-byte scales into or out of the 32_4_4 swizzle. */
#include "moe/ops.h"

#include "desc/quantize.h"

enum { THREADS = 256 };

static moejit_status build(const moejit_plan *plan, uint32_t tokens, const char *config,
                           mj_candidate *candidate)
{
    (void)plan;
    (void)tokens;
    *mj_only_step(candidate, config) =
        (mj_spec){.file = "moe/swizzle.cu", .name = "moejit_swizzle", .threads = THREADS};
    return MOEJIT_OK;
}

static const mj_op swizzle_op = {.name = "swizzle", .propose = mj_propose_only, .build = build};

moejit_status mj_plan_swizzle(moejit_context *context, moejit_plan **plan)
{
    return mj_plan_create(context, &swizzle_op, sizeof(moejit_plan), plan);
}

moejit_status moejit_swizzle(moejit_plan *plan, const moejit_swizzle_args *args)
{
    moejit_swizzle_args a;
    mj_swizzle_params params;
    const mj_candidate *candidate;
    MJ_TRY(mj_plan_expect(plan, &swizzle_op));
    MJ_TRY(mj_read_struct(&a, sizeof a, args, "moejit_swizzle_args"));
    MJ_TRY(mj_swizzle_params_init(&a, &params));
    if (!params.count)
        return MOEJIT_OK;
    MJ_TRY(mj_plan_candidate(plan, 1, a.stream, &candidate));
    return mj_launch(&plan->context->device, candidate->steps[0].kernel,
                     mj_ceil_div(params.count, THREADS), &params, a.stream);
}
