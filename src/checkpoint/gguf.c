/* What a GGUF file's metadata says of its model. */
#include "checkpoint/checkpoint.h"

#include "checkpoint/files/gguf.h"
#include "util/numbers.h"

#include <moejit/sort.h>

#include <stdio.h>

typedef struct metadata {
    uint64_t layers, experts, top_k, hidden;
    mj_block_settings block;
} metadata;

static moejit_status read_metadata(moejit_checkpoint *c, metadata *m)
{
    const struct {
        const char *name;
        uint64_t *value;
    } numbers[] = {{"block_count", &m->layers},
                   {"expert_count", &m->experts},
                   {"expert_used_count", &m->top_k},
                   {"embedding_length", &m->hidden},
                   {"expert_gating_func", &m->block.scoring},
                   {"expert_group_count", &m->block.groups},
                   {"expert_group_used_count", &m->block.top_groups}};
    const char *architecture = "";
    char key[128];
    MJ_TRY(mj_json_string(c->config, "general.architecture", &architecture));
    snprintf(c->architecture, sizeof c->architecture, "%s", architecture);
    for (size_t i = 0; i < MJ_COUNT(numbers); i++) {
        int64_t value = 0;
        snprintf(key, sizeof key, "%s.%s", c->architecture, numbers[i].name);
        MJ_TRY(mj_json_integer(c->config, key, 0, &value));
        *numbers[i].value = (uint64_t)value;
    }
    snprintf(key, sizeof key, "%s.expert_weights_scale", c->architecture);
    MJ_TRY(mj_json_real(c->config, key, &m->block.factor));
    snprintf(key, sizeof key, "%s.expert_weights_norm", c->architecture);
    m->block.has_normalize = mj_json_get(c->config, key);
    return mj_json_boolean(c->config, key, &m->block.normalize);
}

moejit_status mj_gguf_open(moejit_checkpoint *c, const char *path)
{
    metadata m = {0};
    c->is_gguf = true;
    MJ_TRY(mj_gguf_read(&c->tensors, path, &c->config));
    const moejit_status status = read_metadata(c, &m);
    if (status != MOEJIT_OK)
        return mj_fail(status, "%s: %s", path, moejit_last_error());

    uint64_t intermediate = 0;
    for (uint32_t layer = 0; layer < mj_min(m.layers, MJ_MAX_LAYERS) && !intermediate; layer++) {
        const mj_stored *down = mj_tensors_find(&c->tensors, "blk.%u.ffn_down_exps.weight", layer);
        const mj_stored *shared =
            mj_tensors_find(&c->tensors, "blk.%u.ffn_down_shexp.weight", layer);
        intermediate = down ? down->ggml_columns : 0;
        m.block.shared_width = shared ? shared->ggml_columns : 0;
    }
    if (!m.experts || !intermediate)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "%s has no expert_count, or no ffn_down_exps tensor; is this a "
                       "Mixture-of-Experts model?",
                       path);
    if (m.experts > MOEJIT_MAX_EXPERTS || !m.top_k || m.top_k > m.experts ||
        m.layers > MJ_MAX_LAYERS || !m.hidden || mj_max(m.hidden, intermediate) > 1 << 23)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "%s: %zu layers of %zu experts, top %zu, hidden size %zu and width %zu are "
                       "out of range",
                       path, (size_t)m.layers, (size_t)m.experts, (size_t)m.top_k, (size_t)m.hidden,
                       (size_t)intermediate);
    c->block = m.block;
    c->info = (moejit_checkpoint_info){.layers = (uint32_t)m.layers,
                                       .experts = (uint32_t)m.experts,
                                       .top_k = (uint32_t)m.top_k,
                                       .hidden = (uint32_t)m.hidden,
                                       .intermediate = (uint32_t)intermediate,
                                       .activation_type = MOEJIT_TYPE_BF16};
    return MOEJIT_OK;
}
