/* Fails the library's allocations, or its calls of the driver and NVRTC, one at a time. */
#include "injector.h"

#include "cuda/driver.h"
#include "fake/fake.h"

#include <dirent.h>
#include <errno.h>
#include <jansson.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>

enum { NVRTC_OUT_OF_MEMORY = 1, CUDA_UNKNOWN_ERROR = 999 };

static struct {
    fault_kind kind;
    size_t at;
    atomic_size_t seen; /* compile threads count too */
    bool in_step, struck_before_step, exhausted;
    const char *victim;
    moejit_status status; /* the status that a call may fail with */
    size_t mappings;
} fault = {.at = SIZE_MAX};

bool has_struck(void)
{
    return fault.seen > fault.at;
}

static bool strikes(fault_kind kind, const char *name)
{
    if (!fault.in_step || kind != fault.kind || fault.seen++ != fault.at)
        return false;
    fault.victim = name;
    fault.status = MOEJIT_ERR_NO_MEMORY;
    errno = ENOMEM;
    return true;
}

static char failed_calls[2048];

bool has_ever_failed(const char *call)
{
    return mj_is_listed(call, failed_calls);
}

static unsigned fail_call(const char *name)
{
    if (!strikes(FAULT_CALL, name))
        return 0;
    if (!has_ever_failed(name))
        mj_append(failed_calls, sizeof failed_calls, " %s", name);
    if (!strncmp(name, "nvrtc", 5))
        return NVRTC_OUT_OF_MEMORY;
    if (!strcmp(name, "cuMemAlloc"))
        return MJ_CUDA_ERROR_OUT_OF_MEMORY;
    fault.status = MOEJIT_ERR_DRIVER;
    return CUDA_UNKNOWN_ERROR;
}

/* The linker sends the library's calls here. */
// NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses)
#define WRAP(type, name, parameters, arguments, failure)                                           \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters;                                                                 \
    type __wrap_##name parameters                                                                  \
    {                                                                                              \
        return strikes(FAULT_ALLOCATION, #name) ? (failure) : __real_##name arguments;             \
    }
// clang-format off
WRAP(void *, malloc, (size_t size), (size), NULL)
WRAP(void *, calloc, (size_t count, size_t size), (count, size), NULL)
WRAP(void *, realloc, (void *old, size_t size), (old, size), NULL)
WRAP(char *, strdup, (const char *text), (text), NULL)
WRAP(char *, strndup, (const char *text, size_t size), (text, size), NULL)
WRAP(int, vasprintf, (char **to, const char *format, va_list list), (to, format, list), -1)
WRAP(int, __vasprintf_chk, (char **to, int flag, const char *format, va_list list), (to, flag, format, list), -1)
WRAP(int, scandir64, (const char *path, void *list, void *keep, void *order), (path, list, keep, order), -1)
WRAP(int, pthread_create, (pthread_t *id, const void *how, void *run, void *data), (id, how, run, data), EAGAIN)
WRAP(void *, mmap64, (void *at, size_t size, int access, int flags, int file, off_t offset),
     ((fault.mappings++, at), size, access, flags, file, offset), MAP_FAILED) // NOLINT(performance-no-int-to-ptr)
// clang-format on

int __real_munmap(void *data, size_t size);
int __wrap_munmap(void *data, size_t size);
int __wrap_munmap(void *data, size_t size)
{
    fault.mappings--;
    return __real_munmap(data, size);
}
// NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses)

/* Jansson's lexer drops a character if one allocation fails and the next succeeds, which no caller
 * can see. So for Jansson, memory stays exhausted until the step ends. */
static void *jansson_malloc(size_t size)
{
    void *memory = fault.exhausted ? NULL : __wrap_malloc(size);
    fault.exhausted = !memory;
    errno = memory ? errno : ENOMEM;
    return memory;
}

void begin_step(void)
{
    moejit_set_last_error("");
    fault.struck_before_step = has_struck();
    fault.in_step = true;
}

bool end_step(moejit_status status, const char *call)
{
    fault.in_step = fault.exhausted = false;
    if (status == MOEJIT_OK)
        return true;
    const char *message = moejit_last_error();
    const bool is_named = fault.status == MOEJIT_ERR_DRIVER ? strstr(message, "CUDA error 999")
                                                            : strstr(message, "memory");
    if (fault.struck_before_step || !has_struck() || status != fault.status || !is_named)
        fail_with("with event %zu (%s) failing %s, %s gives status %d: %s", fault.at, fault.victim,
                  fault.struck_before_step ? "earlier" : "now", call, status, message);
    return false;
}

static size_t open_files(void)
{
    size_t count = 0;
    DIR *folder = opendir("/proc/self/fd");
    while (folder && readdir(folder))
        count++;
    assert_true(folder && !closedir(folder));
    return count;
}

size_t fail_each(fault_kind kind, void (*scenario)(void))
{
    const size_t files = open_files();
    json_set_alloc_funcs(jansson_malloc, free);
    fake.on_call = fail_call;
    fault.kind = kind;
    fault.at = 0;
    do {
        fault.seen = 0;
        fault.victim = NULL;
        fake_driver.cuCtxSetCurrent(NULL); /* as in a new thread */
        scenario();
        if (fake.live_allocations || fake.live_objects || fault.mappings || open_files() != files)
            fail_with("event %zu (%s) leaks %u allocations and %u objects of the driver, %zu "
                      "mappings and %zu files",
                      fault.at, fault.victim, fake.live_allocations, fake.live_objects,
                      fault.mappings, open_files() - files);
    } while (has_struck() && ++fault.at);
    const size_t failed = fault.at;
    fault.at = SIZE_MAX;
    return failed;
}
