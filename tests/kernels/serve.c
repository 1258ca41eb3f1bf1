/* A server, for test_deploy.py: takes every token count up to MOST through a checkpoint's first
 * layer, in the mode and with the cache that the environment gives, and says what it ran.
 *
 *     serve CHECKPOINT MOST [unchecked]
 */
#include "desc/layer.h"
#include "formats/random.h"

#include <moejit/checkpoint.h>
#include <moejit/moejit.h>

#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Tokens repeat with this period, so that the reference is quick. It shares no factor with the
 * height of any tile. */
enum { PERIOD = 61, MAX_BLOCKS = 16 };

static struct {
    moejit_context *gpu;
    moejit_plan *plan;
    moejit_layer_desc desc;
    moejit_layer_args host, device;
    size_t hidden, row_bytes;
    char *rows; /* on their way to or from the device's output */
    double worst;
    size_t host_count, device_count;
    void *host_blocks[MAX_BLOCKS], *device_blocks[MAX_BLOCKS];
} s;

static void check(moejit_status status)
{
    if (status != MOEJIT_OK) {
        fprintf(stderr, "%s\n", moejit_last_error());
        _Exit(1);
    }
}

static void *on_host(size_t bytes)
{
    void *memory = s.host_blocks[s.host_count++] = calloc(bytes, 1);
    check(memory ? MOEJIT_OK : mj_no_memory());
    return memory;
}

static void *on_device(const void *from, size_t bytes)
{
    void **memory = &s.device_blocks[s.device_count++];
    check(moejit_malloc(s.gpu, bytes, memory));
    check(from ? moejit_copy(s.gpu, *memory, from, bytes) : MOEJIT_OK);
    return *memory;
}

static void load(const moejit_checkpoint *checkpoint, uint32_t projection,
                 const moejit_matrix *matrix, moejit_linear_args *host, moejit_linear_args *device)
{
    moejit_load_args args = {sizeof args, .projection = projection, .matrix = matrix,
                             .packed_bytes = s.desc.experts * moejit_matrix_bytes(matrix)};
    host->weights = args.packed = on_host(args.packed_bytes);
    check(moejit_checkpoint_load(checkpoint, &args));
    device->weights = args.packed = on_device(NULL, args.packed_bytes);
    args.context = s.gpu;
    check(moejit_checkpoint_load(checkpoint, &args));
}

/* Returns the device's copy. */
static void *make_tokens(uint32_t type, size_t columns, uint32_t most, const void **host)
{
    const size_t period = PERIOD * columns * mj_type_bytes(type), repeats = most / PERIOD + 1;
    char *rows = on_host(repeats * period);
    mj_random_numbers(rows, type, PERIOD * columns, &(uint64_t){columns});
    for (size_t i = 1; i < repeats; i++)
        memcpy(rows + i * period, rows, period);
    *host = rows;
    return on_device(rows, repeats * period);
}

static void set_up(const char *path, uint32_t most)
{
    moejit_checkpoint *checkpoint;
    moejit_layer_desc *d = &s.desc;
    d->struct_size = sizeof *d;
    check(moejit_context_create(NULL, &s.gpu));
    check(moejit_checkpoint_open(path, &checkpoint));
    check(moejit_checkpoint_layer(checkpoint, &(moejit_part_of_layer){0}, d));
    check(moejit_layer_plan(s.gpu, d, &s.plan));
    load(checkpoint, MOEJIT_GATE_UP, &d->routed.up.weights, &s.host.routed.up, &s.device.routed.up);
    load(checkpoint, MOEJIT_DOWN, &d->routed.down.weights, &s.host.routed.down,
         &s.device.routed.down);
    moejit_checkpoint_close(checkpoint);

    s.hidden = d->routed.down.weights.n;
    s.row_bytes = s.hidden * mj_type_bytes(d->type);
    s.rows = on_host(most * s.row_bytes);
    s.host.struct_size = s.device.struct_size = sizeof s.host;
    s.host.tokens = PERIOD;
    s.host.output = on_host(PERIOD * s.row_bytes);
    s.device.input = make_tokens(d->type, s.hidden, most, &s.host.input);
    s.device.logits = make_tokens(MOEJIT_TYPE_F32, d->experts, most, &s.host.logits);
    s.device.output = on_device(NULL, most * s.row_bytes);
    s.device.workspace_bytes = moejit_plan_workspace_bytes(s.plan, most);
    s.device.workspace = on_device(NULL, s.device.workspace_bytes);
}

static void check_row(const char *row, size_t token)
{
    double error = 0, norm = 0;
    for (size_t i = 0; i < s.hidden; i++) {
        const double wanted =
            mj_load_number(s.host.output, s.desc.type, token % PERIOD * s.hidden + i);
        error += pow(mj_load_number(row, s.desc.type, i) - wanted, 2);
        norm += wanted * wanted;
    }
    error = sqrt(error / norm);
    if (!(error <= mj_layer_error_bound(&s.desc)))
        check(mj_fail(MOEJIT_ERR_DRIVER, "with %u tokens, token %zu has an error of %g",
                      s.device.tokens, token, error));
    s.worst = fmax(s.worst, error);
}

/* Checks every row at each end of a bucket, and elsewhere the last. */
static void run_and_check(uint32_t tokens)
{
    const bool at_an_end = __builtin_popcount(tokens) == 1 || __builtin_popcount(tokens - 1) == 1;
    const size_t first = at_an_end ? 0 : tokens - 1, bytes = (tokens - first) * s.row_bytes;
    char *output = (char *)s.device.output + first * s.row_bytes;
    check(moejit_copy(s.gpu, output, memset(s.rows, 0xff, bytes), bytes));
    check(moejit_layer(s.plan, &s.device));
    check(moejit_copy(s.gpu, s.rows, output, bytes));
    for (size_t token = first; token < tokens; token++)
        check_row(s.rows + (token - first) * s.row_bytes, token);
}

/* Each line has a winner's tokens and config, and the default that it replaced. */
static void print_winners(const moejit_part_info *part, uint32_t most)
{
    moejit_bucket_info bucket = {sizeof bucket};
    char usual[MOEJIT_CONFIG_SIZE];
    for (uint32_t tokens = part->first_tokens; tokens <= mj_min(part->last_tokens, most);
         tokens = bucket.tokens + 1) {
        check(moejit_plan_query(part->plan, tokens, &bucket));
        if (bucket.tokens < tokens)
            break;
        check(moejit_plan_candidate(part->plan, tokens, 0, usual));
        if (bucket.choice == MOEJIT_CHOICE_STORED)
            printf("winner %u %s %s\n", bucket.tokens, bucket.config, usual);
    }
}

static void report(uint32_t most)
{
    moejit_part_info part = {sizeof part};
    moejit_context_info info = {sizeof info};
    for (uint32_t i = 0; moejit_plan_part(s.plan, i, &part) == MOEJIT_OK && part.name; i++)
        print_winners(&part, most);
    check(moejit_context_query(s.gpu, &info));
    const bool nvrtc = dlopen("libnvrtc.so.12", RTLD_LAZY | RTLD_NOLOAD) ||
                       dlopen("libnvrtc.so.13", RTLD_LAZY | RTLD_NOLOAD);
    printf("arch=%s served=%u hits=%zu misses=%zu compiles=%zu tunings=%zu winners=%zu nvrtc=%d "
           "error=%.2e\n",
           info.arch, s.device.tokens, (size_t)info.kernels_cached, (size_t)info.kernels_missed,
           (size_t)info.kernels_compiled, (size_t)info.buckets_tuned, (size_t)info.winners_used,
           nvrtc, s.worst);
}

int main(int argc, char **argv)
{
    const uint32_t most = argc > 2 ? (uint32_t)strtoul(argv[2], NULL, 10) : 0;
    const bool checked = argc == 3;
    if (!most)
        return 2;
    set_up(argv[1], most);
    if (checked)
        check(moejit_reference_layer(&s.desc, &s.host));
    for (uint32_t tokens = 1; tokens <= most; tokens++) {
        s.device.tokens = tokens;
        if (checked)
            run_and_check(tokens);
        else
            check(moejit_layer(s.plan, &s.device));
    }
    report(most);

    while (s.host_count)
        free(s.host_blocks[--s.host_count]);
    while (s.device_count)
        moejit_free(s.gpu, s.device_blocks[--s.device_count]);
    moejit_plan_destroy(s.plan);
    moejit_context_destroy(s.gpu);
    return 0;
}
