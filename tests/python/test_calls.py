"""A plain call bypasses the dispatcher and reuses its binding, and nothing else may show it."""

import weakref

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from moejit.torch import Linear, _dispatch, _linear_op

from common import GEMM_BOUNDS, compile_whole, error, random

BOUND = GEMM_BOUNDS[torch.bfloat16]


def check(linear, x):
    bias = 0 if linear.bias is None else linear.bias[0].double()
    assert error(linear(x), x.double() @ linear.weight[0].double().T + bias) <= BOUND


def test_one_expert_is_a_dense_linear():
    linear = Linear(random(1, 24, 32), random(1, 24))
    for x in (random(32), random(2, 3, 32), random(32, 5).T, random(3, 33)[:, 1:]):
        check(linear, x)
    assert linear(random(2, 0, 32)).shape == (2, 0, 24)
    assert torch.equal(compile_whole(linear)(x := random(2, 3, 32)), linear(x))
    with pytest.raises(ValueError, match=r"the input has the shape \[3, 16\]; expected \[3, 32\]"):
        linear(random(3, 16))


def test_a_second_call_neither_binds_nor_dispatches(monkeypatch):
    linear = Linear(random(1, 32, 32))
    linear(random(3, 32))
    monkeypatch.setattr(_dispatch, "Binder", None)
    monkeypatch.setattr(_linear_op, "_linear_op", None)
    check(linear, random(5, 32))


CHANGES = {
    "written": lambda own: own.weight.neg_(),
    "replaced": lambda own: setattr(own, "weight", -own.weight),
    "given other data": lambda own: setattr(own.weight, "data", -own.weight),
    "transposed where it lies": lambda own: setattr(own.weight, "data", own.weight.mT),
    "narrowed where it lies": lambda own: setattr(own, "weight", own.weight[:, :16]),
    "given a bias": lambda own: setattr(own, "bias", random(1, 32, scale=4)),
}


@pytest.mark.parametrize("step", [1, 2], ids=["in place", "copied"])
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_call_sees_each_change_of_the_weights(change, step):
    linear, x = Linear(random(1, 32, 32 * step)[..., ::step]), random(3, 32)
    check(linear, x)
    change(linear)
    check(linear, x)


def test_a_call_keeps_no_weight_alive():
    linear = Linear(random(1, 32, 32))
    linear(random(3, 32))
    storage = weakref.ref(linear.weight.untyped_storage())
    del linear
    assert storage() is None


@pytest.mark.filterwarnings("ignore")
def test_tracers_and_the_profiler_see_the_op():
    linear, x = Linear(random(1, 32, 32)), random(3, 32)
    linear(x)
    assert "moejit.linear" in make_fx(linear)(x).code
    assert "moejit.linear" in torch.export.export(linear, (x,)).graph_module.code
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        linear(x)
    assert "moejit::linear" in [event.name for event in profile.events()]
    assert linear.to("meta")(x.to("meta")).shape == (3, 32)
