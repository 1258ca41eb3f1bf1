/* The router and the shared expert's gate, as the one linear that makes a layer's logits. */
#include "checkpoint/loading/loading.h"

#include "formats/types.h"

#include <moejit/reference.h>

#include <math.h>
#include <string.h>

enum { CHUNK = 1024 };

/* Whether rounding the tensor to `type` moves no weight by more than an f32 sum of the weights
 * would anyway. GGUF stores routers as f32, but nearly all were trained in bf16. */
static bool survives_rounding(const moejit_tensor *tensor, uint32_t type)
{
    const uint64_t count = tensor->type == type ? 0 : mj_element_count(tensor);
    float largest = 0, worst = 0;
    for (uint64_t first = 0; first < count; first += CHUNK) {
        const uint64_t length = count - first < CHUNK ? count - first : CHUNK;
        float exact[CHUNK], rounded[CHUNK];
        uint16_t narrow[CHUNK];
        moejit_convert(exact, MOEJIT_TYPE_F32,
                       (const char *)tensor->data + first * mj_type_bytes(tensor->type),
                       tensor->type, length);
        moejit_convert(narrow, type, exact, MOEJIT_TYPE_F32, length);
        moejit_convert(rounded, MOEJIT_TYPE_F32, narrow, type, length);
        for (uint64_t i = 0; i < length; i++) {
            const float size = fabsf(exact[i]), error = fabsf(exact[i] - rounded[i]);
            largest = size > largest ? size : largest;
            worst = error > worst ? error : worst;
        }
    }
    return worst <= largest * 0x1p-20f;
}

moejit_status mj_describe_router_linear(const moejit_checkpoint *checkpoint, uint32_t layer,
                                        moejit_layer_desc *desc)
{
    const mj_model *model = &checkpoint->model;
    moejit_router_tensors tensors = {.struct_size = sizeof tensors};
    if (!checkpoint->is_config_only)
        MJ_TRY(moejit_checkpoint_router(checkpoint, layer, &tensors));
    /* Tensor cores need weights of the type that they multiply in, but rounding a router would
     * change its choices. */
    const uint32_t narrow = desc->type == MOEJIT_TYPE_F16 ? MOEJIT_TYPE_F16 : MOEJIT_TYPE_BF16;
    const bool fits = survives_rounding(&tensors.weight, narrow) &&
                      (!desc->shared_gate || survives_rounding(&tensors.shared_gate, narrow));
    const bool has_bias =
        checkpoint->is_config_only ? mj_has_trait(model, MJ_BIASES) : !!tensors.bias.data;
    desc->router_linear = (moejit_linear){{.format = {fits ? narrow : MOEJIT_TYPE_F32},
                                           .layout = MOEJIT_LAYOUT_ROW_MAJOR,
                                           .n = model->info.experts + desc->shared_gate,
                                           .k = model->info.hidden},
                                          .bias_type = has_bias ? MOEJIT_TYPE_F32 : 0};
    return MOEJIT_OK;
}

moejit_status mj_write_router_linear(const moejit_router_tensors *t, const moejit_layer_desc *desc,
                                     void *weights, void *bias)
{
    const moejit_linear *linear = &desc->router_linear;
    const moejit_matrix *matrix = &linear->weights;
    const uint32_t type = matrix->format.element;
    const uint64_t routed = mj_element_count(&t->weight),
                   shared = desc->shared_gate ? mj_element_count(&t->shared_gate) : 0;
    if (matrix->layout != MOEJIT_LAYOUT_ROW_MAJOR || !mj_is_wide_float(type) || !routed ||
        (uint64_t)matrix->n * matrix->k != routed + shared ||
        matrix->k != t->weight.shape[t->weight.rank - 1] ||
        linear->bias_type != (t->bias.data ? MOEJIT_TYPE_F32 : 0))
        return mj_fail(MOEJIT_ERR_INVALID, "the router_linear of `desc` is not this layer's");
    MJ_TRY(moejit_convert(weights, type, t->weight.data, t->weight.type, routed));
    if (shared)
        MJ_TRY(moejit_convert((char *)weights + routed * mj_type_bytes(type), type,
                              t->shared_gate.data, t->shared_gate.type, shared));
    if (!t->bias.data)
        return MOEJIT_OK;
    memset(bias, 0, matrix->n * sizeof(float));
    return moejit_convert(bias, MOEJIT_TYPE_F32, t->bias.data, t->bias.type,
                          mj_element_count(&t->bias));
}
