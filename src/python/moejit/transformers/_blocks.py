"""Runs a MoE block of Transformers as one layer, from the router to the shared expert.

The block keeps its class, its router and its own forward(), which still runs whenever somebody
wants to see inside: for `output_router_logits`, or for a hook on one of the block's modules.
"""

import contextlib
import json
import math
import re
from typing import Any

import torch
from torch import Tensor, nn
from transformers.utils.output_capturing import _active_collector

from .. import structs as c
from ..enums import Gating
from ..torch import Layer
from ..torch._layer_op import call_layer, parse
from ._activation import Activation, identify

_SHARED_NAME = re.compile(r"shared?_(experts?|mlp)")


class BlockLayer(Layer):
    """A whole block in the place of its experts. Given ids and weights, it runs only those."""

    def __init__(self, whole: Layer, with_shared: bool) -> None:
        desc = parse(whole.settings)
        super().__init__(
            whole.routed,
            whole.shared if with_shared else None,
            activation=desc.activation,
            router=desc.router,
            top_k=desc.top_k,
            correction=whole.correction,
            latent=whole.latent,
            router_linear=whole.router_linear,
            weights_input=desc.weights_input,
            shared_gate=desc.shared_gate,
            shared_limit=desc.shared_limit if with_shared else 0,
        )
        routed = Layer(self.routed, activation=desc.activation, weights_input=desc.weights_input)
        self._routed_settings = routed.settings
        assert self.router_linear is not None
        self.hidden_size = self.router_linear.weight.shape[-1]

    def forward(  # type: ignore[override]
        self,
        hidden_states: Tensor,
        top_k_index: Tensor | None = None,
        top_k_weights: Tensor | None = None,
    ) -> Tensor:
        if top_k_index is None and top_k_weights is None:
            return call_layer(self, self.settings, hidden_states)
        layer = self.routed.tensors("routed."), self._routed_settings
        return call_layer(*layer, hidden_states, top_k_index, top_k_weights)


class SharedExpert(nn.Module):
    """Runs a BlockLayer's shared expert by itself, for the block's own forward()."""

    _layer: BlockLayer

    def __init__(self, layer: BlockLayer) -> None:
        super().__init__()
        vars(self)["_layer"] = layer  # As a submodule, its tensors would be listed twice.
        desc = parse(layer.settings)
        activation = c.Activation.from_buffer_copy(desc.activation)
        if desc.shared_limit:
            activation.limit = 0 if desc.shared_limit == math.inf else desc.shared_limit
        self._settings = json.dumps(
            c.LayerDesc(routed=desc.shared, activation=activation).to_dict()
        )

    def forward(self, hidden_states: Tensor) -> Tensor:
        assert self._layer.shared is not None
        weights = torch.ones_like(hidden_states[..., :1], dtype=torch.float32)
        ids, tensors = torch.zeros_like(weights, dtype=torch.int32), self._layer.shared.tensors
        return call_layer(tensors("routed."), self._settings, hidden_states, ids, weights)


def shared_expert_of(block: nn.Module) -> str | None:
    """The name of the block's shared expert. Granite has its own beside the block."""
    return next((name for name, _ in block.named_children() if _SHARED_NAME.fullmatch(name)), None)


def has_activation(desc: c.LayerDesc, expected: Activation) -> bool:
    """Whether the checkpoint library read from config.json the function that the model computes."""
    own = Activation(*(getattr(desc.activation, field) for field in Activation._fields))
    return identify(own.evaluate, desc.routed.gating != Gating.NONE) == expected


def find_output_form(block: Any, hidden: int, dtype: torch.dtype) -> tuple[bool, bool] | None:
    """Runs a block on the meta device, and returns None unless a BlockLayer could stand for it.

    The result says whether the block flattens its output to rows, and whether it returns that in a
    pair with the router's scores.
    """
    given = torch.empty(2, 3, hidden, dtype=dtype, device="meta")
    with contextlib.suppress(RuntimeError, TypeError), torch.no_grad():
        output = block(given)
        is_pair = isinstance(output, tuple) and len(output) == 2
        shape = getattr(output[0] if is_pair else output, "shape", None)
        if shape in (given.shape, (6, hidden)):
            return shape != given.shape, is_pair
    return None


def _has_hook(module: Any, counts_own: bool) -> bool:
    if module._forward_pre_hooks and counts_own:
        return True
    for hook in module._forward_hooks.values():
        # Transformers never removes these hooks, which record only while a call asks them to.
        if getattr(hook, "__name__", None) == "output_capturing_hook":
            if "router_logits" in (_active_collector.get() or ()):
                return True
        elif counts_own:
            return True
    if not isinstance(module, Layer):
        for child in module._modules.values():
            if child is not None and _has_hook(child, True):
                return True
    return False


def run_whole(block: Any, hidden_states: Tensor) -> Any:
    """What the block's own forward() returns, less the router's scores; None if that must run."""
    is_flat, is_pair = block._moejit_output_form
    if block.training or _has_hook(block, counts_own=is_pair):
        return None
    layer = block._modules["experts"]
    if not isinstance(layer, BlockLayer):
        return None
    output = call_layer(layer, layer.settings, hidden_states)
    output = output.view(-1, output.shape[-1]) if is_flat else output
    return (output, None) if is_pair else output
