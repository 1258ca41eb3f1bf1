/* moejit's buffer type. It wraps the device's own, leaves each tensor room to be packed where it
 * lies, and keeps ggml from reading a packed tensor as if it held blocks. */
#include "device.h"

#include <algorithm>
#include <deque>
#include <vector>

namespace ggml_moejit
{
namespace
{

struct Buffer {
    ggml_backend_buffer_ptr inner;
    std::deque<Experts> tensors;
};

Device &device_of(ggml_backend_buffer_type_t type)
{
    return *(Device *)type->context;
}

ggml_backend_buffer_type_t inner_type(ggml_backend_buffer_type_t type)
{
    return ggml_backend_dev_buffer_type(type->device);
}

ggml_backend_buffer_t inner_of(ggml_backend_buffer_t buffer)
{
    return ((Buffer *)buffer->context)->inner.get();
}

bool is_packed(const ggml_tensor *tensor)
{
    const Experts *experts = experts_of(tensor);
    return experts && experts->state == Experts::PACKED;
}

ggml_backend_buffer_t inner_for_copy(ggml_backend_buffer_t buffer, const ggml_tensor *tensor)
{
    if (is_packed(tensor))
        GGML_ABORT("moejit: %s is packed, so it can't be read or written. Set GGML_MOEJIT=0",
                   tensor->name);
    return inner_of(buffer);
}

ggml_backend_buffer_i buffer_interface()
{
    ggml_backend_buffer_i calls = {};
    calls.free_buffer = [](ggml_backend_buffer_t buffer) { delete (Buffer *)buffer->context; };
    calls.get_base = [](ggml_backend_buffer_t buffer) {
        return ggml_backend_buffer_get_base(inner_of(buffer));
    };
    calls.init_tensor = [](ggml_backend_buffer_t buffer, ggml_tensor *tensor) {
        if (tensor->view_src)
            return GGML_STATUS_SUCCESS;
        tensor->extra = &((Buffer *)buffer->context)->tensors.emplace_back();
        return ggml_backend_buffer_init_tensor(inner_of(buffer), tensor);
    };
    calls.set_tensor = [](ggml_backend_buffer_t buffer, ggml_tensor *tensor, const void *data,
                          size_t offset, size_t size) {
        ggml_backend_buffer_t inner = inner_for_copy(buffer, tensor);
        inner->iface.set_tensor(inner, tensor, data, offset, size);
    };
    calls.get_tensor = [](ggml_backend_buffer_t buffer, const ggml_tensor *tensor, void *data,
                          size_t offset, size_t size) {
        ggml_backend_buffer_t inner = inner_for_copy(buffer, tensor);
        inner->iface.get_tensor(inner, tensor, data, offset, size);
    };
    calls.clear = [](ggml_backend_buffer_t buffer, uint8_t value) {
        ggml_backend_buffer_clear(inner_of(buffer), value);
    };
    return calls;
}

const char *get_name(ggml_backend_buffer_type_t type)
{
    return device_of(type).name.c_str();
}

ggml_backend_buffer_t alloc_buffer(ggml_backend_buffer_type_t type, size_t size)
{
    ggml_backend_buffer_t inner = ggml_backend_buft_alloc_buffer(inner_type(type), size);
    if (!inner)
        return nullptr;
    return ggml_backend_buffer_init(type, buffer_interface(),
                                    new Buffer{ggml_backend_buffer_ptr(inner), {}}, size);
}

/* Lays each gate beside its up, so that the two can be packed as one matrix. Only speed depends on
 * these names. */
ggml_backend_buffer_t alloc_tensors(ggml_backend_buffer_type_t type, ggml_tensor **tensors, int n)
{
    std::multimap<std::string, ggml_tensor *> order;
    for (ggml_tensor **tensor = tensors; tensor < tensors + n; tensor++) {
        std::string name = (*tensor)->name;
        if (const size_t at = name.find("ffn_gate_"); at != name.npos)
            name.replace(at, 9, "ffn_up_");
        order.emplace(((*tensor)->view_src ? "1" : "0") + name, *tensor);
    }
    ggml_backend_buffer_ptr buffer(
        ggml_backend_buft_alloc_buffer(type, ggml_backend_buft_get_alloc_size_n(type, tensors, n)));
    if (!buffer || !buffer->size)
        return nullptr;
    ggml_tallocr allocator = ggml_tallocr_new(buffer.get());
    for (const auto &[name, tensor] : order) {
        if (tensor->view_src ? tensor->buffer != nullptr : tensor->data != nullptr)
            continue;
        if ((tensor->view_src ? ggml_backend_view_init(tensor)
                              : ggml_tallocr_alloc(&allocator, tensor)) != GGML_STATUS_SUCCESS)
            return nullptr;
    }
    return buffer.release();
}

size_t get_alignment(ggml_backend_buffer_type_t type)
{
    return std::max<size_t>(16, ggml_backend_buft_get_alignment(inner_type(type)));
}

size_t get_alloc_size(ggml_backend_buffer_type_t type, const ggml_tensor *tensor)
{
    moejit_matrix matrix;
    return std::max<size_t>(ggml_backend_buft_get_alloc_size(inner_type(type), tensor),
                            describe(tensor, matrix) ? moejit_matrix_bytes(&matrix) * tensor->ne[2]
                                                     : 0);
}

} // namespace

ggml_backend_buffer_type_t *buffer_types(ggml_backend_dev_t dev, int ordinal)
{
    static std::mutex mutex;
    static auto &devices = *new std::map<ggml_backend_dev_t, Device>;
    const std::lock_guard<std::mutex> lock(mutex);
    const bool is_new = !devices.count(dev);
    Device &device = devices[dev];
    if (!is_new || scope() == Scope::OFF)
        return device.types;
    device.device = dev;
    device.name = std::string(ggml_backend_dev_name(dev)) + "_moejit";
    device.type = {{get_name, alloc_buffer, alloc_tensors, get_alignment, nullptr, get_alloc_size,
                    nullptr, nullptr},
                   dev,
                   &device};
    if (device.open(ordinal))
        device.types[0] = &device.type;
    return device.types;
}

bool is_buffer_type(ggml_backend_buffer_type_t type)
{
    return type->iface.get_name == get_name;
}

Experts *experts_of(const ggml_tensor *tensor)
{
    tensor = tensor->view_src ? tensor->view_src : tensor;
    return tensor->buffer && is_buffer_type(tensor->buffer->buft) ? (Experts *)tensor->extra
                                                                  : nullptr;
}

Device &device_of(const ggml_tensor *tensor)
{
    return device_of((tensor->view_src ? tensor->view_src : tensor)->buffer->buft);
}

bool refuses(const ggml_tensor *op)
{
    for (int i = 0; i < GGML_MAX_SRC; i++) {
        const ggml_tensor *operand = op->src[i];
        moejit_matrix matrix;
        if (!operand || ggml_op_is_empty(op->op))
            continue;
        const auto is_weights = [&] { return i == 0 && is_plain_mul_mat_id(op); };
        if (is_packed(operand) &&
            !(is_weights() && is_run_of_rows(operand) &&
              (!operand->view_src || experts_of(operand)->rows == Experts::ALL)))
            return true;
        /* The loader asks with an empty buffer whether a tensor should go into this type. It takes
         * a vector of experts' scales for the weights of a MUL_MAT_ID too. */
        if (operand->buffer && is_buffer_type(operand->buffer->buft) && !operand->buffer->size &&
            !(is_weights() && operand->ne[2] > 1 && describe(operand, matrix)))
            return true;
    }
    return false;
}

bool reads_packed(const ggml_tensor *node)
{
    return node->op == GGML_OP_MUL_MAT_ID && is_packed(node->src[0]);
}

bool bars_fusion(const ggml_cgraph *graph, int index)
{
    /* ggml's fusions with a MUL_MAT_ID all start with one, and have at most 13 nodes. */
    ggml_tensor **nodes = graph->nodes;
    return nodes[index]->op == GGML_OP_MUL_MAT_ID &&
           std::any_of(nodes + index, nodes + std::min(index + 13, graph->n_nodes), reads_packed);
}

} // namespace ggml_moejit
