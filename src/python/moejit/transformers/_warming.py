"""Tells moejit.torch.warm() what a model of Transformers will run."""

from typing import Any

from transformers import PreTrainedModel

from ..torch._runtime import Op
from ..torch.warming import Calls, layer_ops, linear_op, ops_in
from ._experts import has_norm, holds_experts, prepare, stacks_of
from ._implementation import NAME, own_modules
from ._linears import PackedLinear

# The names that configs give to the number of a token's experts.
_TOP_K = "num_experts_per_tok", "moe_top_k", "moe_topk", "top_k_experts"


def _top_k_of(config: Any) -> int:
    config = getattr(config, "ffn_config", config.get_text_config())  # DBRX has the first.
    values = (getattr(config, name, None) for name in _TOP_K)
    return next((own for own in values if isinstance(own, int)), 0)


def find_ops(module: Any, calls: Calls) -> list[Op] | None:
    if isinstance(module, PackedLinear):
        return [linear_op(module.tensors(), module.packed.settings, calls)]
    if not isinstance(module, PreTrainedModel):
        return None
    calls = calls._replace(top_k=_top_k_of(module.config) or calls.top_k)
    ops = [op for child in module.children() for op in ops_in(child, calls)]
    if module.config._experts_implementation == NAME:
        experts: Any
        for experts in filter(holds_experts, own_modules(module)):
            prepare(experts)
            own = calls._replace(top_k=1) if has_norm(experts) else calls
            ops += layer_ops(stacks_of(experts).tensors, experts._moejit_settings, own)
    return ops
