"""Makes `experts_implementation="moejit"` reach every MoE block of a model, or say that it can't.

Transformers accepts the name for any model, but dispatches only the modules that use
ExpertsInterface. It has no hook for the others, so two methods of PreTrainedModel are wrapped: the
one that ends a model's construction, and the one that changes its implementation.
"""

import contextlib
import functools
import re
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.integrations.moe import ExpertsInterface

from ..torch import Layer
from ._blocks import find_output_form, run_whole
from ._experts import holds_experts, prepare, run_experts

NAME = "moejit"


def _llama4_forward(block: Any, hidden_states: Tensor) -> tuple[Tensor, Tensor]:
    rows = hidden_states.reshape(-1, block.hidden_dim)
    scores, logits = block.router(rows)
    ids = logits.topk(block.top_k).indices
    routed = run_experts(block.experts, rows, ids, scores.gather(1, ids))
    return block.shared_expert(rows) + routed, logits


def _dbrx_forward(block: Any, hidden_states: Tensor) -> Tensor:
    weights, ids = block.route_tokens_to_experts(block.router(hidden_states))
    rows = hidden_states.reshape(-1, hidden_states.shape[-1])
    return run_experts(block.experts, rows, ids, weights).view(hidden_states.shape)


def _jetmoe_forward(block: Any, layer_input: Tensor) -> Tensor:
    rows = layer_input.reshape(-1, block.input_size)
    logits, ids = block.router(rows)[-1].topk(block.router.top_k)
    output: Tensor = run_experts(block, rows, ids, logits.softmax(1)) + block.bias
    return output.view(layer_input.shape)


# The blocks that Transformers never dispatches, each with the forward() that runs it on moejit.
_FORWARDS: dict[str, Callable[..., Any]] = {
    "Llama4TextMoe": _llama4_forward,
    "DbrxFFN": _dbrx_forward,
    "JetMoeMoE": _jetmoe_forward,
}
_MOE_CLASS = re.compile(r"(Experts|MoE|SparseMLP)$")


@functools.cache
def _add_dispatch(block_class: Any) -> None:
    """Does for a class what Transformers' use_experts_implementation() does for the others.

    It also lets a block of that class run whole, once from_pretrained() has made it able to.
    """
    original = block_class.forward
    ours = _FORWARDS.get(block_class.__name__, original)

    @functools.wraps(original)
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        if args and getattr(self, "_moejit_output_form", None) is not None:
            output = run_whole(self, args[0])
            if output is not None:
                return output
        chosen = ours if getattr(self, "_runs_moejit", False) else original
        return chosen(self, *args, **kwargs)

    block_class.forward = forward


def dispatch_whole(block: Any, hidden: int, dtype: torch.dtype) -> None:
    """Takes a block on the meta device, whose experts are a BlockLayer."""
    block._moejit_output_form = find_output_form(block, hidden, dtype)
    _add_dispatch(block.__class__)


def _dispatch_block(block: Any, to_moejit: bool) -> None:
    """Has no effect on a module that is not one of those blocks."""
    if type(block).__name__ not in _FORWARDS:
        return
    # Transformers' own forward() can't run experts that from_pretrained() packed.
    block._runs_moejit = to_moejit or isinstance(getattr(block, "experts", None), Layer)
    if to_moejit:
        _add_dispatch(block.__class__)
        if hasattr(block, "_old_forward"):  # Accelerate's hooks call the method that they found.
            block._old_forward = type(block).forward.__get__(block)


def own_modules(module: nn.Module) -> Iterator[nn.Module]:
    """Those of a model's modules that belong to none of the models within it."""
    for child in module.children():
        if not isinstance(child, PreTrainedModel):
            yield child
            yield from own_modules(child)


def _apply(model: Any, is_chosen: bool) -> None:
    modules = list(own_modules(model))
    for module in modules:
        _dispatch_block(module, is_chosen)
    if not is_chosen:
        return
    for experts in filter(holds_experts, modules):
        # Preparing now lets compiled layers share their code. A refusal recurs on the first call.
        with contextlib.suppress(NotImplementedError):
            prepare(experts)
    is_served = any(holds_experts(module) or isinstance(module, Layer) for module in modules)
    names = (type(module).__name__ for module in modules)
    if not is_served and (name := next(filter(_MOE_CLASS.search, names), None)):
        message = f"moejit can't run {name}, which does not use ExpertsInterface"
        if model.config.base_config_key in ("", "text_config"):
            raise NotImplementedError(message)
        warnings.warn(f"{message}, so Transformers runs it", stacklevel=2)


def _switch(model: Any, requested: str | dict[str, str]) -> None:
    """Completes set_experts_implementation(), which passes over models that have no interface."""
    choices = requested if isinstance(requested, dict) else {"": requested}
    by_config = {
        id(getattr(model.config, key, None) if key else model.config): choice
        for key, choice in choices.items()
    }
    for own in model.modules():
        if not isinstance(own, PreTrainedModel):
            continue
        config = own.config
        if not own._can_set_experts_implementation():
            unnamed = requested if isinstance(requested, str) else config._experts_implementation
            if by_config.get(id(config), unnamed) == NAME:
                config._experts_implementation_internal = NAME
            elif config._experts_implementation == NAME:
                config._experts_implementation_internal = "eager"
        _apply(own, config._experts_implementation == NAME)


def register() -> None:
    ExpertsInterface.register(NAME, run_experts)
    original_post_init = PreTrainedModel.post_init
    original_set = PreTrainedModel.set_experts_implementation

    @functools.wraps(original_post_init)
    def post_init(self: Any) -> None:
        original_post_init(self)
        if self.config._experts_implementation == NAME:
            _apply(self, True)

    @functools.wraps(original_set)
    def set_experts_implementation(self: Any, experts_implementation: Any) -> None:
        original_set(self, experts_implementation)
        _switch(self, experts_implementation)

    PreTrainedModel.post_init = post_init
    PreTrainedModel.set_experts_implementation = set_experts_implementation
