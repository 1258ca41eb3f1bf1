/* Tensors that the files hold in another form, such as a decoded router or the experts' biases in
 * one array. Each is made once and lives until the checkpoint closes. Threads may ask at once. */
#pragma once

#include "checkpoint/block/block.h"

/* A layer's derived tensors are its biases, by moejit_projection, and then these. */
enum { MJ_DERIVED_ROUTER = MOEJIT_LATENT_OUT + 1, MJ_DERIVED_SHARED_GATE, MJ_DERIVED_COUNT };

/* Fills in `made`, whose data is from malloc(), or NULL if the block has no such tensor. The caller
 * frees the data, even after a failure. */
typedef moejit_status mj_deriver(const mj_block *block, uint32_t which, moejit_tensor *made);

moejit_status mj_derive(const mj_block *block, uint32_t which, mj_deriver *make,
                        moejit_tensor *tensor);

moejit_status mj_derived_create(moejit_checkpoint *checkpoint);
void mj_derived_free(moejit_checkpoint *checkpoint);
