/* Choosing which experts moejit takes, and packing them.
 *
 * llama.cpp builds its graphs while it creates a context, straight after it reads the weights. Only
 * a graph tells which tensors form a block and which kernels they need, so packing waits for that.
 * Whatever is not packed then still has ggml's blocks, and runs in ggml's kernels. */
#include "device.h"

#include <algorithm>
#include <cstring>
#include <vector>

namespace ggml_moejit
{
namespace
{

/* One packed matrix for each expert: from one tensor, or from a gate and its up. */
struct Job {
    std::vector<const ggml_tensor *> tensors;
    moejit_matrix matrix;
};

bool is_unseen(const ggml_tensor *tensor)
{
    const Experts *experts = experts_of(tensor);
    return experts && experts->state == Experts::UNSEEN;
}

void leave(const ggml_tensor *tensor, const char *why)
{
    if (!is_unseen(tensor))
        return;
    experts_of(tensor)->state = Experts::LEFT;
    GGML_LOG_INFO("moejit: %s stays with ggml: %s\n", tensor->name, why);
}

/* A failure here leaves a tensor half packed, so nothing can go on. */
void require(moejit_status status, const ggml_tensor *tensor)
{
    if (status != MOEJIT_OK)
        GGML_ABORT("moejit: can't pack %s: %s", tensor->name, moejit_last_error());
}

char *base_of(const ggml_backend_buffer_ptr &buffer)
{
    return (char *)ggml_backend_buffer_get_base(buffer.get());
}

ggml_backend_buffer_ptr allocate(ggml_backend_buffer_type_t type, size_t bytes)
{
    ggml_backend_buffer_ptr buffer(ggml_backend_buft_alloc_buffer(type, bytes));
    if (!buffer)
        GGML_ABORT("moejit: packing needs %zu bytes of %s", bytes, ggml_backend_buft_name(type));
    return buffer;
}

/* Packed experts overwrite their own blocks, so those are first moved aside: within the GPU if it
 * has room, and else to the host. */
void pack(Device &device, const Job &job)
{
    const ggml_tensor *first = job.tensors[0];
    const size_t parts = job.tensors.size(), tensor_bytes = ggml_nbytes(first),
                 staged_bytes = GGML_PAD(first->nb[2], 256),
                 packed_bytes = moejit_matrix_bytes(&job.matrix);
    ggml_backend_buffer_type_t on_device = ggml_backend_dev_buffer_type(device.device);
    const ggml_backend_buffer_ptr stage = allocate(on_device, parts * staged_bytes);
    size_t free, total;
    ggml_backend_dev_memory(device.device, &free, &total);
    const ggml_backend_buffer_ptr aside =
        allocate(free / 2 > parts * tensor_bytes ? on_device : ggml_backend_cpu_buffer_type(),
                 parts * tensor_bytes);

    char *packed = (char *)std::min(first->data, job.tensors.back()->data);
    moejit_source sources[MOEJIT_MAX_PARTS];
    for (size_t i = 0; i < parts; i++) {
        require(moejit_copy(device.context, base_of(aside) + i * tensor_bytes, job.tensors[i]->data,
                            tensor_bytes),
                first);
        sources[i] = source_of(job.tensors[i], base_of(stage) + i * staged_bytes);
    }
    for (int64_t expert = 0; expert < first->ne[2]; expert++) {
        for (size_t i = 0; i < parts; i++)
            require(moejit_copy(device.context, base_of(stage) + i * staged_bytes,
                                base_of(aside) + i * tensor_bytes + expert * first->nb[2],
                                first->nb[2]),
                    first);
        const moejit_pack_args args = {
            sizeof args,  (uint32_t)parts, sources, packed + expert * packed_bytes,
            packed_bytes, device.context,  nullptr, &job.matrix};
        require(moejit_pack(&args), first);
    }
    /* An empty copy waits for the packer, whose stream ggml's own do not follow. */
    require(moejit_copy(device.context, nullptr, nullptr, 0), first);

    for (size_t i = 0; i < parts; i++) {
        Experts &experts = *experts_of(job.tensors[i]);
        experts.matrix = job.matrix;
        experts.packed = packed;
        experts.rows = parts == 2               ? (i ? Experts::ODD : Experts::EVEN)
                       : job.matrix.interleaved ? Experts::EVEN_THEN_ODD
                                                : Experts::ALL;
        experts.state = Experts::PACKED;
    }
}

bool is_constant(const ggml_tensor *tensor)
{
    return tensor->buffer && tensor->buffer->usage == GGML_BACKEND_BUFFER_USAGE_WEIGHTS;
}

/* One matrix for gate and up saves a launch, and the gate's trip through memory. */
bool describe_pair(const Block &block, moejit_matrix &matrix)
{
    const ggml_tensor *gate = block.gate.weights(), *up = block.up.weights();
    const ggml_tensor *biases[] = {block.gate.bias, block.up.bias};
    const size_t room = GGML_PAD(ggml_backend_buffer_get_alloc_size(up->buffer, up),
                                 ggml_backend_buffer_get_alignment(up->buffer));
    if (gate->type != up->type || gate->buffer != up->buffer ||
        (size_t)std::abs((char *)up->data - (char *)gate->data) != room)
        return false;
    if ((biases[0] || biases[1]) &&
        !(biases[0] && biases[1] && is_constant(biases[0]) && is_constant(biases[1])))
        return false;
    const moejit_source sources[] = {source_of(gate, gate), source_of(up, up)};
    if (moejit_describe(sources, 2, &matrix) != MOEJIT_OK)
        return false;
    matrix.interleaved = 1;
    return moejit_matrix_bytes(&matrix) * up->ne[2] <= 2 * room;
}

void join_biases(Device &device, const Block &block)
{
    Experts &up = *experts_of(block.up.weights());
    const size_t row = block.up.bias->ne[0] * sizeof(float), bytes = ggml_nbytes(block.up.bias);
    std::vector<char> one(bytes), both(2 * bytes);
    for (const size_t half : {0, 1}) {
        ggml_backend_tensor_get(half ? block.up.bias : block.gate.bias, one.data(), 0, bytes);
        for (size_t at = 0; at < bytes; at += row)
            memcpy(&both[2 * at + half * row], &one[at], row);
    }
    up.gate_bias = block.gate.bias;
    up.up_bias = block.up.bias;
    up.biases = allocate(ggml_backend_dev_buffer_type(device.device), both.size());
    require(moejit_copy(device.context, base_of(up.biases), both.data(), both.size()),
            block.up.bias);
}

void take_block(const Block &block)
{
    const ggml_tensor *up = block.up.weights(), *down = block.down.weights(),
                      *gate = block.gate.node ? block.gate.weights() : nullptr;
    std::vector<Job> jobs = {{{down}, {}}, {{up}, {}}};
    if (gate)
        jobs.push_back({{gate}, {}});
    for (Job &job : jobs)
        if (!is_unseen(job.tensors[0]) || !describe(job.tensors[0], job.matrix))
            return;
    if (up == down || gate == up || gate == down)
        return;
    moejit_matrix pair;
    const bool is_pair = gate && describe_pair(block, pair);
    if (is_pair)
        jobs = {jobs[0], {{gate, up}, pair}};
    jobs[1].matrix.interleaved |= block.gating == MOEJIT_GATING_CONCATENATED;

    /* A later graph may break the block up, as a LoRA adapter does, so the kernels of a lone
     * MUL_MAT_ID must be there too. */
    Device &device = device_of(up);
    const moejit_matrix *own_gate = jobs.size() == 3 ? &jobs[2].matrix : nullptr;
    const auto alone = [&](const Job &job) {
        return device.plan(gemm_desc(job.matrix, up->ne[2]));
    };
    if (!device.has_kernels(
            {device.plan(layer_desc(block, own_gate, jobs[1].matrix, jobs[0].matrix)),
             device.plan(sort_desc(up->ne[2])), alone(jobs[0]), alone(jobs[1]),
             alone(jobs.back())})) {
        GGML_LOG_WARN("moejit: can't run the block of %s: %s\n", down->name, moejit_last_error());
        for (const Job &job : jobs)
            for (const ggml_tensor *tensor : job.tensors)
                leave(tensor, "moejit has no kernels for its block");
        return;
    }
    if (is_pair && block.up.bias)
        join_biases(device, block);
    for (const Job &job : jobs)
        pack(device, job);
    GGML_LOG_INFO("moejit: took the block of %s: %s up, %s down%s\n", down->name,
                  ggml_type_name(up->type), ggml_type_name(down->type),
                  own_gate ? ", and a separate gate" : "");
}

void take_alone(const ggml_tensor *weights)
{
    Job job = {{weights->view_src ? weights->view_src : weights}, {}};
    const ggml_tensor *tensor = job.tensors[0];
    Device &device = device_of(tensor);
    if (!describe(tensor, job.matrix))
        return leave(tensor, "moejit does not take its type or its shape");
    if (scope() != Scope::ALL)
        return leave(tensor, "it is in no block that moejit can run whole");
    if (!device.has_kernels({device.plan(sort_desc(tensor->ne[2])),
                             device.plan(gemm_desc(job.matrix, tensor->ne[2]))}))
        return leave(tensor, moejit_last_error());
    pack(device, job);
}

void take_experts(const ggml_cgraph *graph)
{
    for (int i = 0; i < graph->n_nodes; i++) {
        const ggml_tensor *node = graph->nodes[i];
        for (int j = 0; j < GGML_MAX_SRC && !ggml_op_is_empty(node->op); j++)
            if (node->src[j] && (j || !is_plain_mul_mat_id(node) || !is_run_of_rows(node->src[0])))
                leave(node->src[j], "it has a use that moejit can't serve");
    }
    const auto take_lone = [&](bool only_views) {
        for (ggml_tensor **node = graph->nodes; node < graph->nodes + graph->n_nodes; node++)
            if ((*node)->op == GGML_OP_MUL_MAT_ID && is_unseen((*node)->src[0]) &&
                ((*node)->src[0]->view_src || !only_views))
                take_alone((*node)->src[0]);
    };
    take_lone(true); /* a view needs its rows in order, so no block may interleave them */
    for (int i = 0; i < graph->n_nodes; i++)
        if (const std::optional<Block> block = match_block(graph, i))
            take_block(*block);
    take_lone(false);
}

const ggml_tensor *find_unseen(const ggml_cgraph *graph)
{
    for (int i = 0; i < graph->n_nodes; i++)
        for (const ggml_tensor *operand : graph->nodes[i]->src)
            if (operand && !ggml_op_is_empty(graph->nodes[i]->op) && is_unseen(operand))
                return operand;
    return nullptr;
}

} // namespace

void prepare(const ggml_cgraph *graph, ggml_backend_graph_optimize_params *params)
{
    /* A graph with an id comes from the scheduler, which has shown it here before, with `params`.
     */
    if ((!params && graph->uid) || scope() == Scope::OFF)
        return;
    if (const ggml_tensor *unseen = find_unseen(graph)) {
        const std::lock_guard<std::mutex> lock(device_of(unseen).packing);
        take_experts(graph);
    }
    for (int i = 0; params && i < graph->n_nodes; i++) {
        const std::optional<Block> block = match_block(graph, i);
        /* This also holds for weights with no memory, with which llama.cpp measures a model. */
        const ggml_backend_buffer *buffer = block ? block->up.weights()->buffer : nullptr;
        if (!buffer || !is_buffer_type(buffer->buft))
            continue;
        for (ggml_tensor *input : {block->input, block->ids, block->router_weights})
            params->add_alloc_dep(params->user_data, input, block->output);
        i = block->last;
    }
}

} // namespace ggml_moejit
