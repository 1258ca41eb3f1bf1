/* The public calls that make plans, and appending each plan to the MOEJIT_RECORD file. */
#include "api/make.h"

#include "gemm/config.h"
#include "moe/ops.h"

#include <string.h>

static moejit_status plan_op(moejit_context *context, const mj_record *r, moejit_plan **plan)
{
    switch (r->kind) {
    case MJ_PLAN_GEMM: return mj_gemm_plan_fused(context, &r->desc.gemm, NULL, plan);
    case MJ_PLAN_LAYER: return mj_plan_layer(context, &r->desc.layer, plan);
    case MJ_PLAN_QUANTIZE: return mj_plan_quantize(context, &r->desc.quantize, plan);
    case MJ_PLAN_ROUTE: return mj_plan_route(context, &r->desc.route, plan);
    case MJ_PLAN_SORT: return mj_plan_sort(context, &r->desc.sort, plan);
    case MJ_PLAN_SWIZZLE: return mj_plan_swizzle(context, plan);
    default: return mj_plan_pack(context, plan);
    }
}

static moejit_status keep_unless_failed(moejit_status status, moejit_plan **plan)
{
    if (status != MOEJIT_OK) {
        moejit_plan_destroy(*plan);
        *plan = NULL;
    }
    return status;
}

moejit_status mj_plan_make(moejit_context *context, const mj_record *record, moejit_plan **plan)
{
    MJ_TRY(plan_op(context, record, plan));
    mj_record_write(record, &(*plan)->record);
    return keep_unless_failed(mj_buffer_status(&(*plan)->record), plan);
}

moejit_status mj_plan_replay(moejit_context *context, const char *line, uint32_t max_tokens,
                             moejit_plan **plan)
{
    const uint32_t before = context->disabled_families;
    uint32_t disabled;
    mj_record r;
    *plan = NULL;
    MJ_TRY(mj_record_parse(line, &r));
    MJ_TRY(mj_families_parse(r.disabled_families, &disabled));
    uint32_t *bound = r.kind == MJ_PLAN_GEMM    ? &r.desc.gemm.max_tokens
                      : r.kind == MJ_PLAN_LAYER ? &r.desc.layer.max_tokens
                                                : NULL;
    if (bound && max_tokens)
        *bound = (uint32_t)mj_min(mj_or(*bound, max_tokens), max_tokens);
    context->disabled_families |= disabled; /* the plan keeps its own copy */
    const moejit_status status = mj_plan_make(context, &r, plan);
    context->disabled_families = before;
    return status;
}

/* Racing processes may both add a line, which does no harm. */
static moejit_status add_to_file(const char *path, const mj_buffer *record)
{
    mj_buffer old = {0}, line = {0};
    mj_buffer_append(&old, "\n", 1);
    mj_buffer_printf(&line, "\n%s\n", record->data);
    const bool has_text = mj_read_file(path, MJ_MAX_RECORDS_BYTES, &old) == MOEJIT_OK,
               ends_a_line = !has_text || old.data[old.size - 1] == '\n';
    moejit_status status = mj_buffer_status(&line);
    if (status == MOEJIT_OK && !(has_text && strstr(old.data, line.data)))
        status = mj_extend_file(path, line.data + ends_a_line, line.size - ends_a_line);
    mj_buffer_free(&old);
    mj_buffer_free(&line);
    return status == MOEJIT_OK ? status
                               : mj_fail(status, "the plan can't be recorded (MOEJIT_RECORD): %s",
                                         moejit_last_error());
}

static moejit_status make_plan(moejit_context *context, mj_plan_kind kind, const void *desc,
                               moejit_plan **plan)
{
    mj_record record;
    MJ_REQUIRE(plan);
    *plan = NULL;
    MJ_REQUIRE(context);
    MJ_TRY(mj_record_init(&record, kind, desc));
    record.disabled_families = context->disabled_names;
    MJ_TRY(mj_plan_make(context, &record, plan));
    return context->record_path[0]
               ? keep_unless_failed(add_to_file(context->record_path, &(*plan)->record), plan)
               : MOEJIT_OK;
}

moejit_status moejit_gemm_plan(moejit_context *context, const moejit_gemm_desc *desc,
                               moejit_plan **plan)
{
    return make_plan(context, MJ_PLAN_GEMM, desc, plan);
}

moejit_status moejit_layer_plan(moejit_context *context, const moejit_layer_desc *desc,
                                moejit_plan **plan)
{
    return make_plan(context, MJ_PLAN_LAYER, desc, plan);
}

moejit_status moejit_quantize_plan(moejit_context *context, const moejit_quantize_desc *desc,
                                   moejit_plan **plan)
{
    return make_plan(context, MJ_PLAN_QUANTIZE, desc, plan);
}

moejit_status moejit_route_plan(moejit_context *context, const moejit_route_desc *desc,
                                moejit_plan **plan)
{
    return make_plan(context, MJ_PLAN_ROUTE, desc, plan);
}

moejit_status moejit_sort_plan(moejit_context *context, const moejit_sort_desc *desc,
                               moejit_plan **plan)
{
    return make_plan(context, MJ_PLAN_SORT, desc, plan);
}

moejit_status moejit_swizzle_plan(moejit_context *context, moejit_plan **plan)
{
    return make_plan(context, MJ_PLAN_SWIZZLE, NULL, plan);
}
