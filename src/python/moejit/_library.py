"""Finds the C library and NVRTC, and declares the library's functions."""

import ctypes
import sys
import sysconfig
from ctypes import POINTER, c_char_p, c_int32, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any

from . import structs as c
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


_handle, _new_handle, _status = c_void_p, POINTER(c_void_p), Status
_layer, _projection = c_uint32, c_uint32

# Each function's result, then its parameters. A struct is passed by its address.
SIGNATURES: dict[str, list[Any]] = {
    "last_error": [c_char_p],
    "version": [c_char_p],
    "context_create": [_status, c.ContextOptions, _new_handle],
    "context_destroy": [None, _handle],
    "context_query": [_status, _handle, c.ContextInfo],
    "malloc": [_status, _handle, c_uint64, _new_handle],
    "free": [None, _handle, c_void_p],
    "copy": [_status, _handle, c_void_p, c_void_p, c_uint64],
    "format_parse": [_status, c_char_p, c.Format],
    "format_name": [_status, c.Format, c_char_p],
    "matrix_bytes": [c_uint64, c.Matrix],
    "describe": [_status, c.Source, c_uint32, c.Matrix],
    "shard": [_status, c.Matrix, c_uint32, c_uint32, c.Range],
    "pack": [_status, c.PackArgs],
    "dequantize": [_status, c.Matrix, c_void_p, c_uint64, c_void_p],
    "plan_destroy": [None, _handle],
    "plan_workspace_bytes": [c_uint64, _handle, c_uint32],
    "plan_warm": [_status, _handle, c_uint32, c_void_p],
    "compile": [_status, c.CompileArgs],
    "gemm_plan": [_status, _handle, c.GemmDesc, _new_handle],
    "gemm": [_status, _handle, c.GemmArgs],
    "reference_gemm": [_status, c.GemmDesc, c.GemmArgs],
    "route_plan": [_status, _handle, c.RouteDesc, _new_handle],
    "route": [_status, _handle, c.RouteArgs],
    "reference_route": [_status, c.RouteDesc, c.RouteArgs],
    "layer_plan": [_status, _handle, c.LayerDesc, _new_handle],
    "layer": [_status, _handle, c.LayerArgs],
    "reference_layer": [_status, c.LayerDesc, c.LayerArgs],
    "checkpoint_open": [_status, c_char_p, _new_handle],
    "checkpoint_close": [None, _handle],
    "checkpoint_query": [_status, _handle, c.CheckpointInfo],
    "checkpoint_has_experts": [c_int32, _handle, _layer],
    "checkpoint_layer": [_status, _handle, c.PartOfLayer, c.LayerDesc],
    "checkpoint_check_block": [_status, _handle, _layer],
    "checkpoint_experts": [_status, _handle, c.PartOfLayer, c.Activation, c.LayerDesc],
    "checkpoint_router": [_status, _handle, _layer, c.RouterTensors],
    "checkpoint_bias": [_status, _handle, _layer, _projection, c.Tensor],
    "checkpoint_module": [_status, _handle, c_char_p, c.Source],
    "checkpoint_load": [_status, _handle, c.LoadArgs],
}


def _check(status: int, *_: object) -> Any:
    if status:
        raise Error(lib.moejit_last_error().decode(errors="replace"), Status(status))


def _open() -> ctypes.CDLL:
    library = ctypes.CDLL(str(NATIVE / "libmoejit-python.so"))
    for name, (result, *parameters) in SIGNATURES.items():
        function = getattr(library, f"moejit_{name}")
        function.argtypes = [
            POINTER(kind) if issubclass(kind, ctypes.Structure) else kind for kind in parameters
        ]
        function.restype = c_uint32 if result is _status else result
        if result is _status:
            function.errcheck = _check
    return library


lib = _open()
"""The C functions, under their own names. One that returns a status raises `Error` instead."""
