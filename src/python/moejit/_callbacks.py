"""Carrying exceptions from callbacks, through the C library, to whoever called it.

Python runs a signal's handler at its next instruction. During a long call into the library, that is
the first instruction of a callback, before any `try` of its own. ctypes can't raise through C, so
it gives the exception to `sys.unraisablehook`, which by default prints it and goes on.
"""

import ctypes
import sys
import threading
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, c_uint64, c_void_p
from typing import Any

from . import structs as c
from ._library import lib


class _ThreadState(threading.local):
    raised: list[BaseException] | None = None
    """What callbacks have raised in this thread's current call; None outside a call."""


_thread = _ThreadState()


class _Hook:
    """A sys.unraisablehook that collects our callbacks' exceptions, and passes others on."""

    def __init__(self, previous: Callable[[Any], Any]) -> None:
        self.previous = previous

    def __call__(self, event: Any) -> None:
        if _thread.raised is not None and "ctypes callback" in (event.err_msg or ""):
            _thread.raised.append(event.exc_value)
        else:
            self.previous(event)


class RaisingFromCallbacks:
    """Wraps a call into the library, and then raises the first exception from a callback."""

    __slots__ = ("outer",)

    def __enter__(self) -> None:
        if not isinstance(sys.unraisablehook, _Hook):  # Others, such as pytest, replace it.
            sys.unraisablehook = _Hook(sys.unraisablehook)
        self.outer, _thread.raised = _thread.raised, []

    def __exit__(self, *_: object) -> None:
        raised, _thread.raised = _thread.raised, self.outer
        if raised:
            raise raised.pop(0)


_HandleSignals = CFUNCTYPE(None)
_Lend = CFUNCTYPE(None, c_uint64, POINTER(c_void_p))
_TakeBack = CFUNCTYPE(None, c_void_p)


class Allocator(ctypes.Structure):
    """The python_allocator of callbacks.c."""

    _fields_ = (("handle_signals", _HandleSignals), ("lend", _Lend), ("take_back", _TakeBack))


def guard_allocator(options: dict[str, Any]) -> Allocator | None:
    """Wraps the options' allocator in that of callbacks.c. The caller keeps the result alive."""
    alloc, release, user = (options.get(name) for name in ("alloc", "release", "user"))
    if not alloc or not release:
        return None

    def lend(size: int, memory: Any) -> None:
        # After an exception, tuning gets no more memory, and so ends soon.
        lent = None if _thread.raised else alloc(user, size)
        memory[0] = None if _thread.raised else lent

    allocator = Allocator(
        _HandleSignals(lambda: None), _Lend(lend), _TakeBack(lambda memory: release(user, memory))
    )
    options["alloc"] = ctypes.cast(lib.moejit_python_alloc, c.AllocFn)
    options["release"] = ctypes.cast(lib.moejit_python_release, c.ReleaseFn)
    options["user"] = ctypes.addressof(allocator)

    def with_own_user(callback: Any) -> Any:
        return type(callback)(lambda _, *arguments: callback(user, *arguments))

    for name in ("log", "progress", "reclaim"):
        if options.get(name):
            options[name] = with_own_user(options[name])
    return allocator
