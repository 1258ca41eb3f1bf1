"""The Mixture-of-Experts layer."""

import functools
import json
from typing import Any

import torch
from torch import Tensor

from .. import structs as c
from ..enums import Gating
from ._autograd import refuse_backward
from ._module import ExactModule
from ._runtime import run
from ._tensors import Binder, join_names, split_names, type_of
from .linear import Linear, bind_linear

# The fields of moejit_layer_desc that can't be inferred from the tensors.
_OPTIONS = {
    "weights_input",
    "shared_gate",
    "shared_limit",
    "batch_invariant",
    "dependent_launch",
    "max_multiprocessors",
    "max_workspace_bytes",
    "max_tokens",
}


class MLP(torch.nn.Module):
    """The projections of some experts. A tensor stands for a Linear that reads it in place.

    Without `gate`, `up` holds the gate's rows above its own, unless `gating` says otherwise.
    """

    def __init__(
        self,
        up: Linear | Tensor,
        down: Linear | Tensor,
        gate: Linear | Tensor | None = None,
        gating: Gating | None = None,
    ) -> None:
        super().__init__()
        self.up, self.down = _as_linear(up), _as_linear(down)
        self.gate = None if gate is None else _as_linear(gate)
        usual = Gating.CONCATENATED if gate is None else Gating.SEPARATE
        self.gating = usual if gating is None else gating

    def tensors(self, prefix: str) -> dict[str, Tensor]:
        gate = {} if self.gate is None else self.gate.tensors(prefix + "gate.")
        return {**self.up.tensors(prefix + "up."), **self.down.tensors(prefix + "down."), **gate}

    def describe(self) -> c.Mlp:
        given = {"gate": self.gate, "up": self.up, "down": self.down}
        linears = {name: json.loads(own.settings) for name, own in given.items() if own}
        return c.Mlp.from_dict({"gating": self.gating, **linears})


def _as_linear(given: Linear | Tensor) -> Linear:
    return given if isinstance(given, Linear) else Linear(given)


class Latent(ExactModule):
    """Projections into and out of the size that a Layer's routed experts work in.

    `input` is [1, latent, hidden] and `output` is [1, hidden, latent]. With `norm_weight` [latent]
    and a `norm_epsilon` above 0, the experts' sum passes through an RMSNorm before `output`.
    """

    exact_buffers = ("norm_weight",)
    norm_weight: Tensor | None

    def __init__(
        self,
        input: Linear | Tensor,
        output: Linear | Tensor,
        norm_weight: Tensor | None = None,
        norm_epsilon: float = 0,
    ) -> None:
        super().__init__()
        if (norm_weight is None) != (norm_epsilon == 0):
            raise ValueError("a latent norm needs both a norm_weight and a norm_epsilon above 0")
        self.input, self.output = _as_linear(input), _as_linear(output)
        self.register_buffer("norm_weight", None if norm_weight is None else norm_weight.detach())
        self.norm_epsilon = norm_epsilon

    def tensors(self, prefix: str) -> dict[str, Tensor]:
        norm = {} if self.norm_weight is None else {prefix + "norm_weight": self.norm_weight}
        return {
            **self.input.tensors(prefix + "input."),
            **self.output.tensors(prefix + "output."),
            **norm,
        }

    def describe(self) -> c.Latent:
        linears = {"in_": json.loads(self.input.settings), "out": json.loads(self.output.settings)}
        return c.Latent.from_dict({"norm_epsilon": self.norm_epsilon, **linears})


class Layer(ExactModule):
    """The sum over each token's experts of weight * down(activation(gate(x), up(x))).

    With a `router` and `top_k` it takes logits, and else each token's ids and weights. `shared` is
    one more expert that every token has, and `latent` gives the routed experts a size of their own.
    layer.h has the other options, such as `shared_limit` and `batch_invariant`, and docs/layer.md
    says which models need which. A cast such as `half()` leaves the correction as it is.
    """

    exact_buffers = ("correction",)
    latent: Latent | None
    correction: Tensor | None

    def __init__(
        self,
        routed: MLP,
        shared: MLP | None = None,
        *,
        activation: c.Activation | None = None,
        router: c.Router | None = None,
        top_k: int = 0,
        correction: Tensor | None = None,
        latent: Latent | None = None,
        **options: float,
    ) -> None:
        super().__init__()
        if unknown := options.keys() - _OPTIONS:
            raise TypeError(f"Layer has no option {min(unknown)}; it has {sorted(_OPTIONS)}")
        self.routed, self.shared, self.latent = routed, shared, latent
        self.has_router = bool(router and router.scoring)
        if self.has_router and top_k < 1:
            raise ValueError("a Layer with a router needs top_k")
        self.register_buffer("correction", None if correction is None else correction.detach())
        desc = c.LayerDesc(
            top_k=top_k,
            routed=routed.describe(),
            shared=shared.describe() if shared else c.Mlp(),
            activation=activation or c.Activation(),
            router=router or c.Router(),
            latent=latent.describe() if latent else c.Latent(),
            **options,
        )
        self.settings = json.dumps(desc.to_dict())

    @property
    def num_experts(self) -> int:
        return len(self.routed.down.weight)

    def forward(
        self,
        hidden_states: Tensor,
        top_k_index: Tensor | None = None,
        top_k_weights: Tensor | None = None,
        *,
        logits: Tensor | None = None,
        shared_logits: Tensor | None = None,
    ) -> Tensor:
        """Takes [..., hidden], with ids and weights [..., top_k] or with logits [..., experts].

        An id that names no expert adds nothing. `shared_logits` [...] are for `shared_gate`.
        """
        tensors = self.routed.tensors("routed.")
        if self.shared is not None:
            tensors.update(self.shared.tensors("shared."))
        if self.latent is not None:
            tensors.update(self.latent.tensors("latent."))
        routing = top_k_index, top_k_weights, logits, self.correction, shared_logits
        output: Tensor = layer_op(hidden_states, *routing, *split_names(tensors), self.settings)
        return output


# Plans are looked up by the descriptor's bytes, pointers included, and caching keeps each of its
# strings at one address.
@functools.cache
def _parse(settings: str) -> c.LayerDesc:
    return c.LayerDesc.from_dict(json.loads(settings))


def _bind_experts(
    bind: Binder, tensors: dict[str, Tensor], desc: c.LayerDesc, args: c.LayerArgs
) -> None:
    desc.experts = tensors["routed.up.weight"].shape[0]
    for name in tensors:
        if name.endswith(".weight"):
            module, linear, _ = name.split(".")
            field = {"input": "in_", "output": "out"}.get(linear, linear)
            own = getattr(getattr(desc, module), field), getattr(getattr(args, module), field)
            experts = desc.experts if module == "routed" else 1
            bind_linear(bind, tensors, f"{module}.{linear}.", experts, *own)
    name = "latent.norm_weight"
    args.latent.norm_weight = bind.floats(tensors.get(name), name, desc.routed.down.weights.n)


@torch.library.custom_op("moejit::layer", mutates_args=())
def layer_op(
    input: Tensor,
    ids: Tensor | None,
    weights: Tensor | None,
    logits: Tensor | None,
    correction: Tensor | None,
    shared_logits: Tensor | None,
    tensors: list[Tensor],
    names: str,
    settings: str,
) -> Tensor:
    """`names` are as in a Layer's state_dict(), and `settings` is the rest of its descriptor."""
    desc, args = c.LayerDesc.from_buffer_copy(_parse(settings)), c.LayerArgs()
    bind, batch = Binder(input.device), input.shape[:-1]
    _bind_experts(bind, join_names(tensors, names), desc, args)
    hidden = desc.latent.in_.weights.k or desc.routed.down.weights.n

    if (ids is None, weights is None, logits is not None) != (bool(desc.router.scoring),) * 3:
        wanted = "logits alone" if desc.router.scoring else "ids and weights: it has no router"
        raise ValueError(f"this layer takes {wanted}")
    if ids is not None:
        desc.top_k = desc.top_k or ids.shape[-1]
        desc.id_type = type_of(ids, "ids")
    scores = shared_logits if logits is None else logits
    if scores is not None:
        desc.router.logits_type = type_of(scores, "logits")
        shared_logits = None if shared_logits is None else shared_logits.to(scores.dtype)
    desc.router.correction = correction is not None
    desc.type = type_of(input, "the input")
    # Alignment is part of a descriptor, so copying an odd input saves compiling a second plan.
    if not input.is_contiguous() or input.data_ptr() % 16:
        input = input.clone(memory_format=torch.contiguous_format)

    output = input.new_empty(input.shape)
    args.tokens, args.output = batch.numel(), output.data_ptr()
    args.input = bind.dense(input, "the input", *batch, hidden)
    args.ids = bind.dense(ids, "ids", *batch, desc.top_k or 1)
    args.weights = bind.floats(weights, "weights", *batch, desc.top_k or 1)
    args.logits = bind.dense(logits, "logits", *batch, desc.experts)
    args.correction = bind.floats(correction, "correction", desc.experts)
    args.shared_logits = bind.dense(shared_logits, "shared_logits", *batch)
    run(desc, args, input.device)
    return output


@layer_op.register_fake
def _(input: Tensor, *_: Any) -> Tensor:
    return input.new_empty(input.shape)


refuse_backward(layer_op, "moejit's Layer")
