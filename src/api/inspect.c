/* The calls of inspect.h: a plan's parts, configs and kernels, and dumps of their code. */
#include "plan/plan.h"

#include "jit/entry.h"

#include <stdio.h>
#include <string.h>

static moejit_status refuse_parts(const moejit_plan *plan)
{
    return plan->part_count
               ? mj_fail(MOEJIT_ERR_INVALID,
                         "a %s's kernels are those of its parts: see moejit_plan_part()",
                         plan->op->name)
               : MOEJIT_OK;
}

moejit_status moejit_plan_part(moejit_plan *plan, uint32_t index, moejit_part_info *info)
{
    MJ_REQUIRE(plan);
    const mj_plan_part part = index < plan->part_count ? plan->parts[index] : (mj_plan_part){0};
    const moejit_part_info all = {0,         part.first, part.last, plan->chunk_tokens,
                                  part.name, part.plan};
    return mj_write_struct(info, &all, sizeof all, "moejit_part_info");
}

/* The caller holds the lock. */
static moejit_status current_candidate(moejit_plan *plan, uint32_t tokens, mj_candidate *candidate)
{
    MJ_TRY(refuse_parts(plan));
    const uint32_t bucket = mj_bucket_of(&plan->buckets, tokens);
    const mj_slot *slot = &plan->slots[bucket];
    bool settled;
    if (!slot->ready && !slot->provisional)
        return mj_plan_choose(plan, bucket, candidate, &settled);
    *candidate = slot->ready ? *slot->ready : *slot->provisional;
    return MOEJIT_OK;
}

static moejit_status current_spec(moejit_plan *plan, uint32_t tokens, uint32_t index, mj_spec *spec)
{
    mj_candidate candidate;
    MJ_TRY(current_candidate(plan, tokens, &candidate));
    if (index >= candidate.step_count)
        return mj_fail(MOEJIT_ERR_INVALID, "there is no kernel %u: this bucket launches %u", index,
                       candidate.step_count);
    *spec = candidate.steps[index].spec;
    return MOEJIT_OK;
}

moejit_status moejit_plan_query(moejit_plan *plan, uint32_t tokens, moejit_bucket_info *info)
{
    mj_candidate candidate;
    MJ_REQUIRE(plan);
    pthread_mutex_lock(&plan->context->lock);
    const moejit_status status = current_candidate(plan, tokens, &candidate);
    pthread_mutex_unlock(&plan->context->lock);
    MJ_TRY(status);
    moejit_bucket_info all = {.tokens = plan->buckets.bounds[mj_bucket_of(&plan->buckets, tokens)],
                              .choice = candidate.choice,
                              .kernel_count = candidate.step_count,
                              .main_kernel = candidate.main};
    memcpy(all.config, candidate.config, sizeof all.config);
    return mj_write_struct(info, &all, sizeof all, "moejit_bucket_info");
}

static moejit_status describe_kernel(moejit_plan *plan, uint32_t tokens, uint32_t index,
                                     moejit_kernel_info *info)
{
    const mj_jit *jit = &plan->context->jit;
    mj_spec spec;
    MJ_TRY(current_spec(plan, tokens, index, &spec));
    *info = (moejit_kernel_info){.threads = spec.threads, .shared_bytes = spec.shared_bytes};
    snprintf(info->name, sizeof info->name, "%s", spec.name);
    MJ_TRY(mj_kernel_key(&jit->templates, &jit->target, &spec, info->key));
    const mj_kernel *kernel = mj_jit_find(jit, info->key);
    info->state = kernel ? kernel->state : MOEJIT_KERNEL_UNSEEN;
    return MOEJIT_OK;
}

moejit_status moejit_plan_kernel(moejit_plan *plan, uint32_t tokens, uint32_t index,
                                 moejit_kernel_info *info)
{
    moejit_kernel_info all;
    MJ_REQUIRE(plan);
    pthread_mutex_lock(&plan->context->lock);
    const moejit_status status = describe_kernel(plan, tokens, index, &all);
    pthread_mutex_unlock(&plan->context->lock);
    return status == MOEJIT_OK ? mj_write_struct(info, &all, sizeof all, "moejit_kernel_info")
                               : status;
}

moejit_status moejit_plan_candidate(moejit_plan *plan, uint32_t tokens, uint32_t index,
                                    char config[MOEJIT_CONFIG_SIZE])
{
    mj_proposals proposals;
    MJ_REQUIRE(plan);
    MJ_REQUIRE(config);
    MJ_TRY(refuse_parts(plan));
    plan->op->propose(plan, plan->buckets.bounds[mj_bucket_of(&plan->buckets, tokens)], &proposals);
    snprintf(config, MOEJIT_CONFIG_SIZE, "%s",
             index < proposals.count ? proposals.configs[index] : "");
    return MOEJIT_OK;
}

static moejit_status emit_entry(const mj_buffer *entry, uint32_t emit, mj_buffer *out)
{
    static const mj_section sections[] = {[MOEJIT_EMIT_PTX] = MJ_SECTION_PTX,
                                          [MOEJIT_EMIT_SOURCE] = MJ_SECTION_SOURCE,
                                          [MOEJIT_EMIT_CUBIN] = MJ_SECTION_CUBIN};
    if (emit == MOEJIT_EMIT_STATS) {
        mj_entry_stats(entry, out);
    } else {
        size_t size;
        const char *section = mj_entry_section(entry, sections[emit], &size);
        if (!size)
            return mj_fail(MOEJIT_ERR_UNSUPPORTED, "a compute_ target has no cubin, only PTX");
        mj_buffer_append(out, section, size);
    }
    return mj_buffer_status(out);
}

static moejit_status dump_key(const mj_jit *jit, const char *key, uint32_t emit, mj_buffer *out)
{
    if (!mj_is_key(key, strlen(key)))
        return mj_fail(MOEJIT_ERR_INVALID, "\"%s\" is not a cache key, which is %d hex digits", key,
                       MOEJIT_KEY_SIZE - 1);
    const mj_kernel *kernel = mj_jit_find(jit, key);
    if (kernel)
        return emit_entry(&kernel->entry, emit, out);
    mj_buffer entry = {0};
    if (mj_cache_read_kernel(&jit->cache, key, 0, &entry) != MOEJIT_OK)
        return mj_fail(
            MOEJIT_ERR_NOT_CACHED, "no sound kernel has the key %s in the cache (%s%s%s)", key,
            jit->cache.read_only, jit->cache.read_only[0] ? ":" : "", jit->cache.writable);
    const moejit_status status = emit_entry(&entry, emit, out);
    mj_buffer_free(&entry);
    return status;
}

static moejit_status dump_plan(mj_jit *jit, const moejit_dump_args *args, mj_buffer *out)
{
    mj_spec spec;
    mj_kernel *kernel;
    MJ_TRY(current_spec(args->plan, args->tokens, args->index, &spec));
    spec.lineinfo = args->lineinfo;
    /* Rendering needs no compiler, so it can also show source that fails to compile. */
    if (args->emit == MOEJIT_EMIT_SOURCE)
        return mj_templates_render(&jit->templates, &spec, out);
    MJ_TRY(mj_jit_get(jit, &(mj_request){&spec, &kernel}, 1));
    return emit_entry(&kernel->entry, args->emit, out);
}

moejit_status moejit_dump(moejit_context *context, const moejit_dump_args *args, void **data,
                          uint64_t *bytes)
{
    moejit_dump_args a;
    MJ_REQUIRE(context);
    MJ_REQUIRE(data);
    MJ_REQUIRE(bytes);
    MJ_TRY(mj_read_struct(&a, sizeof a, args, "moejit_dump_args"));
    if (a.emit > MOEJIT_EMIT_STATS)
        return mj_fail(MOEJIT_ERR_INVALID, "emit %u is not a moejit_emit", a.emit);
    if (!a.plan == !a.key || (a.plan && a.plan->context != context))
        return mj_fail(MOEJIT_ERR_INVALID, "a dump takes either a key or a plan of its context");
    if (a.key && a.lineinfo)
        return mj_fail(MOEJIT_ERR_INVALID,
                       "a cached kernel is shown as it was compiled, so lineinfo needs a plan");

    mj_buffer out = {0};
    pthread_mutex_lock(&context->lock);
    const moejit_status status =
        a.key ? dump_key(&context->jit, a.key, a.emit, &out) : dump_plan(&context->jit, &a, &out);
    pthread_mutex_unlock(&context->lock);
    if (status != MOEJIT_OK)
        mj_buffer_free(&out);
    *data = out.data;
    *bytes = out.size;
    return status;
}
