/* What config.json implies about tensors that are not there. */
#include "checkpoint/block/block.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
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
static void imply_root(moejit_checkpoint *c, const char *text)
{
    for (const char *rest = c->container->roots;
         (rest = mj_next_item(rest, " ", c->root, sizeof c->root));)
        if (starts_a_name(text, c->root))
            return;
    snprintf(c->root, sizeof c->root, "%smodel.layers.",
             mj_json_get(c->config, "text_config") ? "language_model." : "");
}

/* Matching every expert of a large model against a long list would take minutes. So only those that
 * the config names are matched, and none if it has more than MOST_MENTIONS such names. */
enum { ANY = -1, MOST_MENTIONS = 4096, PAIR_SIZE = 48 };

static const char *pair_key(long layer, long expert, char key[PAIR_SIZE])
{
    snprintf(key, PAIR_SIZE, "%ld.%ld", layer, expert);
    return key;
}

/* The number that `at` starts with, if a dot and a name follow it, as in "3.up_proj". Otherwise it
 * may be part of a pattern, such as "3[0-9]", and the result is ANY. */
static long whole_number(const char *at)
{
    char *end;
    const long number = strtol(at, &end, 10);
    const bool is_whole = *end == '.' && isalpha((unsigned char)end[1]);
    return isdigit((unsigned char)*at) && is_whole ? number : ANY;
}

/* The layer that the JSON string around `at` names before that point. */
static long layer_before(const char *text, const char *at)
{
    const char *least = at - text > MJ_NAME_SIZE ? at - MJ_NAME_SIZE : text;
    for (; at > least && !strchr("\"|", *at); at--)
        if (!strncmp(at, "layers.", 7))
            return whole_number(at + 7);
    return ANY;
}

static moejit_status find_singled_out(moejit_checkpoint *c, const char *text)
{
    char key[PAIR_SIZE];
    size_t mentions = 0;
    c->singled_out = json_object();
    if (!c->singled_out)
        return mj_no_memory();
    for (const char *at = text; (at = strstr(at, "experts"));) {
        at += strlen("experts");
        at += strspn(at, ".*");
        if (!*at || !strchr("0123456789[(", *at))
            continue;
        if (++mentions > MOST_MENTIONS) {
            json_object_clear(c->singled_out);
            break;
        }
        /* After a wildcard, a number may be only the end of an expert's. */
        pair_key(layer_before(text, at), at[-1] == '*' ? ANY : whole_number(at), key);
        if (json_object_set_new(c->singled_out, key, json_true()))
            return mj_no_memory();
    }
    return MOEJIT_OK;
}

moejit_status mj_survey_config(moejit_checkpoint *c)
{
    mj_buffer text = {0};
    const bool failed = c->quantization.config &&
                        json_dump_callback(c->quantization.config, append_unescaped, &text, 0);
    imply_root(c, text.data ? text.data : "");
    const moejit_status status =
        failed ? mj_no_memory() : find_singled_out(c, text.data ? text.data : "");
    mj_buffer_free(&text);
    return status;
}

bool mj_is_singled_out(const mj_block *block, uint32_t expert)
{
    const json_t *pairs = block->checkpoint->singled_out;
    char key[PAIR_SIZE];
    for (int any = 0; any < 4 && json_object_size(pairs); any++)
        if (json_object_get(pairs, pair_key(any & 1 ? ANY : (long)block->layer,
                                            any & 2 ? ANY : (long)expert, key)))
            return true;
    return false;
}

static moejit_status imply_matrix(const mj_block *block, uint32_t projection, uint32_t index,
                                  moejit_matrix *matrix)
{
    const moejit_checkpoint *c = block->checkpoint;
    const mj_projection_size sizes = mj_size_of_projection(block, projection);
    char module[MJ_NAME_SIZE];
    *matrix = (moejit_matrix){.layout = MOEJIT_LAYOUT_PACKED_V1, sizes.n, sizes.k};
    mj_name_module(block, projection, index, module);
    return mj_implied_format(&c->quantization, module, sizes.k, c->model.info.activation_type,
                             c->implied_scale_type, &matrix->format);
}

moejit_status mj_imply_expert(const mj_selection *s, uint32_t index, moejit_matrix *matrix)
{
    const uint32_t own = s->projection % MOEJIT_SHARED, first = s->projection - own,
                   width = s->width.count;
    const bool joins_two = mj_joins_two(s->block, s->projection);
    MJ_TRY(imply_matrix(s->block, joins_two ? first + MOEJIT_UP : s->projection, index, matrix));
    if (joins_two) {
        moejit_matrix gate;
        MJ_TRY(imply_matrix(s->block, first + MOEJIT_GATE, index, &gate));
        if (memcmp(&gate, matrix, sizeof gate) != 0)
            return mj_fail(MOEJIT_ERR_UNSUPPORTED, "gate and up differ in format");
        matrix->n *= 2;
    }
    if (!width)
        return MOEJIT_OK;
    if (own != MOEJIT_DOWN)
        matrix->n = width * (own == MOEJIT_GATE_UP ? 2 : 1);
    else if (width < matrix->k && matrix->format.flags & MOEJIT_FORMAT_ACT_ORDER)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "weights in act-order can't be sliced among ranks");
    else
        matrix->k = width;
    return MOEJIT_OK;
}
