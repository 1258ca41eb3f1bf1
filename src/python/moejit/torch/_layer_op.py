"""Runs a layer on tensors, directly or as the custom op moejit::layer."""

import functools
import json
from typing import Any

import torch
from torch import Tensor

from .. import structs as c
from ._autograd import refuse_backward
from ._dispatch import Weights, bound, named, needs_custom_op
from ._linear_op import bind_linear, experts_in
from ._runtime import Op
from ._tensors import Binder, join_names, split_names, type_named

# For the name of each linear in a Layer, the fields that lead to it in the C structs.
_LINEARS = {
    **{
        f"{mlp}.{own}": (mlp, own) for mlp in ("routed", "shared") for own in ("gate", "up", "down")
    },
    "latent.input": ("latent", "in_"),
    "latent.output": ("latent", "out"),
    "router_linear": ("router_linear",),
}


# Plans are looked up by the descriptor's bytes, pointers included, and caching keeps each of its
# strings at one address.
@functools.cache
def parse(settings: str) -> c.LayerDesc:
    return c.LayerDesc.from_dict(json.loads(settings))


def _bind_linears(
    bind: Binder, tensors: dict[str, Tensor], desc: c.LayerDesc, args: c.LayerArgs
) -> None:
    for name, fields in _LINEARS.items():
        if f"{name}.weight" not in tensors:
            continue
        own_desc: Any = functools.reduce(getattr, fields, desc)
        own_args: Any = functools.reduce(getattr, fields, args)
        experts, second = desc.experts if fields[0] == "routed" else 1, None
        if f"{name}.second.weight" in tensors:
            if fields[0] != "routed":
                raise ValueError(f"{name} has a second format, which only routed experts can have")
            second = getattr(desc.mixed, fields[1]), getattr(args.mixed, fields[1])
        bind_linear(bind, tensors, f"{name}.", experts, own_desc, own_args, second)


def _check_routing(desc: c.LayerDesc, *dtypes: torch.dtype | None) -> None:
    """Takes the types of a call's ids, weights, logits and shared logits."""
    passed = [own is not None for own in dtypes]
    if desc.router_linear.weights.n:
        fits, wanted = not any(passed), "only hidden states: it has a router_linear"
    elif desc.router.scoring:
        fits, wanted = passed[:3] == [False, False, True], "logits alone"
    else:
        fits, wanted = passed[:3] == [True, True, False], "ids and weights: it has no router"
    if not fits:
        raise ValueError(f"this layer takes {wanted}")


def bind_layer(
    bind: Binder,
    tensors: dict[str, Tensor],
    settings: str,
    dtype: torch.dtype,
    top_k: int = 0,
    id_dtype: torch.dtype | None = None,
    weights_dtype: torch.dtype | None = None,
    logits_dtype: torch.dtype | None = None,
    shared_logits_dtype: torch.dtype | None = None,
) -> Op:
    """`tensors` are named as in a Layer's state_dict(). A type is None if calls lack its tensor."""
    desc, args = c.LayerDesc.from_buffer_copy(parse(settings)), c.LayerArgs()
    desc.experts = experts_in(tensors, "routed.up.")
    _bind_linears(bind, tensors, desc, args)
    name, choices = "latent.norm_weight", desc.global_experts or desc.experts
    args.latent.norm_weight = bind.floats(tensors.get(name), name, desc.routed.down.weights.n)
    args.expert_map = bind.indices(tensors.get("expert_map"), "expert_map", choices)
    args.correction = bind.floats(tensors.get("correction"), "correction", choices)
    desc.router.correction = "correction" in tensors

    _check_routing(desc, id_dtype, weights_dtype, logits_dtype, shared_logits_dtype)
    desc.type = type_named(dtype, "the input")
    if id_dtype:
        desc.top_k, desc.id_type = desc.top_k or top_k, type_named(id_dtype, "ids")
    if scores_dtype := logits_dtype or shared_logits_dtype:
        desc.router.logits_type = type_named(scores_dtype, "logits")
    return Op(desc, args, bind.device)


def _run(
    held: Weights,
    settings: str,
    input: Tensor,
    ids: Tensor | None,
    weights: Tensor | None,
    logits: Tensor | None,
    shared_logits: Tensor | None,
) -> Tensor:
    op = bound(
        bind_layer,
        held,
        input.device,
        settings,
        input.dtype,
        0 if ids is None else ids.shape[-1],
        None if ids is None else ids.dtype,
        None if weights is None else weights.dtype,
        None if logits is None else logits.dtype,
        None if shared_logits is None else shared_logits.dtype,
    )
    args, input = op.args_for(input)
    if ids is not None or logits is not None:
        desc, bind, batch = op.desc, Binder(op.device), input.shape[:-1]
        if logits is None:
            routes = *batch, desc.top_k or 1
            args.ids = bind.dense(ids, "ids", *routes)
            args.weights = bind.floats(weights, "weights", *routes)
        else:
            args.logits = bind.dense(logits, "logits", *batch, desc.global_experts or desc.experts)
        if shared_logits is not None:
            shared_logits = shared_logits if logits is None else shared_logits.to(logits.dtype)
            args.shared_logits = bind.dense(shared_logits, "shared_logits", *batch)
    output = torch.empty_like(input)
    args.output = output.data_ptr()
    op.run(args)
    return output


@torch.library.custom_op("moejit::layer", mutates_args=())
def _layer_op(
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
    held = join_names(tensors, names) | ({} if correction is None else {"correction": correction})
    return _run(held, settings, input, ids, weights, logits, shared_logits)


@_layer_op.register_fake
def _(input: Tensor, *_: Any) -> Tensor:
    return input.new_empty(input.shape)


refuse_backward(_layer_op, "moejit's Layer")


def call_layer(
    held: Weights,
    settings: str,
    input: Tensor,
    ids: Tensor | None = None,
    weights: Tensor | None = None,
    logits: Tensor | None = None,
    shared_logits: Tensor | None = None,
) -> Tensor:
    """`held` is a Layer or has a Layer's tensors, and `settings` is the rest of its descriptor."""
    if not needs_custom_op(held, input, ids, weights, logits, shared_logits):
        return _run(held, settings, input, ids, weights, logits, shared_logits)
    tensors = named(held)
    routing = ids, weights, logits, tensors.pop("correction", None), shared_logits
    output: Tensor = _layer_op(input, *routing, *split_names(tensors), settings)
    return output
