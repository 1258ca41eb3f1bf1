"""What makes a call cheap: bypassing PyTorch's dispatcher, and binding weights only once.

Every call runs these functions, so they avoid what is slow in Python: generators, nested calls, and
a module's own attribute look-up. tools/bench_transformers.py measures the result.
"""

from collections.abc import Callable, Hashable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch._C import _are_functorch_transforms_active, _len_torch_dispatch_stack
from torch.compiler import is_compiling

from ._module import ExactModule
from ._runtime import Op
from ._tensors import Binder

# The tensors that stay the same from call to call: a module's buffers, or such tensors by name.
Weights = ExactModule | dict[str, Tensor]

_is_profiling, _is_tracing = torch._C._autograd._profiler_enabled, torch._C._get_tracing_state
_PLAIN = Tensor, nn.Parameter
_MOST_OPS = 8192
_ops: dict[Hashable, Op] = {}


def named(weights: Weights) -> dict[str, Tensor]:
    return dict(weights) if isinstance(weights, dict) else weights.tensors()


def _listed(weights: Weights) -> Iterable[Tensor]:
    if isinstance(weights, dict):
        return weights.values()
    found: list[Tensor] = []
    modules: list[Any] = [weights]
    for module in modules:
        if module is not None:
            for tensor in module._buffers.values():
                if tensor is not None:
                    found.append(tensor)
            if module._modules:
                modules += module._modules.values()
    return found


def needs_custom_op(weights: Weights, input: Tensor, *others: Tensor | None) -> bool:
    """Whether some part of PyTorch has to see the call: a tracer, the profiler or autograd.

    A custom op costs more host time than all the rest of a call, so other calls go around it.
    """
    if is_compiling() or type(input) is not Tensor or input.is_meta or _is_profiling():
        return True
    if _len_torch_dispatch_stack() or _are_functorch_transforms_active() or _is_tracing():
        return True
    for own in others:
        if own is not None and type(own) not in _PLAIN:
            return True
    if torch.is_grad_enabled():
        for own in (input, *others, *_listed(weights)):
            if own is not None and own.requires_grad:
                return True
    return False


def bound(bind_op: Callable[..., Op], weights: Weights, device: torch.device, *rest: Any) -> Op:
    """Returns bind_op(Binder(device), named(weights), *rest), or the same from an earlier call.

    An op depends only on where its tensors lie and on how they are laid out. With those as the key,
    moving or replacing a tensor needs no notice, and the cache keeps no tensor alive.
    """
    key: tuple[Any, ...] = bind_op, device, rest, type(weights) is dict and tuple(weights)
    for own in _listed(weights):
        key += own.data_ptr(), own.shape, own.stride(), own.dtype
    if op := _ops.get(key):
        return op
    bind, tensors = Binder(device), named(weights)
    for name, own in tensors.items():
        if type(own).__torch_dispatch__ is not Tensor.__torch_dispatch__:
            raise TypeError(f"{name} is a {type(own).__name__}, but the input is a plain tensor")
    op = bind_op(bind, tensors, *rest)
    op.copies = bind.copies_of(tensors.values())
    if not op.copies:  # A copy would go stale when its original is written.
        if len(_ops) >= _MOST_OPS:  # Weights that are offloaded get a new address in each call.
            _ops.clear()
        _ops[key] = op
    return op
