/* From ggml's tensors to moejit's descriptors. */
#include "device.h"

namespace ggml_moejit
{

moejit_source source_of(const ggml_tensor *tensor, const void *data)
{
    moejit_source source = {};
    source.struct_size = sizeof source;
    source.origin = MOEJIT_ORIGIN_GGUF;
    source.n = (uint32_t)tensor->ne[1];
    source.k = (uint32_t)tensor->ne[0];
    source.ggml_type = tensor->type;
    source.codes = {data, tensor->name, MOEJIT_TYPE_U8, 2, {source.n, tensor->nb[1]}};
    return source;
}

bool describe(const ggml_tensor *tensor, moejit_matrix &matrix)
{
    /* For floats, a bf16 core has no dequantizing to gain on, and is less exact than ggml. */
    if (!ggml_is_quantized(tensor->type) && scope() != Scope::ALL)
        return false;
    /* moejit_describe() reads no data, but takes a tensor without any to be absent. */
    const moejit_source source = source_of(tensor, tensor);
    return !tensor->view_src && !ggml_is_empty(tensor) && ggml_is_contiguous(tensor) &&
           tensor->ne[0] <= UINT32_MAX && tensor->ne[1] <= UINT32_MAX && tensor->ne[3] == 1 &&
           moejit_describe(&source, 1, &matrix) == MOEJIT_OK;
}

bool is_run_of_rows(const ggml_tensor *tensor)
{
    const ggml_tensor *whole = tensor->view_src;
    return !whole || (tensor->type == whole->type && tensor->ne[0] == whole->ne[0] &&
                      tensor->ne[2] == whole->ne[2] && tensor->nb[1] == whole->nb[1] &&
                      tensor->nb[2] == whole->nb[2] && tensor->view_offs % whole->nb[1] == 0 &&
                      tensor->view_offs + tensor->ne[1] * tensor->nb[1] <= whole->nb[2]);
}

static moejit_linear linear_of(const moejit_matrix &matrix, const ggml_tensor *bias)
{
    moejit_linear linear = {};
    linear.weights = matrix;
    linear.bias_type = bias ? MOEJIT_TYPE_F32 : MOEJIT_TYPE_NONE;
    return linear;
}

moejit_layer_desc layer_desc(const Block &block, const moejit_matrix *gate, const moejit_matrix &up,
                             const moejit_matrix &down)
{
    moejit_layer_desc desc = {};
    desc.struct_size = sizeof desc;
    desc.experts = (uint32_t)block.up.weights()->ne[2];
    desc.top_k = (uint32_t)block.ids->ne[0];
    desc.type = MOEJIT_TYPE_F32;
    desc.compute_type = MOEJIT_TYPE_BF16;
    desc.routed.gating = up.interleaved ? MOEJIT_GATING_CONCATENATED : block.gating;
    if (gate)
        desc.routed.gate = linear_of(*gate, block.gate.bias);
    desc.routed.up = linear_of(up, block.up.bias);
    desc.routed.down = linear_of(down, block.down.bias);
    desc.activation = block.activation;
    desc.weights_input = block.weights_input;
    desc.dependent_launch = 1;
    return desc;
}

/* A lone MUL_MAT_ID treats each route as a token with one expert. One plan then serves whatever
 * top-k, broadcast and strides a later graph may have, so its kernels can be checked up front. */
moejit_gemm_desc gemm_desc(const moejit_matrix &matrix, int64_t experts)
{
    moejit_gemm_desc desc = {};
    desc.struct_size = sizeof desc;
    desc.experts = (uint32_t)experts;
    desc.weights = matrix;
    desc.weights.interleaved = 0;
    desc.input_type = MOEJIT_TYPE_F32;
    desc.compute_type = MOEJIT_TYPE_BF16;
    return desc;
}

moejit_sort_desc sort_desc(int64_t experts)
{
    return {sizeof(moejit_sort_desc), (uint32_t)experts, 1, MOEJIT_TYPE_I32};
}

} // namespace ggml_moejit
