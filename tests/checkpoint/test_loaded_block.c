/* What a loaded block asks of the device and of the host's allocator. Kernels are recorded but not
 * run. The argument is a checkpoint. */
#include "cuda/driver.h"
#include "support/host.h"

#include <moejit/block.h>

static const char *path;
static moejit_checkpoint *checkpoint;
static mj_stream other_stream;
static _Alignas(16) char rows[1 << 16];

static struct {
    unsigned live, left;
    uint64_t bytes;
} heap;

static void *take(void *user, uint64_t bytes)
{
    assert_ptr_equal(user, &heap);
    if (!heap.left)
        return NULL;
    heap.left--;
    heap.live++;
    heap.bytes += bytes;
    return aligned_alloc(256, mj_round_up(bytes, 256));
}

static void give_back(void *user, void *memory)
{
    assert_ptr_equal(user, &heap);
    heap.live--;
    free(memory);
}

static const moejit_block_options own_allocator = {sizeof own_allocator, .alloc = take,
                                                   .release = give_back, .user = &heap};

static int set_up(void **state)
{
    set_up_host(state);
    restart();
    heap.left = UINT_MAX;
    fake_driver.cuStreamCreate(&other_stream, 0);
    return moejit_checkpoint_open(path, &checkpoint) != MOEJIT_OK;
}

static int tear_down(void **state)
{
    fake_driver.cuStreamDestroy(other_stream);
    moejit_checkpoint_close(checkpoint);
    return tear_down_host(state) || heap.live;
}

static moejit_status run(moejit_block *block, uint32_t tokens, void *stream)
{
    return moejit_block_run(block, &(moejit_layer_args){sizeof(moejit_layer_args), tokens, rows,
                                                        .output = rows + sizeof rows / 2,
                                                        .stream = stream});
}

static void it_uses_the_hosts_allocator_and_stream(void **state)
{
    (void)state;
    moejit_block *block;
    moejit_block_options options = own_allocator;
    moejit_block_info info = {.struct_size = sizeof info};
    options.stream = other_stream;
    assert_ok(moejit_block_load(checkpoint, host.context, &options, &block));
    assert_ptr_equal(fake.last_waited, options.stream);
    assert_ok(moejit_block_query(block, &info));
    assert_int_equal(info.hidden, 128);
    assert_int_equal(heap.live, 3); /* the router, gate and up, and down */
    assert_int_equal(info.bytes, moejit_matrix_bytes(&info.desc->router_linear.weights) +
                                     4 * moejit_matrix_bytes(&info.desc->routed.up.weights) +
                                     4 * moejit_matrix_bytes(&info.desc->routed.down.weights));
    assert_ok(run(block, 3, NULL));
    assert_int_equal(fake.allocations, 0);
    moejit_block_destroy(block);
}

static void a_full_allocator_fails_the_load_and_gets_all_back(void **state)
{
    (void)state;
    moejit_block *block = NULL;
    unsigned room = 0;
    for (; heap.left = room, moejit_block_load(checkpoint, host.context, &own_allocator, &block);
         room++) {
        assert_mentions(moejit_last_error(), "the host's allocator");
        assert_true(!block && !heap.live);
    }
    assert_true(room > 3);
    assert_refused(run(block, 3, NULL), MOEJIT_ERR_NO_MEMORY, "the host's allocator");
    moejit_block_destroy(block);
}

static void each_stream_has_a_workspace_unless_the_run_brings_one(void **state)
{
    (void)state;
    static _Alignas(16) char given[1 << 16];
    moejit_block *block;
    assert_ok(moejit_block_load(checkpoint, host.context, &own_allocator, &block));
    const unsigned loaded = heap.live;
    assert_ok(moejit_block_run(
        block, &(moejit_layer_args){sizeof(moejit_layer_args), 2, rows, .output = rows + 4096,
                                    .workspace = given, .workspace_bytes = sizeof given}));
    assert_int_equal(heap.live, loaded);
    for (uint32_t tokens = 4; tokens > 1; tokens--) {
        assert_ok(run(block, tokens, NULL));
        assert_ok(run(block, tokens, other_stream));
    }
    assert_int_equal(heap.live, loaded + 2);
    for (uint32_t tokens = 5; tokens <= 64; tokens++)
        assert_ok(run(block, tokens, NULL));
    assert_in_range(heap.live, loaded + 3, loaded + 2 + 5);
    moejit_block_destroy(block);
}

static void a_descriptor_that_is_not_the_layers_is_refused(void **state)
{
    (void)state;
    moejit_block *block;
    moejit_layer_desc right = {.struct_size = sizeof right}, desc;
    moejit_block_options options = {.struct_size = sizeof options};
    assert_ok(moejit_block_describe(checkpoint, &options, &right));
    options.desc = &desc;
#define REFUSED(change, mention)                                                                   \
    do {                                                                                           \
        desc = right;                                                                              \
        change;                                                                                    \
        assert_refused(moejit_block_load(checkpoint, NULL, &options, &block), MOEJIT_ERR_INVALID,  \
                       mention);                                                                   \
    } while (0)
    REFUSED(desc.experts = 3, "take 4 of 4");
    REFUSED(desc.routed.down.weights.format.group = 32, "int4-g64");
    REFUSED(desc.routed.up.bias_type = MOEJIT_TYPE_F32, "bias");
    REFUSED(desc.router_linear.bias_type = MOEJIT_TYPE_F32, "router_linear");
    REFUSED(desc.router.correction = 1, "correction");
    REFUSED(desc.mixed.down = ((moejit_second_format){{MOEJIT_TYPE_BF16}, 1}), "second format");
    desc = right;
    assert_refused(
        moejit_block_fill(checkpoint, NULL, &options,
                          &(moejit_layer_args){.struct_size = sizeof(moejit_layer_args)}),
        MOEJIT_ERR_INVALID, "no room for the router's weights");
    REFUSED(options.experts.first = 4, "no 0 from 4 on");
}

int main(int argc, char **argv)
{
#define block_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        block_test(it_uses_the_hosts_allocator_and_stream),
        block_test(a_full_allocator_fails_the_load_and_gets_all_back),
        block_test(each_stream_has_a_workspace_unless_the_run_brings_one),
        block_test(a_descriptor_that_is_not_the_layers_is_refused),
    };
    path = argv[argc - 1];
    return cmocka_run_group_tests(tests, NULL, NULL);
}
