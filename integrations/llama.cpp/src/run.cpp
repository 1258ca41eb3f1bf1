/* Running a block as one layer, and a MUL_MAT_ID alone. */
#include "device.h"

#include <utility>

namespace ggml_moejit
{
namespace
{

bool overlap(const ggml_tensor *a, const ggml_tensor *b)
{
    const char *x = (const char *)a->data, *y = (const char *)b->data;
    return x < y + ggml_nbytes(b) && y < x + ggml_nbytes(a);
}

/* Whether the tensors were packed for the roles that this block gives them. */
bool is_packed_for(const Block &block)
{
    if (!reads_packed(block.up.node) || !reads_packed(block.down.node) ||
        experts_of(block.down.weights())->rows != Experts::ALL)
        return false;
    const Experts &up = *experts_of(block.up.weights());
    if (!block.gate.node)
        return up.rows ==
               (block.gating == MOEJIT_GATING_NONE ? Experts::ALL : Experts::EVEN_THEN_ODD);
    if (!reads_packed(block.gate.node))
        return false;
    const Experts &gate = *experts_of(block.gate.weights());
    if (up.rows == Experts::ALL)
        return gate.rows == Experts::ALL;
    return gate.rows == Experts::EVEN && up.rows == Experts::ODD && gate.packed == up.packed &&
           up.gate_bias == block.gate.bias && up.up_bias == block.up.bias;
}

moejit_linear_args args_of(const Linear &linear)
{
    const Experts &experts = *experts_of(linear.weights());
    moejit_linear_args args = {};
    args.weights = experts.packed;
    args.bias = experts.biases ? ggml_backend_buffer_get_base(experts.biases.get())
                : linear.bias  ? linear.bias->data
                               : nullptr;
    return args;
}

/* Gives the reason if the layer did not run. */
const char *run_layer(const Block &block, Queue &queue)
{
    const ggml_tensor *inputs[] = {block.input,     block.ids,     block.router_weights,
                                   block.gate.bias, block.up.bias, block.down.bias};
    for (const ggml_tensor *input : inputs)
        if (input && overlap(input, block.output))
            return "its output shares memory with an input";
    const Experts &up = *experts_of(block.up.weights());
    const bool has_own_gate = block.gate.node && up.rows == Experts::ALL;
    moejit_plan *plan =
        device_of(block.up.weights())
            .plan(layer_desc(block,
                             has_own_gate ? &experts_of(block.gate.weights())->matrix : nullptr,
                             up.matrix, experts_of(block.down.weights())->matrix));
    if (!plan)
        return moejit_last_error();

    moejit_layer_args args = {};
    args.struct_size = sizeof args;
    args.tokens = (uint32_t)block.ids->ne[1];
    /* To moejit a stride of 0 means dense rows, while to ggml it repeats one row. */
    if (args.tokens > 1 && !(block.input->nb[2] && block.ids->nb[1]))
        return "its tokens share one row";
    args.input = block.input->data;
    args.input_stride = block.input->nb[2];
    args.output = block.output->data;
    args.ids = block.ids->data;
    args.ids_stride = block.ids->nb[1];
    args.weights = (const float *)block.router_weights->data;
    if (has_own_gate)
        args.routed.gate = args_of(block.gate);
    args.routed.up = args_of(block.up);
    args.routed.down = args_of(block.down);
    args.workspace_bytes = moejit_plan_workspace_bytes(plan, args.tokens);
    args.workspace = queue.workspace(args.workspace_bytes);
    args.stream = queue.stream();
    return moejit_layer(plan, &args) == MOEJIT_OK ? nullptr : moejit_last_error();
}

bool is_aligned(const ggml_tensor *tensor)
{
    return (uintptr_t)tensor->data % 16 == 0;
}

/* The input's row for each route. Slot s has row s % ne[1] of its token. */
Words rows_by_route(const ggml_tensor *input, int64_t top_k)
{
    return {input->data,
            {input->ne[0], input->ne[1], top_k / input->ne[1], input->ne[2]},
            {1, (int64_t)input->nb[1] / 4, 0, (int64_t)input->nb[2] / 4}};
}

/* The tensor's own features, among those of the packed matrix. */
Words own_features(const ggml_tensor *weights, const float *all, int64_t routes)
{
    const Experts &experts = *experts_of(weights);
    const int64_t n = weights->ne[1], row = experts.matrix.n;
    switch (experts.rows) {
    case Experts::ALL:
        return {all + weights->view_offs / weights->nb[1], {n, 1, 1, routes}, {1, 0, 0, row}};
    case Experts::EVEN_THEN_ODD: return {all, {n / 2, 2, 1, routes}, {2, 1, 0, row}};
    default: return {all + (experts.rows == Experts::ODD), {n, 1, 1, routes}, {2, 0, 0, row}};
    }
}

} // namespace

int run_block(const ggml_cgraph *graph, int index, Queue &&queue)
{
    if (!reads_packed(graph->nodes[index]) && graph->nodes[index]->op != GGML_OP_REPEAT)
        return 0;
    const std::optional<Block> block = match_block(graph, index);
    if (!block || !is_packed_for(*block))
        return 0;
    /* A layer that fails has changed none of its inputs, so the nodes can still run one by one. */
    const char *failure = run_layer(*block, queue);
    const ggml_tensor *down = block->down.weights();
    if (failure && !experts_of(down)->has_missed_layer.exchange(true))
        GGML_LOG_WARN("moejit: the block of %s can't run as one layer: %s\n", down->name, failure);
    return failure ? 0 : block->last - index;
}

void run_mul_mat_id(ggml_tensor *node, Queue &&queue)
{
    const ggml_tensor *weights = node->src[0], *input = node->src[1], *ids = node->src[2];
    GGML_ASSERT(reads_packed(node) && !refuses(node) && ggml_is_contiguous(node));
    Experts &experts = *experts_of(weights);
    Device &device = device_of(weights);
    const int64_t top_k = ids->ne[0], routes = top_k * ids->ne[1];
    GGML_ASSERT(routes <= MOEJIT_MAX_ROUTES);
    if (!experts.has_run_alone.exchange(true))
        GGML_LOG_INFO("moejit: %s runs in a lone MUL_MAT_ID\n", weights->name);
    moejit_plan *sort_plan = device.plan(sort_desc(weights->ne[2])),
                *gemm_plan = device.plan(gemm_desc(experts.matrix, weights->ne[2]));

    const bool copies_ids = !ggml_is_contiguous(ids),
               copies_input =
                   input->ne[1] != top_k || !ggml_is_contiguous(input) || !is_aligned(input),
               copies_output =
                   experts.rows != Experts::ALL || weights->view_src || !is_aligned(node);
    moejit_sort_args sort = {};
    moejit_gemm_args gemm = {};
    sort.sorted_bytes = moejit_sorted_bytes((uint32_t)weights->ne[2], 1, (uint32_t)routes);
    gemm.workspace_bytes = moejit_plan_workspace_bytes(gemm_plan, (uint32_t)routes);
    size_t end = 0;
    const auto reserve = [&](size_t bytes) {
        return std::exchange(end, GGML_PAD(end + bytes, 256));
    };
    const size_t sorted_at = reserve(sort.sorted_bytes), gemm_at = reserve(gemm.workspace_bytes),
                 ids_at = reserve(copies_ids ? 4 * routes : 0),
                 input_at = reserve(copies_input ? 4 * routes * input->ne[0] : 0),
                 output_at = reserve(copies_output ? 4 * routes * experts.matrix.n : 0);
    char *space = (char *)queue.workspace(end);

    if (copies_ids)
        queue.gather(space + ids_at,
                     {ids->data, {top_k, 1, 1, ids->ne[1]}, {1, 0, 0, (int64_t)ids->nb[1] / 4}});
    if (copies_input)
        queue.gather(space + input_at, rows_by_route(input, top_k));
    sort.struct_size = sizeof sort;
    gemm.struct_size = sizeof gemm;
    sort.tokens = gemm.tokens = (uint32_t)routes;
    sort.stream = gemm.stream = queue.stream();
    sort.ids = copies_ids ? space + ids_at : ids->data;
    gemm.sorted = sort.sorted = space + sorted_at;
    gemm.weights = experts.packed;
    gemm.input = copies_input ? space + input_at : input->data;
    gemm.output = copies_output ? space + output_at : node->data;
    gemm.workspace = space + gemm_at;
    if (moejit_sort(sort_plan, &sort) != MOEJIT_OK || moejit_gemm(gemm_plan, &gemm) != MOEJIT_OK)
        GGML_ABORT("moejit: can't multiply by %s: %s", weights->name, moejit_last_error());
    if (copies_output)
        queue.gather(node->data, own_features(weights, (const float *)gemm.output, routes));
}

} // namespace ggml_moejit
