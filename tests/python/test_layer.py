"""Packing and the layer: the conformance vectors, torch.compile, streams and CUDA graphs."""

import copy
import json
import pickle

import pytest
import torch
from safetensors.torch import save_file

import moejit
from moejit import Activation, Checkpoint, Function, Origin, Recipe, Router, Scoring
from moejit.torch import MLP, Layer, Linear, Source, grouped_mm, load_block, load_experts, pack

from common import (
    DEVICE,
    GEMM_BOUNDS,
    LAYER_BOUNDS,
    ROOT,
    compile_whole,
    error,
    needs_gpu,
    needs_kernels,
    random,
    routing,
    swiglu_layer,
    vector,
)

EXPERTS, TOP_K, HIDDEN, WIDTH = 4, 2, 128, 64
BOUND, E4M3 = LAYER_BOUNDS[torch.bfloat16], torch.float8_e4m3fn

# A vector's origin, options, and tensors in the order of Source's.
ORIGINS = {
    "gptq4_v1_actorder": (Origin.GPTQ_V1, {"bits": 4, "group": 64}, "qweight scales qzeros g_idx"),
    "awq4_g32": (Origin.AWQ, {"bits": 4, "group": 32}, "qweight scales qzeros"),
    "gguf_q4_k": (Origin.GGUF, {"ggml_type": 12}, "weight"),
    "fp8_block128_ragged": (
        Origin.FP8,
        {"group": 128, "block_rows": 128},
        "weight weight_scale_inv",
    ),
    "nvfp4_ct": (
        Origin.NVFP4_COMPRESSED_TENSORS,
        {},
        "weight_packed weight_scale - - weight_global_scale",
    ),
}


@pytest.mark.parametrize("name", ORIGINS)
def test_packs_what_the_makers_store(name):
    (t, about), (origin, options, names) = vector(name), ORIGINS[name]
    tensors = [t[key][None] if key in t else None for key in names.split()]
    linear = pack(Source(origin, int(about["n"]), int(about["k"]), *tensors, **options))
    assert error(linear(t["x"][None].bfloat16())[0], t["y"]) <= GEMM_BOUNDS[torch.bfloat16]


def test_packed_experts_by_offsets():
    t, _ = vector("mxfp4_gptoss")
    source = Source(Origin.MXFP4, 80, 224, t["gate_up_proj_blocks"], t["gate_up_proj_scales"])
    linear, offs = pack(source, bias=t["gate_up_proj_bias"]), torch.tensor([2, 2, 5], device=DEVICE)
    wanted = (t["y"] + t["gate_up_proj_bias"][:, None])[[0, 0, 2, 2, 2], range(5)]
    got = compile_whole(linear)(t["x"].bfloat16(), offs)
    assert error(got, wanted) <= GEMM_BOUNDS[torch.bfloat16]
    assert "[3, 80, 224], mxfp4" in repr(linear)


def weights(dtype=torch.bfloat16):
    return (
        random(EXPERTS, 2 * WIDTH, HIDDEN, dtype=dtype, scale=HIDDEN**-0.5),
        random(EXPERTS, HIDDEN, WIDTH, dtype=dtype, scale=WIDTH**-0.5),
    )


def batch(tokens, dtype=torch.bfloat16):
    return random(tokens, HIDDEN, dtype=dtype), *routing(tokens, EXPERTS, TOP_K)


def unquantized(weight):
    return Source(Origin.UNQUANTIZED, *weight.shape[1:], weight)


STORAGES = {
    "in place": MLP,
    "transposed": lambda up, down: MLP(up.mT.contiguous().mT, down.mT.contiguous().mT),
    "separate gate": lambda up, down: MLP(up[:, WIDTH:], down, gate=up[:, :WIDTH]),
    "packed": lambda up, down: MLP(pack(unquantized(up), interleave=True), pack(unquantized(down))),
    "two parts": lambda up, down: MLP(pack(*map(unquantized, up.chunk(2, 1))), down),
}


@pytest.mark.parametrize(
    ("storage", "dtype"),
    [(name, torch.bfloat16) for name in STORAGES]
    + [("in place", torch.float16), ("in place", torch.float32)],
)
def test_layer(storage, dtype):
    matrices, (x, ids, scores) = weights(dtype), batch(6, dtype)
    layer = Layer(STORAGES[storage](*matrices))
    ids[0, 0], ids[1, 1] = -1, EXPERTS
    got = layer(x.view(2, 3, -1), ids.view(2, 3, -1), scores.view(2, 3, -1)).flatten(0, 1)
    assert error(got, swiglu_layer(x, ids, scores, *matrices)) <= LAYER_BOUNDS[dtype]
    assert layer(x[:0], ids[:0], scores[:0]).shape == (0, HIDDEN)


@pytest.mark.parametrize("packed", [False, True])
def test_fp8_weights_and_activations(packed):
    codes, given = [(matrix * 16).to(E4M3) for matrix in weights()], batch(6)
    scales = [(torch.rand(*matrix.shape[:2], 1, device=DEVICE) + 0.5) / 16 for matrix in codes]
    options = {"input_dtype": E4M3, "input_recipe": Recipe.ROW}
    linears = [
        pack(Source(Origin.FP8, *own.shape[1:], own, scale), interleave=own is codes[0], **options)
        if packed
        else Linear(own, recipe=Recipe.ROW, scales=scale, **options)
        for own, scale in zip(codes, scales, strict=True)
    ]
    decoded = [own.double() * scale for own, scale in zip(codes, scales, strict=True)]
    assert error(Layer(MLP(*linears))(*given), swiglu_layer(*given, *decoded)) <= 6e-2


@needs_kernels
def test_a_cuda_expression():
    matrices, given = weights(), batch(6)
    activation = Activation(function=Function.EXPRESSION, expression=b"gate * sigmoid(gate) * up")
    layer = Layer(MLP(*matrices), activation=activation)
    assert error(layer(*given), swiglu_layer(*given, *matrices)) <= BOUND


BLOCKS = {
    "moe_deepseek_v3": {
        "model_type": "deepseek_v3",
        "n_shared_experts": 1,
        "n_group": 3,
        "topk_group": 2,
        "routed_scaling_factor": 2.5,
    },
    "moe_gptoss_mxfp4": {"model_type": "gpt_oss", "quantization_config": {"quant_method": "mxfp4"}},
    "moe_llama4": {"model_type": "llama4_text"},
}


@pytest.mark.parametrize("name", BLOCKS)
def test_blocks_from_checkpoints(name, tmp_path):
    t, about = vector(name)
    sizes = {
        "hidden_size": "k",
        "moe_intermediate_size": "n",
        "num_local_experts": "experts",
        "num_experts_per_tok": "top_k",
    }
    config = {key: int(about[size]) for key, size in sizes.items()} | BLOCKS[name]
    (tmp_path / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 1}))
    save_file({f"model.layers.0.{key}": t[key] for key in t}, tmp_path / "model.safetensors")
    with Checkpoint(tmp_path) as checkpoint:
        block = load_block(checkpoint, 0, DEVICE)
    assert error(block(t["x"].bfloat16()), t["y"]) <= BOUND


def test_runs_of_experts_add_up():
    given = x, ids, scores = batch(6)
    with Checkpoint(ROOT / "tools" / "demo") as checkpoint:
        whole, low, high = (
            load_experts(checkpoint, 0, DEVICE, r) for r in (None, range(2), range(2, 4))
        )
        with pytest.raises(ValueError, match="a run of the layer's 4"):
            load_experts(checkpoint, 0, DEVICE, range(3, 5))
    assert error(low(*given) + high(x, ids - 2, scores), whole(*given)) <= BOUND


def test_is_an_ordinary_module():
    layer, given = Layer(STORAGES["packed"](*weights())), batch(6)
    other = Layer(STORAGES["packed"](*weights()))
    other.load_state_dict(layer.state_dict())
    for twin in (other, copy.deepcopy(layer).cpu().to(DEVICE), pickle.loads(pickle.dumps(layer))):
        assert torch.equal(twin(*given), layer(*given))


def test_compiles_once_for_all_token_counts():
    with Checkpoint(ROOT / "tools" / "demo") as checkpoint:
        block = load_block(checkpoint, 0, DEVICE)
    compiled = compile_whole(block)
    for tokens in (5, 7, 33):
        x = random(tokens, HIDDEN)
        with torch.compiler.set_stance("default" if tokens == 5 else "fail_on_recompile"):
            assert error(compiled(x), block(x)) <= BOUND


@pytest.mark.parametrize("wrap", [lambda layer: layer, compile_whole], ids=["eager", "compiled"])
def test_refuses_a_backward(wrap):
    x, ids, scores = batch(6)
    got = wrap(Layer(MLP(*weights())))(x.requires_grad_(), ids, scores)
    with pytest.raises(NotImplementedError, match="Layer has no backward"):
        got.sum().backward()


@needs_gpu
@pytest.mark.parametrize("warmed", [True, False])
def test_cuda_graphs(warmed):
    matrices, static = weights(), batch(6 if warmed else 19)
    layer, offs = Layer(MLP(*matrices)), torch.tensor([1, 1, 4, len(static[0])], device=DEVICE)

    def step():
        return layer(*static), grouped_mm(static[0], matrices[0].mT, offs=offs)

    if warmed:
        step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = step()
    for old, new in zip(static, batch(len(static[0])), strict=True):
        old.copy_(new)
    graph.replay()
    assert error(captured[0], swiglu_layer(*static, *matrices)) <= BOUND
    assert error(captured[1], step()[1]) <= GEMM_BOUNDS[torch.bfloat16]


@needs_gpu
def test_inductor_captures_it():
    matrices = weights()
    compiled = torch.compile(Layer(MLP(*matrices)), fullgraph=True, mode="reduce-overhead")
    for _ in range(4):  # warming up, recording, then replays
        given = batch(6)
        assert error(compiled(*given), swiglu_layer(*given, *matrices)) <= BOUND
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]


@needs_gpu
def test_runs_on_the_current_stream():
    layer, (x, ids, scores) = Layer(MLP(*weights())), batch(6)
    wanted, late = layer(x, ids, scores), torch.zeros_like(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)  # work on another stream would see the zeros
        got = layer(late.copy_(x), ids, scores)
    torch.cuda.synchronize()
    assert torch.equal(got, wanted)


@needs_gpu
def test_the_tuner_borrows_from_pytorch(monkeypatch, tmp_path):
    monkeypatch.setenv("MOEJIT_MODE", "tune")
    monkeypatch.setenv("MOEJIT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(moejit.torch._runtime, "_gpus", {})
    linear, x = pack(unquantized(random(8, 1024, 1024))), random(8, 1, 1024)
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    linear(x)
    assert moejit.torch.context().info()["buckets_tuned"] == 1
    assert torch.cuda.max_memory_allocated() >= before + linear.weight.numel()
    assert torch.cuda.memory_allocated() == before


@needs_gpu
def test_refuses_tensors_on_two_devices():
    with pytest.raises(ValueError, match="routed.up.weight is on cpu, but the input is on cuda"):
        Layer(MLP(*weights())).cpu()(*batch(6))


SOFTMAX = Router(scoring=Scoring.SOFTMAX)
REFUSALS = {
    "the input has the shape": lambda up, down, x, *r: Layer(MLP(up, down))(x[:, 1:], *r),
    "ids has the shape": lambda up, down, x, *r: Layer(MLP(up, down))(x[1:], *r),
    "id_type": lambda up, down, x, ids, w: Layer(MLP(up, down))(x, ids.float(), w),
    r"routed.down.weight is \[3": lambda up, down, *given: Layer(MLP(up, down[1:]))(*given),
    "must be 128 by 128": lambda up, down, *given: Layer(MLP(up[:, 2:], down))(*given),
    "it has no router": lambda up, down, x, ids, w: Layer(MLP(up, down))(x, logits=w),
    "logits alone": lambda up, down, *given: Layer(MLP(up, down), router=SOFTMAX, top_k=2)(*given),
    "needs top_k": lambda up, down, *_: Layer(MLP(up, down), router=SOFTMAX),
    "no option capacity": lambda up, down, *_: Layer(MLP(up, down), capacity=True),
    "interleaved": lambda up, down, *given: Layer(MLP(pack(unquantized(up)), down))(*given),
    "codes": lambda up, *_: pack(Source(Origin.UNQUANTIZED, 2 * WIDTH, 2 * HIDDEN, up)),
    r"scales is \[3": lambda up, *_: pack(Source(Origin.FP8, *up.shape[1:], up.to(E4M3), up[1:])),
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_refusals(reason):
    with pytest.raises((ValueError, TypeError, moejit.Error), match=reason):
        REFUSALS[reason](*weights(), *batch(6))
