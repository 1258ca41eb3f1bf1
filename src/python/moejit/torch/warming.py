"""Compiling and tuning ahead of the first call."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from .. import structs as c
from .._library import Error, lib
from .._progress import Bar
from ..context import Plan
from ..enums import Mode
from . import _layer_op, _linear_op
from ._runtime import Gpu, Op, reporting_to
from ._tensors import Binder
from .layer import Layer
from .linear import Linear

_FLOATS = torch.bfloat16, torch.float16, torch.float32
_MOST_TOKENS = 32768  # A layer cuts longer batches into chunks.


class Calls(NamedTuple):
    """What the calls that are to come will pass."""

    dtype: torch.dtype
    top_k: int
    logits_dtype: torch.dtype


# An integration adds a function here for modules of its own. That gives the ops of a module and of
# all that lies within it, or None for a module that it does not know.
finders: list[Callable[[nn.Module, Calls], list[Op] | None]] = []


def warm(
    module: nn.Module,
    max_tokens: int | None = None,
    *,
    dtype: torch.dtype | None = None,
    top_k: int = 0,
    logits_dtype: torch.dtype = torch.float32,
) -> None:
    """Compiles and tunes each Layer and Linear in `module` for every batch of up to `max_tokens`.

    `dtype` is that of the hidden states. By default it is that of the module's first parameter or
    else of its unquantized weights, or else bf16. `top_k` is for a Layer that was made without one,
    and `logits_dtype` for one that takes logits. Modules on the CPU need no warming.
    """
    if max_tokens is not None and max_tokens < 1:
        raise ValueError(f"max_tokens is {max_tokens}; it must be at least 1, or None for all")
    ops = list(ops_in(module, Calls(dtype or _dtype_of(module), top_k, logits_dtype)))
    if not ops:
        raise ValueError(f"this {type(module).__name__} has nothing that runs on moejit")
    plans: dict[Gpu, dict[Plan, None]] = {}
    for op in ops:
        if op.gpu and op.plan:
            plans.setdefault(op.gpu, {})[op.plan] = None
    with Bar() as bar:
        for gpu, own in plans.items():
            _warm_plans(gpu, list(own), min(max_tokens or _MOST_TOKENS, _MOST_TOKENS), bar)


def _dtype_of(module: nn.Module) -> torch.dtype:
    routers = {own.router_linear for own in module.modules() if isinstance(own, Layer)}
    linears = (own for own in module.modules() if isinstance(own, Linear) and own not in routers)
    tensors = itertools.chain(module.parameters(), (own.weight for own in linears))
    return next((own.dtype for own in tensors if own.dtype in _FLOATS), torch.bfloat16)


def ops_in(module: nn.Module, calls: Calls) -> Iterator[Op]:
    found = next((ops for find in finders if (ops := find(module, calls)) is not None), None)
    if found is not None:
        yield from found
    elif isinstance(module, Layer):
        yield from layer_ops(module.tensors(), module.settings, calls)
    elif isinstance(module, Linear):
        yield linear_op(module.tensors(), module.settings, calls)
    else:
        for child in module.children():
            yield from ops_in(child, calls)


def linear_op(tensors: dict[str, Tensor], settings: str, calls: Calls) -> Op:
    experts, bind = len(tensors["weight"]), Binder(tensors["weight"].device)
    offs_dtype = None if experts == 1 else torch.int32
    return _linear_op.bind_gemm(bind, tensors, settings, experts, calls.dtype, offs_dtype)


def layer_ops(tensors: dict[str, Tensor], settings: str, calls: Calls) -> Iterator[Op]:
    desc, bind = _layer_op.parse(settings), Binder(tensors["routed.down.weight"].device)
    bind_op = functools.partial(_layer_op.bind_layer, bind, tensors, settings, calls.dtype)
    if "router_linear.weight" in tensors:
        yield bind_op()
    elif desc.router.scoring:
        yield bind_op(logits_dtype=calls.logits_dtype)
    elif desc.top_k or calls.top_k:
        shared_dtype = calls.logits_dtype if desc.shared_gate else None
        for id_dtype in (torch.int32, torch.int64):  # These two plans share kernels and winners.
            yield bind_op(calls.top_k, id_dtype, torch.float32, None, shared_dtype)
    else:
        raise ValueError("a Layer has no top_k, on which its kernels depend; give warm() one")


def _token_counts(plan: Plan, most: int) -> list[int]:
    """Counts that together reach each bucket of each of the plan's parts."""
    counts, part = {2**power for power in range(most.bit_length())} | {most}, c.PartInfo()
    for index in itertools.count():
        lib.moejit_plan_part(plan.pointer, index, part)
        if not part.name:
            break
        counts |= {part.first_tokens, part.last_tokens, part.chunk_tokens}
    return sorted(count for count in counts if 1 <= count <= most)


def _warm_plans(gpu: Gpu, plans: list[Plan], most: int, bar: Bar) -> None:
    steps = [(plan, tokens) for plan in plans for tokens in _token_counts(plan, most)]
    mode, counts = gpu.context.info()["mode"], sorted({tokens for _, tokens in steps})
    with gpu.stream() as stream:
        # One batch keeps all the cores busy. If a kernel fails, its bucket says so below.
        with reporting_to(bar.show), contextlib.suppress(Error):
            if mode != Mode.CACHE_ONLY:
                gpu.context.compile(plans, counts, candidates=mode == Mode.TUNE)
        with reporting_to(lambda *_: None):
            for done, (plan, tokens) in enumerate(steps):
                bar.show("tuning" if mode == Mode.TUNE else "loading", done, len(steps))
                plan.warm(tokens, stream)
