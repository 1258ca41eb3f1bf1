/* The packed matrix that a projection's experts share, whole or as a tensor-parallel rank's part.
 */
#include "checkpoint/block/block.h"

#include <string.h>

static void slice(const mj_selection *s, mj_expert *expert)
{
    moejit_source *parts = expert->parts;
    const uint32_t projection = s->projection % MOEJIT_SHARED;
    if (!s->width.count)
        return;
    if (projection == MOEJIT_DOWN) {
        parts[0].columns = s->width;
    } else if (projection != MOEJIT_GATE_UP || expert->count == 2) {
        parts[0].rows = parts[1].rows = s->width;
    } else if (mj_mlp_with(s->block, s->projection)->is_interleaved) {
        parts[0].rows = (moejit_range){2 * s->width.first, 2 * s->width.count};
    } else { /* the same rows of both halves */
        parts[0].rows = s->width;
        parts[expert->count++] = parts[0];
        parts[1].rows.first += parts[0].n / 2;
    }
}

moejit_status mj_find_matching(const mj_selection *s, uint32_t index, mj_expert *expert,
                               moejit_matrix *matrix)
{
    moejit_matrix own;
    MJ_TRY(mj_find_expert(s->block, s->projection, index, expert));
    slice(s, expert);
    const moejit_status status = moejit_describe(expert->parts, expert->count, &own);
    if (status != MOEJIT_OK)
        return mj_fail(status == MOEJIT_ERR_INVALID ? MOEJIT_ERR_CORRUPT : status,
                       "layer %u, expert %u: %s", s->block->layer, index, moejit_last_error());
    if (matrix->n && memcmp(&own, matrix, sizeof own) != 0) {
        char names[2][MOEJIT_FORMAT_NAME_SIZE];
        moejit_format_name(&own.format, names[0]);
        moejit_format_name(&matrix->format, names[1]);
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "%s is %s, but expert 0 is %s; a layer's experts must share one format",
                       expert->parts[0].codes.name, names[0], names[1]);
    }
    *matrix = own;
    return MOEJIT_OK;
}

moejit_status mj_select_rank(const mj_block *block, const moejit_part_of_layer *part,
                             uint32_t projection, mj_selection *selection)
{
    *selection = (mj_selection){block, projection};
    if ((!part->rank && part->ranks <= 1) || mj_is_latent(projection))
        return MOEJIT_OK;
    const mj_selection down = {block, projection - projection % MOEJIT_SHARED + MOEJIT_DOWN};
    moejit_matrix matrix = {0};
    mj_expert expert;
    MJ_TRY(mj_find_matching(&down, 0, &expert, &matrix));
    return moejit_shard(&matrix, part->rank, part->ranks, &selection->width);
}

moejit_status mj_describe_projection(const mj_block *block, const moejit_part_of_layer *part,
                                     uint32_t projection, moejit_matrix *matrix)
{
    mj_selection selection;
    mj_expert expert;
    if (block->checkpoint->is_config_only)
        return mj_imply_projection(block, part, projection, matrix);
    MJ_TRY(mj_select_rank(block, part, projection, &selection));
    *matrix = (moejit_matrix){0};
    for (uint32_t i = 0; i < mj_extent_of(block, projection).experts; i++)
        MJ_TRY(mj_find_matching(&selection, i, &expert, matrix));
    return MOEJIT_OK;
}
