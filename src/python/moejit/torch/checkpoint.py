"""Layers from a Hugging Face folder or a GGUF file."""

import ctypes
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .. import structs as c
from .._library import Error
from ..checkpoint import Checkpoint
from ..enums import Gating, Projection
from ._module import ExactModule
from ._runtime import enter
from ._tensors import DTYPES
from .layer import MLP, Latent, Layer
from .linear import Linear
from .packing import new_packed

Device = torch.device | str


class Block(ExactModule):
    """A whole MoE block, from [..., hidden] to the same: the router's GEMM, then the layer.

    A cast such as `half()` leaves the router as it is, since rounding it would change its choices.
    """

    exact_buffers = ("router_weight", "router_bias", "shared_gate")
    router_weight: Tensor
    router_bias: Tensor | None
    shared_gate: Tensor | None

    def __init__(
        self,
        layer: Layer,
        router_weight: Tensor,
        router_bias: Tensor | None = None,
        shared_gate: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.layer = layer
        self.register_buffer("router_weight", router_weight)
        self.register_buffer("router_bias", router_bias)
        self.register_buffer("shared_gate", shared_gate)

    def forward(self, hidden_states: Tensor) -> Tensor:
        exact = hidden_states.to(self.router_weight.dtype)
        logits = functional.linear(exact, self.router_weight, self.router_bias)
        shared_logits = None if self.shared_gate is None else exact @ self.shared_gate
        output: Tensor = self.layer(hidden_states, logits=logits, shared_logits=shared_logits)
        return output


def load_block(
    checkpoint: Checkpoint, layer: int, device: Device = "cuda", **options: Any
) -> Block:
    """A layer's block, with its router in f32 and any shared expert. The options are Layer's."""
    desc = checkpoint.layer(layer)
    if not desc.router.scoring:
        try:
            checkpoint.check_block(layer)
        except Error as error:
            raise ValueError(f"{error}; use load_experts()") from None
    tensors = checkpoint.router(layer)
    routed = _load_mlp(checkpoint, layer, desc.routed, range(desc.experts), device)
    shared = latent = None
    if desc.shared.down.weights.n:
        shared = _load_mlp(checkpoint, layer, desc.shared, range(1), device, Projection.SHARED)
    if desc.latent.out.weights.n:
        load = partial(_load_linear, checkpoint, layer, range(1), device)
        latent = Latent(
            load(Projection.LATENT_IN, desc.latent.in_),
            load(Projection.LATENT_OUT, desc.latent.out),
            copy_of(tensors.latent_norm, device, torch.float32),
            desc.latent.norm_epsilon,
        )
    made = Layer(
        routed,
        shared,
        activation=desc.activation,
        router=desc.router,
        top_k=desc.top_k,
        correction=copy_of(tensors.correction, device, torch.float32),
        weights_input=desc.weights_input,
        shared_gate=desc.shared_gate,
        shared_limit=desc.shared_limit,
        latent=latent,
        **options,
    )
    weight = copy_of(tensors.weight, device, torch.float32)
    assert weight is not None  # Otherwise the descriptor would have had no router.
    shared_gate = copy_of(tensors.shared_gate, device, torch.float32)
    bias = copy_of(tensors.bias, device, torch.float32)
    return Block(made, weight, bias, None if shared_gate is None else shared_gate.flatten())


def load_experts(
    checkpoint: Checkpoint,
    layer: int,
    device: Device = "cuda",
    experts: range | None = None,
    **options: Any,
) -> Layer:
    """A layer's routed experts, or a run of them, as a Layer that takes ids and weights.

    The options are Layer's. With `activation`, moejit need not know the architecture's own.
    """
    desc = checkpoint.experts(layer, options.get("activation"))
    experts = range(desc.experts) if experts is None else experts
    if experts.step != 1 or not 0 <= experts.start < experts.stop <= desc.experts:
        raise ValueError(f"experts is {experts}; expected a run of the layer's {desc.experts}")
    options.setdefault("activation", desc.activation)
    options.setdefault("weights_input", desc.weights_input)
    return Layer(_load_mlp(checkpoint, layer, desc.routed, experts, device), **options)


def copy_of(tensor: c.Tensor, device: Device, dtype: torch.dtype | None = None) -> Tensor | None:
    if not tensor.data:
        return None
    copy = torch.empty(tensor.shape[: tensor.rank], dtype=DTYPES[tensor.type], device="cpu")
    ctypes.memmove(copy.data_ptr(), tensor.data, copy.nbytes)
    return copy.to(device, dtype)


def _load_linear(
    checkpoint: Checkpoint,
    layer: int,
    experts: range,
    device: Device,
    projection: int,
    desc: c.Linear,
) -> Linear:
    matrix = desc.weights
    packed = new_packed(len(experts), matrix, device)
    if not packed.is_meta:
        args = c.LoadArgs(
            part=c.PartOfLayer(layer=layer),
            projection=projection,
            first_expert=experts.start,
            expert_count=len(experts),
            matrix=ctypes.addressof(matrix),
            packed=packed.data_ptr(),
            packed_bytes=packed.numel(),
        )
        # Loading runs on the default stream, but PyTorch may have handed out memory that work on
        # its current stream still uses.
        if packed.is_cuda:
            torch.cuda.synchronize(packed.device)
        with enter(packed.device) as (args.context, _):
            checkpoint.load(args)
    bias = copy_of(checkpoint.bias(layer, projection), device)
    own = None if bias is None else bias[experts.start : experts.stop]
    return Linear(packed, own, matrix=matrix)


def _load_mlp(
    checkpoint: Checkpoint, layer: int, desc: c.Mlp, experts: range, device: Device, base: int = 0
) -> MLP:
    load = partial(_load_linear, checkpoint, layer, experts, device)
    holds_gate = desc.gating in (Gating.CONCATENATED, Gating.INTERLEAVED)
    return MLP(
        load(base + (Projection.GATE_UP if holds_gate else Projection.UP), desc.up),
        load(base + Projection.DOWN, desc.down),
        load(base + Projection.GATE, desc.gate) if desc.gating == Gating.SEPARATE else None,
        Gating(desc.gating),
    )
