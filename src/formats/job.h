/* Building a packing job from a caller's sources, and running it on the CPU. */
#pragma once

#include "formats/import.h"

typedef struct mj_packing {
    moejit_matrix matrix;
    mj_pack_job job;
    const void *group_indices[MJ_PARTS]; /* with act-order, each part's */
} mj_packing;

moejit_status mj_packing_from_sources(const moejit_source *parts, uint32_t count,
                                      mj_packing *packing);

/* For a packing whose matrix and parts are set. */
moejit_status mj_packing_finish(mj_packing *packing);

/* Takes the layout and the interleaving from a matrix that is otherwise the sources' own. */
moejit_status mj_packing_choose(mj_packing *packing, const moejit_matrix *matrix);

moejit_status mj_packing_set_destination(mj_packing *packing, void *packed, uint64_t bytes);

/* Writes act-order's permutation as the layout stores it, from group indices in host memory. */
moejit_status mj_order_columns(const mj_layout *layout, const void *const group_indices[MJ_PARTS],
                               uint8_t *columns);

moejit_status mj_pack_on_host(const mj_packing *packing);
