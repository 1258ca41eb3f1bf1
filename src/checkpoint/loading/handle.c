/* A loaded block, which owns its arrays, its plan and any workspaces. */
#include "checkpoint/loading/loading.h"

#include "util/numbers.h"

#include <moejit/reference.h>

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* The handle CU_STREAM_PER_THREAD, which names another stream in each thread. */
enum { PER_THREAD_STREAM = 2 };

/* A workspace that has been outgrown stays until the block goes, because earlier runs may still be
 * using it. Each is at least twice the last, so together they take under twice the newest. */
typedef struct workspace {
    struct workspace *older;
    void *stream;
    pthread_t thread;
    void *memory;
    uint64_t bytes;
} workspace;

struct moejit_block {
    mj_destination home;
    moejit_layer_desc desc;
    moejit_layer_args arrays;
    mj_owned owned;
    moejit_plan *plan;
    pthread_mutex_t lock; /* of the workspaces, and of the launches that use one */
    workspace *workspaces;
};

/* The plan has copied the descriptor's strings, which the caller need not keep. */
static void forget_configs(moejit_layer_desc *d)
{
    moejit_linear *linears[] = {&d->routed.gate, &d->routed.up,  &d->routed.down,
                                &d->shared.gate, &d->shared.up,  &d->shared.down,
                                &d->latent.in,   &d->latent.out, &d->router_linear};
    for (size_t i = 0; i < MJ_COUNT(linears); i++)
        linears[i]->config = NULL;
    d->activation.expression = NULL;
}

static moejit_status load(moejit_block *b, const moejit_checkpoint *checkpoint,
                          moejit_context *context, const moejit_block_options *given)
{
    moejit_block_options options;
    b->arrays.struct_size = sizeof b->arrays;
    MJ_TRY(mj_resolve_block(checkpoint, given, &options, &b->desc));
    MJ_TRY(mj_destination_init(&b->home, context, &options));
    /* Both check the descriptor, and so refuse it before any weights are read. */
    MJ_TRY(context ? moejit_layer_plan(context, &b->desc, &b->plan)
                   : moejit_reference_layer(&b->desc, &b->arrays));
    forget_configs(&b->desc);
    return mj_fill_arrays(checkpoint, &b->home, &options, &b->desc, &b->arrays, &b->owned);
}

moejit_status moejit_block_load(const moejit_checkpoint *checkpoint, moejit_context *context,
                                const moejit_block_options *options, moejit_block **block)
{
    MJ_REQUIRE(block);
    *block = NULL;
    moejit_block *made = calloc(1, sizeof *made);
    if (!made)
        return mj_no_memory();
    pthread_mutex_init(&made->lock, NULL);
    const moejit_status status = load(made, checkpoint, context, options);
    if (status == MOEJIT_OK)
        *block = made;
    else
        moejit_block_destroy(made);
    return status;
}

void moejit_block_destroy(moejit_block *block)
{
    if (!block)
        return;
    for (workspace *w = block->workspaces, *older; w; w = older) {
        older = w->older;
        mj_release(&block->home, w->memory);
        free(w);
    }
    while (block->owned.count)
        mj_release(&block->home, block->owned.arrays[--block->owned.count]);
    moejit_plan_destroy(block->plan);
    pthread_mutex_destroy(&block->lock);
    free(block);
}

moejit_status moejit_block_query(const moejit_block *block, moejit_block_info *info)
{
    MJ_REQUIRE(block);
    const moejit_layer_desc *d = &block->desc;
    const moejit_block_info all = {
        .hidden = (uint32_t)mj_or(d->latent.in.weights.k, d->routed.down.weights.n),
        .bytes = block->owned.bytes,
        .desc = d,
        .plan = block->plan};
    return mj_write_struct(info, &all, sizeof all, "moejit_block_info");
}

/* The scales of quantized input are no part of a checkpoint, so they stay the caller's. */
static void supply_arrays(moejit_block *b, moejit_layer_args *a)
{
    for (int i = 0; i < MJ_PACKED_LINEARS; i++) {
        moejit_linear_args *given = mj_packed_linear_at(&b->desc, a, i).args;
        const float *input_scale = given->input_scale;
        *given = *mj_packed_linear_at(&b->desc, &b->arrays, i).args;
        given->input_scale = input_scale;
    }
    a->router_linear = b->arrays.router_linear;
    a->mixed = b->arrays.mixed;
    a->correction = b->arrays.correction;
    a->expert_map = b->arrays.expert_map;
    a->latent.norm_weight = b->arrays.latent.norm_weight;
}

static bool is_on_stream(const workspace *w, void *stream)
{
    return w->stream == stream &&
           ((uintptr_t)stream != PER_THREAD_STREAM || pthread_equal(w->thread, pthread_self()));
}

static moejit_status supply_workspace(moejit_block *b, moejit_layer_args *a)
{
    const uint64_t needed = moejit_plan_workspace_bytes(b->plan, a->tokens);
    workspace *w = b->workspaces;
    while (w && !is_on_stream(w, a->stream))
        w = w->older;
    if (needed && (!w || w->bytes < needed)) {
        const uint64_t bytes = mj_max(needed, w ? 2 * w->bytes : 0);
        void *memory;
        MJ_TRY(mj_allocate(&b->home, bytes, &memory));
        w = malloc(sizeof *w);
        if (!w) {
            mj_release(&b->home, memory);
            return mj_no_memory();
        }
        *w = (workspace){b->workspaces, a->stream, pthread_self(), memory, bytes};
        b->workspaces = w;
    }
    a->workspace = w ? w->memory : NULL;
    a->workspace_bytes = w ? w->bytes : 0;
    return MOEJIT_OK;
}

moejit_status moejit_block_run(moejit_block *block, const moejit_layer_args *args)
{
    moejit_layer_args a;
    MJ_REQUIRE(block);
    MJ_TRY(mj_read_struct(&a, sizeof a, args, "moejit_layer_args"));
    a.struct_size = sizeof a;
    supply_arrays(block, &a);
    if (!block->plan)
        return moejit_reference_layer(&block->desc, &a);
    if (a.workspace)
        return moejit_layer(block->plan, &a);
    /* Two threads on one stream would mix their launches, which share that stream's workspace. */
    pthread_mutex_lock(&block->lock);
    moejit_status status = supply_workspace(block, &a);
    if (status == MOEJIT_OK)
        status = moejit_layer(block->plan, &a);
    pthread_mutex_unlock(&block->lock);
    return status;
}
