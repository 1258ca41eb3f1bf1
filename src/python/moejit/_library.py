"""Finds the C library and NVRTC, and declares the library's functions."""

import ctypes
import sys
import sysconfig
from ctypes import POINTER, c_uint32
from pathlib import Path
from typing import Any

from ._signatures import SIGNATURES
from .enums import Status


class Error(RuntimeError):
    """The library refused a call, or failed. The message is moejit_last_error()'s."""

    def __init__(self, message: str, status: Status = Status.INVALID) -> None:
        super().__init__(message)
        self.status = status


def _find_native() -> Path:
    # Some distributions keep compiled files in another folder than Python's own.
    for root in (Path(__file__).parent.parent, Path(sysconfig.get_path("platlib"))):
        if (folder := root / ".moejit.mesonpy.libs").is_dir():
            return folder
    raise ImportError("moejit's C library is missing: install with `pip install .`, without -e")


NATIVE = _find_native()


def nvrtc_wheels() -> list[Path]:
    """Each NVRTC that pip has installed for this Python."""
    return [found for root in sys.path for found in Path(root).glob("nvidia/*/lib/libnvrtc.so.1?")]


def _check(status: int, *_: object) -> Any:
    if status:
        raise Error(lib.moejit_last_error().decode(), Status(status))


def _open() -> ctypes.CDLL:
    library = ctypes.CDLL(str(NATIVE / "libmoejit-python.so"))
    for name, (result, *parameters) in SIGNATURES.items():
        function = getattr(library, f"moejit_{name}")
        function.argtypes = [
            POINTER(kind) if issubclass(kind, ctypes.Structure) else kind for kind in parameters
        ]
        function.restype = c_uint32 if result is Status else result
        if result is Status:
            function.errcheck = _check
    return library


lib = _open()
"""The C functions, under their own names. One that returns a status raises `Error` instead."""
