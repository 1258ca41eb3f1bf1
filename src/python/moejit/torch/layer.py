"""The Mixture-of-Experts layer."""

import json

import torch
from torch import Tensor

from .. import structs as c
from ..enums import Gating
from ._layer_op import call_layer
from ._module import ExactModule
from ._tensors import expect_shape, type_named
from .linear import Linear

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


class MLP(ExactModule):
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

    def describe(self) -> c.Mlp:
        linears = {name: json.loads(own.settings) for name, own in self._linears().items()}
        return c.Mlp.from_dict({"gating": self.gating, **linears})

    def describe_mixed(self) -> c.Mixed:
        formats = {
            name: c.SecondFormat(format=own.second.matrix.format, experts=own.second.num_experts)
            for name, own in self._linears().items()
            if own.second is not None
        }
        return c.Mixed(**formats)

    def _linears(self) -> dict[str, Linear]:
        gate = {} if self.gate is None else {"gate": self.gate}
        return {**gate, "up": self.up, "down": self.down}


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

    def describe(self) -> c.Latent:
        linears = {"in_": json.loads(self.input.settings), "out": json.loads(self.output.settings)}
        return c.Latent.from_dict({"norm_epsilon": self.norm_epsilon, **linears})


def _as_router(given: Linear | Tensor) -> Linear:
    linear = _as_linear(given[None] if isinstance(given, Tensor) and given.dim() == 2 else given)
    linear.exact_buffers += ("weight", "bias")  # Rounding them would change the router's choices.
    return linear


def _check_expert_map(expert_map: Tensor, global_experts: int, experts: int) -> None:
    if expert_map.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"expert_map is {expert_map.dtype}; expected int32 or int64")
    expect_shape(expert_map, "expert_map", global_experts)
    if not expert_map.is_meta and ((expert_map < -1) | (expert_map >= experts)).any():
        raise ValueError(
            f"expert_map must hold -1 or the indices of this layer's {experts} experts"
        )


class Layer(ExactModule):
    """The sum over each token's experts of weight * down(activation(gate(x), up(x))).

    With a `router` and `top_k` it takes logits, and else each token's ids and weights. With a
    `router_linear` too, it takes only the hidden states. That is [experts, hidden], and with
    `shared_gate` has one more row, for the shared expert's logit.

    `shared` is one more expert that every token has, and `latent` gives the routed experts a size
    of their own. For expert parallelism, ids and logits count `global_experts`, and the int32
    `expert_map` gives each of those its index in this layer, or -1.

    layer.h has the other options, such as `shared_limit` and `batch_invariant`, and docs/layer.md
    says which models need which. A cast such as `half()` leaves all of the router as it is.
    """

    exact_buffers = ("correction", "expert_map")
    latent: Latent | None
    router_linear: Linear | None
    correction: Tensor | None
    expert_map: Tensor | None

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
        router_linear: Linear | Tensor | None = None,
        global_experts: int = 0,
        expert_map: Tensor | None = None,
        compute_dtype: torch.dtype | None = None,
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
        if router_linear is not None and not self.has_router:
            raise ValueError("a Layer with a router_linear needs a router")
        self.router_linear = None if router_linear is None else _as_router(router_linear)
        if expert_map is not None:
            _check_expert_map(expert_map, global_experts or len(expert_map), self.num_experts)
        elif global_experts:
            raise ValueError("a Layer with global_experts needs an expert_map")
        self.register_buffer("expert_map", None if expert_map is None else expert_map.int())
        desc = c.LayerDesc(
            top_k=top_k,
            routed=routed.describe(),
            shared=shared.describe() if shared else c.Mlp(),
            activation=activation or c.Activation(),
            router=router or c.Router(),
            latent=latent.describe() if latent else c.Latent(),
            global_experts=0 if expert_map is None else len(expert_map),
            compute_type=type_named(compute_dtype, "compute_dtype") if compute_dtype else 0,
            mixed=routed.describe_mixed(),
            **options,
        )
        if self.router_linear is not None:
            desc.router_linear = c.Linear.from_dict(json.loads(self.router_linear.settings))
        self.settings = json.dumps(desc.to_dict())

    @property
    def num_experts(self) -> int:
        return self.routed.down.num_experts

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
        return call_layer(
            self, self.settings, hidden_states, top_k_index, top_k_weights, logits, shared_logits
        )
