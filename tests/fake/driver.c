/* The fake libcuda. Device memory is the heap, and work runs when it is enqueued. */
#include "cuda/driver.h"
#include "fake.h"
#include "host_compile.h"
#include "threads.h"

#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    INVALID_VALUE = 1,
    NO_CONTEXT = 201,
    NOT_FOUND = 500,
    CAPTURE_UNSUPPORTED = 900,
    CAPTURE_INVALIDATED = 901
};

struct CUctx_st {
    int unused;
};
struct CUlib_st {
    char *source, name[160];
    unsigned shared_limit;
    fake_code code;
};
typedef struct launch {
    struct launch *next;
    mj_library kernel;
    fake_grid grid;
    struct {
        void *to;
        size_t bytes;
        unsigned char byte;
    } fill; /* in place of a kernel */
    bool idle;
    _Alignas(16) char params[4096];
} launch;
struct CUgraph_st {
    launch *first, **end;
    int owners;
};
struct CUstream_st {
    mj_cuda_graph capture;
    bool blocking, invalid;
};
struct CUevent_st {
    double microseconds;
};

fake_controls fake;
static struct CUctx_st primary;
static struct CUstream_st default_stream;
static _Atomic(mj_stream) global_capture, blocking_capture;
static _Atomic double clock_microseconds;
static pthread_mutex_t running = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local mj_cuda_context current;
static _Thread_local unsigned capture_mode;

static int setting(const char *variable, int fallback)
{
    const char *value = getenv(variable);
    return value ? (int)strtol(value, NULL, 10) : fallback;
}

__attribute__((constructor)) void fake_reset(void)
{
    fake = (fake_controls){.version = 13000,
                           .sm = setting("FAKE_CUDA_SM", 90),
                           .multiprocessors = 2,
                           .name = "Fake driver (not a GPU)",
                           .execute = setting("FAKE_CUDA_EXECUTE", 1),
                           .replay = setting("FAKE_CUDA_REPLAY", 1),
                           .free_bytes = 1ul << 30};
}

static void *make_object(size_t bytes)
{
    fake.live_objects++;
    return calloc(1, bytes);
}

static void drop_object(void *object)
{
    fake.live_objects--;
    free(object);
}

static mj_stream stream_of(mj_stream stream)
{
    return stream ? stream : &default_stream;
}

static void *pointer_to(mj_address address)
{
    return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

/* As in the real driver, an unsafe call fails, and spoils the capture. */
static mj_result check_unsafe(mj_stream own)
{
    mj_stream spoiled = own && own->capture                                 ? own
                        : capture_mode != MJ_CU_STREAM_CAPTURE_MODE_RELAXED ? global_capture
                                                                            : NULL;
    if (spoiled)
        spoiled->invalid = true;
    return spoiled ? CAPTURE_UNSUPPORTED : current ? 0 : NO_CONTEXT;
}

static void run_launch(const launch *l, bool execute)
{
    if (!l->kernel) {
        memset(l->fill.to, l->fill.byte, l->fill.bytes);
        return;
    }
    _Alignas(128) char params[sizeof l->params];
    pthread_mutex_lock(&running);
    if (execute && !l->idle)
        fake_run_grid(l->kernel->code.run, memcpy(params, l->params, sizeof params), l->grid);
    if (execute && fake.after_kernel)
        fake.after_kernel(l->kernel->name, l->params);
    clock_microseconds =
        clock_microseconds + (fake.microseconds ? fake.microseconds(l->kernel->name) : 10);
    fake.launches++;
    snprintf(fake.last_kernel, sizeof fake.last_kernel, "%s", l->kernel->name);
    pthread_mutex_unlock(&running);
}

static int attribute(unsigned which)
{
    const int sm = fake.sm;
    switch (which) {
    case MJ_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return sm / 10;
    case MJ_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return sm % 10;
    case MJ_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return fake.multiprocessors;
    case MJ_CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: return fake.l2_bytes;
    case MJ_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
        return 1024 * (sm == 70                    ? 96
                       : sm == 75                  ? 64
                       : sm == 80 || sm == 87      ? 163
                       : sm == 90 || sm / 10 == 10 ? 227
                                                   : 99);
    default: return 0;
    }
}

static mj_result enqueue(const launch *l, mj_stream stream)
{
    mj_cuda_graph graph = stream_of(stream)->capture;
    if (!graph) {
        run_launch(l, fake.execute);
        return 0;
    }
    *graph->end = memcpy(malloc(sizeof *l), l, sizeof *l);
    graph->end = &(*graph->end)->next;
    return 0;
}

static mj_result launch_with(const mj_launch_config *c, mj_function function, void **params)
{
    launch l = {.kernel = (mj_library)function,
                .grid = {c->grid[0], 1, c->block[0], c->shared_bytes}};
    for (unsigned i = 0; i < c->attribute_count; i++) {
        if (c->attributes[i].id == MJ_CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
            l.grid.cluster = c->attributes[i].value[0];
        else
            fake.dependent_launches++;
    }
    if (!current || !c->grid[0] || c->grid[1] * c->grid[2] * c->block[1] * c->block[2] != 1 ||
        c->shared_bytes > l.kernel->shared_limit || (c->attribute_count && fake.sm < 90))
        return current ? INVALID_VALUE : NO_CONTEXT;
    pthread_mutex_lock(&running);
    if (fake.execute && !l.kernel->code.run)
        l.kernel->code = fake_host_compile(l.kernel->source);
    l.idle = fake.on_launch && !fake.on_launch(l.kernel->name, params[0]);
    pthread_mutex_unlock(&running);
    memcpy(l.params, params[0], l.kernel->code.param_bytes);
    return enqueue(&l, c->stream);
}

static mj_result cuLaunchKernelEx(const mj_cuda_launch *config, mj_function function, void **params,
                                  void **extra)
{
    FAKE_MAY_FAIL();
    return launch_with((const mj_launch_config *)config, function, params);
}

static mj_result cuLaunchKernel(mj_function function, unsigned blocks, unsigned y, unsigned z,
                                unsigned threads, unsigned threads_y, unsigned threads_z,
                                unsigned shared_bytes, mj_stream stream, void **params,
                                void **extra)
{
    FAKE_MAY_FAIL();
    const mj_launch_config config = {
        {blocks, y, z}, {threads, threads_y, threads_z}, shared_bytes, stream};
    return launch_with(&config, function, params);
}

/* It enforces the limits that cuda.h states for the real call. */
static mj_result cuTensorMapEncodeTiled(mj_cuda_tensor_map *map, unsigned type, uint32_t rank,
                                        void *data, const uint64_t *sides, const uint64_t *strides,
                                        const uint32_t *box, const uint32_t *steps,
                                        unsigned interleave, unsigned swizzle, unsigned promotion,
                                        unsigned fill)
{
    FAKE_MAY_FAIL();
    const size_t size = type == MJ_CU_TENSOR_MAP_DATA_TYPE_UINT16 ? 2 : 1, line = box[0] * size;
    const unsigned span = swizzle ? 16u << swizzle : 16;
    fake_map *m = (fake_map *)map;
    bool sound = rank <= 5 && (uintptr_t)map % 64 == 0 && ((uintptr_t)data | line) % 16 == 0 &&
                 (!swizzle || line == span);
    *m = (fake_map){data, {size}, rank, .swizzle_mask = span - 16};
    for (unsigned i = 0; sound && i < rank; i++) {
        m->sides[i] = (unsigned)sides[i];
        m->box[i] = box[i];
        m->strides[i] = i ? strides[i - 1] : size;
        sound = sides[i] && box[i] && box[i] <= 256 && (!i || strides[i - 1] % 16 == 0);
    }
    return sound ? 0 : INVALID_VALUE;
}

static mj_result cuLibraryLoadData(mj_library *library, const void *code, unsigned *jit_options,
                                   void **jit_values, unsigned jit_count, unsigned *options,
                                   void **values, unsigned count)
{
    FAKE_MAY_FAIL();
    *library = make_object(sizeof **library);
    (*library)->source = strdup(code);
    (*library)->shared_limit = 48 << 10;
    sscanf(code, "#define MJ_KERNEL %159s", (*library)->name);
    fake.loads++;
    return 0;
}

static mj_result cuMemAlloc(mj_address *address, size_t bytes)
{
    FAKE_MAY_FAIL();
    void *memory;
    if (check_unsafe(NULL))
        return check_unsafe(NULL);
    if (bytes > fake.free_bytes || fake.live_bytes + bytes > fake.free_bytes ||
        posix_memalign(&memory, 256, bytes))
        return MJ_CUDA_ERROR_OUT_OF_MEMORY;
    *address = (uintptr_t)memset(memory, fake.execute ? 0xff : 0, bytes);
    fake.live_bytes += malloc_usable_size(memory);
    fake.allocations++;
    fake.live_allocations++;
    return 0;
}

static mj_result cuMemFree(mj_address address)
{
    fake.live_allocations--;
    fake.live_bytes -= malloc_usable_size(pointer_to(address));
    free(pointer_to(address));
    FAKE_MAY_FAIL();
    return 0;
}

static mj_result cuStreamBeginCapture(mj_stream stream, unsigned mode)
{
    FAKE_MAY_FAIL();
    mj_cuda_graph graph = make_object(sizeof *graph);
    *graph = (struct CUgraph_st){.end = &graph->first, .owners = 1};
    stream->capture = graph;
    stream->invalid = false;
    if (mode == MJ_CU_STREAM_CAPTURE_MODE_GLOBAL)
        global_capture = stream;
    if (stream->blocking)
        blocking_capture = stream;
    return 0;
}

static void drop_graph(mj_cuda_graph graph)
{
    if (--graph->owners)
        return;
    for (launch *l = graph->first, *next; l; l = next) {
        next = l->next;
        free(l);
    }
    drop_object(graph);
}

static mj_result cuStreamEndCapture(mj_stream stream, mj_cuda_graph *graph)
{
    const mj_result result = stream->invalid ? CAPTURE_INVALIDATED
                             : fake.on_call  ? fake.on_call(__func__)
                                             : 0;
    if (result)
        drop_graph(stream->capture);
    *graph = result ? NULL : stream->capture;
    stream->capture = NULL;
    if (global_capture == stream)
        global_capture = NULL;
    if (blocking_capture == stream)
        blocking_capture = NULL;
    return result;
}

static mj_result cuGraphLaunch(mj_graph_exec exec, mj_stream stream)
{
    FAKE_MAY_FAIL();
    for (const launch *l = ((mj_cuda_graph)exec)->first; l; l = l->next)
        run_launch(l, fake.execute && fake.replay);
    return 0;
}

static mj_result cuThreadExchangeStreamCaptureMode(unsigned *mode)
{
    FAKE_MAY_FAIL();
    const unsigned before = capture_mode;
    capture_mode = *mode;
    *mode = before;
    return 0;
}

/* The calls that are one statement, then success. */
// clang-format off
#define CALL(name, parameters, ...) static mj_result name parameters { FAKE_MAY_FAIL(); __VA_ARGS__; return 0; }
#define RELEASE(name, parameters, ...) static mj_result name parameters { __VA_ARGS__; FAKE_MAY_FAIL(); return 0; }
CALL(cuInit, (unsigned flags))
CALL(cuGetErrorString, (mj_result result, const char **text), *text = result == 2 ? "out of memory" : "fake error")
CALL(cuDeviceGetCount, (int *count), *count = 1)
CALL(cuDeviceGet, (int *device, int ordinal), *device = ordinal)
CALL(cuDeviceGetName, (char *name, int size, int device), snprintf(name, (size_t)size, "%s", fake.name))
CALL(cuDeviceGetAttribute, (int *value, unsigned which, int device), *value = attribute(which))
CALL(cuDevicePrimaryCtxRetain, (mj_cuda_context *context, int device), *context = &primary)
CALL(cuCtxGetCurrent, (mj_cuda_context *context), *context = current)
CALL(cuCtxSetCurrent, (mj_cuda_context context), current = context)
CALL(cuCtxGetDevice, (int *device), *device = 0)
RELEASE(cuLibraryUnload, (mj_library library), free(library->source), drop_object(library))
CALL(cuLibraryGetKernel, (mj_cuda_kernel *kernel, mj_library library, const char *name),
     *kernel = (mj_cuda_kernel)library; if (strcmp(name, library->name) != 0) return NOT_FOUND)
CALL(cuKernelGetFunction, (mj_function *function, mj_cuda_kernel kernel), *function = (mj_function)kernel)
CALL(cuKernelSetAttribute, (unsigned which, int bytes, mj_cuda_kernel kernel, int device),
     if (bytes > attribute(MJ_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)) return INVALID_VALUE;
     ((mj_library)kernel)->shared_limit = (unsigned)bytes)
CALL(cuMemcpyAsync, (mj_address to, mj_address from, size_t bytes, mj_stream stream), memcpy(pointer_to(to), pointer_to(from), bytes))
CALL(cuMemsetD8Async, (mj_address to, unsigned char byte, size_t bytes, mj_stream stream), enqueue(&(launch){.fill = {pointer_to(to), bytes, byte}}, stream))
CALL(cuStreamCreate, (mj_stream *stream, unsigned flags), *stream = make_object(sizeof **stream), (*stream)->blocking = !flags)
RELEASE(cuStreamDestroy, (mj_stream stream), drop_object(stream))
CALL(cuStreamSynchronize, (mj_stream stream), fake.waits++; fake.last_waited = stream; if (check_unsafe(stream)) return check_unsafe(stream))
CALL(cuStreamIsCapturing, (mj_stream stream, unsigned *state), *state = stream_of(stream)->capture != NULL;
     if (!stream && blocking_capture) return MJ_CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)
CALL(cuGraphInstantiateWithFlags, (mj_graph_exec *exec, mj_cuda_graph graph, unsigned long long flags), graph->owners++, *exec = (mj_graph_exec)graph)
RELEASE(cuGraphDestroy, (mj_cuda_graph graph), drop_graph(graph))
RELEASE(cuGraphExecDestroy, (mj_graph_exec exec), drop_graph((mj_cuda_graph)exec))
CALL(cuEventCreate, (mj_event *event, unsigned flags), *event = make_object(sizeof **event))
RELEASE(cuEventDestroy, (mj_event event), drop_object(event))
CALL(cuEventRecord, (mj_event event, mj_stream stream), event->microseconds = clock_microseconds)
CALL(cuEventElapsedTime, (float *ms, mj_event start, mj_event end), *ms = (float)((end->microseconds - start->microseconds) / 1e3))
// clang-format on

/* Filling in the library's own table makes the compiler check every signature above. */
#define ENTRY(call, parameters) .call = (call),
const mj_driver fake_driver = {MJ_DRIVER_FUNCTIONS(ENTRY)};

mj_result cuDriverGetVersion(int *version);
mj_result cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags,
                              unsigned *found);

mj_result cuDriverGetVersion(int *version)
{
    FAKE_MAY_FAIL();
    *version = setting("FAKE_CUDA_VERSION", fake.version);
    return 0;
}

mj_result cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags,
                              unsigned *found)
{
    FAKE_MAY_FAIL();
    *function = NULL;
#define MATCH(call, parameters)                                                                    \
    *function = strcmp(name, #call) ? *function : *(void *const *)&fake_driver.call;
    MJ_DRIVER_FUNCTIONS(MATCH)
    return 0;
}
