"""Contexts and plans: context.h and plan.h."""

import ctypes
import os
import weakref
from collections.abc import Sequence
from functools import partial
from typing import Any

from . import structs as c
from ._callbacks import RaisingFromCallbacks, guard_allocator
from ._handle import Handle
from ._library import lib, nvrtc_wheels
from .enums import NO_DEVICE

Desc = c.GemmDesc | c.LayerDesc | c.RouteDesc
Args = c.GemmArgs | c.LayerArgs | c.RouteArgs

_OPS = {c.GemmDesc: "gemm", c.LayerDesc: "layer", c.RouteDesc: "route"}


def run_reference(desc: Desc, args: Args) -> None:
    """Runs an op in plain C, on host memory. Slow."""
    getattr(lib, f"moejit_reference_{_OPS[type(desc)]}")(desc, args)


def _compile(plans: Sequence["Plan"], tokens: Sequence[int], candidates: bool) -> None:
    pointers = (ctypes.c_void_p * len(plans))(*(plan.pointer for plan in plans))
    counts = (ctypes.c_uint32 * len(tokens))(*tokens)
    args = c.CompileArgs(plan_count=len(plans), token_count=len(tokens), candidates=candidates)
    args.plans = ctypes.addressof(pointers)
    args.tokens = ctypes.addressof(counts) if tokens else None
    with RaisingFromCallbacks():
        lib.moejit_compile(args)


class Context(Handle):
    """One GPU, the compiler and the cache.

    `device` is a CUDA ordinal, or None to compile for `arch` with no GPU. The options are the
    fields of moejit_context_options. If a callback raises, or a signal's handler does meanwhile,
    the call that it was made from raises that exception.
    """

    def __init__(self, device: int | None = 0, **options: Any) -> None:
        if not options.get("nvrtc_path") and not os.environ.get("MOEJIT_NVRTC"):
            for library in nvrtc_wheels():
                ctypes.CDLL(str(library))  # Once it is loaded, the C library finds it by its name.
        options["device"] = NO_DEVICE if device is None else device + 1
        for name, value in options.items():
            if isinstance(value, (str, os.PathLike)):  # A path need not be UTF-8.
                options[name] = os.fsencode(value)
        self._allocator = guard_allocator(options)
        self._options = c.ContextOptions.from_dict(options)  # keeps the callbacks alive
        self._plans = weakref.WeakSet[Plan]()
        create = partial(lib.moejit_context_create, self._options)
        super().__init__(create, lib.moejit_context_destroy)

    def info(self) -> dict[str, Any]:
        """The fields of moejit_context_info: the target, the cache and the counters."""
        info = c.ContextInfo()
        lib.moejit_context_query(self.pointer, info)
        fields = {name: getattr(info, name) for name, *_ in info._fields_[1:]}
        return fields | {k: os.fsdecode(v) for k, v in fields.items() if isinstance(v, bytes)}

    def plan(self, desc: Desc) -> "Plan":
        """Checks the descriptor, and compiles nothing yet."""
        plan = Plan(self, desc)
        self._plans.add(plan)
        return plan

    def compile(
        self, plans: Sequence["Plan"], tokens: Sequence[int] = (), candidates: bool = False
    ) -> None:
        """Fills the cache for many plans at once, as moejit_compile() does. Needs no GPU."""
        _compile(plans, tokens, candidates)

    def close(self) -> None:
        for plan in list(self._plans):
            plan.close()
        super().close()


class Plan(Handle):
    """One op on one shape, from `Context.plan()`. Threads may share it."""

    def __init__(self, context: Context, desc: Desc) -> None:
        op = _OPS[type(desc)]
        self._run = getattr(lib, f"moejit_{op}")
        create = partial(getattr(lib, f"moejit_{op}_plan"), context.pointer, desc)
        # The finalizer holds the context, which must outlive the plan.
        super().__init__(create, lambda plan: (lib.moejit_plan_destroy(plan), context))

    def workspace_bytes(self, tokens: int) -> int:
        return int(lib.moejit_plan_workspace_bytes(self.pointer, tokens))

    def compile(self, *tokens: int) -> None:
        """Fills the cache for these token counts, or by default for all. Needs no GPU."""
        _compile([self], tokens, False)

    def warm(self, tokens: int = 0, stream: int | None = None) -> None:
        """Compiles and tunes the bucket of `tokens`, or by default every bucket."""
        with RaisingFromCallbacks():
            lib.moejit_plan_warm(self.pointer, tokens, stream)

    def run(self, args: Args) -> None:
        """Enqueues the op."""
        with RaisingFromCallbacks():
            self._run(self.pointer, args)
