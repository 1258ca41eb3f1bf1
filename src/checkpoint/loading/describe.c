/* From a block's options to the descriptor of its layer. */
#include "checkpoint/loading/loading.h"

#include "formats/types.h"
#include "util/numbers.h"

static moejit_status read_options(const moejit_checkpoint *checkpoint,
                                  const moejit_block_options *given, moejit_block_options *o)
{
    MJ_REQUIRE(checkpoint);
    MJ_TRY(mj_read_struct(o, sizeof *o, given, "moejit_block_options"));
    const uint32_t all = checkpoint->model.info.experts;
    if (o->experts.first >= all || o->experts.count > all - o->experts.first)
        return mj_fail(MOEJIT_ERR_INVALID, "a layer has %u experts, and so no %u from %u on", all,
                       o->experts.count, o->experts.first);
    o->experts.count = (uint32_t)mj_or(o->experts.count, all - o->experts.first);
    if (o->type && !mj_is_wide_float(o->type))
        return mj_fail(MOEJIT_ERR_INVALID, "type is %s; it must be bf16, f16, f32 or 0",
                       moejit_type_name(o->type));
    if (o->experts_alone > 1)
        return mj_fail(MOEJIT_ERR_INVALID, "experts_alone is %u; it must be 0 or 1",
                       o->experts_alone);
    if (o->activation && !o->experts_alone)
        return mj_fail(MOEJIT_ERR_INVALID, "an activation can be given only with experts_alone");
    return MOEJIT_OK;
}

static moejit_status describe(const moejit_checkpoint *checkpoint, const moejit_block_options *o,
                              moejit_layer_desc *desc)
{
    const mj_share share = {o->part, o->experts};
    if (o->experts_alone) {
        MJ_TRY(mj_describe_experts(checkpoint, &share, o->activation, desc));
    } else {
        MJ_TRY(mj_describe_layer(checkpoint, &share, desc));
        if (!desc->router.scoring)
            MJ_TRY(moejit_checkpoint_check_block(checkpoint, o->part.layer));
    }
    desc->type = (uint32_t)mj_or(o->type, desc->type);
    return o->experts_alone ? MOEJIT_OK
                            : mj_describe_router_linear(checkpoint, o->part.layer, desc);
}

moejit_status moejit_block_describe(const moejit_checkpoint *checkpoint,
                                    const moejit_block_options *options, moejit_layer_desc *desc)
{
    moejit_block_options o;
    moejit_layer_desc all;
    MJ_TRY(read_options(checkpoint, options, &o));
    MJ_TRY(describe(checkpoint, &o, &all));
    return mj_give_desc(desc, &all, o.part.layer);
}

moejit_status mj_resolve_block(const moejit_checkpoint *checkpoint,
                               const moejit_block_options *given, moejit_block_options *o,
                               moejit_layer_desc *desc)
{
    MJ_TRY(read_options(checkpoint, given, o));
    MJ_TRY(mj_require_tensors(checkpoint));
    if (!o->desc)
        return describe(checkpoint, o, desc);
    MJ_TRY(mj_read_struct(desc, sizeof *desc, o->desc, "moejit_layer_desc"));
    desc->struct_size = sizeof *desc;
    if (desc->experts != o->experts.count ||
        (desc->global_experts && desc->global_experts != checkpoint->model.info.experts))
        return mj_fail(MOEJIT_ERR_INVALID,
                       "`desc` has %u experts and global_experts %u, but the options take %u of %u",
                       desc->experts, desc->global_experts, o->experts.count,
                       checkpoint->model.info.experts);
    return MOEJIT_OK;
}
