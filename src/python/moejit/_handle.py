"""Ownership of the library's objects."""

import weakref
from collections.abc import Callable
from ctypes import c_void_p
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from typing_extensions import Self


class Handle:
    """Owns a C object, until close(), the end of a `with` block or the last reference."""

    def __init__(self, create: Callable[[c_void_p], Any], destroy: Callable[[int], Any]) -> None:
        made = c_void_p()
        create(made)
        self._pointer = made.value or 0
        self._destroy = weakref.finalize(self, destroy, self._pointer)
        # Nothing is destroyed at exit, when the CUDA driver may have shut down already.
        self._destroy.atexit = False  # type: ignore[misc]

    @property
    def pointer(self) -> int:
        if not self._destroy.alive:
            raise ValueError(f"the {type(self).__name__} is closed")
        return self._pointer

    def close(self) -> None:
        self._destroy()

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
