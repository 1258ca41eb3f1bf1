/* The packed matrices of a projection's experts, whole or as a tensor-parallel rank's part. */
#include "checkpoint/block/block.h"

#include "formats/format.h"

#include <string.h>

/* Makes a part of the same rows of each half of a tensor that holds both gate and up. */
static void split_halves(moejit_range rows, mj_expert *expert)
{
    moejit_source *parts = expert->parts;
    parts[0].rows = rows;
    parts[expert->count++] = parts[0];
    parts[1].rows.first += parts[0].n / 2;
}

/* Gate and up that were quantized to NVFP4 apart keep a global scale each when they are joined. */
static bool has_two_global_scales(const mj_selection *s, const mj_expert *expert)
{
    const moejit_tensor *scale = &expert->parts[0].global_scale;
    return !mj_is_latent(s->projection) && s->projection % MOEJIT_SHARED == MOEJIT_GATE_UP &&
           expert->count == 1 && !mj_mlp_with(s->block, s->projection)->is_interleaved &&
           scale->data && mj_element_count(scale) == 2;
}

static void split_global_scales(const mj_selection *s, mj_expert *expert)
{
    moejit_source *parts = expert->parts;
    moejit_tensor *scale = &parts[0].global_scale;
    *scale = (moejit_tensor){scale->data, scale->name, scale->type, 1, {1}};
    split_halves(s->width.count ? s->width : (moejit_range){0, parts[0].n / 2}, expert);
    parts[1].global_scale.data = (const char *)scale->data + mj_type_bytes(scale->type);
}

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
    } else {
        split_halves(s->width, expert);
    }
}

moejit_status mj_describe_expert(const mj_selection *s, uint32_t index, mj_expert *expert,
                                 moejit_matrix *matrix)
{
    MJ_TRY(mj_find_expert(s->block, s->projection, index, expert));
    if (has_two_global_scales(s, expert))
        split_global_scales(s, expert);
    else
        slice(s, expert);
    const moejit_status status = moejit_describe(expert->parts, expert->count, matrix);
    if (status != MOEJIT_OK)
        return mj_fail(status == MOEJIT_ERR_INVALID ? MOEJIT_ERR_CORRUPT : status,
                       "layer %u, expert %u: %s", s->block->layer, index, moejit_last_error());
    return MOEJIT_OK;
}

/* Describes a projection's experts one after another, from their tensors or else from the config.
 */
typedef struct survey {
    const mj_selection *selection;
    moejit_matrix usual; /* of the experts that the config does not single out, once it is known */
} survey;

static moejit_status survey_expert(survey *s, uint32_t index, moejit_matrix *matrix)
{
    mj_expert expert;
    if (!s->selection->block->checkpoint->is_config_only)
        return mj_describe_expert(s->selection, index, &expert, matrix);
    if (mj_is_singled_out(s->selection->block, index))
        return mj_imply_expert(s->selection, index, matrix);
    if (!s->usual.n)
        MJ_TRY(mj_imply_expert(s->selection, index, &s->usual));
    *matrix = s->usual;
    return MOEJIT_OK;
}

static uint32_t span_of_scales(const moejit_format *format)
{
    return mj_has_super_scales(format) ? MOEJIT_SUPER_GROUP : format->group;
}

moejit_status mj_select_rank(const mj_block *block, const moejit_part_of_layer *part,
                             uint32_t projection, mj_selection *selection)
{
    *selection = (mj_selection){block, projection};
    if ((!part->rank && part->ranks <= 1) || mj_is_latent(projection))
        return MOEJIT_OK;
    const mj_selection down = {block, projection - projection % MOEJIT_SHARED + MOEJIT_DOWN};
    const bool may_differ = mj_mlp_with(block, projection)->spelling->storage == MJ_MODULES;
    const uint32_t experts = may_differ ? mj_size_of_projection(block, down.projection).experts : 1;
    /* All the experts are cut at the same places, so the one with the widest groups decides. */
    survey s = {&down};
    moejit_matrix widest = {0}, matrix;
    for (uint32_t i = 0; i < experts; i++) {
        MJ_TRY(survey_expert(&s, i, &matrix));
        if (!i || span_of_scales(&matrix.format) > span_of_scales(&widest.format))
            widest = matrix;
    }
    return moejit_shard(&widest, part->rank, part->ranks, &selection->width);
}

static bool is_same_format(const moejit_format *a, const moejit_format *b)
{
    return !memcmp(a, b, sizeof *a);
}

static moejit_status refuse_format(const mj_selection *s, uint32_t index, const moejit_format *own,
                                   const moejit_second_format *found, size_t count)
{
    char names[3][MOEJIT_FORMAT_NAME_SIZE] = {""}, module[MJ_NAME_SIZE];
    const bool joins_two = mj_joins_two(s->block, s->projection);
    mj_name_module(s->block, s->projection + (joins_two ? MOEJIT_GATE : 0), index, module);
    moejit_format_name(own, names[2]);
    for (size_t i = 0; i < count; i++)
        moejit_format_name(&found[i].format, names[i]);
    if (count == 1)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "%s is %s, but expert 0 is %s, so they share no matrix; "
                       "moejit_checkpoint_layer() describes both formats",
                       module, names[2], names[0]);
    return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                   "%s is %s, but other experts are %s and %s; a projection may have two formats",
                   module, names[2], names[0], names[1]);
}

moejit_status mj_describe_projection(const mj_block *block, const mj_share *share,
                                     uint32_t projection, moejit_matrix *matrix,
                                     moejit_second_format *second)
{
    const moejit_range experts = projection < MOEJIT_SHARED ? share->experts : (moejit_range){0, 1};
    const size_t most = second ? 2 : 1;
    moejit_second_format found[2] = {0};
    mj_selection selection;
    survey s = {&selection};
    MJ_TRY(mj_select_rank(block, &share->part, projection, &selection));
    for (uint32_t i = 0; i < experts.count; i++) {
        MJ_TRY(survey_expert(&s, experts.first + i, matrix));
        size_t at = 0;
        while (at < most && found[at].experts &&
               !is_same_format(&found[at].format, &matrix->format))
            at++;
        if (at == most)
            return refuse_format(&selection, experts.first + i, &matrix->format, found, most);
        found[at] = (moejit_second_format){matrix->format, found[at].experts + 1};
    }
    const bool swaps = found[1].experts > found[0].experts;
    matrix->format = found[swaps].format;
    if (second)
        *second = found[!swaps];
    return MOEJIT_OK;
}

moejit_status mj_place_experts(const mj_selection *selection, moejit_range experts,
                               const moejit_format *first, int32_t *places, uint32_t *seconds)
{
    moejit_matrix matrix;
    mj_expert expert;
    *seconds = 0;
    for (uint32_t i = 0; i < experts.count; i++) {
        MJ_TRY(mj_describe_expert(selection, experts.first + i, &expert, &matrix));
        places[i] = is_same_format(&matrix.format, first) ? (int32_t)(i - *seconds)
                                                          : -1 - (int32_t)(*seconds)++;
    }
    return MOEJIT_OK;
}
