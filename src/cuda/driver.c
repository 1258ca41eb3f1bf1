/* Opens libcuda at run time, and turns its errors into statuses and messages. */
#include "cuda/driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

enum { API_VERSION = 12000, FUNC_LOAD_VERSION = 12040, LEGACY_DEFAULT_STREAM = 1 };

static mj_driver opened;
static char open_error[512];

static moejit_status open_driver(mj_driver *driver)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return mj_fail(MOEJIT_ERR_NO_DRIVER, "no NVIDIA driver: %s", dlerror());

    /* An exported symbol such as cuMemAlloc keeps its oldest ABI. cuGetProcAddress() gives each
     * function as it was in the CUDA version that driver.h declares. */
    mj_result (*get_version)(int *);
    mj_result (*find)(const char *, void **, int, uint64_t, unsigned *);
    *(void **)&get_version = dlsym(library, "cuDriverGetVersion");
    *(void **)&find = dlsym(library, "cuGetProcAddress_v2");
    if (!get_version || get_version(&driver->version))
        return mj_fail(MOEJIT_ERR_NO_DRIVER, "no NVIDIA driver: libcuda.so.1 is a stub");
    if (!find || driver->version < API_VERSION)
        return mj_fail(
            MOEJIT_ERR_NO_DRIVER,
            "the NVIDIA driver is for CUDA %d.%d; moejit needs 12.0 (driver 525) or later",
            driver->version / 1000, driver->version % 1000 / 10);

#define SLOT(name, parameters) {#name, (void **)&driver->name},
    const struct {
        const char *name;
        void **pointer;
    } slots[] = {MJ_DRIVER_FUNCTIONS(SLOT)};
    for (size_t i = 0; i < MJ_COUNT(slots); i++)
        if (find(slots[i].name, slots[i].pointer, API_VERSION, LEGACY_DEFAULT_STREAM, NULL) ||
            !*slots[i].pointer)
            return mj_fail(MOEJIT_ERR_NO_DRIVER, "the NVIDIA driver lacks %s", slots[i].name);
    if (driver->version >= FUNC_LOAD_VERSION)
        find("cuFuncLoad", (void **)&driver->cuFuncLoad, FUNC_LOAD_VERSION, LEGACY_DEFAULT_STREAM,
             NULL);

    if (MJ_CU(driver, cuInit, 0) || MJ_CU(driver, cuDeviceGetCount, &driver->device_count))
        return mj_fail(MOEJIT_ERR_NO_DRIVER, "no usable GPU: %s", moejit_last_error());
    return MOEJIT_OK;
}

static void open_once(void)
{
    if (open_driver(&opened) != MOEJIT_OK)
        snprintf(open_error, sizeof open_error, "%s", moejit_last_error());
}

moejit_status mj_driver_open(const mj_driver **driver)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_once);
    if (open_error[0])
        return mj_fail(MOEJIT_ERR_NO_DRIVER, "%s", open_error);
    *driver = &opened;
    return MOEJIT_OK;
}

moejit_status mj_driver_error(const mj_driver *driver, mj_result result, const char *call)
{
    const char *text = NULL;
    driver->cuGetErrorString(result, &text);
    return mj_fail(result == MJ_CUDA_ERROR_OUT_OF_MEMORY ? MOEJIT_ERR_NO_MEMORY : MOEJIT_ERR_DRIVER,
                   "%s failed: %s (CUDA error %u)", call, text ? text : "unknown error", result);
}
