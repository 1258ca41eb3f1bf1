#include "fuzz.h"

#include "checkpoint/files/tensors.h"

#include <moejit/block.h>

#include <stdlib.h>

enum { LAYERS = 2, MOST_PACKED_BYTES = 1 << 20 };

static void touch(const moejit_tensor *tensor)
{
    fuzz_touch(tensor->data, mj_tensor_bytes(tensor));
}

/* Packs the last expert, whose data is the nearest to its tensor's end. */
static void load(const moejit_checkpoint *checkpoint, moejit_load_args args,
                 const moejit_matrix *matrix)
{
    moejit_tensor bias;
    if (!matrix->n)
        return;
    if (fuzz_ok(moejit_checkpoint_bias(checkpoint, args.part.layer, args.projection, &bias)))
        touch(&bias);
    args.matrix = matrix;
    args.packed_bytes = moejit_matrix_bytes(matrix);
    if (!args.packed_bytes || args.packed_bytes > MOST_PACKED_BYTES)
        return;
    args.packed = malloc(args.packed_bytes);
    fuzz_accepts(moejit_checkpoint_load(checkpoint, &args));
    free(args.packed);
}

static void load_mlp(const moejit_checkpoint *checkpoint, moejit_load_args args,
                     const moejit_mlp *mlp)
{
    const uint32_t first = args.projection;
    args.projection = first + MOEJIT_GATE;
    load(checkpoint, args, &mlp->gate.weights);
    args.projection = first + (mlp->gating == MOEJIT_GATING_SEPARATE ? MOEJIT_UP : MOEJIT_GATE_UP);
    load(checkpoint, args, &mlp->up.weights);
    args.projection = first + MOEJIT_DOWN;
    load(checkpoint, args, &mlp->down.weights);
}

static void *take_little(void *left, uint64_t bytes)
{
    if (bytes > *(uint64_t *)left)
        return NULL;
    *(uint64_t *)left -= bytes;
    return malloc(bytes);
}

static void give_back(void *left, void *memory)
{
    (void)left;
    free(memory);
}

static void load_block(const moejit_checkpoint *checkpoint, moejit_part_of_layer part)
{
    uint64_t left = MOST_PACKED_BYTES;
    const moejit_block_options options = {sizeof options, part, .alloc = take_little,
                                          .release = give_back, .user = &left};
    moejit_block *block;
    fuzz_ok(moejit_block_load(checkpoint, NULL, &options, &block));
    moejit_block_destroy(block);
}

static void read_layer(const moejit_checkpoint *checkpoint, moejit_part_of_layer part)
{
    moejit_layer_desc desc = {.struct_size = sizeof desc};
    moejit_router_tensors router = {.struct_size = sizeof router};
    const moejit_status status = moejit_checkpoint_layer(checkpoint, &part, &desc);
    if (!(part.ranks ? fuzz_ok : fuzz_accepts)(status))
        return;
    /* Only a router that the descriptor has was checked with it. */
    const moejit_status found = moejit_checkpoint_router(checkpoint, part.layer, &router);
    FUZZ_CHECK(fuzz_accepts(found) || !desc.router.scoring);
    touch(&router.weight);
    touch(&router.bias);
    touch(&router.correction);
    touch(&router.shared_gate);
    touch(&router.latent_norm);
    load_block(checkpoint, part);
    moejit_load_args args = {sizeof args, part, .first_expert = desc.experts - 1};
    if (!desc.mixed.gate.experts && !desc.mixed.up.experts && !desc.mixed.down.experts)
        load_mlp(checkpoint, args, &desc.routed);
    load_mlp(checkpoint, (moejit_load_args){sizeof args, part, MOEJIT_SHARED}, &desc.shared);
}

void fuzz_checkpoint(const char *path)
{
    moejit_checkpoint *checkpoint;
    if (!fuzz_accepts(moejit_checkpoint_open(path, &checkpoint)))
        return;
    for (uint32_t layer = 0; layer < LAYERS; layer++) {
        if (layer && !moejit_checkpoint_has_experts(checkpoint, layer))
            continue;
        read_layer(checkpoint, (moejit_part_of_layer){layer});
        read_layer(checkpoint, (moejit_part_of_layer){layer, .rank = 1, .ranks = 2});
    }
    moejit_checkpoint_close(checkpoint);
}
