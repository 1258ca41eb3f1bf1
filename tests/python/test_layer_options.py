"""The router's and the layer's options, against their formulas in plain PyTorch."""

import json
import math

import pytest
import torch
import torch.nn.functional as F

import moejit
from moejit import Activation, Function, Gating, Origin, Router, RouterFlag, Scoring, structs
from moejit.torch import MLP, Latent, Layer, Linear, Source, pack
from moejit.torch._runtime import run

from common import DEVICE, GEMM_BOUNDS, LAYER_BOUNDS, compile_whole, error, random, routing, vector

EXPERTS, TOP_K, HIDDEN, LATENT, WIDTH, SHARED_WIDTH, TOKENS = 4, 2, 96, 40, 32, 48, 6
F32, BF16 = torch.float32, torch.bfloat16
BY_BEST, ON_LOGITS = RouterFlag.GROUPS_BY_BEST, RouterFlag.CORRECT_LOGITS

SCORES = {
    Scoring.SOFTMAX: lambda logits: logits.softmax(-1),
    Scoring.SIGMOID: torch.sigmoid,
    Scoring.SQRT_SOFTPLUS: lambda logits: F.softplus(logits).sqrt(),
}


def route(router, top_k, logits, correction=None):
    tokens, experts = logits.shape
    ids = torch.empty(tokens, top_k, dtype=torch.int32, device=DEVICE)
    weights = torch.empty(tokens, top_k, device=DEVICE)
    args = structs.RouteArgs(
        tokens=tokens,
        logits=logits.data_ptr(),
        correction=None if correction is None else correction.data_ptr(),
        ids=ids.data_ptr(),
        weights=weights.data_ptr(),
    )
    run(structs.RouteDesc(experts=experts, top_k=top_k, router=router), args, logits.device)
    return ids.long(), weights.double()


CHOICES = {
    "plain": {},
    "corrected": {"correction": 1},
    "corrected, normalized": {"correction": 1, "normalize": 1},
    "corrected logits": {"correction": 1, "flags": ON_LOGITS},
    "corrected groups": {"correction": 1, "groups": 8, "top_groups": 3, "normalize": 1},
    "groups by their best": {"groups": 8, "top_groups": 3, "flags": BY_BEST},
}


@pytest.mark.parametrize("choice", CHOICES)
@pytest.mark.parametrize("scoring", SCORES)
def test_router(scoring, choice):
    router = Router(scoring=scoring, factor=2.5, **CHOICES[choice])
    logits = random(16, 40, dtype=F32, scale=2)
    correction = random(40, dtype=F32, scale=0.2) if router.correction else None
    scores = SCORES[scoring](logits.double())
    keys = logits.double() if router.flags & ON_LOGITS else scores
    keys = keys if correction is None else keys + correction
    if router.groups:
        groups = keys.view(16, router.groups, -1)
        ratings = groups.topk(1 if router.flags & BY_BEST else 2).values.sum(-1, keepdim=True)
        least = ratings.topk(router.top_groups, 1).values[:, -1:]
        keys = groups.masked_fill(ratings < least, -math.inf).flatten(1)
    wanted_ids = keys.topk(4).indices
    wanted = scores.gather(1, wanted_ids)
    wanted = 2.5 * wanted / (wanted.sum(1, keepdim=True) if router.normalize else 1)
    ids, weights = route(router, 4, logits, correction)
    assert torch.equal(ids, wanted_ids)
    torch.testing.assert_close(weights, wanted, rtol=1e-5, atol=0)


def test_the_root_of_softplus_at_its_extremes():
    logits = torch.tensor([[1e30, 100, 0, -19, -21, -160]], device=DEVICE)
    wanted = [1e15, 10, math.log(2) ** 0.5, math.exp(-9.5), math.exp(-10.5), math.exp(-80)]
    _, weights = route(Router(scoring=Scoring.SQRT_SOFTPLUS), 6, logits)
    assert weights[0].tolist() == pytest.approx(wanted, rel=1e-5, abs=0)


@pytest.mark.parametrize(
    ("normalize", "correction", "wanted_ids", "wanted"),
    [
        (0, [3, 0, 0, 0], [0, 2], [0, 1]),
        (1, [3, 0, 0, 0], [0, 2], [0, 1]),
        (1, [3, 2, 0, 0], [0, 1], [1 / (1 + math.e), math.e / (1 + math.e)]),
    ],
)
def test_a_corrected_softmax_may_put_tiny_scores_first(normalize, correction, wanted_ids, wanted):
    router = Router(scoring=Scoring.SOFTMAX, correction=1, normalize=normalize)
    logits = torch.tensor([[-1000.0, -999, 1000, 0]], device=DEVICE)
    ids, weights = route(router, 2, logits, torch.tensor(correction, dtype=F32, device=DEVICE))
    assert ids[0].tolist() == wanted_ids
    assert weights[0].tolist() == pytest.approx(wanted)


def matrix(experts, n, k, dtype=F32):
    return random(experts, n, k, dtype=dtype, scale=k**-0.5)


def make_mlp(experts, size, width, dtype=F32, gated=True):
    up, down = (
        matrix(experts, width * (1 + gated), size, dtype),
        matrix(experts, size, width, dtype),
    )
    return MLP(up, down, gating=None if gated else Gating.NONE)


def linear(module, x):
    """Every expert's result, in float64."""
    bias = 0 if module.bias is None else module.bias.double()[:, None]
    return x.double() @ module.weight.double().mT + bias


def experts(mlp, x, formula):
    up = linear(mlp.up, x)
    return linear(mlp.down, formula(up) if mlp.gating == Gating.NONE else formula(*up.chunk(2, -1)))


def weighted_sum(terms, ids, weights):
    return (terms[ids, torch.arange(len(ids), device=DEVICE)[:, None]] * weights[..., None]).sum(1)


def silu_then_clamp(limit):
    return lambda gate, up: F.silu(gate).clamp(max=limit) * up.clamp(-limit, limit)


def clamp_then_silu(limit):
    return lambda gate, up: F.silu(gate.clamp(max=limit)) * up.clamp(-limit, limit)


def swiglu(gate, up):
    return F.silu(gate) * up


def relu_squared(x):
    return x.relu().square()


def situ(gate, up):
    return 4 * (gate / 4).tanh() * gate.sigmoid() * 25 * (up / 25).tanh()


THEN_CLAMP, SOFTCAPPED = Function.SILU_THEN_CLAMP, Function.SOFTCAPPED_SWIGLU

# The activation's fields, shared_limit, the routed experts' formula, and the shared one's if other.
ACTIVATIONS = {
    "silu, then clamp": ({"function": THEN_CLAMP, "limit": 1.5}, 0, silu_then_clamp(1.5), None),
    "a shared limit": (
        {"function": Function.CLAMPED_SWIGLU, "limit": 1.5},
        4,
        clamp_then_silu(1.5),
        clamp_then_silu(4),
    ),
    "only a shared limit": ({"function": THEN_CLAMP}, 2, swiglu, silu_then_clamp(2)),
    "no shared limit": ({"function": THEN_CLAMP, "limit": 2}, math.inf, silu_then_clamp(2), swiglu),
    "two soft caps": ({"function": SOFTCAPPED, "alpha": 4, "beta": 25}, 0, situ, None),
    "a soft cap on the gate": (
        {"function": SOFTCAPPED, "alpha": 2},
        0,
        lambda gate, up: 2 * (gate / 2).tanh() * gate.sigmoid() * up,
        None,
    ),
    "a soft cap on up": (
        {"function": SOFTCAPPED, "beta": 2},
        0,
        lambda gate, up: F.silu(gate) * 2 * (up / 2).tanh(),
        None,
    ),
    "no gate": ({"function": Function.RELU_SQUARED}, 0, relu_squared, None),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_with_a_shared_expert_of_its_own_width(name):
    fields, shared_limit, formula, shared_formula = ACTIVATIONS[name]
    gated = formula is not relu_squared
    routed = make_mlp(EXPERTS, HIDDEN, WIDTH, gated=gated)
    shared = make_mlp(1, HIDDEN, SHARED_WIDTH, gated=gated)
    layer = Layer(routed, shared, activation=Activation(**fields), shared_limit=shared_limit)
    x, chosen = random(TOKENS, HIDDEN, dtype=F32, scale=4), routing(TOKENS, EXPERTS, TOP_K)
    wanted = weighted_sum(experts(routed, x, formula), *chosen)
    wanted += experts(shared, x, shared_formula or formula)[0]
    assert error(layer(x, *chosen), wanted) <= LAYER_BOUNDS[F32]


@pytest.mark.parametrize("dtype", [BF16, F32])
def test_a_large_soft_cap_keeps_small_numbers_accurate(dtype):
    routed = make_mlp(EXPERTS, HIDDEN, WIDTH, dtype)
    layer = Layer(routed, activation=Activation(function=SOFTCAPPED, alpha=4, beta=25))
    x, chosen = random(TOKENS, HIDDEN, dtype=dtype, scale=1e-4), routing(TOKENS, EXPERTS, TOP_K)
    wanted = weighted_sum(experts(routed, x, situ), *chosen)
    assert error(layer(x, *chosen), wanted) <= LAYER_BOUNDS[dtype]


def make_latent(dtype=F32, norm=True):
    linears = (
        Linear(matrix(1, n, k, dtype), random(1, n, dtype=dtype, scale=0.3))
        for n, k in ((LATENT, HIDDEN), (HIDDEN, LATENT))
    )
    return Latent(*linears, *((random(LATENT, dtype=F32), 0.05) if norm else ()))


@pytest.mark.parametrize(
    ("dtype", "norm", "has_shared", "top_k"),
    [(F32, True, True, 2), (F32, False, False, 1), (BF16, True, False, 2), (BF16, False, True, 2)],
)
def test_a_latent_size(dtype, norm, has_shared, top_k):
    latent, routed = make_latent(dtype, norm), make_mlp(EXPERTS, LATENT, WIDTH, dtype)
    shared = make_mlp(1, HIDDEN, SHARED_WIDTH, dtype) if has_shared else None
    x, chosen = random(TOKENS, HIDDEN, dtype=dtype), routing(TOKENS, EXPERTS, top_k)
    total = weighted_sum(experts(routed, linear(latent.input, x)[0], swiglu), *chosen)
    if norm:
        total = F.rms_norm(total, [LATENT], latent.norm_weight.double(), 0.05)
    wanted = linear(latent.output, total)[0] + (experts(shared, x, swiglu)[0] if shared else 0)
    layer = Layer(routed, shared, latent=latent)
    assert error(layer(x, *chosen), wanted) <= LAYER_BOUNDS[dtype]
    if norm and has_shared:
        assert torch.equal(compile_whole(layer)(x, *chosen), layer(x, *chosen))


def test_casts_keep_the_correction_and_the_norm_weight():
    latent, correction = make_latent(), random(EXPERTS, dtype=F32)
    norm_weight, router = latent.norm_weight, Router(scoring=Scoring.SIGMOID)
    routed = make_mlp(EXPERTS, LATENT, WIDTH)
    layer = Layer(routed, router=router, top_k=TOP_K, correction=correction, latent=latent)
    state = layer.half().to(BF16).state_dict()
    assert state["latent.input.weight"].dtype == state["routed.up.weight"].dtype == BF16
    assert torch.equal(state["correction"], correction)
    assert torch.equal(state["latent.norm_weight"], norm_weight)


def test_a_layer_without_a_latent_size_stores_no_more_keys():
    state = Layer(make_mlp(EXPERTS, HIDDEN, WIDTH)).state_dict()
    linears, parts = ("routed.up", "routed.down"), ("weight", "_extra_state")
    assert list(state) == [f"{linear}.{part}" for linear in linears for part in parts]


def test_refuses_half_a_norm_and_sizes_that_differ():
    latent, chosen = make_latent(), routing(TOKENS, EXPERTS, TOP_K)
    with pytest.raises(ValueError, match="both a norm_weight and a norm_epsilon"):
        Latent(latent.input, latent.output, latent.norm_weight)
    layer = Layer(make_mlp(EXPERTS, HIDDEN, WIDTH), latent=make_latent(norm=False))
    with pytest.raises(moejit.Error, match=r"latent.in: its weights are 40 by 96.*be 96 by 96"):
        layer(random(TOKENS, HIDDEN, dtype=F32), *chosen)


def dequantize(source):
    packed = pack(source).cpu()
    desc = structs.Linear.from_dict(json.loads(packed.settings)).weights
    codes, weights = packed.weight, torch.empty(desc.n, desc.k)
    with pytest.raises(moejit.Error, match="packed_bytes"):
        moejit.lib.moejit_dequantize(desc, codes.data_ptr(), 16, weights.data_ptr())
    moejit.lib.moejit_dequantize(desc, codes.data_ptr(), codes.numel(), weights.data_ptr())
    return weights.to(DEVICE)


def test_dequantize_undoes_act_order():
    t, about = vector("gptq4_v1_actorder")
    tensors = [t[key][None] for key in ("qweight", "scales", "qzeros", "g_idx")]
    source = Source(Origin.GPTQ_V1, int(about["n"]), int(about["k"]), *tensors, bits=4, group=64)
    assert error(t["x"].double() @ dequantize(source).double().T, t["y"]) <= GEMM_BOUNDS[F32]


def test_dequantize_takes_one_row():
    codes, scales = random(1, 1, 256, dtype=torch.float8_e4m3fn), random(1, 1, 2, dtype=F32)
    wanted = codes[0].float() * scales[0].repeat_interleave(128, 1)
    assert torch.equal(dequantize(Source(Origin.FP8, 1, 256, codes, scales, group=128)), wanted)
