/* Small MoE blocks as ggml graphs, in the shapes that llama.cpp writes and in near misses of them.
 */
#pragma once

#include "ggml-cpp.h"

#include <vector>

enum class Form { SEPARATE, MERGED, UNGATED };

// clang-format off
enum class Function {
    SILU, GELU, GELU_ERF, RELU, RELU_SQUARED, OAI, CLAMP_THEN_SILU, SILU_THEN_CLAMP, SITU, SITU_GATE_ONLY,
};

/* Each changes what the graph computes, or what of it must be kept, so that no layer can run it. */
enum class Twist {
    NONE, LORA, EXPERT_SCALES, HIDDEN_IS_OUTPUT, HIDDEN_IS_READ, SLOT_TWICE, SLOT_MISSING,
    DOWN_HAS_OWN_IDS, BIAS_HAS_OWN_IDS, GATE_HAS_OWN_INPUT, HALVES_SWAPPED, WEIGHT_PER_TOKEN,
    NO_WEIGHTS, LATE_WEIGHTS, QUICK_GELU, UNEVEN_CLAMP, UNEVEN_CAP, IN_PLACE,
    /* These two do run as a layer, unless the weights were packed for the plain graph. */
    GATE_AND_UP_SWAPPED, BIASES_SWAPPED,
    /* This puts a foreign node before the sum, which matters only if there are slots to add. */
    LATE_SUM,
};
// clang-format on

struct Shape {
    Form form = Form::SEPARATE;
    Function function = Function::SILU;
    bool has_biases = false, weights_input = false;
    int top_k = 2;
    ggml_type gate = GGML_TYPE_Q4_0, up = GGML_TYPE_Q4_0, down = GGML_TYPE_Q8_0;
    int hidden = 64, width = 32, experts = 8;
};

/* Where a model's tensors are. With `dequantized`, its experts have the same values in f32. */
struct Placement {
    ggml_backend_buffer_type_t experts, others;
    bool dequantized = false;
    bool keeps_down_apart = false; /* with `others` */
};

ggml_context_ptr make_context();

/* Both give the same values for the same seed. fill_as() writes the values of `type`, also to f32.
 */
void fill_as(ggml_tensor *tensor, ggml_type type, unsigned seed);
void fill_ids(ggml_tensor *tensor, int experts, bool has_gap, unsigned seed);
std::vector<float> floats_of(const ggml_tensor *tensor);

struct Graph {
    ggml_context_ptr context = make_context();
    ggml_cgraph *graph;
    ggml_tensor *rows, *ids, *weights; /* the inputs */
    ggml_tensor *block_input, *block_output;
    std::vector<ggml_tensor *> outputs;
    bool has_gap; /* whether one id is -1, which names no expert */

    void set_inputs(int experts) const;
    std::vector<float> results() const;
};

struct Model {
    Shape shape;
    ggml_context_ptr contexts[2] = {make_context(), make_context()};
    ggml_backend_buffer_ptr buffers[2];
    ggml_tensor *gate, *up, *down, *gate_bias, *up_bias, *down_bias, *scales, *lora_a, *lora_b;

    Model(const Shape &shape, const Placement &placement);
    Graph build(int tokens, Twist twist) const;
};
