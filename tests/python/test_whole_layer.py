"""A layer that starts from hidden states, holds a share of the experts, or mixes formats."""

import pytest
import torch

import moejit
from moejit import Origin, Router, Scoring
from moejit.torch import MLP, Layer, Linear, Source, pack

from common import DEVICE, LAYER_BOUNDS, compile_whole, error, random, routing, swiglu_layer

EXPERTS, TOP_K, HIDDEN, WIDTH, TOKENS = 4, 2, 64, 32, 6
BOUND = LAYER_BOUNDS[torch.bfloat16]
SOFTMAX = {"router": Router(scoring=Scoring.SOFTMAX), "top_k": TOP_K}


def matrices(experts=EXPERTS):
    return random(experts, 2 * WIDTH, HIDDEN, scale=1 / 8), random(experts, HIDDEN, WIDTH)


def test_starts_from_hidden_states():
    routed, shared, x = matrices(), matrices(1), random(TOKENS, HIDDEN)
    weight, bias = random(1, EXPERTS + 1, HIDDEN, scale=1 / 8), random(1, EXPERTS + 1)
    router = Linear(weight, bias)
    layer = Layer(MLP(*routed), MLP(*shared), router_linear=router, shared_gate=True, **SOFTMAX)
    logits = x.double() @ weight[0].double().T + bias
    scores, ids = logits[:, :-1].softmax(1).topk(TOP_K)
    expected = swiglu_layer(x, ids, scores, *routed)
    expected += swiglu_layer(x, 0 * ids[:, :1], logits[:, -1:].sigmoid(), *shared)
    assert error(layer(x), expected) <= BOUND
    assert error(compile_whole(layer)(x), expected) <= BOUND
    assert layer.half().router_linear.weight.dtype == router.bias.dtype == torch.bfloat16
    with pytest.raises(ValueError, match="only hidden states"):
        layer(x, logits=logits.float())


@pytest.mark.parametrize("takes", ["ids", "logits", "hidden states"])
def test_the_shares_of_an_expert_map_add_up(takes):
    (up, down), x, router = matrices(), random(TOKENS, HIDDEN), random(EXPERTS, HIDDEN, scale=1 / 8)
    logits = x.float() @ router.float().T
    scores, ids = logits.softmax(1).topk(TOP_K)
    options, given = {
        "ids": ({}, {"top_k_index": ids, "top_k_weights": scores}),
        "logits": (SOFTMAX | {"correction": torch.zeros_like(logits[0])}, {"logits": logits}),
        "hidden states": (SOFTMAX | {"router_linear": router}, {}),
    }[takes]
    total = 0
    for own, places in [([3, 0, 1], [1, 2, -1, 0]), ([2], [-1, -1, 0, -1])]:
        share = {"expert_map": torch.tensor(places, device=DEVICE), "global_experts": EXPERTS}
        total += Layer(MLP(up[own], down[own]), **share, **options)(x, **given)
    assert error(total, swiglu_layer(x, ids, scores, up, down)) <= BOUND


def packed(weight, **options):
    return pack(Source(Origin.UNQUANTIZED, *weight.shape[1:], weight), **options)


def mixed(down, places=(0, -1, 1, 2)):
    """Expert 1 is in f16, and the others in bf16."""
    first, second = packed(down[[0, 2, 3]]), packed(down[1:2].half())
    places = torch.tensor(places, dtype=torch.int32, device=DEVICE)
    return Linear(first.weight, matrix=first.matrix, second=second, places=places)


def test_some_experts_have_a_second_format():
    (up, down), given = matrices(), (random(TOKENS, HIDDEN), *routing(TOKENS, EXPERTS, TOP_K))
    layer = Layer(MLP(up, mixed(matrices()[1], (-1, 0, 1, 2))))
    layer.load_state_dict(Layer(MLP(up, mixed(down))).state_dict())
    assert layer.num_experts == EXPERTS
    assert error(layer(*given), swiglu_layer(*given, up, down)) <= BOUND


def test_computes_f32_rows_in_bf16():
    routed, x = matrices(), random(TOKENS, HIDDEN, dtype=torch.float32)
    given = x, *routing(TOKENS, EXPERTS, TOP_K)
    got = Layer(MLP(*routed), compute_dtype=torch.bfloat16)(*given)
    assert got.dtype == torch.float32
    assert error(got, swiglu_layer(*given, *routed)) <= BOUND
    with pytest.raises(moejit.Error, match="compute_type"):
        Layer(MLP(*routed), compute_dtype=torch.float16)(*given)


def with_map(places, **options):
    return Layer(MLP(*matrices()), expert_map=torch.tensor(places), **options)


REFUSALS = {
    "needs a router": lambda: Layer(MLP(*matrices()), router_linear=random(EXPERTS, HIDDEN)),
    "must be 4 by 64": lambda: Layer(MLP(*matrices()), router_linear=random(5, HIDDEN), **SOFTMAX)(
        random(1, HIDDEN)
    ),
    "needs an expert_map": lambda: Layer(MLP(*matrices()), global_experts=8),
    "expert_map has the shape": lambda: with_map([0, 1, 2, 3], global_experts=8),
    "this layer's 4 experts": lambda: with_map([0, 1, 2, 4]),
    "expected int32 or int64": lambda: with_map([0.0, 1, 2, 3]),
    "each of -1 to 2 once": lambda: mixed(matrices()[1], (0, -1, 1, 1)),
    "only a Layer runs a second": lambda: mixed(matrices()[1])(random(EXPERTS, 1, WIDTH)),
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_refusals(reason):
    with pytest.raises((ValueError, TypeError, moejit.Error), match=reason):
        REFUSALS[reason]()
