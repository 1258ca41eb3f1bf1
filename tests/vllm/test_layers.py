"""Layers with each of vLLM's options, and those that moejit must leave to vLLM."""

import pytest
import torch
from torch.nn import functional
from vllm.compilation.counter import compilation_counter
from vllm.compilation.decorators import support_torch_compile
from vllm.model_executor.layers.fused_moe import FusedMoEFactory, RoutedExperts

from engine import BOUNDS, configure, error, moejit_calls, rank_of, serve
from folders import EXPERTS, HIDDEN, TOP_K, WIDTH, random, routed_input


def make_layer(**options):
    options = {"intermediate_size": WIDTH, "params_dtype": torch.bfloat16} | options
    if options.get("activation", "").endswith("no_mul"):
        options["ckpt_names"] = "up_proj", "down_proj", None
    return FusedMoEFactory(EXPERTS, TOP_K, HIDDEN, prefix="experts", **options).routed_experts


def gated(function):
    return lambda both: function(*both.chunk(2, -1))


def tanh_gelu(x):
    return functional.gelu(x, approximate="tanh")


# The options of a layer, and what vLLM's own kernels then do with the rows that w13 gives.
ACTIVATIONS = [
    ({"activation": "gelu"}, gated(lambda g, u: functional.gelu(g) * u)),
    ({"activation": "gelu_tanh"}, gated(lambda g, u: tanh_gelu(g) * u)),
    ({"activation": "silu_no_mul"}, functional.silu),
    ({"activation": "gelu_no_mul"}, functional.gelu),
    ({"activation": "gelu_tanh_no_mul"}, tanh_gelu),
    ({"activation": "relu2_no_mul"}, lambda x: x.relu() ** 2),
    (
        {"activation": "silu", "swiglu_limit": 2.0},
        gated(lambda g, u: functional.silu(g.clamp(max=2)) * u.clamp(-2, 2)),
    ),
    (
        {"activation": "swiglustep"},
        gated(lambda g, u: functional.silu(g).clamp(max=7) * u.clamp(-7, 7)),
    ),
    (
        {"activation": "swiglustep", "swiglu_limit": 0.5},
        gated(lambda g, u: functional.silu(g).clamp(max=0.5) * u.clamp(-0.5, 0.5)),
    ),
    (
        {"activation": "swigluoai_uninterleave", "swiglu_limit": 3.0}
        | {"swiglu_alpha": 1.5, "swiglu_beta": 0.5},
        gated(lambda g, u: functional.silu(1.5 * g.clamp(max=3)) / 1.5 * (u.clamp(-3, 3) + 0.5)),
    ),
    (
        {"activation": "situ", "activation_situ_beta": 4.0},
        gated(lambda g, u: 4 * (g / 4).tanh() * g.sigmoid() * u),
    ),
    (
        {"activation": "situ", "activation_situ_beta": 4.0, "activation_situ_linear_beta": 2.0},
        gated(lambda g, u: 4 * (g / 4).tanh() * g.sigmoid() * 2 * (u / 2).tanh()),
    ),
    ({"apply_router_weight_on_input": True}, gated(lambda g, u: functional.silu(g) * u)),
    ({"has_bias": True}, gated(lambda g, u: functional.silu(g) * u)),
]


@pytest.mark.parametrize(("options", "activation"), ACTIVATIONS)
def test_options(options, activation, folder):
    with rank_of(configure(folder.path)):
        layer = make_layer(**options)
        own = {"w13_bias": [0] * EXPERTS, "w2_bias": [0] * EXPERTS}
        for key, parameter in layer.named_parameters():
            size = 4 * parameter.shape[-1] ** -0.5 if parameter.dim() == 3 else 4
            own[key] = parameter.data.normal_(std=size).double()
        layer.quant_method.process_weights_after_loading(layer)

    x, ids, weights = routed_input(9)
    expected = torch.zeros(x.shape, dtype=torch.float64)
    for expert in range(EXPERTS):
        chosen, weight = (ids == expert).any(-1, True), (weights * (ids == expert)).sum(-1, True)
        before, after = (weight, chosen) if layer.apply_router_weight_on_input else (1, weight)
        rows = activation(
            x.double() * before @ own["w13_weight"][expert].T + own["w13_bias"][expert]
        )
        expected += after * (rows @ own["w2_weight"][expert].T + own["w2_bias"][expert])
    with moejit_calls() as calls:
        assert error(layer.forward_modular(x, weights, ids), expected) < BOUNDS[x.dtype]
    assert len(calls) == 1


def assert_left_to_vllm(layer, log, reason):
    assert type(layer.quant_method).__module__.startswith("vllm.")
    (line,) = log.getvalue().splitlines()
    assert line.startswith("moejit leaves experts to vLLM: ") and reason in line


class OtherRoutedExperts(RoutedExperts):
    pass


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"activation": "gelu", "swiglu_limit": 3.0}, "the activation gelu (limit 3.0"),
        ({"swiglu_limit": 3.0, "swiglu_alpha": 2.0}, "alpha 2.0"),
        ({"activation": "swigluoai", "swiglu_limit": 3.0}, "the activation swigluoai"),
        ({"routed_experts_cls": OtherRoutedExperts}, "OtherRoutedExperts runs its experts"),
    ],
)
def test_layers_that_are_left_to_vllm(options, reason, folder, log):
    with rank_of(configure(folder.path)):
        assert_left_to_vllm(make_layer(**options), log, reason)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"enable_lora": True}, "LoRA is enabled"),
        ({"dtype": "float32"}, "the activations are torch.float32"),
        ({"moe_backend": "triton"}, "--moe-backend asks for triton"),
        ({"cpu_offload_gb": 1}, "offloaded"),
        ({"offload_group_size": 2}, "offloaded"),
        ({"load_format": "sharded_state"}, "--load-format sharded_state"),
        ({"additional_config": {"decode_backend": "latency_specialized"}}, "--monokernel"),
        ({"quantization": "fp8_per_tensor"}, "the quantization method Fp8PerTensorOnline"),
    ],
)
@pytest.mark.parametrize("name", ["bf16"])
def test_settings_that_leave_layers_to_vllm(options, reason, folder, log):
    config = configure(folder.path, **options)
    with rank_of(config):
        assert_left_to_vllm(make_layer(quant_config=config.quant_config), log, reason)


@pytest.mark.parametrize(
    ("name", "options", "reason"),
    [
        ("mxfp4", {"intermediate_size": 48}, "width of 48 is no multiple of 32"),
        ("int4", {"activation": "swigluoai"}, "the order of gate and up"),
    ],
)
def test_formats_that_are_left_to_vllm(options, reason, folder, log):
    config = configure(folder.path)
    with rank_of(config):
        assert_left_to_vllm(make_layer(quant_config=config.quant_config, **options), log, reason)


@support_torch_compile
class Compiled(torch.nn.Module):
    def __init__(self, *, vllm_config, block, prefix=""):
        super().__init__()
        self.block = block

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.block(x)


@pytest.mark.parametrize("name", ["shared-expert", "gpt-oss-mxfp4"])
def test_under_the_torch_compile_of_vllm(folder):
    # Inductor would only add a long run of the C++ compiler, and CUDA graphs need a GPU.
    compilation = {"mode": 3, "backend": "eager", "cudagraph_mode": "NONE"}
    compilation["pass_config"] = {"fuse_norm_quant": False, "fuse_act_quant": False}
    config = configure(folder.path, enforce_eager=False, compilation_config=compilation)
    torch.compiler.reset()
    with serve(config) as server, moejit_calls() as calls:
        compiled = Compiled(vllm_config=config, block=server.block)
        with compilation_counter.expect(num_graphs_seen=1):
            for tokens in (9, 1, 5):
                x = random(tokens, HIDDEN)
                assert error(server(x, compiled), x + folder.block(x)) < BOUNDS[x.dtype]
    assert len(calls) == 3
