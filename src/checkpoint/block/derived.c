#include "checkpoint/block/derived.h"

#include <stdatomic.h>
#include <stdlib.h>

struct mj_derived_set {
    _Atomic(moejit_tensor *) tensors[MJ_DERIVED_COUNT];
};

static void free_tensor(moejit_tensor *tensor)
{
    if (tensor)
        free((void *)tensor->data);
    free(tensor);
}

moejit_status mj_derive(const mj_block *block, uint32_t which, mj_deriver *make,
                        moejit_tensor *tensor)
{
    _Atomic(moejit_tensor *) *slot = &block->checkpoint->derived[block->layer].tensors[which];
    moejit_tensor *kept = atomic_load(slot);
    if (!kept) {
        moejit_tensor *made = calloc(1, sizeof *made);
        const moejit_status status = made ? make(block, which, made) : mj_no_memory();
        /* If another thread was first, the exchange puts its tensor in `kept`. */
        if (status == MOEJIT_OK && atomic_compare_exchange_strong(slot, &kept, made))
            kept = made;
        else
            free_tensor(made);
        MJ_TRY(status);
    }
    *tensor = *kept;
    return MOEJIT_OK;
}

moejit_status mj_derived_create(moejit_checkpoint *checkpoint)
{
    checkpoint->derived = calloc(checkpoint->model.info.layers, sizeof *checkpoint->derived);
    return checkpoint->derived ? MOEJIT_OK : mj_no_memory();
}

void mj_derived_free(moejit_checkpoint *checkpoint)
{
    for (uint32_t layer = 0; checkpoint->derived && layer < checkpoint->model.info.layers; layer++)
        for (int i = 0; i < MJ_DERIVED_COUNT; i++)
            free_tensor(checkpoint->derived[layer].tensors[i]);
    free(checkpoint->derived);
}
