/* A packing is the matrix that some sources make up, with the job that packs it. */
#pragma once

#include "formats/import.h"

typedef struct mj_packing {
    moejit_matrix matrix;
    mj_pack_job job;
    const void *group_indices[MJ_PARTS]; /* with act-order, each part's */
} mj_packing;

moejit_status mj_packing_from_sources(const moejit_source *parts, uint32_t count,
                                      mj_packing *packing);

/* Computes the job's layout and padding, once the packing's matrix and parts are set. */
moejit_status mj_packing_finish(mj_packing *packing);

/* Adopts the layout and the interleaving that the caller asks for in `matrix`. Its other fields
 * must be those of the sources. */
moejit_status mj_packing_choose(mj_packing *packing, const moejit_matrix *matrix);

moejit_status mj_packing_set_destination(mj_packing *packing, void *packed, uint64_t bytes);

/* Writes act-order's permutation as the layout stores it, from group indices in host memory. */
moejit_status mj_order_columns(const mj_layout *layout, const void *const group_indices[MJ_PARTS],
                               uint8_t *columns);

moejit_status mj_pack_on_host(const mj_packing *packing);
