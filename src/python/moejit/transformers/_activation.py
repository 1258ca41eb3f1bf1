"""Finds which of moejit's activations a module computes, by running the module on known numbers.

The names of classes and attributes say too little: models clamp before or after the SiLU, by layer,
and under several names. So each candidate's parameters are solved from a few of the module's
results, and the candidate is accepted only if it then agrees with the module on a whole grid.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ..enums import Function

# From the values of gate and up to the hidden values. Experts without a gate ignore the second.
GateFunction = Callable[[Tensor, Tensor], Tensor]

_UNARY: dict[Function, Callable[[Tensor], Tensor]] = {
    Function.SILU: functional.silu,
    Function.GELU: functional.gelu,
    Function.GELU_TANH: lambda x: functional.gelu(x, approximate="tanh"),
    Function.RELU: functional.relu,
    Function.RELU_SQUARED: lambda x: functional.relu(x) ** 2,
}
_HUGE = 2.0**40  # Every limit or cap is far below this.
_TINY = 2.0**-20  # A soft cap is linear up to this.
_SMALL = 0.25  # A clamp has no effect up to this.
_TOLERANCE = 2e-6  # Some modules compute in f32, whatever they are given.


class Activation(NamedTuple):
    """The fields of moejit_activation."""

    function: Function
    alpha: float = 0.0
    beta: float = 0.0
    limit: float = 0.0

    def evaluate(self, gate: Tensor, up: Tensor) -> Tensor:
        """The formulas of layer.h."""
        if self.function in _UNARY:
            return _UNARY[self.function](gate) * up
        if self.function == Function.SOFTCAPPED_SWIGLU:
            return _softcap(gate, self.alpha) * gate.sigmoid() * _softcap(up, self.beta)
        limit = self.limit or math.inf
        up = up.clamp(-limit, limit)
        if self.function == Function.SILU_THEN_CLAMP:
            return functional.silu(gate).clamp(max=limit) * up
        gate = gate.clamp(max=limit)
        return gate * (gate * (self.alpha or 1)).sigmoid() * (up + self.beta)


def _softcap(x: Tensor, cap: float) -> Tensor:
    return cap * (x / cap).tanh() if cap else x


def identify(function: GateFunction, has_gate: bool) -> Activation | None:
    """The activation that equals `function`, or None if moejit has no such activation."""
    sizes = torch.cat([_numbers(range(1, 17)) / 2, 1.7 ** _numbers(range(-8, 22))])
    values = torch.cat([sizes, -sizes, _numbers([0, _HUGE, -_HUGE])])
    gate, up = torch.cartesian_prod(values, values if has_gate else _numbers([1])).T
    expected = function(gate, up)
    # Far to the left an activation is nearly 0, so there its error is measured against up.
    allowed = _TOLERANCE * (expected.abs() + up.abs().clamp(min=1))
    candidates = [Activation(own) for own in _UNARY]
    for candidate in [*candidates, *(_solved(function) if has_gate else [])]:
        if ((candidate.evaluate(gate, up) - expected).abs() <= allowed).all():
            return candidate
    return None


def _numbers(values: range | list[float]) -> Tensor:
    return torch.tensor(values, dtype=torch.float64, device="cpu")


def _solved(function: GateFunction) -> Iterator[Activation]:
    """Each activation that has parameters, with the values that would make it `function`."""

    def at(gate: float, up: float) -> Tensor:
        return function(_numbers([gate]), _numbers([up]))[0]

    # Within its limit, a clamped function is factor(gate) * (up + beta).
    factor = (at(_SMALL, _SMALL) - at(_SMALL, -_SMALL)) / (2 * _SMALL)
    solution = [
        (factor / _SMALL).logit() / _SMALL,
        at(_SMALL, 0) / factor,
        (at(_SMALL, _HUGE) - at(_SMALL, -_HUGE)) / (2 * factor),
        at(_HUGE, _TINY) / _TINY,
        at(_TINY, _HUGE) / (_TINY * _numbers([_TINY]).sigmoid()[0]),
    ]
    # A bound that is never reached is none, which moejit_activation writes as 0.
    finite = [float(own) if own.abs() < _HUGE / 2 else 0.0 for own in solution]
    # The shortest decimals that fit are the config's own, free of the rounding in the solution.
    for digits in (4, 7):
        alpha, beta, limit, gate_cap, up_cap = (float(f"{own:.{digits}g}") for own in finite)
        if min(limit, gate_cap, up_cap) >= 0:
            yield Activation(Function.CLAMPED_SWIGLU, alpha, beta, limit)
            yield Activation(Function.SILU_THEN_CLAMP, limit=limit)
            yield Activation(Function.SOFTCAPPED_SWIGLU, gate_cap, up_cap)
