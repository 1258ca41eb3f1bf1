// A C++ host on the CUDA runtime, which needs no nvcc. It runs bf16 experts where they lie, as
// PyTorch holds them, from a CUDA graph, and checks the layer against the reference.
//
//     cuda="-I$CUDA_HOME/include -L$CUDA_HOME/lib64 -lcudart"
//     c++ runtime_host.cpp $(pkg-config --cflags --libs moejit) $cuda
#include <cuda_runtime_api.h>
#include <moejit/moejit.h>

#include <cmath>
#include <cstdio>
#include <memory>
#include <random>
#include <stdexcept>
#include <vector>

namespace
{

constexpr uint32_t experts = 4, top_k = 2, tokens = 3, hidden = 128, width = 64;

void check(cudaError_t error)
{
    if (error != cudaSuccess)
        throw std::runtime_error(cudaGetErrorString(error));
}

void check(moejit_status status)
{
    if (status != MOEJIT_OK)
        throw std::runtime_error(moejit_last_error());
}

// Calls `make`, and wraps the handle that it returns so that `destroy` runs at the scope's end.
template <class T, class Result, class Make> auto own(Result (*destroy)(T *), Make make)
{
    T *made = nullptr;
    check(make(&made));
    return std::unique_ptr<T, Result (*)(T *)>(made, destroy);
}

auto allocate(size_t bytes)
{
    return own(cudaFree, [=](void **memory) { return cudaMalloc(memory, bytes); });
}

// Random bf16 numbers, on the host and on the device.
struct Tensor {
    std::vector<uint16_t> host;
    decltype(allocate(0)) device;

    Tensor(size_t count, float deviation) : host(count), device(allocate(2 * count))
    {
        static std::mt19937 generator;
        for (uint16_t &number : host) {
            const float drawn = std::normal_distribution<float>(0, deviation)(generator);
            check(moejit_convert(&number, MOEJIT_TYPE_BF16, &drawn, MOEJIT_TYPE_F32, 1));
        }
        check(cudaMemcpy(device.get(), host.data(), 2 * count, cudaMemcpyHostToDevice));
    }
};

moejit_layer_desc describe_layer()
{
    moejit_layer_desc desc{sizeof desc, experts, top_k};
    desc.router = {MOEJIT_SCORING_SOFTMAX, MOEJIT_TYPE_BF16};
    desc.routed.up.weights = {{MOEJIT_TYPE_BF16}, MOEJIT_LAYOUT_ROW_MAJOR, 2 * width, hidden};
    desc.routed.down.weights = {{MOEJIT_TYPE_BF16}, MOEJIT_LAYOUT_ROW_MAJOR, hidden, width};
    return desc;
}

void run_as_graph(const moejit_layer_desc &desc, moejit_layer_args args)
{
    const auto context =
        own(moejit_context_destroy, [](auto made) { return moejit_context_create(nullptr, made); });
    const auto plan = own(moejit_plan_destroy,
                          [&](auto made) { return moejit_layer_plan(context.get(), &desc, made); });
    const auto stream = own(cudaStreamDestroy, cudaStreamCreate);
    args.workspace_bytes = moejit_plan_workspace_bytes(plan.get(), tokens);
    const auto workspace = allocate(args.workspace_bytes);
    args.workspace = workspace.get();
    args.stream = stream.get();

    // A capture can't tune, so warm the plan first.
    check(moejit_plan_warm(plan.get(), tokens, stream.get()));
    check(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeGlobal));
    check(moejit_layer(plan.get(), &args));
    const auto graph =
        own(cudaGraphDestroy, [&](auto made) { return cudaStreamEndCapture(stream.get(), made); });
    const auto runnable = own(cudaGraphExecDestroy, [&](auto made) {
        return cudaGraphInstantiate(made, graph.get(), 0);
    });

    check(cudaGraphLaunch(runnable.get(), stream.get()));
    check(cudaStreamSynchronize(stream.get()));
}

double relative_error(const std::vector<uint16_t> &got, const std::vector<uint16_t> &expected)
{
    double error = 0, norm = 0;
    for (size_t i = 0; i < got.size(); i++) {
        const uint16_t pair[] = {got[i], expected[i]};
        float wide[2];
        check(moejit_convert(wide, MOEJIT_TYPE_F32, pair, MOEJIT_TYPE_BF16, 2));
        error = std::hypot(error, wide[0] - wide[1]);
        norm = std::hypot(norm, wide[1]);
    }
    return error / norm;
}

} // namespace

int main()
try {
    Tensor up(experts * 2 * width * hidden, 0.1f), down(experts * hidden * width, 0.1f);
    Tensor input(tokens * hidden, 1), logits(tokens * experts, 1), output(tokens * hidden, 1);
    const auto arguments = [&](auto address) {
        moejit_layer_args args{sizeof args, tokens, address(input)};
        args.output = address(output);
        args.logits = address(logits);
        args.routed.up.weights = address(up);
        args.routed.down.weights = address(down);
        return args;
    };
    const moejit_layer_desc desc = describe_layer();
    run_as_graph(desc, arguments([](Tensor &t) { return t.device.get(); }));
    std::vector<uint16_t> got(output.host.size());
    check(cudaMemcpy(got.data(), output.device.get(), 2 * got.size(), cudaMemcpyDeviceToHost));

    const moejit_layer_args on_host = arguments([](Tensor &t) { return t.host.data(); });
    check(moejit_reference_layer(&desc, &on_host));
    const double error = relative_error(got, output.host);
    std::printf("relative error %.1e\n", error);
    return error < 1.5e-2 ? 0 : 1;
} catch (const std::exception &failure) {
    std::fprintf(stderr, "%s\n", failure.what());
    return 1;
}
