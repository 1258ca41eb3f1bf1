/* The public calls that create, describe and destroy a context, and those that manage device
 * memory. */
#include "plan/context.h"

#include "api/make.h"
#include "gemm/config.h"

#include <moejit/memory.h>

#include <stdlib.h>
#include <string.h>

static moejit_status resolve_mode(uint32_t *mode)
{
    const char *wanted = mj_getenv("MOEJIT_MODE");
    if (!mj_name_mode(*mode))
        return mj_fail(MOEJIT_ERR_INVALID, "mode %u is not a moejit_mode", *mode);
    for (uint32_t known = MOEJIT_MODE_TUNE; !*mode && mj_name_mode(known); known++)
        if (mj_is_same_word(wanted ? wanted : "tune", mj_name_mode(known)))
            *mode = known;
    if (!*mode)
        return mj_fail(MOEJIT_ERR_INVALID, "MOEJIT_MODE is \"%s\"; use tune, default or cache-only",
                       wanted);
    return MOEJIT_OK;
}

static moejit_status copy_setting(const char *given, const char *variable, char **copy)
{
    const char *value = given ? given : mj_getenv(variable);
    *copy = mj_copy_path(value ? value : "");
    return *copy ? MOEJIT_OK : mj_no_memory();
}

static moejit_status open_context(moejit_context *context, moejit_context_options *options)
{
    MJ_TRY(resolve_mode(&options->mode));
    if (!options->alloc != !options->release)
        return mj_fail(MOEJIT_ERR_INVALID, "set both alloc and release, or neither");
    if (options->reserved)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "the options' reserved field is not zero");
    if (options->device < MOEJIT_NO_DEVICE)
        return mj_fail(MOEJIT_ERR_INVALID,
                       "device is %d; use MOEJIT_DEVICE(ordinal) or MOEJIT_NO_DEVICE",
                       options->device);
    context->mode = options->mode;
    context->alloc = options->alloc;
    context->release = options->release;
    MJ_TRY(mj_reporter_init(&context->reporter, options, &context->warned));
    MJ_TRY(copy_setting(options->record_path, "MOEJIT_RECORD", &context->record_path));
    MJ_TRY(copy_setting(options->disabled_families, "MOEJIT_DISABLE", &context->disabled_names));
    MJ_TRY(mj_families_parse(context->disabled_names, &context->disabled_families));
    context->jit.allows_dependent_launch = !mj_disables_dependent_launch(context->disabled_names);
    MJ_TRY(mj_plan_make(context, &(mj_record){MJ_PLAN_PACK}, &context->packer));

    const bool has_device = options->device != MOEJIT_NO_DEVICE;
    if (has_device)
        MJ_TRY(mj_device_open(options->device - 1, &context->device));
    return mj_jit_open(&context->jit, options, has_device ? &context->device : NULL,
                       &context->reporter);
}

moejit_status moejit_context_create(const moejit_context_options *options, moejit_context **context)
{
    moejit_context_options resolved = {0};
    MJ_REQUIRE(context);
    *context = NULL;
    if (options)
        MJ_TRY(mj_read_struct(&resolved, sizeof resolved, options, "moejit_context_options"));
    moejit_context *made = calloc(1, sizeof *made);
    if (!made)
        return mj_no_memory();
    pthread_mutex_init(&made->lock, NULL);
    const moejit_status status = open_context(made, &resolved);
    if (status == MOEJIT_OK)
        *context = made;
    else
        moejit_context_destroy(made);
    return status;
}

void moejit_context_destroy(moejit_context *context)
{
    if (!context)
        return;
    moejit_plan_destroy(context->packer);
    mj_jit_close(&context->jit);
    free(context->disabled_names);
    free(context->record_path);
    pthread_mutex_destroy(&context->lock);
    free(context);
}

moejit_status moejit_context_query(moejit_context *context, moejit_context_info *info)
{
    MJ_REQUIRE(context);
    const mj_jit *jit = &context->jit;
    pthread_mutex_lock(&context->lock);
    const moejit_context_info all = {
        .mode = context->mode,
        .arch = jit->target.name,
        .device_name = context->device.name,
        .multiprocessors = context->device.multiprocessors,
        .shared_memory = jit->target.shared_limit,
        .cache_dir = jit->cache.writable,
        .cache_path = jit->cache.read_only,
        .kernels_compiled = jit->compiled,
        .kernels_cached = jit->cached,
        .kernels_unsaved = jit->unsaved,
        .buckets_tuned = context->buckets_tuned,
        .winners_unsaved = context->winners_unsaved,
        .compile_seconds = jit->compile_seconds,
        .tune_seconds = context->tune_seconds,
        .kernels_missed = jit->missed,
        .winners_used = context->winners_used,
        .cache_limit = jit->cache.limit,
    };
    pthread_mutex_unlock(&context->lock);
    return mj_write_struct(info, &all, sizeof all, "moejit_context_info");
}

moejit_status moejit_malloc(moejit_context *context, uint64_t bytes, void **memory)
{
    MJ_REQUIRE(memory);
    *memory = NULL;
    MJ_TRY(mj_context_enter(context));
    return mj_device_alloc(&context->device, bytes, memory);
}

void moejit_free(moejit_context *context, void *memory)
{
    if (!memory || !context || !context->jit.device)
        return;
    mj_context_enter(context); /* on failure the free is still tried */
    mj_device_free(&context->device, memory);
}

moejit_status moejit_copy(moejit_context *context, void *to, const void *from, uint64_t bytes)
{
    return moejit_copy_on_stream(context, to, from, bytes, NULL);
}

moejit_status moejit_copy_on_stream(moejit_context *context, void *to, const void *from,
                                    uint64_t bytes, void *stream)
{
    MJ_TRY(mj_context_enter(context));
    if (bytes && (!to || !from))
        return mj_fail(MOEJIT_ERR_INVALID, "moejit_copy: `%s` is NULL", to ? "from" : "to");
    return mj_copy_now(&context->device, to, from, bytes, stream);
}
