/* `moejit warm`: compiles every kernel that some plans can run into the cache, and on a GPU tunes
 * them. */
#include "cli/plans.h"
#include "cli/workers.h"

#include "api/make.h"
#include "jit/prune.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct warm {
    cli_plans source;
    mj_buffer archs;
    const char *cache, *cuda;
    uint32_t max_tokens, jobs;
    bool candidates, check, print;
    /* These belong to the target that is being warmed. */
    moejit_context *context;
    moejit_plan *plans[MJ_MAX_RECORDS];
    size_t plan_count;
    /* These accumulate over all the targets. `needs` lists the kernels that the plans can run. */
    mj_buffer needs;
    size_t missing;
    uint64_t limit;
    size_t removed;
} warm;

static size_t count_of(const mj_buffer *needs)
{
    return needs->size / sizeof(mj_need);
}

static void close_target(warm *w)
{
    while (w->plan_count)
        moejit_plan_destroy(w->plans[--w->plan_count]);
    moejit_context_destroy(w->context);
    w->context = NULL;
}

/* nvidia-smi gives the version as 12.4, of which only the major matters. */
static uint32_t cuda_major(const char *version)
{
    char major[8] = "";
    mj_next_item(version, ".", major, sizeof major);
    return 12 + cli_choice("cuda", major, "12|13");
}

static moejit_status open_target(warm *w, const char *arch)
{
    moejit_context_options options = cli_cache_options(w->cache);
    options.compile_threads = w->jobs;
    options.cuda_major = w->cuda ? cuda_major(w->cuda) : 0;
    /* A container image sets MOEJIT_MODE=cache-only for its server, and must still be warmable. */
    if (mj_getenv("MOEJIT_MODE") && mj_is_same_word(mj_getenv("MOEJIT_MODE"), "cache-only"))
        options.mode = MOEJIT_MODE_TUNE;
    close_target(w);
    const moejit_status opened = cli_open_context(options, arch, NULL, &w->context);
    if (opened == MOEJIT_ERR_NO_DRIVER)
        return mj_fail(opened,
                       "%s; to compile without a GPU, name its architecture, as in --arch sm_90",
                       moejit_last_error());
    MJ_TRY(opened);
    /* Pruning is put off until the end, when all the kernels that must stay are known. */
    w->limit = w->context->jit.cache.limit;
    w->context->jit.cache.limit = UINT64_MAX;
    for (const char *line = NULL; (line = mj_records_next(&w->source.records, line));) {
        const moejit_status status =
            mj_plan_replay(w->context, line, w->max_tokens, &w->plans[w->plan_count++]);
        if (status != MOEJIT_OK)
            return mj_fail(status, "%s; in the plan: %s", moejit_last_error(), line);
    }
    return MOEJIT_OK;
}

static bool tunes(const warm *w)
{
    return w->context->jit.device && w->context->mode == MOEJIT_MODE_TUNE && !w->check;
}

/* Adds the target's kernels to `w->needs`, and lists those that the disk lacks in `missing`. */
static moejit_status find_missing(warm *w, mj_buffer *missing)
{
    const size_t first = count_of(&w->needs);
    const mj_coverage coverage = w->candidates ? MJ_TO_TUNE_AFRESH
                                 : tunes(w)    ? MJ_TO_TUNE
                                               : MJ_TO_SERVE;
    MJ_TRY(mj_add_needs(w->context->packer, 0, coverage, &w->needs));
    for (size_t i = 0; i < w->plan_count; i++)
        MJ_TRY(mj_add_needs(w->plans[i], 0, coverage, &w->needs));
    const mj_need *needs = (const mj_need *)w->needs.data;
    for (size_t i = first; i < count_of(&w->needs); i++) {
        if (cli_is_on_disk(&w->context->jit, &needs[i]))
            continue;
        mj_buffer_append(missing, &needs[i], sizeof *needs);
        w->missing++;
        if (w->check)
            printf("missing %s %s\n", needs[i].key, needs[i].spec.name);
    }
    return mj_buffer_status(missing);
}

static moejit_status compile_missing(const warm *w, const mj_buffer *missing)
{
    const mj_jit *jit = &w->context->jit;
    mj_need *needs = (mj_need *)missing->data;
    MJ_TRY(cli_compile_to_disk(w->context, needs, count_of(missing)));
    for (size_t i = 0; i < count_of(missing); i++)
        if (!cli_is_on_disk(jit, &needs[i]))
            return mj_fail(MOEJIT_ERR_IO, "%s is not in the cache after all: %s",
                           needs[i].spec.name, moejit_last_error());
    if (!jit->newest_major)
        printf("NVRTC %d compiled these for drivers of CUDA %d or later; --cuda chooses\n",
               jit->nvrtc.version / 1000, jit->nvrtc.version / 1000);
    return MOEJIT_OK;
}

/* If a bucket can't be tuned, a host goes on with the default config. Here that is an error,
 * because the user is about to ship this cache as a tuned one. */
static moejit_status require_settled(void *data, moejit_plan *plan, uint32_t bucket)
{
    mj_candidate choice;
    bool settled;
    (void)data;
    MJ_TRY(mj_plan_choose(plan, bucket, &choice, &settled));
    return settled
               ? MOEJIT_OK
               : mj_fail(MOEJIT_ERR_DRIVER, "some buckets could not be tuned, as the warnings say; "
                                            "MOEJIT_MODE=default warms without tuning");
}

static moejit_status load_and_tune(const warm *w)
{
    for (size_t i = 0; i < w->plan_count; i++)
        MJ_TRY(moejit_plan_warm(w->plans[i], 0, NULL));
    const moejit_context_info info = cli_context_info(w->context);
    if (info.kernels_unsaved || info.winners_unsaved)
        return mj_fail(MOEJIT_ERR_IO,
                       "%zu kernels and %zu winners could not be written to the cache \"%s\"",
                       (size_t)info.kernels_unsaved, (size_t)info.winners_unsaved, info.cache_dir);
    if (!tunes(w))
        return MOEJIT_OK;
    printf("tuned %zu buckets\n", (size_t)info.buckets_tuned);
    for (size_t i = 0; i < w->plan_count; i++)
        MJ_TRY(mj_each_bucket(w->plans[i], 0, require_settled, NULL));
    return MOEJIT_OK;
}

/* A NULL `arch` stands for this machine's GPU. */
static moejit_status warm_target(warm *w, const char *arch)
{
    MJ_TRY(open_target(w, arch));
    const moejit_context_info info = cli_context_info(w->context);
    if (!info.cache_dir[0] && !info.cache_path[0])
        return mj_fail(MOEJIT_ERR_IO, "there is no cache: give --cache, or set MOEJIT_CACHE_DIR");
    printf("%s %s for %s\n", w->check ? "checking" : "warming",
           mj_escaped(info.cache_dir[0] ? info.cache_dir : info.cache_path).text,
           arch ? info.arch : info.device_name);

    mj_buffer missing = {0};
    moejit_status status = find_missing(w, &missing);
    if (status == MOEJIT_OK && missing.size && !w->check)
        status = compile_missing(w, &missing);
    mj_buffer_free(&missing);
    return status == MOEJIT_OK && !arch && !w->check ? load_and_tune(w) : status;
}

static mj_verdict spare_needs(void *data, const mj_cache_file *file, double idle)
{
    (void)idle;
    return mj_find_need(&((const warm *)data)->needs, basename(file->name)) ? MJ_KEEP
                                                                            : MJ_KEEP_IF_ROOM;
}

static void count_removed(void *data, const char *path, uint64_t bytes)
{
    (void)bytes;
    ((warm *)data)->removed += !strstr(basename(path), MJ_UNFINISHED);
}

static moejit_status keep_limit(warm *w)
{
    const mj_pruning pruning = {MJ_KERNELS,  MJ_KERNEL_SUFFIX, w->limit,
                                spare_needs, count_removed,    w};
    uint64_t kept;
    MJ_TRY(mj_cache_prune(&w->context->jit.cache, &pruning, &kept));
    if (w->removed)
        mj_log(&w->context->reporter, MOEJIT_LOG_WARNING,
               "removed %zu other kernels, to keep to MOEJIT_CACHE_LIMIT", w->removed);
    if (kept > w->limit)
        return mj_fail(MOEJIT_ERR_IO,
                       "these kernels take %zu bytes, and the cache's limit is %zu: raise "
                       "MOEJIT_CACHE_LIMIT, or some will be removed",
                       (size_t)kept, (size_t)w->limit);
    return MOEJIT_OK;
}

static moejit_status warm_up(warm *w)
{
    char arch[32];
    if (w->source.lacks_weights)
        printf("planning from config.json alone\n");
    if (!w->archs.size)
        MJ_TRY(warm_target(w, NULL));
    for (const char *list = w->archs.data; (list = mj_next_item(list, ",; \n", arch, sizeof arch));)
        /* This reports a misspelt architecture before anything compiles. */
        MJ_TRY(open_target(w, arch));
    for (const char *list = w->archs.data; (list = mj_next_item(list, ",; \n", arch, sizeof arch));)
        MJ_TRY(warm_target(w, arch));
    if (!w->context)
        cli_usage_error("--arch names no architecture");

    const moejit_status status = w->missing && !w->check ? keep_limit(w) : MOEJIT_OK;
    printf("compiled %zu, cached %zu\n", w->check ? 0 : w->missing,
           count_of(&w->needs) - w->missing);
    if (w->check && w->missing)
        return mj_fail(MOEJIT_ERR_NOT_CACHED,
                       "%zu kernels are missing; the same command without --check compiles them",
                       w->missing);
    return status;
}

moejit_status cli_warm(int argc, char **argv)
{
    static warm w;
    const cli_flag flags[] = {
        {"arch", "A,...", "compile for these, such as sm_80,sm_90, and leave the GPU alone",
         .list = &w.archs},
        {"cuda", "12|13", "the CUDA version of the oldest driver that will serve", .text = &w.cuda},
        CLI_CACHE_FLAG(w.cache),
        {"max-tokens", "T", "the most tokens in one call (default: any number)",
         .number = &w.max_tokens},
        {"candidates", NULL, "also compile what tuning would try", .on = &w.candidates},
        {"check", NULL, "compile nothing; list what is missing, and fail if any", .on = &w.check},
        {"print", NULL, "compile nothing; print the plans, as --plans reads them", .on = &w.print},
        {"jobs", "J", "compiles at once (default: all CPUs)", .number = &w.jobs},
        CLI_RECORD_FLAGS(w.source),
        CLI_HOST_FLAGS(w.source),
        CLI_FORMAT_AND_OP_FLAGS(w.source.shape),
        CLI_SHAPE_FLAGS(w.source.shape),
        {0},
    };
    const cli_command command = {
        "warm (CHECKPOINT | --plans FILE | --format F --experts E --n N --k K) [FLAGS]",
        "Compiles every kernel that serving can ask for into the cache, and on a GPU tunes them.\n"
        "CHECKPOINT may be config.json alone. Fails unless all are on disk afterwards.",
        flags, &w.source.checkpoint};
    cli_parse(&command, argc, argv);

    /* Programs read the printed plans as a description of the model, with one for each layer. */
    w.source.covers_vllm = w.source.covers_llama = w.source.covers_parts = !w.print;
    moejit_status status = cli_plans_collect(&w.source);
    for (const char *line = NULL;
         status == MOEJIT_OK && w.print && (line = mj_records_next(&w.source.records, line));)
        puts(line);
    if (status == MOEJIT_OK && !w.print)
        status = warm_up(&w);
    close_target(&w);
    cli_plans_free(&w.source);
    mj_buffer_free(&w.archs);
    mj_buffer_free(&w.needs);
    return status;
}
