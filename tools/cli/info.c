/* `moejit info`: shows the driver, NVRTC, the devices and the cache. */
#include "cli/cli.h"

#include "cuda/nvrtc.h"
#include "jit/target.h"
#include "util/files.h"

#include <stdio.h>

/* Returns the driver's major version; 0 if there is none. */
static int print_devices(void)
{
    const mj_driver *driver;
    if (mj_driver_open(&driver) != MOEJIT_OK) {
        printf("driver     none (%s)\n", moejit_last_error());
        return 0;
    }
    printf("driver     CUDA %d.%d\n", driver->version / 1000, driver->version % 1000 / 10);
    for (int i = 0; i < driver->device_count; i++) {
        mj_device device;
        mj_target target;
        if (mj_device_open(i, &device) || mj_target_init(&target, NULL, &device))
            printf("device %-3d %s\n", i, moejit_last_error());
        else
            printf("device %-3d %s, %s, %u multiprocessors, %u KiB of shared memory a block\n", i,
                   device.name, target.name, device.multiprocessors, device.shared_limit / 1024);
    }
    return driver->version / 1000;
}

moejit_status cli_info(int argc, char **argv)
{
    cli_parse(&(cli_command){"info", "Shows the driver, NVRTC, the devices and the cache.",
                             &(cli_flag){0}},
              argc, argv);
    printf("moejit     %s\n", moejit_version());

    mj_nvrtc nvrtc;
    if (mj_nvrtc_open(&(mj_nvrtc_needs){mj_getenv("MOEJIT_NVRTC"), print_devices()}, &nvrtc) ==
        MOEJIT_OK)
        printf("NVRTC      %d.%d, %s\n", nvrtc.version / 1000, nvrtc.version % 1000 / 10,
               mj_escaped(nvrtc.path).text);
    else
        printf("NVRTC      none (%s)\n", moejit_last_error());

    moejit_context *context;
    MJ_TRY(cli_open_context(cli_context_options(), "sm_90", NULL, &context));
    const moejit_context_info info = cli_context_info(context);
    printf("cache      %s\n", info.cache_dir[0] ? mj_escaped(info.cache_dir).text
                                                : "memory only (set MOEJIT_CACHE_DIR)");
    if (info.cache_dir[0] && info.cache_limit != UINT64_MAX)
        printf("limit      %g MiB\n", (double)info.cache_limit / (1 << 20));
    if (info.cache_path[0])
        printf("read-only  %s\n", mj_escaped(info.cache_path).text);
    printf("mode       %s\n", mj_name_mode(info.mode));
    if (mj_getenv("MOEJIT_TEMPLATE_DIR"))
        printf("templates  %s\n", mj_escaped(mj_getenv("MOEJIT_TEMPLATE_DIR")).text);
    moejit_context_destroy(context);
    return MOEJIT_OK;
}
