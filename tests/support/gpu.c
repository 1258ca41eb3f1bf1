#include "support/gpu.h"

#include <dlfcn.h>

enum { PAGE = 2 << 20, MAX_BLOCKS = 64, PINNED = 1, ON_DEVICE = 1, READ_WRITE = 3 };

moejit_context *gpu;
bool on_fake;

/* The driver's virtual memory calls, which only tests need. */
static struct {
    unsigned (*reserve)(char **, size_t, size_t, mj_address, unsigned long long);
    unsigned (*create)(unsigned long long *, size_t, const void *, unsigned long long);
    unsigned (*map)(char *, size_t, size_t, unsigned long long, unsigned long long);
    unsigned (*set_access)(char *, size_t, const void *, size_t);
    unsigned (*release)(unsigned long long);
    unsigned (*unmap)(char *, size_t);
    unsigned (*unreserve)(char *, size_t);
} vm;

static struct block {
    char *base;
    size_t mapped; /* 0 for a plain allocation */
} blocks[MAX_BLOCKS];
static size_t block_count;

void open_gpu(void)
{
    const moejit_context_options options = {.struct_size = sizeof options,
                                            .mode = MOEJIT_MODE_DEFAULT,
                                            .arch = mj_getenv("MOEJIT_TEST_ARCH")};
    const moejit_status status = moejit_context_create(&options, &gpu);
    if (status != MOEJIT_OK || mj_context_enter(gpu) != MOEJIT_OK) {
        printf("%s: %s\n",
               status == MOEJIT_ERR_NO_DRIVER ? "SKIPPED, as there is no GPU" : "FAILED",
               moejit_last_error());
        exit(status == MOEJIT_ERR_NO_DRIVER ? EXIT_SKIPPED : 1);
    }
    on_fake = strstr(gpu->device.name, "Fake");
    printf("on %s, as %s\n", gpu->device.name, gpu->jit.target.name);
    /* compute-sanitizer knows the exact bounds of plain allocations only. */
    if (on_fake || mj_getenv("MOEJIT_TEST_PLAIN_MEMORY"))
        return;
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    *(void **)&vm.reserve = dlsym(driver, "cuMemAddressReserve");
    *(void **)&vm.create = dlsym(driver, "cuMemCreate");
    *(void **)&vm.map = dlsym(driver, "cuMemMap");
    *(void **)&vm.set_access = dlsym(driver, "cuMemSetAccess");
    *(void **)&vm.release = dlsym(driver, "cuMemRelease");
    *(void **)&vm.unmap = dlsym(driver, "cuMemUnmap");
    *(void **)&vm.unreserve = dlsym(driver, "cuMemAddressFree");
}

static char *map_before_a_hole(struct block *block, size_t bytes)
{
    const int properties[8] = {PINNED, 0, ON_DEVICE, gpu->device.handle},
              access[3] = {ON_DEVICE, gpu->device.handle, READ_WRITE};
    unsigned long long memory;
    block->mapped = mj_round_up(bytes, PAGE);
    assert_int_equal(vm.reserve(&block->base, block->mapped + PAGE, 0, 0, 0), 0);
    assert_int_equal(vm.create(&memory, block->mapped, properties, 0), 0);
    assert_int_equal(vm.map(block->base, block->mapped, 0, memory, 0), 0);
    assert_int_equal(vm.release(memory), 0);
    assert_int_equal(vm.set_access(block->base, block->mapped, access, 1), 0);
    return block->base + block->mapped - bytes;
}

void *to_device(const void *from, size_t bytes, size_t alignment)
{
    if (!bytes)
        return NULL;
    assert_true(block_count < MAX_BLOCKS);
    struct block *block = &blocks[block_count++];
    *block = (struct block){0};
    if (!vm.reserve)
        assert_ok(moejit_malloc(gpu, bytes, (void **)&block->base));
    char *memory =
        vm.reserve ? map_before_a_hole(block, mj_round_up(bytes, alignment)) : block->base;
    assert_ok(from ? mj_copy(&gpu->device, memory, from, bytes, NULL)
                   : mj_fill(&gpu->device, memory, 0xff, bytes, NULL));
    assert_ok(moejit_copy(gpu, NULL, NULL, 0));
    return memory;
}

void from_device(void *to, const void *from, size_t bytes)
{
    assert_ok(moejit_copy(gpu, to, from, bytes));
}

int release_device_memory(void **state)
{
    (void)state;
    const moejit_status status = moejit_copy(gpu, NULL, NULL, 0);
    for (; block_count; block_count--) {
        const struct block *block = &blocks[block_count - 1];
        if (block->mapped) {
            vm.unmap(block->base, block->mapped);
            vm.unreserve(block->base, block->mapped + PAGE);
        } else {
            moejit_free(gpu, block->base);
        }
    }
    return status != MOEJIT_OK;
}
