#include "standin.h"

#include "ggml-cpp.h"
#include "ggml-cpu.h"
#include "ggml-impl.h"
#include "ggml-moejit.h"

#include <cstdlib>

Standin standin = {0, 0, size_t{16} << 30};

namespace
{

extern ggml_backend_device device;

struct HostQueue : ggml_moejit::Queue {
    void *lent = nullptr;
    ~HostQueue() { free(lent); }

    void *stream() override { return nullptr; }

    void *workspace(size_t bytes) override
    {
        GGML_ASSERT(!lent);
        return memset(lent = malloc(bytes), 0xff, bytes);
    }

    void gather(void *to, const ggml_moejit::Words &from) override
    {
        const int64_t *n = from.sizes;
        for (int64_t index = 0; index < n[0] * n[1] * n[2] * n[3]; index++)
            ((uint32_t *)to)[index] = ggml_moejit::word_at(from, index);
    }
};

ggml_backend_buffer_type_t buffer_type(ggml_backend_dev_t)
{
    static ggml_backend_buffer_type type = [] {
        ggml_backend_buffer_type made = {{}, &device, nullptr};
        made.iface.get_name = [](ggml_backend_buffer_type_t) { return "STANDIN0"; };
        made.iface.get_alignment = [](ggml_backend_buffer_type_t) { return size_t{64}; };
        made.iface.alloc_buffer = [](ggml_backend_buffer_type_t own, size_t size) {
            ggml_backend_buffer_t buffer =
                ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), size);
            buffer->buft = own;
            return buffer;
        };
        return made;
    }();
    return &type;
}

ggml_status compute(ggml_backend_t backend, ggml_cgraph *graph)
{
    ggml_moejit::prepare(graph, nullptr);
    for (int i = 0; i < graph->n_nodes; i++) {
        ggml_tensor *node = graph->nodes[i];
        if (ggml_is_empty(node) || ggml_op_is_empty(node->op) ||
            !(node->flags & GGML_TENSOR_FLAG_COMPUTE))
            continue;
        if (const int covered = ggml_moejit::run_block(graph, i, HostQueue())) {
            standin.layers++;
            i += covered;
        } else if (ggml_moejit::reads_packed(node)) {
            standin.lone++;
            GGML_ASSERT(ggml_moejit::bars_fusion(graph, i));
            ggml_moejit::run_mul_mat_id(node, HostQueue());
        } else {
            GGML_ASSERT(!ggml_moejit::refuses(node));
            ggml_cgraph one = *graph;
            one.nodes += i, one.n_nodes = 1, one.uid = 0;
            GGML_ASSERT(ggml_backend_graph_compute((ggml_backend_t)backend->context, &one) ==
                        GGML_STATUS_SUCCESS);
        }
    }
    return GGML_STATUS_SUCCESS;
}

ggml_backend_t make_backend(ggml_backend_dev_t, const char *)
{
    static ggml_guid guid = {'s', 't', 'a', 'n', 'd', 'i', 'n'};
    ggml_backend_i calls = {};
    calls.get_name = [](ggml_backend_t) { return "STANDIN0"; };
    calls.free = [](ggml_backend_t backend) {
        GGML_LOG_INFO("standin: %d layers, %d lone\n", standin.layers, standin.lone);
        ggml_backend_free((ggml_backend_t)backend->context);
        delete backend;
    };
    calls.graph_compute = compute;
    calls.graph_optimize = [](ggml_backend_t, ggml_cgraph *graph,
                              ggml_backend_graph_optimize_params *params) {
        ggml_moejit::prepare(graph, params);
    };
    ggml_backend_t cpu = ggml_backend_cpu_init();
    ggml_backend_cpu_set_n_threads(cpu, 1);
    return new ggml_backend{&guid, calls, &device, cpu};
}

ggml_backend_device_i device_interface()
{
    ggml_backend_device_i calls = {};
    calls.get_name = calls.get_description = [](ggml_backend_dev_t) { return "STANDIN0"; };
    calls.get_memory = [](ggml_backend_dev_t, size_t *free, size_t *total) {
        *free = *total = standin.free_bytes;
    };
    calls.get_type = [](ggml_backend_dev_t) { return GGML_BACKEND_DEVICE_TYPE_GPU; };
    calls.get_props = [](ggml_backend_dev_t, ggml_backend_dev_props *props) {
        props->name = props->description = "STANDIN0";
        props->type = GGML_BACKEND_DEVICE_TYPE_GPU;
    };
    calls.init_backend = make_backend;
    calls.get_buffer_type = buffer_type;
    calls.supports_op = [](ggml_backend_dev_t, const ggml_tensor *op) {
        return !ggml_moejit::refuses(op) &&
               ggml_backend_dev_supports_op(ggml_backend_reg_dev_get(ggml_backend_cpu_reg(), 0),
                                            op);
    };
    calls.supports_buft = [](ggml_backend_dev_t own, ggml_backend_buffer_type_t type) {
        return type == buffer_type(own) || ggml_moejit::is_buffer_type(type);
    };
    return calls;
}

void *find_function(ggml_backend_reg_t, const char *name)
{
    const ggml_backend_dev_get_extra_bufts_t extra_types = [](ggml_backend_dev_t own) {
        return ggml_moejit::buffer_types(own, 0);
    };
    return strcmp(name, "ggml_backend_dev_get_extra_bufts") ? nullptr : (void *)extra_types;
}

ggml_backend_reg registration = {
    GGML_BACKEND_API_VERSION,
    {[](ggml_backend_reg_t) { return "STANDIN"; }, [](ggml_backend_reg_t) { return size_t{1}; },
     [](ggml_backend_reg_t, size_t) { return &device; }, find_function},
    nullptr};
ggml_backend_device device = {device_interface(), &registration, nullptr};

} // namespace

ggml_backend_reg_t ggml_backend_init()
{
    return &registration;
}
