"""Runs the experts of Transformers' modules on their own parameters, where those lie."""

import ctypes
import json
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..enums import Gating
from ..torch import Layer
from ..torch._layer_op import call_layer
from ._activation import Activation, GateFunction, identify


class Stacks(NamedTuple):
    """A module's experts in moejit's terms."""

    tensors: dict[str, Tensor]  # These are named as in a Layer. Weights are [experts, n, k].
    gating: Gating
    act_fn: Any
    weights_input: bool = False


def _interface_stacks(experts: Any) -> Stacks:
    gating = Gating.CONCATENATED if experts.is_concatenated else Gating.INTERLEAVED
    tensors, up = {}, "gate_up_proj" if experts.has_gate else "up_proj"
    for linear, name in (("up", up), ("down", "down_proj")):
        weight = getattr(experts, name)
        tensors[f"routed.{linear}.weight"] = weight.mT if experts.is_transposed else weight
        if experts.has_bias:
            tensors[f"routed.{linear}.bias"] = getattr(experts, f"{name}_bias")
    act_fn = getattr(experts, "act_fn", None)
    return Stacks(tensors, gating if experts.has_gate else Gating.NONE, act_fn)


def _llama4_stacks(experts: Any) -> Stacks:
    up, down = experts.gate_up_proj.mT, experts.down_proj.mT
    tensors = {"routed.up.weight": up, "routed.down.weight": down}
    return Stacks(tensors, Gating.CONCATENATED, experts.act_fn, weights_input=True)


def _dbrx_stacks(experts: Any) -> Stacks:
    mlp, shape = experts.mlp, (experts.num_experts, experts.ffn_hidden_size, experts.hidden_size)
    tensors = {
        "routed.gate.weight": mlp.w1.view(shape),
        "routed.up.weight": mlp.v1.view(shape),
        "routed.down.weight": mlp.w2.view(shape).mT,
    }
    return Stacks(tensors, Gating.SEPARATE, mlp.activation_fn)


def _jetmoe_stacks(block: Any) -> Stacks:
    up, down = block.input_linear.weight, block.output_linear.weight
    tensors = {"routed.up.weight": up, "routed.down.weight": down}
    return Stacks(tensors, Gating.CONCATENATED, block.activation)


# The classes that hold experts without ExpertsInterface.
_OWN_LAYOUTS: dict[str, Callable[[Any], Stacks]] = {
    "Llama4TextExperts": _llama4_stacks,
    "DbrxExperts": _dbrx_stacks,
    "JetMoeMoE": _jetmoe_stacks,
}


def uses_interface(module: nn.Module) -> bool:
    return hasattr(module, "is_concatenated")


def holds_experts(module: nn.Module) -> bool:
    return uses_interface(module) or type(module).__name__ in _OWN_LAYOUTS


def has_norm(experts: nn.Module) -> bool:
    """Whether each expert's output goes through a norm before the sum."""
    return getattr(experts, "has_post_expert_norm", False)


def stacks_of(experts: nn.Module) -> Stacks:
    name = type(experts).__name__
    if not holds_experts(experts):
        raise NotImplementedError(
            f"moejit can't run {name} in place; "
            "load a quantized model with moejit.transformers.from_pretrained()"
        )
    return _OWN_LAYOUTS.get(name, _interface_stacks)(experts)


def _gate_function(experts: Any, stacks: Stacks) -> GateFunction:
    if stacks.gating == Gating.NONE:
        return lambda gate, _: stacks.act_fn(gate.clone())  # Some activations work in place.
    if not uses_interface(experts):
        return lambda gate, up: stacks.act_fn(gate.clone()) * up
    width = stacks.tensors["routed.down.weight"].shape[2]

    def apply_gate(gate: Tensor, up: Tensor) -> Tensor:
        """Lays the values out as rows of the real projection, which checks its layout too."""
        parts = [functional.pad(x, (0, -len(x) % width)).view(-1, width) for x in (gate, up)]
        rows = torch.stack(parts, 2 if stacks.gating == Gating.INTERLEAVED else 1).flatten(1)
        hidden: Tensor = experts._apply_gate(rows)
        return hidden.flatten()[: len(gate)]

    return apply_gate


def activation_of(experts: nn.Module) -> Activation:
    """Raises NotImplementedError unless one of moejit's activations equals the module's."""
    stacks = stacks_of(experts)
    name = getattr(stacks.act_fn, "__name__", type(stacks.act_fn).__name__)
    refusal = f"moejit can't run {type(experts).__name__}, whose gate function"
    refusal += "" if stacks.act_fn is None else f" with {name}"
    if isinstance(stacks.act_fn, nn.Module) and stacks.act_fn.state_dict():
        raise NotImplementedError(f"{refusal} has weights of its own")
    try:
        with torch.no_grad():
            found = identify(_gate_function(experts, stacks), stacks.gating != Gating.NONE)
    except RuntimeError as error:  # It reads a tensor of the model's, on another device.
        raise NotImplementedError(f"{refusal} can't be checked: {error}") from error
    if found is None:
        raise NotImplementedError(f"{refusal} equals none of moejit's activations")
    return found


def prepare(experts: Any) -> None:
    """Leaves the layer's settings on the module, as text that torch.compile can guard."""
    stacks = stacks_of(experts)
    settings = {
        "routed": {"gating": stacks.gating},
        "activation": activation_of(experts)._asdict(),
        "weights_input": int(stacks.weights_input),
    }
    experts._moejit_settings = json.dumps(settings)


# The decorator makes torch.compile run this function instead of tracing it. PyTorch 2.11 passes
# only constants to such a function, and a module's id() is one, while the module is not.
@torch.compiler.assume_constant_result  # type: ignore[misc]
def _prepare_by_id(experts_id: int) -> None:
    prepare(ctypes.cast(experts_id, ctypes.py_object).value)


def run_experts(
    experts: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    """The sum of each token's experts. This has the signature that ExpertsInterface calls."""
    if isinstance(experts, Layer):
        return experts(hidden_states, top_k_index, top_k_weights)  # type: ignore[no-any-return]
    if not hasattr(experts, "_moejit_settings"):
        _prepare_by_id(id(experts))
    layer = stacks_of(experts).tensors, experts._moejit_settings
    if not has_norm(experts):
        return call_layer(*layer, hidden_states, top_k_index, top_k_weights)
    # The norm comes before the weights and the sum, so each slot runs as a token of its own.
    ids, last = top_k_index.reshape(-1, 1), experts.num_experts - 1
    rows = hidden_states.repeat_interleave(top_k_index.shape[1], dim=0)
    terms = call_layer(*layer, rows, ids, torch.ones_like(ids, dtype=torch.float32))
    terms = experts._apply_post_expert_norm(terms, ids.flatten().clamp(max=last))
    weights = top_k_weights.float().masked_fill(top_k_index > last, 0)
    total: Tensor = (terms.unflatten(0, top_k_index.shape) * weights[..., None]).sum(1)
    return total.to(hidden_states.dtype)
