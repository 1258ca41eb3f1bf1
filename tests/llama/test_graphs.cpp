/* Runs graphs through the integration, and compares them with ggml's CPU backend. The argument
 * names a group of tests; test_integration.py gives each group its environment. */
#include "graphs.h"
#include "standin.h"

#include "ggml-cpu.h"
#include "ggml-moejit.h"

#include <cmath>
#include <csetjmp>
#include <cstdarg>
#include <deque>
#include <functional>
#include <string>
#include <utility>
extern "C" {
#include <cmocka.h>
}

namespace
{

/* The reference's layer keeps f32 throughout. ggml's CPU backend looks GELU up in f16, a lone GEMM
 * rounds its input to bf16, and the bound for the kernels is that of docs/layer.md. */
constexpr double IN_F32 = 1e-5, GELU_TABLE = 1e-3, LONE = 5e-3, KERNELS = 1.5e-2;

ggml_backend_t gpu, cpu;
std::deque<std::pair<std::string, std::function<void()>>> tests;

void add(const std::string &name, std::function<void()> body)
{
    tests.emplace_back(name, std::move(body));
}

Placement on_gpu()
{
    ggml_backend_buffer_type_t own = ggml_backend_get_default_buffer_type(gpu),
                               extra = *ggml_moejit::buffer_types(ggml_backend_get_device(gpu), 0);
    return {extra ? extra : own, own};
}

Placement on_cpu(bool dequantized)
{
    return {ggml_backend_cpu_buffer_type(), ggml_backend_cpu_buffer_type(), dequantized};
}

std::vector<float> run(const Model &model, int tokens, Twist twist, bool uses_gpu)
{
    ggml_backend_t backends[] = {gpu, cpu};
    const ggml_backend_sched_ptr scheduler(ggml_backend_sched_new(
        backends + !uses_gpu, nullptr, 1 + uses_gpu, GGML_DEFAULT_GRAPH_SIZE, false, false));
    const Graph graph = model.build(tokens, twist);
    for (int i = 0; uses_gpu && i < ggml_graph_n_nodes(graph.graph); i++)
        if (ggml_graph_node(graph.graph, i)->op != GGML_OP_MUL_MAT_ID)
            ggml_backend_sched_set_tensor_backend(scheduler.get(), ggml_graph_node(graph.graph, i),
                                                  gpu);
    assert_true(ggml_backend_sched_alloc_graph(scheduler.get(), graph.graph));
    graph.set_inputs(model.shape.experts);
    standin.layers = standin.lone = 0;
    assert_int_equal(ggml_backend_sched_graph_compute(scheduler.get(), graph.graph),
                     GGML_STATUS_SUCCESS);
    return graph.results();
}

void assert_near(const std::vector<float> &got, const std::vector<float> &expected, double bound)
{
    double error = 0, norm = 0;
    assert_int_equal(got.size(), expected.size());
    for (size_t i = 0; i < got.size(); i++) {
        error += std::pow(got[i] - expected[i], 2);
        norm += std::pow(expected[i], 2);
    }
    if (!(std::sqrt(error / norm) <= bound))
        fail_msg("the relative error is %g, over %g", std::sqrt(error / norm), bound);
}

struct Expected {
    int layers, lone;
    double bound;
};
/* What moejit never touched has the bits that ggml gives with its own blocks. */
constexpr Expected UNTOUCHED = {0, 0, 0};

void check(const Model &model, int tokens, Twist twist, Expected expected)
{
    const std::vector<float> got = run(model, tokens, twist, true);
    assert_int_equal(standin.layers, expected.layers);
    assert_int_equal(standin.lone, expected.lone);
    const Model twin(model.shape, on_cpu(expected.layers || expected.lone));
    assert_near(got, run(twin, tokens, twist, false), expected.bound);
}

int linears_of(const Shape &shape)
{
    return shape.form == Form::SEPARATE ? 3 : 2;
}

void add_block(const std::string &name, const Shape &shape)
{
    add(name, [=] {
        const Model model(shape, on_gpu());
        for (const int tokens : {1, 5})
            check(model, tokens, Twist::NONE,
                  {1, 0, shape.function == Function::GELU ? GELU_TABLE : IN_F32});
        check(model, 5, Twist::LORA, {0, linears_of(shape), LONE});
    });
}

void add_twist(const std::string &name, Twist twist, const Shape &shape = {},
               Expected first = UNTOUCHED)
{
    add(name, [=] {
        check(Model(shape, on_gpu()), 5, twist, first);
        const Model packed(shape, on_gpu());
        run(packed, 5, Twist::NONE, true);
        assert_int_equal(standin.layers, 1);
        check(packed, 5, twist, {0, linears_of(shape), LONE});
    });
}

bool is_weight_type(ggml_type type)
{
    return ggml_blck_size(type) && ggml_get_type_traits(type)->to_float && type != GGML_TYPE_Q8_K;
}

// clang-format off
#define BLOCK(...) add_block(#__VA_ARGS__, {__VA_ARGS__})
#define TWIST(twist, ...) add_twist(#twist, Twist::twist, {__VA_ARGS__})
void add_blocks()
{
    BLOCK(Form::SEPARATE, Function::SILU);
    BLOCK(Form::SEPARATE, Function::GELU);
    BLOCK(Form::SEPARATE, Function::GELU_ERF);
    BLOCK(Form::SEPARATE, Function::RELU);
    BLOCK(Form::SEPARATE, Function::OAI, true);
    BLOCK(Form::SEPARATE, Function::CLAMP_THEN_SILU);
    BLOCK(Form::SEPARATE, Function::SILU_THEN_CLAMP);
    BLOCK(Form::SEPARATE, Function::SITU);
    BLOCK(Form::SEPARATE, Function::SITU_GATE_ONLY);
    BLOCK(Form::SEPARATE, Function::SILU, false, true, 1);
    BLOCK(Form::SEPARATE, Function::SILU, true, true, 3);
    BLOCK(Form::SEPARATE, Function::SILU, false, false, 1);
    BLOCK(Form::SEPARATE, Function::SILU, false, false, 22);
    BLOCK(Form::SEPARATE, Function::OAI, true, false, 2, GGML_TYPE_Q5_1);
    BLOCK(Form::MERGED, Function::SILU);
    BLOCK(Form::MERGED, Function::GELU, true);
    BLOCK(Form::UNGATED, Function::SILU, true);
    BLOCK(Form::UNGATED, Function::GELU);
    BLOCK(Form::UNGATED, Function::RELU);
    BLOCK(Form::UNGATED, Function::RELU_SQUARED);

    TWIST(LORA, Form::SEPARATE);
    TWIST(EXPERT_SCALES, Form::MERGED);
    TWIST(HIDDEN_IS_OUTPUT, Form::SEPARATE);
    TWIST(HIDDEN_IS_READ, Form::SEPARATE);
    TWIST(SLOT_TWICE, Form::SEPARATE);
    TWIST(SLOT_MISSING, Form::SEPARATE, Function::SILU, false, false, 3);
    TWIST(DOWN_HAS_OWN_IDS, Form::SEPARATE);
    TWIST(BIAS_HAS_OWN_IDS, Form::SEPARATE, Function::SILU, true);
    TWIST(GATE_HAS_OWN_INPUT, Form::SEPARATE);
    TWIST(HALVES_SWAPPED, Form::MERGED);
    TWIST(WEIGHT_PER_TOKEN, Form::SEPARATE);
    TWIST(NO_WEIGHTS, Form::SEPARATE);
    TWIST(LATE_WEIGHTS, Form::SEPARATE);
    TWIST(LATE_SUM, Form::SEPARATE);
    TWIST(QUICK_GELU, Form::SEPARATE);
    TWIST(UNEVEN_CLAMP, Form::SEPARATE, Function::SILU_THEN_CLAMP);
    TWIST(UNEVEN_CAP, Form::SEPARATE, Function::SITU);
    TWIST(IN_PLACE, Form::UNGATED);
    add_twist("GATE_AND_UP_SWAPPED", Twist::GATE_AND_UP_SWAPPED, {}, {1, 0, IN_F32});
    add_twist("BIASES_SWAPPED", Twist::BIASES_SWAPPED, {Form::SEPARATE, Function::SILU, true}, {1, 0, IN_F32});
}
// clang-format on

void add_types()
{
    for (int i = 0; i < GGML_TYPE_COUNT; i++) {
        const ggml_type type = (ggml_type)i;
        if (is_weight_type(type))
            add(ggml_type_name(type), [=] {
                Shape shape;
                shape.gate = shape.up = type, shape.hidden = 256, shape.experts = 3;
                check(Model(shape, on_gpu()), 3, Twist::NONE,
                      ggml_is_quantized(type) ? Expected{1, 0, IN_F32} : UNTOUCHED);
            });
    }
}

void add_situations()
{
    add("down is on the CPU", [] {
        check(Model({}, {on_gpu().experts, ggml_backend_cpu_buffer_type(), false, true}), 5,
              Twist::NONE, UNTOUCHED);
    });
    add("the GPU has no room to pack", [] {
        const size_t before = std::exchange(standin.free_bytes, 0);
        check(Model({}, on_gpu()), 5, Twist::NONE, {1, 0, IN_F32});
        standin.free_bytes = before;
    });
    add("a lone slot is copied late", [] {
        for (const bool weights_input : {false, true})
            check(Model({Form::MERGED, Function::SILU, true, weights_input, 1}, on_gpu()), 5,
                  Twist::LATE_SUM, {1, 0, IN_F32});
    });
    add("the first graph has no tokens", [] {
        const Model model({}, on_gpu());
        ggml_moejit::prepare(model.build(0, Twist::NONE).graph, nullptr);
        check(model, 5, Twist::LORA, {0, 3, LONE});
    });
    add("the output is allocated over the input", [] {
        const Model model({}, on_gpu());
        const Graph graph = model.build(5, Twist::NONE);
        const ggml_backend_buffer_ptr buffer(
            ggml_backend_alloc_ctx_tensors(graph.context.get(), gpu));
        graph.block_output->data = graph.block_input->data;
        graph.set_inputs(model.shape.experts);
        standin.layers = standin.lone = 0;
        ggml_backend_graph_compute(gpu, graph.graph);
        assert_int_equal(standin.lone, 3);
        assert_near(graph.results(), run(Model({}, on_cpu(true)), 5, Twist::NONE, false), LONE);
    });
    add("ggml may not read what is packed", [] {
        const Model model({}, on_gpu());
        const Graph graph = model.build(5, Twist::NONE);
        ggml_context *c = graph.context.get();
        ggml_tensor *copy = ggml_cast(c, model.down, GGML_TYPE_F32),
                    *exact = ggml_mul_mat_id(c, model.up, graph.block_input, graph.ids);
        ggml_prec_set_src(exact, GGML_PREC_F32, 1);
        assert_false(ggml_moejit::refuses(copy) || ggml_moejit::refuses(exact));
        run(model, 1, Twist::NONE, true);
        assert_true(ggml_moejit::refuses(copy) && ggml_moejit::refuses(exact));
    });
    add("the loader gives moejit only quantized experts", [] {
        const ggml_context_ptr c = make_context();
        const ggml_backend_buffer_ptr empty(ggml_backend_buft_alloc_buffer(on_gpu().experts, 0));
        const auto takes = [&](ggml_type type, int experts, bool is_routed) {
            ggml_tensor *weights = ggml_new_tensor_3d(c.get(), type, 64, 32, experts),
                        *x = ggml_new_tensor_3d(c.get(), GGML_TYPE_F32, 64, 1, 4),
                        *ids = ggml_new_tensor_2d(c.get(), GGML_TYPE_I32, 1, 4);
            weights->buffer = empty.get();
            return !ggml_moejit::refuses(is_routed ? ggml_mul_mat_id(c.get(), weights, x, ids)
                                                   : ggml_mul_mat(c.get(), weights, x));
        };
        assert_true(takes(GGML_TYPE_Q4_0, 4, true));
        assert_false(takes(GGML_TYPE_Q4_0, 4, false) || takes(GGML_TYPE_Q4_0, 1, true) ||
                     takes(GGML_TYPE_F16, 4, true) || takes(GGML_TYPE_Q8_1, 4, true));
    });
}

/* Four slots share `input_rows` rows, and the weights are `n` of each expert's 19 rows. */
std::vector<float> multiply(ggml_type type, const Placement &placement, int input_rows, int first,
                            int n)
{
    const ggml_context_ptr own = make_context(), others = make_context();
    ggml_context *c = others.get();
    ggml_tensor *all = ggml_new_tensor_3d(own.get(), placement.dequantized ? GGML_TYPE_F32 : type,
                                          96, 19, 3),
                *x = ggml_new_tensor_3d(c, GGML_TYPE_F32, 96, input_rows, 5),
                *ids = ggml_new_tensor_2d(c, GGML_TYPE_I32, 4, 5);
    const ggml_backend_buffer_ptr weights(
        ggml_backend_alloc_ctx_tensors_from_buft(own.get(), placement.experts));
    ggml_tensor *y = ggml_mul_mat_id(
        c,
        n == 19 ? all : ggml_view_3d(c, all, 96, n, 3, all->nb[1], all->nb[2], first * all->nb[1]),
        x, ids);
    const ggml_backend_buffer_ptr rest(
        ggml_backend_alloc_ctx_tensors_from_buft(c, placement.others));
    fill_as(all, type, 1);
    fill_as(x, GGML_TYPE_F32, 2);
    fill_ids(ids, 3, true, 3);
    ggml_cgraph *graph = ggml_new_graph(c);
    ggml_build_forward_expand(graph, y);
    ggml_backend_graph_compute(placement.dequantized ? cpu : gpu, graph);
    return floats_of(y);
}

void add_lone(ggml_type type, int input_rows, int first = 0, int n = 19)
{
    add(ggml_type_name(type) + (", input rows " + std::to_string(input_rows)) + ", n " +
            std::to_string(n),
        [=] {
            standin.lone = 0;
            const std::vector<float> got = multiply(type, on_gpu(), input_rows, first, n);
            assert_int_equal(standin.lone, 1);
            assert_near(got, multiply(type, on_cpu(true), input_rows, first, n), LONE);
        });
}

void add_group(const std::string &group)
{
    if (group == "graphs") {
        add_blocks();
        add_types();
        add_situations();
    } else if (group == "lone") {
        for (const int input_rows : {1, 2, 4})
            add_lone(GGML_TYPE_Q4_0, input_rows);
        add_lone(GGML_TYPE_Q8_0, 1, 3, 7);
        for (const ggml_type type :
             {GGML_TYPE_F32, GGML_TYPE_F16, GGML_TYPE_BF16, GGML_TYPE_F8_E4M3})
            add_lone(type, 4);
    } else if (group == "declined") {
        add(group, [] { check(Model({}, on_gpu()), 5, Twist::NONE, UNTOUCHED); });
    } else if (group == "served") {
        add(group, [] {
            const Model model({}, on_gpu());
            for (const int tokens : {1, 5})
                check(model, tokens, Twist::NONE, {1, 0, KERNELS});
            check(model, 5, Twist::LORA, {0, 3, KERNELS});
        });
    }
}

} // namespace

int main(int argc, char **argv)
{
    const ggml_backend_ptr standing_in(
        gpu = ggml_backend_dev_init(ggml_backend_reg_dev_get(ggml_backend_init(), 0), nullptr)),
        own(cpu = ggml_backend_cpu_init());
    ggml_backend_cpu_set_n_threads(cpu, 1);
    add_group(argv[argc - 1]);
    std::vector<CMUnitTest> table;
    for (auto &[name, body] : tests)
        table.push_back({name.c_str(), [](void **state) { (*(std::function<void()> *)*state)(); },
                         nullptr, nullptr, &body});
    return table.empty() ||
           _cmocka_run_group_tests("llama.cpp", table.data(), table.size(), nullptr, nullptr);
}
