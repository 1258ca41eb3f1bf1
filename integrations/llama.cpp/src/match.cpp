/* The matcher reads a block backwards from its output. It then checks that the nodes which it met
 * are the whole range, and that nothing else needs their results. */
#include "match.h"

#include <algorithm>
#include <vector>

namespace ggml_moejit
{
namespace
{

/* More than any block has, apart from the two for each slot of its sum. */
constexpr int MOST_NODES = 32;

float param(const ggml_tensor *node, int index)
{
    return ggml_get_op_params_f32(node, index);
}

bool is_unary(const ggml_tensor *node, ggml_unary_op op)
{
    return node->op == GGML_OP_UNARY && ggml_get_unary_op(node) == op;
}

bool has_shape(const ggml_tensor *t, int64_t ne0, int64_t ne1, int64_t ne2)
{
    return t->ne[0] == ne0 && t->ne[1] == ne1 && t->ne[2] == ne2 && t->ne[3] == 1;
}

bool is_dense_f32(const ggml_tensor *t, int64_t ne0, int64_t ne1, int64_t ne2)
{
    return t->type == GGML_TYPE_F32 && has_shape(t, ne0, ne1, ne2) &&
           (ggml_is_empty(t) || ggml_is_contiguous(t));
}

struct Parser {
    const int64_t top_k;
    Block block = {};
    std::vector<const ggml_tensor *> members = {};

    bool is_member(const ggml_tensor *node) const
    {
        return std::find(members.begin(), members.end(), node) != members.end();
    }

    /* Makes the node a member if it has this op. One that works in place does not count, since it
     * also changes its operand. */
    bool take(const ggml_tensor *node, ggml_op op)
    {
        if (node->op != op || node->type != GGML_TYPE_F32 || (node->view_src && op != GGML_OP_VIEW))
            return false;
        if (!is_member(node))
            members.push_back(node);
        return true;
    }

    bool take(const ggml_tensor *node, ggml_unary_op op)
    {
        return is_unary(node, op) && take(node, GGML_OP_UNARY);
    }

    bool linear(const ggml_tensor *node, Linear &linear)
    {
        const ggml_tensor *add = take(node, GGML_OP_ADD_ID) ? node : nullptr;
        linear = add ? Linear{add->src[0], add->src[1]} : Linear{node, nullptr};
        if (!take(linear.node, GGML_OP_MUL_MAT_ID) || !is_plain_mul_mat_id(linear.node))
            return false;
        const ggml_tensor *weights = linear.weights();
        block.ids = block.ids ? block.ids : linear.node->src[2];
        return linear.node->src[2] == block.ids && !weights->view_src &&
               (!add || (add->src[2] == block.ids &&
                         is_dense_f32(linear.bias, weights->ne[1], weights->ne[2], 1)));
    }

    bool half(const ggml_tensor *view, const ggml_tensor *whole, int which)
    {
        return take(view, GGML_OP_VIEW) && view->src[0] == whole && whole->ne[0] % 2 == 0 &&
               has_shape(view, whole->ne[0] / 2, whole->ne[1], whole->ne[2]) &&
               view->nb[1] == whole->nb[1] && view->nb[2] == whole->nb[2] &&
               view->view_offs == which * view->ne[0] * sizeof(float);
    }

    bool gated(const ggml_tensor *gate, const ggml_tensor *up)
    {
        if (gate->op == GGML_OP_VIEW) {
            block.gating = MOEJIT_GATING_CONCATENATED;
            const ggml_tensor *whole = gate->src[0];
            return half(gate, whole, 0) && half(up, whole, 1) && linear(whole, block.up);
        }
        block.gating = MOEJIT_GATING_SEPARATE;
        return linear(gate, block.gate) && linear(up, block.up) &&
               block.gate.node->src[1] == block.up.node->src[1] &&
               ggml_are_same_shape(block.gate.weights(), block.up.weights());
    }

    bool ungated(const ggml_tensor *up, moejit_function function)
    {
        block.gating = MOEJIT_GATING_NONE;
        block.activation.function = function;
        return linear(up, block.up);
    }

    /* To moejit, a limit or an alpha of 0 means that there is none. */
    bool clamped(moejit_function function, float alpha, float beta, float limit)
    {
        block.activation = {function, alpha, beta, limit, nullptr};
        return limit > 0;
    }

    bool glu_function(const ggml_tensor *node)
    {
        uint32_t &function = block.activation.function;
        switch (ggml_get_glu_op(node)) {
        case GGML_GLU_OP_SWIGLU: function = MOEJIT_SILU; return true;
        case GGML_GLU_OP_GEGLU: function = MOEJIT_GELU_TANH; return true;
        case GGML_GLU_OP_GEGLU_ERF: function = MOEJIT_GELU; return true;
        case GGML_GLU_OP_REGLU: function = MOEJIT_RELU; return true;
        case GGML_GLU_OP_SWIGLU_CLAMP: return clamped(MOEJIT_CLAMPED_SWIGLU, 1, 0, param(node, 3));
        case GGML_GLU_OP_SWIGLU_OAI:
            return param(node, 2) > 0 &&
                   clamped(MOEJIT_CLAMPED_SWIGLU, param(node, 2), 1, param(node, 3));
        default: return false;
        }
    }

    /* min(silu(gate), limit) * clamp(up, -limit, limit) */
    bool silu_then_clamp(const ggml_tensor *gate, const ggml_tensor *up)
    {
        const float limit = param(gate, 1);
        return param(gate, 0) == -INFINITY && take(up, GGML_OP_CLAMP) && param(up, 0) == -limit &&
               param(up, 1) == limit && take(gate->src[0], GGML_UNARY_OP_SILU) &&
               clamped(MOEJIT_SILU_THEN_CLAMP, 0, 0, limit) &&
               gated(gate->src[0]->src[0], up->src[0]);
    }

    /* Gives the x of cap * tanh(x / cap), or NULL. */
    const ggml_tensor *softcap(const ggml_tensor *node, float &cap)
    {
        if (!take(node, GGML_OP_SCALE) || !take(node->src[0], GGML_UNARY_OP_TANH))
            return nullptr;
        const ggml_tensor *inner = node->src[0]->src[0];
        cap = param(node, 0);
        const bool matches = take(inner, GGML_OP_SCALE) && cap > 0 && param(inner, 0) == 1 / cap &&
                             param(node, 1) == 0 && param(inner, 1) == 0;
        return matches ? inner->src[0] : nullptr;
    }

    /* softcap(gate) * sigmoid(gate) * up, where up may have a cap too */
    bool softcapped(const ggml_tensor *product, const ggml_tensor *up)
    {
        block.activation.function = MOEJIT_SOFTCAPPED_SWIGLU;
        const ggml_tensor *gate = softcap(product->src[0], block.activation.alpha);
        up = up->op == GGML_OP_SCALE ? softcap(up, block.activation.beta) : up;
        return gate && up && take(product->src[1], GGML_UNARY_OP_SIGMOID) &&
               product->src[1]->src[0] == gate && gated(gate, up);
    }

    bool activation(const ggml_tensor *node)
    {
        const ggml_tensor *a = node->src[0], *b = node->src[1];
        if (take(node, GGML_OP_GLU)) /* its second parameter swaps the operands */
            return b && !ggml_get_op_params_i32(node, 1) && glu_function(node) && gated(a, b);
        if (take(node, GGML_OP_MUL))
            return take(a, GGML_OP_CLAMP) ? silu_then_clamp(a, b)
                                          : take(a, GGML_OP_MUL) && softcapped(a, b);
        if (take(node, GGML_OP_SQR))
            return take(a, GGML_UNARY_OP_RELU) && ungated(a->src[0], MOEJIT_RELU_SQUARED);
        return take(node, GGML_UNARY_OP_SILU) ? ungated(a, MOEJIT_SILU)
               : take(node, GGML_UNARY_OP_GELU)
                   ? ungated(a, MOEJIT_GELU_TANH)
                   : take(node, GGML_UNARY_OP_RELU) && ungated(a, MOEJIT_RELU);
    }

    /* Gives the tensor whose slots `sum` adds up, each once and in order, or NULL. */
    const ggml_tensor *summed(const ggml_tensor *sum)
    {
        const ggml_tensor *terms = nullptr;
        if (top_k == 1) {
            /* llama.cpp copies the one slot, but other nodes may come before that copy. */
            if (!take(sum, GGML_OP_CONT))
                return sum;
            sum = sum->src[0];
        }
        for (int64_t slot = top_k - 1; slot >= 0; slot--, sum = sum->src[0]) {
            if (slot && !take(sum, GGML_OP_ADD))
                return nullptr;
            const ggml_tensor *view = slot ? sum->src[1] : sum;
            terms = terms ? terms : view->src[0];
            if (!take(view, GGML_OP_VIEW) || view->src[0] != terms ||
                !has_shape(view, terms->ne[0], terms->ne[2], 1) || view->nb[1] != terms->nb[2] ||
                view->view_offs != slot * terms->nb[1])
                return nullptr;
        }
        return terms;
    }

    bool weighted_input(const ggml_tensor *node)
    {
        if (!take(node, GGML_OP_MUL) || !take(node->src[0], GGML_OP_REPEAT) || node->ne[1] != top_k)
            return false;
        block.input = node->src[0]->src[0];
        block.router_weights = node->src[1];
        return true;
    }

    bool parse(ggml_tensor *output)
    {
        const ggml_tensor *terms = summed(block.output = output);
        if (!terms)
            return false;
        block.weights_input = !take(terms, GGML_OP_MUL);
        if (!linear(block.weights_input ? terms : terms->src[0], block.down) ||
            !activation(block.down.node->src[1]))
            return false;
        block.input = block.up.node->src[1];
        block.router_weights = terms->src[1];
        if (block.weights_input && !weighted_input(block.input))
            return false;
        const int64_t hidden = terms->ne[0], tokens = terms->ne[2];
        return has_shape(block.input, hidden, 1, tokens) && block.input->nb[0] == sizeof(float) &&
               block.up.weights()->ne[0] == hidden && terms->ne[1] == top_k &&
               (output == terms || has_shape(output, hidden, tokens, 1)) &&
               is_dense_f32(block.router_weights, 1, top_k, tokens) &&
               block.up.weights()->ne[2] == block.down.weights()->ne[2];
    }

    int uses_by_members(const ggml_tensor *node) const
    {
        int uses = 0;
        for (const ggml_tensor *member : members)
            uses += (int)std::count(member->src, member->src + GGML_MAX_SRC, node);
        return uses;
    }

    bool replaces(const ggml_cgraph *graph, int first, int last) const
    {
        size_t met = 0;
        for (int i = first; i <= last; i++) {
            const ggml_tensor *node = graph->nodes[i];
            if (!is_member(node)) {
                if (!ggml_op_is_empty(node->op))
                    return false;
                continue;
            }
            met++;
            const bool is_needed = node->flags & GGML_TENSOR_FLAG_OUTPUT ||
                                   ggml_node_get_use_count(graph, i) != uses_by_members(node);
            if (!(node->flags & GGML_TENSOR_FLAG_COMPUTE) || (i < last && is_needed))
                return false;
        }
        const ggml_tensor *operands[] = {
            block.input,     block.router_weights, block.gate.bias,     block.up.bias,
            block.down.bias, block.up.weights(),   block.down.weights()};
        return met == members.size() &&
               std::none_of(std::begin(operands), std::end(operands),
                            [&](const ggml_tensor *t) { return is_member(t); });
    }
};

} // namespace

bool is_plain_mul_mat_id(const ggml_tensor *node)
{
    return node->op == GGML_OP_MUL_MAT_ID && node->type == GGML_TYPE_F32 &&
           node->src[1]->type == GGML_TYPE_F32 && node->src[1]->nb[0] == sizeof(float) &&
           node->src[2]->nb[0] == sizeof(int32_t) && ggml_prec_get_src(node, 1) != GGML_PREC_F32;
}

std::optional<Block> match_block(const ggml_cgraph *graph, int first)
{
    const ggml_tensor *start = graph->nodes[first];
    if (start->op != GGML_OP_MUL_MAT_ID && start->op != GGML_OP_REPEAT)
        return {};
    const int64_t top_k = start->ne[1],
                  end = std::min<int64_t>(graph->n_nodes, first + MOST_NODES + 2 * top_k);
    for (int last = (int)end - 1; top_k && last > first; last--) {
        Parser parser = {top_k};
        if (parser.parse(graph->nodes[last]) && parser.replaces(graph, first, last)) {
            parser.block.last = last;
            return parser.block;
        }
    }
    return {};
}

} // namespace ggml_moejit
