"""Layers from a Hugging Face folder or a GGUF file."""

import ctypes
from typing import Any

import torch
from torch import Tensor

from .. import structs as c
from .._library import Error
from ..checkpoint import Checkpoint
from ..enums import Gating
from ._runtime import enter
from ._tensors import DTYPES, type_named
from .layer import MLP, Latent, Layer
from .linear import Linear
from .packing import new_packed

Device = torch.device | str


class Block(torch.nn.Module):
    """A whole MoE block, from [..., hidden] to the same: a Layer that has a `router_linear`.

    A cast such as `half()` leaves the router as it is, since rounding it would change its choices.
    """

    def __init__(self, layer: Layer) -> None:
        super().__init__()
        if layer.router_linear is None:
            raise ValueError("a Block's layer needs a router_linear")
        self.layer = layer

    def forward(self, hidden_states: Tensor) -> Tensor:
        output: Tensor = self.layer(hidden_states)
        return output

    @property
    def router_weight(self) -> Tensor:
        """[experts, hidden], without the row of the shared expert's gate."""
        assert self.layer.router_linear is not None
        expert_map = self.layer.expert_map
        experts = self.layer.num_experts if expert_map is None else len(expert_map)
        return self.layer.router_linear.weight[0, :experts]

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        if prefix + "router_weight" in state_dict:
            self._upgrade_router(state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def _upgrade_router(self, state: dict[str, Any], prefix: str) -> None:
        """Release 0.1.0 stored the router, its bias and the shared expert's gate apart, as f32."""
        own, name = self.layer.router_linear, prefix + "layer.router_linear."
        assert own is not None
        weight = state.pop(prefix + "router_weight")
        if (gate := state.pop(prefix + "shared_gate", None)) is not None:
            weight = torch.cat([weight, gate[None]])
        if (bias := state.pop(prefix + "router_bias", None)) is not None:
            padding = bias.new_zeros(len(weight) - len(bias))
            state[name + "bias"] = torch.cat([bias, padding])[None].float()
        if not weight.is_meta and not torch.equal(weight.to(own.weight.dtype).to(weight), weight):
            own.weight = own.weight.float()
        state[name + "weight"] = weight[None].to(own.weight.dtype)


def load_block(
    checkpoint: Checkpoint,
    layer: int,
    device: Device = "cuda",
    *,
    dtype: torch.dtype | None = None,
    experts: range | None = None,
    rank: int = 0,
    ranks: int = 0,
    **options: Any,
) -> Block:
    """A layer's block, with its router and any shared expert. The other options are Layer's.

    The block takes hidden states of any type, but its router is fastest for `dtype`, which by
    default is the model's. An expert-parallel rank gives its run of `experts`, and a
    tensor-parallel one its `rank` of `ranks`. The ranks' outputs then sum to the block's.
    """
    wanted = _block_options(checkpoint, layer, experts)
    wanted.part.rank, wanted.part.ranks = rank, ranks
    wanted.type = type_named(dtype, "dtype") if dtype else 0
    try:
        desc = checkpoint.describe_block(wanted)
    except Error as error:
        if checkpoint.layer(layer, rank, ranks).router.scoring:
            raise
        raise ValueError(f"{error}; use load_experts()") from None
    made = Layer(
        **_load_parts(checkpoint, wanted, desc, device),
        activation=desc.activation,
        router=desc.router,
        top_k=desc.top_k,
        weights_input=desc.weights_input,
        shared_gate=desc.shared_gate,
        shared_limit=desc.shared_limit,
        **options,
    )
    return Block(made)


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
    wanted = _block_options(checkpoint, layer, experts)
    wanted.experts_alone = 1
    if options.get("activation") is not None:
        wanted.activation = ctypes.addressof(options["activation"])
    desc = checkpoint.describe_block(wanted)
    desc.global_experts = 0  # Ids count from the run's start, unless the options give a map.
    options.setdefault("activation", desc.activation)
    options.setdefault("weights_input", desc.weights_input)
    return Layer(**_load_parts(checkpoint, wanted, desc, device), **options)


def _block_options(checkpoint: Checkpoint, layer: int, experts: range | None) -> c.BlockOptions:
    options, count = c.BlockOptions(part=c.PartOfLayer(layer=layer)), checkpoint.info().experts
    if experts is not None:
        if experts.step != 1 or not 0 <= experts.start < experts.stop <= count:
            raise ValueError(f"experts is {experts}; expected a run of the layer's {count}")
        options.experts = c.Range(first=experts.start, count=len(experts))
    return options


def _load_parts(
    checkpoint: Checkpoint, options: c.BlockOptions, desc: c.LayerDesc, device: Device
) -> dict[str, Any]:
    """Layer's arguments that hold tensors, which the library fills where they lie."""
    arrays, args = _Arrays(device), c.LayerArgs()
    parts = arrays.of_layer(desc, args)
    target = parts["routed"].down.weight.device
    if target.type != "meta":
        options.desc = ctypes.addressof(desc)
        with enter(target) as (context, options.stream):
            checkpoint.fill_block(context, options, args)
    return parts


class _Arrays:
    """Makes the modules of a descriptor, with empty tensors, and points its arguments to those."""

    def __init__(self, device: Device) -> None:
        self.device = device

    def empty(self, args: Any, field: str, dtype: torch.dtype, *shape: int) -> Tensor:
        tensor = torch.empty(shape, dtype=dtype, device=self.device)
        setattr(args, field, tensor.data_ptr())
        return tensor

    def bias(self, desc: c.Linear, args: c.LinearArgs, experts: int) -> Tensor | None:
        if not desc.bias_type:
            return None
        return self.empty(args, "bias", DTYPES[desc.bias_type], experts, desc.weights.n)

    def packed(self, matrix: c.Matrix, args: c.LinearArgs | c.SecondArgs, experts: int) -> Tensor:
        tensor = new_packed(experts, matrix, self.device)
        args.weights = tensor.data_ptr()
        return tensor

    def linear(self, desc: c.Linear, args: c.LinearArgs, experts: int = 1) -> Linear:
        weight = self.packed(desc.weights, args, experts)
        return Linear(weight, self.bias(desc, args, experts), matrix=desc.weights)

    def routed_linear(self, desc: c.LayerDesc, args: c.LayerArgs, name: str) -> Linear:
        own, own_args = getattr(desc.routed, name), getattr(args.routed, name)
        second, second_args = getattr(desc.mixed, name), getattr(args.mixed, name)
        if not second.experts:
            return self.linear(own, own_args, desc.experts)
        matrix, firsts = c.Matrix.from_buffer_copy(own.weights), desc.experts - second.experts
        matrix.format = second.format
        # Linear checks that the places are some order of the experts, so they start as one.
        places = torch.arange(-second.experts, firsts, dtype=torch.int32, device=self.device)
        second_args.places = places.data_ptr()
        return Linear(
            self.packed(own.weights, own_args, firsts),
            self.bias(own, own_args, desc.experts),
            matrix=own.weights,
            second=Linear(self.packed(matrix, second_args, second.experts), matrix=matrix),
            places=places,
        )

    def of_layer(self, desc: c.LayerDesc, args: c.LayerArgs) -> dict[str, Any]:
        routed = {name: self.routed_linear(desc, args, name) for name in _linears_of(desc.routed)}
        parts: dict[str, Any] = {"routed": MLP(**routed, gating=Gating(desc.routed.gating))}
        if desc.shared.down.weights.n:
            shared = {
                name: self.linear(getattr(desc.shared, name), getattr(args.shared, name))
                for name in _linears_of(desc.shared)
            }
            parts["shared"] = MLP(**shared, gating=Gating(desc.shared.gating))
        if desc.latent.out.weights.n:
            size, epsilon = desc.latent.in_.weights.n, desc.latent.norm_epsilon
            parts["latent"] = Latent(
                self.linear(desc.latent.in_, args.latent.in_),
                self.linear(desc.latent.out, args.latent.out),
                self.empty(args.latent, "norm_weight", torch.float32, size) if epsilon else None,
                epsilon,
            )
        if (router := desc.router_linear.weights).n:
            dtype = DTYPES[router.format.element]
            weight = self.empty(args.router_linear, "weights", dtype, 1, router.n, router.k)
            bias = self.bias(desc.router_linear, args.router_linear, 1)
            parts["router_linear"] = Linear(weight, bias)
        count = desc.global_experts or desc.experts
        if desc.router.correction:
            parts["correction"] = self.empty(args, "correction", torch.float32, count)
        if desc.global_experts:
            parts["expert_map"] = self.empty(args, "expert_map", torch.int32, count)
        return parts


def _linears_of(mlp: c.Mlp) -> list[str]:
    return [name for name in ("up", "down", "gate") if getattr(mlp, name).weights.n]
