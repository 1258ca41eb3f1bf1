"""Translates vLLM's activations, as its `apply_moe_activation()` defines them."""

from typing import Any

from ..enums import Function, Gating
from ..structs import Activation
from ._limits import Unsupported

_PLAIN = {
    "silu": Function.SILU,
    "gelu": Function.GELU,
    "gelu_tanh": Function.GELU_TANH,
    "silu_no_mul": Function.SILU,
    "gelu_no_mul": Function.GELU,
    "gelu_tanh_no_mul": Function.GELU_TANH,
    "relu2_no_mul": Function.RELU_SQUARED,
}


def gating_of(moe: Any) -> Gating:
    """Says where the gate's rows are in the `w13` tensors of a layer with this FusedMoEConfig."""
    if moe.activation.value == "swigluoai":
        return Gating.INTERLEAVED
    return Gating.CONCATENATED if moe.is_act_and_mul else Gating.NONE


def activation_of(moe: Any) -> Activation:
    name = moe.activation.value
    limit, alpha, beta = moe.swiglu_limit, moe.swiglu_alpha, moe.swiglu_beta
    has_limit = limit is not None and limit > 0
    # vLLM's back ends disagree about options that an activation has no use for, so we take none.
    unshaped = alpha in (None, 1) and beta in (None, 0)

    if name in _PLAIN and limit is None and unshaped:
        return Activation(function=_PLAIN[name])
    if name == "silu" and has_limit and unshaped:
        return Activation(function=Function.CLAMPED_SWIGLU, limit=limit)
    if name == "swigluoai" and limit in (None, 7) and alpha in (None, 1.702) and beta in (None, 1):
        return Activation(function=Function.CLAMPED_SWIGLU, alpha=1.702, beta=1, limit=7)
    if name == "swigluoai_uninterleave" and has_limit and alpha != 0:
        return Activation(
            function=Function.CLAMPED_SWIGLU, alpha=alpha or 0, beta=beta or 0, limit=limit
        )
    if name == "swiglustep" and (limit is None or has_limit) and unshaped:
        return Activation(function=Function.SILU_THEN_CLAMP, limit=limit or 7)
    if name == "situ" and moe.activation_situ_beta and limit is None and unshaped:
        up_cap = max(moe.activation_situ_linear_beta or 0, 0)
        return Activation(
            function=Function.SOFTCAPPED_SWIGLU, alpha=moe.activation_situ_beta, beta=up_cap
        )
    raise Unsupported(
        f"moejit does not know the activation {name} (limit {limit}, alpha {alpha}, beta {beta})"
    )
