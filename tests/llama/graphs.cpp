#include "graphs.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace
{

struct Random {
    uint64_t state;
    uint32_t operator()()
    {
        return (state = state * 6364136223846793005 + 1442695040888963407) >> 33;
    }
    float uniform() { return (float)((*this)() % 2001) / 1000 - 1; }
};

/* Draws random bytes until they are a block of moderate weights. Unlike quantizing, that reaches
 * every code, and needs none of the tables that ggml takes seconds to make for the IQ types. */
void draw_block(ggml_type type, Random &random, uint8_t *block, float *values)
{
    const int64_t count = ggml_blck_size(type);
    for (float most = 0; !(most > 0.05f && most < 0.5f);) {
        std::generate_n(block, ggml_type_size(type), std::ref(random));
        if (type == GGML_TYPE_F32)
            memcpy(values, block, sizeof *values);
        else
            ggml_get_type_traits(type)->to_float(block, values, count);
        most = 0;
        for (int64_t i = 0; i < count; i++)
            most = std::isnan(values[i]) ? INFINITY : std::max(most, std::abs(values[i]));
    }
}

void fill_uniform(ggml_tensor *tensor, float scale, unsigned seed)
{
    Random random = {seed};
    std::vector<float> values(ggml_nelements(tensor));
    for (float &value : values)
        value = scale * random.uniform();
    ggml_backend_tensor_set(tensor, values.data(), 0, ggml_nbytes(tensor));
}

struct Builder {
    const Model &model;
    const Twist twist;
    ggml_context *c;
    ggml_tensor *ids, *other_ids;

    ggml_tensor *linear(ggml_tensor *weights, ggml_tensor *bias, ggml_tensor *x) const
    {
        const bool is_down = weights == model.down;
        ggml_tensor *own_ids = is_down && twist == Twist::DOWN_HAS_OWN_IDS ? other_ids : ids;
        ggml_tensor *y = ggml_mul_mat_id(c, weights, x, own_ids);
        if (is_down && twist == Twist::LORA)
            y = ggml_add(
                c, y,
                ggml_mul_mat_id(c, model.lora_b, ggml_mul_mat_id(c, model.lora_a, x, ids), ids));
        if (is_down && twist == Twist::EXPERT_SCALES)
            y = ggml_mul(
                c, y,
                ggml_get_rows(c, ggml_repeat_4d(c, model.scales, 1, weights->ne[2], x->ne[2], 1),
                              ids));
        own_ids = twist == Twist::BIAS_HAS_OWN_IDS ? other_ids : ids;
        return model.shape.has_biases ? ggml_add_id(c, y, bias, own_ids) : y;
    }

    ggml_tensor *softcap(ggml_tensor *x, float cap) const
    {
        return ggml_scale(c, ggml_tanh(c, ggml_scale(c, x, 1 / cap)),
                          twist == Twist::UNEVEN_CAP ? 1 : cap);
    }

    ggml_tensor *gated(ggml_tensor *gate, ggml_tensor *up) const
    {
        const float limit = 0.5f; /* low enough for many values to meet it */
        if (twist == Twist::QUICK_GELU)
            return ggml_geglu_quick_split(c, gate, up);
        switch (model.shape.function) {
        case Function::GELU: return ggml_geglu_split(c, gate, up);
        case Function::GELU_ERF: return ggml_geglu_erf_split(c, gate, up);
        case Function::RELU: return ggml_reglu_split(c, gate, up);
        case Function::OAI: return ggml_swiglu_oai(c, gate, up, 1.702f, limit);
        case Function::CLAMP_THEN_SILU: return ggml_swiglu_clamp(c, gate, up, limit);
        case Function::SILU_THEN_CLAMP:
            return ggml_mul(c, ggml_clamp(c, ggml_silu(c, gate), -INFINITY, limit),
                            ggml_clamp(c, up, twist == Twist::UNEVEN_CLAMP ? 0 : -limit, limit));
        case Function::SITU: up = softcap(up, 0.7f); [[fallthrough]];
        case Function::SITU_GATE_ONLY:
            return ggml_mul(c, ggml_mul(c, softcap(gate, 0.3f), ggml_sigmoid(c, gate)), up);
        default: return ggml_swiglu_split(c, gate, up);
        }
    }

    ggml_tensor *ungated(ggml_tensor *up) const
    {
        switch (model.shape.function) {
        case Function::GELU: return ggml_gelu(c, up);
        case Function::RELU: return ggml_relu(c, up);
        case Function::RELU_SQUARED: return ggml_sqr(c, ggml_relu(c, up));
        default: return twist == Twist::IN_PLACE ? ggml_silu_inplace(c, up) : ggml_silu(c, up);
        }
    }

    ggml_tensor *hidden(ggml_tensor *x, ggml_tensor *gate_x) const
    {
        const bool swaps_biases = twist == Twist::BIASES_SWAPPED;
        ggml_tensor *up = linear(model.up, swaps_biases ? model.gate_bias : model.up_bias, x);
        if (model.shape.form == Form::UNGATED)
            return ungated(up);
        if (model.shape.form == Form::SEPARATE) {
            ggml_tensor *gate =
                linear(model.gate, swaps_biases ? model.up_bias : model.gate_bias, gate_x);
            return twist == Twist::GATE_AND_UP_SWAPPED ? gated(up, gate) : gated(gate, up);
        }
        const auto half = [&](bool is_second) {
            const size_t offset = (is_second != (twist == Twist::HALVES_SWAPPED)) * up->nb[1] / 2;
            return ggml_view_3d(c, up, up->ne[0] / 2, up->ne[1], up->ne[2], up->nb[1], up->nb[2],
                                offset);
        };
        return gated(half(false), half(true));
    }

    ggml_tensor *sum(ggml_tensor *terms, ggml_cgraph *graph) const
    {
        std::vector<ggml_tensor *> slots;
        for (int slot = 0; slot < terms->ne[1] - (twist == Twist::SLOT_MISSING); slot++) {
            const size_t offset = twist == Twist::SLOT_TWICE ? 0 : slot * terms->nb[1];
            slots.push_back(
                ggml_view_2d(c, terms, terms->ne[0], terms->ne[2], terms->nb[2], offset));
            ggml_build_forward_expand(graph, slots.back());
        }
        if (twist == Twist::LATE_SUM)
            ggml_build_forward_expand(graph, ggml_neg(c, model.scales));
        ggml_tensor *total = slots.size() == 1 ? ggml_cont(c, slots[0]) : slots[0];
        for (size_t slot = 1; slot < slots.size(); slot++)
            total = ggml_add(c, total, slots[slot]);
        return total;
    }
};

} // namespace

ggml_context_ptr make_context()
{
    return ggml_context_ptr(ggml_init({1 << 20, nullptr, true}));
}

void fill_as(ggml_tensor *tensor, ggml_type type, unsigned seed)
{
    const size_t pool = 31, bytes = ggml_type_size(type), count = ggml_blck_size(type);
    Random random = {seed};
    std::vector<uint8_t> blocks(pool * bytes), all(ggml_nbytes(tensor));
    std::vector<float> values(pool * count);
    for (size_t i = 0; i < pool; i++)
        draw_block(type, random, &blocks[i * bytes], &values[i * count]);
    const uint8_t *from = tensor->type == type ? blocks.data() : (uint8_t *)values.data();
    const size_t step = tensor->type == type ? bytes : count * sizeof(float);
    for (size_t at = 0; at < all.size(); at += step)
        memcpy(&all[at], from + random() % pool * step, step);
    ggml_backend_tensor_set(tensor, all.data(), 0, all.size());
}

void fill_ids(ggml_tensor *tensor, int experts, bool has_gap, unsigned seed)
{
    Random random = {seed};
    std::vector<int32_t> ids(ggml_nelements(tensor));
    for (size_t i = 0; i < ids.size(); i++)
        ids[i] = has_gap && i == (size_t)tensor->ne[0] + 1 ? -1 : (int32_t)(random() % experts);
    ggml_backend_tensor_set(tensor, ids.data(), 0, ggml_nbytes(tensor));
}

std::vector<float> floats_of(const ggml_tensor *tensor)
{
    std::vector<float> values(ggml_nelements(tensor));
    ggml_backend_tensor_get(tensor, values.data(), 0, ggml_nbytes(tensor));
    return values;
}

void Graph::set_inputs(int experts) const
{
    fill_uniform(rows, 1, 1);
    fill_ids(ids, experts, has_gap, 2);
    if (weights->buffer)
        fill_uniform(weights, 1, 3);
}

std::vector<float> Graph::results() const
{
    std::vector<float> all;
    for (const ggml_tensor *output : outputs)
        for (const float value : floats_of(output))
            all.push_back(value);
    return all;
}

Model::Model(const Shape &s, const Placement &placement) : shape(s)
{
    ggml_context *apart = contexts[1].get();
    const auto stack = [&](ggml_context *c, const char *name, ggml_type type, int k, int n) {
        type = placement.dequantized ? GGML_TYPE_F32 : type;
        return ggml_set_name(ggml_new_tensor_3d(c, type, k, n, s.experts), name);
    };
    /* This is llama.cpp's order, in which gate and up are not neighbours. */
    ggml_context *own = contexts[0].get();
    const int up_rows = s.form == Form::MERGED ? 2 * s.width : s.width;
    gate = stack(own, "blk.0.ffn_gate_exps.weight", s.gate, s.hidden, s.width);
    down = stack(placement.keeps_down_apart ? apart : own, "blk.0.ffn_down_exps.weight", s.down,
                 s.width, s.hidden);
    up = stack(own, "blk.0.ffn_up_exps.weight", s.up, s.hidden, up_rows);
    /* llama.cpp puts an adapter's tensors into the buffer type of those that they adapt. */
    lora_a = stack(own, "lora_a", GGML_TYPE_F32, s.width, 2);
    lora_b = stack(own, "lora_b", GGML_TYPE_F32, 2, s.hidden);
    gate_bias = ggml_new_tensor_2d(apart, GGML_TYPE_F32, s.width, s.experts);
    up_bias = ggml_new_tensor_2d(apart, GGML_TYPE_F32, up_rows, s.experts);
    down_bias = ggml_new_tensor_2d(apart, GGML_TYPE_F32, s.hidden, s.experts);
    scales = ggml_new_tensor_2d(apart, GGML_TYPE_F32, 1, s.experts);
    for (const int i : {0, 1}) {
        buffers[i].reset(ggml_backend_alloc_ctx_tensors_from_buft(
            contexts[i].get(), i ? placement.others : placement.experts));
        ggml_backend_buffer_set_usage(buffers[i].get(), GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    }
    unsigned seed = 10;
    fill_as(gate, s.gate, seed++);
    fill_as(up, s.up, seed++);
    fill_as(down, s.down, seed++);
    for (ggml_tensor *tensor : {lora_a, lora_b, gate_bias, up_bias, down_bias, scales})
        fill_uniform(tensor, 0.7f, seed++);
}

Graph Model::build(int tokens, Twist twist) const
{
    Graph g;
    ggml_context *c = g.context.get();
    const int top_k = shape.top_k;
    g.graph = ggml_new_graph(c);
    g.has_gap = twist != Twist::EXPERT_SCALES; /* GET_ROWS has no such id */
    g.rows = ggml_new_tensor_2d(c, GGML_TYPE_F32, shape.hidden, tokens);
    g.ids = ggml_new_tensor_2d(c, GGML_TYPE_I32, top_k + 3, tokens);
    g.weights = ggml_new_tensor_3d(c, GGML_TYPE_F32, 1,
                                   twist == Twist::WEIGHT_PER_TOKEN ? 1 : top_k, tokens);
    for (ggml_tensor *input : {g.rows, g.ids, g.weights})
        ggml_set_input(input);

    /* The block is the last to read these three, so ggml would reuse their memory if it could. */
    ggml_tensor *ranks = ggml_cont(c, g.ids), *weights = ggml_scale(c, g.weights, 0.5f);
    ggml_tensor *x = ggml_reshape_3d(c, ggml_scale(c, g.rows, 0.9f), shape.hidden, 1, tokens);
    const auto ids_from = [&](size_t first) {
        return ggml_view_2d(c, ranks, top_k, tokens, ranks->nb[1], first * sizeof(int32_t));
    };
    const Builder builder = {*this, twist, c, ids_from(1), ids_from(2)};
    ggml_tensor *gate_x = twist == Twist::GATE_HAS_OWN_INPUT ? ggml_neg(c, x) : x;
    for (ggml_tensor *early : {ranks, gate_x, twist == Twist::LATE_WEIGHTS ? x : weights})
        ggml_build_forward_expand(g.graph, early);

    g.block_input = x;
    if (shape.weights_input)
        gate_x = x = ggml_mul(c, ggml_repeat_4d(c, x, shape.hidden, top_k, tokens, 1), weights);
    ggml_tensor *hidden = builder.hidden(x, gate_x),
                *terms = builder.linear(down, down_bias, hidden);
    if (!shape.weights_input && twist != Twist::NO_WEIGHTS)
        terms = ggml_mul(c, terms, weights);
    g.block_output = builder.sum(terms, g.graph);

    /* The residual's ADD looks like one more slot. */
    g.outputs = {ggml_add(c, g.block_output, g.rows)};
    if (twist == Twist::HIDDEN_IS_OUTPUT || twist == Twist::HIDDEN_IS_READ)
        g.outputs.push_back(twist == Twist::HIDDEN_IS_READ ? ggml_neg(c, hidden) : hidden);
    for (ggml_tensor *output : g.outputs) {
        ggml_set_output(output);
        ggml_build_forward_expand(g.graph, output);
    }
    return g;
}
