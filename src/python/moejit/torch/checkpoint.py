"""Layers from a Hugging Face folder or a GGUF file."""

import ctypes
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .. import structs as c
from ..checkpoint import Checkpoint
from ..enums import Gating, Projection
from ._runtime import enter
from ._tensors import DTYPES
from .layer import MLP, Layer
from .linear import Linear
from .packing import new_packed

Device = torch.device | str


class Block(torch.nn.Module):
    """A whole MoE block, from [..., hidden] to the same: the router's GEMM, then the layer."""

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
    checkpoint: Checkpoint, layer: int, device: Device = "cuda", **options: int
) -> Block:
    """A layer's block, with its router in f32 and any shared expert. The options are Layer's."""
    desc, tensors = checkpoint.layer(layer), checkpoint.router(layer)
    weight = copy_of(tensors.weight, device, torch.float32)
    if weight is None or not desc.router.scoring:
        name = checkpoint.info().to_dict().get("architecture")
        raise ValueError(f"the router of this {name} checkpoint is not known: use load_experts()")
    routed = _load_mlp(checkpoint, layer, desc.routed, range(desc.experts), device)
    shared = None
    if desc.shared.down.weights.n:
        shared = _load_mlp(checkpoint, layer, desc.shared, range(1), device, Projection.SHARED)
    made = Layer(
        routed,
        shared,
        activation=desc.activation,
        router=desc.router,
        top_k=desc.top_k,
        correction=copy_of(tensors.correction, device, torch.float32),
        weights_input=desc.weights_input,
        shared_gate=desc.shared_gate,
        **options,
    )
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
    """A layer's routed experts, or a run of them, as a Layer that takes ids and weights."""
    desc = checkpoint.layer(layer)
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


def _load_mlp(
    checkpoint: Checkpoint, layer: int, desc: c.Mlp, experts: range, device: Device, base: int = 0
) -> MLP:
    def load(projection: Projection, matrix: c.Matrix) -> Linear:
        packed = new_packed(len(experts), matrix, device)
        if not packed.is_meta:
            args = c.LoadArgs(
                part=c.PartOfLayer(layer=layer),
                projection=base + projection,
                first_expert=experts.start,
                expert_count=len(experts),
                matrix=ctypes.addressof(matrix),
                packed=packed.data_ptr(),
                packed_bytes=packed.numel(),
            )
            if packed.is_cuda:  # loading uses the default stream, and the block may be reused
                torch.cuda.synchronize(packed.device)
            with enter(packed.device) as (args.context, _):
                checkpoint.load(args)
        bias = copy_of(checkpoint.bias(layer, base + projection), device)
        own = None if bias is None else bias[experts.start : experts.stop]
        return Linear(packed, own, matrix=matrix)

    separate = desc.gating == Gating.SEPARATE
    return MLP(
        load(Projection.UP if separate else Projection.GATE_UP, desc.up.weights),
        load(Projection.DOWN, desc.down.weights),
        load(Projection.GATE, desc.gate.weights) if separate else None,
        Gating(desc.gating),
    )
