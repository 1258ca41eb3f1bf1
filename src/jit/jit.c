/* Gets kernels from memory, the disk or the compiler, and loads them onto the device. */
#include "jit/jit.h"

#include "jit/entry.h"
#include "jit/lock.h"
#include "jit/prune.h"
#include "util/numbers.h"
#include "util/parallel.h"

#include <stdlib.h>
#include <string.h>

/* A kernel that neither memory nor the disk has. */
typedef struct job {
    const mj_spec *spec;
    char key[MOEJIT_KEY_SIZE];
    mj_buffer entry;
    moejit_status status;
    char *error; /* a copy of the worker's message, which is thread-local */
    double seconds;
    int lock;
    bool arrived; /* another process cached it while this one waited for the lock */
} job;

typedef struct batch {
    mj_jit *jit;
    mj_cache cache; /* a copy that logs nothing, since only the caller's thread may call the host */
    job *jobs;
    size_t count, finished;
} batch;

moejit_status mj_jit_open(mj_jit *jit, const moejit_context_options *options,
                          const mj_device *device, const mj_reporter *reporter)
{
    jit->reporter = reporter;
    jit->device = device;
    jit->reclaim = options->reclaim;
    jit->threads = options->compile_threads;
    jit->may_compile = options->mode != MOEJIT_MODE_CACHE_ONLY;
    const char *nvrtc = options->nvrtc_path ? options->nvrtc_path : mj_getenv("MOEJIT_NVRTC");
    jit->nvrtc_path = nvrtc ? mj_copy_path(nvrtc) : NULL;
    if (nvrtc && !jit->nvrtc_path)
        return mj_no_memory();
    if (options->cuda_major && options->cuda_major != 12 && options->cuda_major != 13)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "cuda_major is %u; it must be 12 or 13",
                       options->cuda_major);
    jit->newest_major = (int)options->cuda_major;
    if (device)
        jit->newest_major =
            (int)mj_min((uint64_t)device->cu->version / 1000, mj_or(options->cuda_major, INT_MAX));
    MJ_TRY(mj_target_init(&jit->target, options->arch, device));
    MJ_TRY(mj_cache_open(&jit->cache, options, reporter));
    return mj_templates_open(&jit->templates, options->template_dir
                                                  ? options->template_dir
                                                  : mj_getenv("MOEJIT_TEMPLATE_DIR"));
}

void mj_jit_close(mj_jit *jit)
{
    for (mj_kernel *kernel = jit->kernels, *next; kernel; kernel = next) {
        next = kernel->next;
        if (kernel->library)
            jit->device->cu->cuLibraryUnload(kernel->library);
        mj_buffer_free(&kernel->entry);
        free(kernel);
    }
    mj_templates_close(&jit->templates);
    mj_cache_close(&jit->cache);
    free(jit->nvrtc_path);
}

mj_kernel *mj_jit_find(const mj_jit *jit, const char *key)
{
    mj_kernel *kernel = jit->kernels;
    while (kernel && strcmp(kernel->key, key) != 0)
        kernel = kernel->next;
    return kernel;
}

/* Adds the job's kernel to those in memory, which take over its entry. */
static moejit_status adopt(mj_jit *jit, job *j, moejit_kernel_state state)
{
    mj_kernel *kernel = malloc(sizeof *kernel);
    if (!kernel)
        return mj_no_memory();
    *kernel = (mj_kernel){.next = jit->kernels,
                          .entry = j->entry,
                          .state = state,
                          .threads = j->spec->threads,
                          .shared_bytes = j->spec->shared_bytes};
    memcpy(kernel->key, j->key, sizeof kernel->key);
    j->entry = (mj_buffer){0};
    jit->kernels = kernel;
    return MOEJIT_OK;
}

static moejit_status adopt_cached(mj_jit *jit, job *j)
{
    jit->cached++;
    mj_log(jit->reporter, MOEJIT_LOG_INFO, "cached %s, key %s", j->spec->name, j->key);
    return adopt(jit, j, MOEJIT_KERNEL_CACHED);
}

moejit_status mj_jit_read_relative(const mj_jit *jit, const mj_spec *spec, bool or_earlier,
                                   mj_buffer *entry)
{
    mj_target relatives[MJ_MAX_RELATIVES];
    const size_t count = mj_target_relatives(&jit->target, relatives);
    for (size_t i = 0; i < count && (or_earlier || relatives[i].sm == jit->target.sm); i++) {
        char key[MOEJIT_KEY_SIZE];
        MJ_TRY(mj_kernel_key(&jit->templates, &relatives[i], spec, key));
        if (mj_cache_read_kernel(&jit->cache, key, jit->newest_major, entry) == MOEJIT_OK)
            return MOEJIT_OK;
    }
    return MOEJIT_ERR_NOT_CACHED;
}

/* Looks in the cache for the same kernel under another target that this GPU can run. A target of an
 * earlier minor version may be slower, so it is taken only if NVRTC is unavailable. */
static bool find_substitute(mj_jit *jit, job *j)
{
    if (!jit->device)
        return false;
    if (mj_jit_read_relative(jit, j->spec, false, &j->entry) == MOEJIT_OK)
        return true;
    if (jit->nvrtc.version || mj_jit_read_relative(jit, j->spec, true, &j->entry) != MOEJIT_OK)
        return false;
    if (mj_jit_open_compiler(jit) == MOEJIT_OK) {
        mj_buffer_free(&j->entry);
        return false;
    }
    mj_log(jit->reporter, MOEJIT_LOG_WARNING,
           "running kernels for %s, which may be slower, since the cache lacks those for %s",
           mj_entry_header_of(&j->entry).target, jit->target.name);
    return true;
}

/* Takes the kernel from the disk if it is there. Otherwise adds a job, unless the batch has one. */
static moejit_status look_up(batch *b, const mj_spec *spec)
{
    mj_jit *jit = b->jit;
    job *j = &b->jobs[b->count];
    j->spec = spec;
    MJ_TRY(mj_kernel_key(&jit->templates, &jit->target, spec, j->key));
    bool known = mj_jit_find(jit, j->key);
    for (size_t i = 0; i < b->count && !known; i++)
        known = !strcmp(b->jobs[i].key, j->key);
    if (known)
        return MOEJIT_OK;
    const moejit_status read =
        mj_cache_read_kernel(&jit->cache, j->key, jit->newest_major, &j->entry);
    /* This must not be reported as a miss, which warming would cure. */
    if (read == MOEJIT_ERR_NO_MEMORY)
        return read;
    if (read == MOEJIT_OK || find_substitute(jit, j))
        return adopt_cached(jit, j);
    b->count++;
    jit->missed++;
    return MOEJIT_OK;
}

static void compile_job(void *data, size_t index)
{
    const batch *b = data;
    const mj_jit *jit = b->jit;
    job *j = &b->jobs[index];
    j->lock = mj_cache_lock(&b->cache, j->key);
    j->arrived = mj_cache_read_kernel(&b->cache, j->key, jit->newest_major, &j->entry) == MOEJIT_OK;
    if (j->arrived)
        return;
    const double start = mj_seconds();
    j->status = mj_compile(&jit->nvrtc, &jit->templates, &jit->target, j->spec, &j->entry);
    j->seconds = mj_seconds() - start;
    if (j->status != MOEJIT_OK)
        j->error = strdup(moejit_last_error());
}

static moejit_status adopt_compiled(mj_jit *jit, job *j)
{
    jit->compiled++;
    if (mj_cache_write_kernel(&jit->cache, &j->entry) == MOEJIT_OK)
        mj_cache_keep_limit(&jit->cache, j->entry.size);
    else
        mj_cache_bear_failure(&jit->cache, &jit->unsaved);
    mj_log(jit->reporter, MOEJIT_LOG_INFO, "compiled %s in %.2f s, key %s", j->spec->name,
           j->seconds, j->key);
    if (mj_entry_is_serialized(&j->entry))
        mj_log(jit->reporter, MOEJIT_LOG_WARNING,
               "ptxas serialized the MMAs of %s, so it will be slow", j->spec->name);
    return adopt(jit, j, MOEJIT_KERNEL_COMPILED);
}

static void finish_job(void *data, size_t index)
{
    batch *b = data;
    mj_jit *jit = b->jit;
    job *j = &b->jobs[index];
    jit->missed -= j->arrived;
    if (j->status == MOEJIT_OK)
        j->status = j->arrived ? adopt_cached(jit, j) : adopt_compiled(jit, j);
    mj_cache_unlock(j->lock);
    mj_progress(jit->reporter, "compiling", ++b->finished, b->count);
}

moejit_status mj_jit_open_compiler(mj_jit *jit)
{
    const mj_nvrtc_needs needs = {jit->nvrtc_path, jit->newest_major, jit->target.sm};
    if (!jit->may_compile)
        return mj_fail(MOEJIT_ERR_NOT_CACHED, "cache-only mode never compiles");
    return jit->nvrtc.version ? MOEJIT_OK : mj_nvrtc_open(&needs, &jit->nvrtc);
}

uint32_t mj_jit_threads(const mj_jit *jit)
{
    return jit->threads ? jit->threads : mj_usable_cpus();
}

static moejit_status fail_to_get(const mj_jit *jit, const job *j, moejit_status status)
{
    char obstacle[1024] = "", cause[1024] = "";
    mj_append(obstacle, sizeof obstacle, "%s", moejit_last_error());
    mj_explain_miss(jit, j->key, cause, sizeof cause);
    return mj_fail(status, "%s for %s (key %s) is not cached: %s. It can't be compiled: %s",
                   j->spec->name, jit->target.name, j->key, cause, obstacle);
}

static moejit_status compile_batch(batch *b)
{
    mj_jit *jit = b->jit;
    const moejit_status opened = mj_jit_open_compiler(jit);
    if (opened != MOEJIT_OK)
        return fail_to_get(jit, b->jobs, opened);

    const double start = mj_seconds();
    mj_progress(jit->reporter, "compiling", 0, b->count);
    mj_parallel_for(b->count, mj_jit_threads(jit), compile_job, finish_job, b);
    jit->compile_seconds += mj_seconds() - start;
    for (const job *j = b->jobs; j < b->jobs + b->count; j++)
        if (j->status != MOEJIT_OK)
            return mj_fail(j->status, "%s", j->error ? j->error : "out of host memory");
    return MOEJIT_OK;
}

moejit_status mj_jit_get(mj_jit *jit, const mj_request *requests, size_t count)
{
    batch b = {jit, mj_cache_quietly(&jit->cache), calloc(count + 1, sizeof(job))};
    moejit_status status = b.jobs ? MOEJIT_OK : mj_no_memory();
    for (size_t i = 0; i < count && status == MOEJIT_OK; i++)
        status = look_up(&b, requests[i].spec);
    if (status == MOEJIT_OK && b.count)
        status = compile_batch(&b);

    for (size_t i = 0; i < count; i++) {
        char key[MOEJIT_KEY_SIZE];
        const moejit_status keyed =
            mj_kernel_key(&jit->templates, &jit->target, requests[i].spec, key);
        *requests[i].kernel = keyed == MOEJIT_OK ? mj_jit_find(jit, key) : NULL;
        status = keyed == MOEJIT_OK ? status : keyed;
        if (b.jobs) {
            mj_buffer_free(&b.jobs[i].entry);
            free(b.jobs[i].error);
        }
    }
    free(b.jobs);
    return status;
}

static moejit_status load_kernel(const mj_device *device, mj_kernel *kernel)
{
    const mj_driver *cu = device->cu;
    size_t size;
    const char *code = mj_entry_section(&kernel->entry, MJ_SECTION_CUBIN, &size);
    if (!size)
        code = mj_entry_section(&kernel->entry, MJ_SECTION_PTX, &size);
    if (!kernel->library) {
        /* The driver needs an aligned ELF image, and the entry's sections are not aligned. */
        mj_buffer image = {0};
        mj_buffer_append(&image, code, size);
        MJ_TRY(mj_buffer_status(&image));
        const moejit_status status = MJ_CU(cu, cuLibraryLoadData, &kernel->library, image.data,
                                           NULL, NULL, 0, NULL, NULL, 0);
        mj_buffer_free(&image);
        MJ_TRY(status);
    }

    mj_cuda_kernel handle;
    mj_function function;
    MJ_TRY(MJ_CU(cu, cuLibraryGetKernel, &handle, kernel->library,
                 mj_entry_section(&kernel->entry, MJ_SECTION_NAME, NULL)));
    MJ_TRY(MJ_CU(cu, cuKernelSetAttribute, MJ_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                 (int)kernel->shared_bytes, handle, device->handle));
    /* With lazy loading, the driver would otherwise finish loading in the first launch, which would
     * then block. */
    MJ_TRY(MJ_CU(cu, cuKernelGetFunction, &function, handle));
    if (cu->cuFuncLoad)
        MJ_TRY(MJ_CU(cu, cuFuncLoad, function));
    kernel->handle = handle;
    return MOEJIT_OK;
}

bool mj_jit_reclaim(const mj_jit *jit, moejit_status status)
{
    if (status != MOEJIT_ERR_NO_MEMORY || !jit->reclaim)
        return false;
    jit->reclaim(jit->reporter->user);
    return true;
}

moejit_status mj_jit_load(mj_jit *jit, mj_kernel *kernel)
{
    moejit_status status = kernel->handle ? MOEJIT_OK : load_kernel(jit->device, kernel);
    if (mj_jit_reclaim(jit, status))
        status = load_kernel(jit->device, kernel);
    if (status != MOEJIT_OK)
        return mj_fail(status, "cannot load %s (key %s) on %s: %s",
                       mj_entry_section(&kernel->entry, MJ_SECTION_NAME, NULL), kernel->key,
                       jit->device->name, moejit_last_error());
    return MOEJIT_OK;
}
