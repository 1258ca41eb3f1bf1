/* Finding the experts of an MoE block in a graph, as llama.cpp's build_moe_ffn() writes them. */
#pragma once

#include "ggml-impl.h"

#include <moejit/layer.h>

#include <optional>

namespace ggml_moejit
{

/* A MUL_MAT_ID, and the bias of the ADD_ID after it if there is one. */
struct Linear {
    const ggml_tensor *node, *bias;
    const ggml_tensor *weights() const { return node->src[0]; }
};

struct Block {
    moejit_gating gating; /* SEPARATE, NONE, or CONCATENATED where `up` holds both */
    Linear gate, up, down;
    moejit_activation activation;
    bool weights_input;
    ggml_tensor *input, *ids, *router_weights, *output;
    int last; /* the index of `output` */
};

/* Whether moejit can compute the node from packed weights. */
bool is_plain_mul_mat_id(const ggml_tensor *node);

/* Gives the block whose first node has this index, if one layer can replace all the nodes from
 * there to its last. The answer depends on neither the token count nor where the tensors lie,
 * because ggml allocates anew whenever a graph's dependencies change. */
std::optional<Block> match_block(const ggml_cgraph *graph, int first);

} // namespace ggml_moejit
