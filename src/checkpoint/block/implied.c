/* What config.json implies about tensors that are not there. */
#include "checkpoint/block/block.h"

#include <stdio.h>
#include <string.h>

/* Copies JSON text without its backslashes, which patterns put before their dots. */
static int append_unescaped(const char *text, size_t size, void *buffer)
{
    for (size_t i = 0; i < size; i++)
        if (text[i] != '\\')
            mj_buffer_append(buffer, &text[i], 1);
    return ((const mj_buffer *)buffer)->failed ? -1 : 0;
}

static bool starts_a_name(const char *text, const char *root)
{
    for (const char *at = text; (at = strstr(at, root)); at++)
        if (at > text && strchr("\":^", at[-1]))
            return true;
    return false;
}

/* The root matters only for matching modules against the quantization config's lists, so it is the
 * one that those lists use. */
moejit_status mj_imply_root(moejit_checkpoint *c)
{
    mj_buffer text = {0};
    bool is_used = false;
    const bool failed = c->quantization.config &&
                        json_dump_callback(c->quantization.config, append_unescaped, &text, 0);
    for (const char *rest = c->container->roots;
         text.data && !is_used && (rest = mj_next_item(rest, " ", c->root, sizeof c->root));)
        is_used = starts_a_name(text.data, c->root);
    mj_buffer_free(&text);
    if (!is_used)
        snprintf(c->root, sizeof c->root, "%smodel.layers.",
                 mj_json_get(c->config, "text_config") ? "language_model." : "");
    return failed ? mj_no_memory() : MOEJIT_OK;
}

/* Expert 0 stands for all. */
static moejit_status imply_matrix(const mj_block *block, uint32_t projection, moejit_matrix *matrix)
{
    const moejit_checkpoint *c = block->checkpoint;
    const mj_projection_size sizes = mj_size_of_projection(block, projection);
    char module[MJ_NAME_SIZE];
    *matrix = (moejit_matrix){.layout = MOEJIT_LAYOUT_PACKED_V1, sizes.n, sizes.k};
    mj_name_module(block, projection, 0, module);
    return mj_implied_format(&c->quantization, module, sizes.k, c->model.info.activation_type,
                             c->implied_scale_type, &matrix->format);
}

moejit_status mj_imply_projection(const mj_block *block, const moejit_part_of_layer *part,
                                  uint32_t projection, moejit_matrix *matrix)
{
    if (mj_is_latent(projection))
        return imply_matrix(block, projection, matrix);
    const uint32_t own = projection % MOEJIT_SHARED, first = projection - own;
    MJ_TRY(imply_matrix(block, first + MOEJIT_DOWN, matrix));
    moejit_range width = {0, matrix->k};
    if (part->rank || part->ranks > 1)
        MJ_TRY(moejit_shard(matrix, part->rank, part->ranks, &width));
    if (width.count < matrix->k && matrix->format.flags & MOEJIT_FORMAT_ACT_ORDER)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "weights in act-order can't be sliced among ranks");
    matrix->k = width.count;
    if (own == MOEJIT_DOWN)
        return MOEJIT_OK;

    const bool joins_two = mj_joins_two(block, projection);
    moejit_matrix gate;
    MJ_TRY(imply_matrix(block, joins_two ? first + MOEJIT_UP : projection, matrix));
    if (joins_two) {
        MJ_TRY(imply_matrix(block, first + MOEJIT_GATE, &gate));
        if (memcmp(&gate, matrix, sizeof gate) != 0)
            return mj_fail(MOEJIT_ERR_UNSUPPORTED, "gate and up differ in format");
    }
    matrix->n = width.count * (own == MOEJIT_GATE_UP ? 2 : 1);
    return MOEJIT_OK;
}
