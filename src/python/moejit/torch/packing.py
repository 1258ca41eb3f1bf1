"""Packs weights, as a quantization tool stored them, into the layout that the kernels read."""

import ctypes
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .. import structs as c
from .._library import Error, lib
from ..enums import Layout, Origin, Type
from ._runtime import enter
from ._tensors import Binder, type_of
from .linear import Linear


@dataclass(frozen=True)
class Source:
    """The fields of moejit_source, but each tensor has a first dimension for the experts.

    docs/checkpoints.md lists each origin's tensors and options.
    """

    origin: Origin
    n: int
    k: int
    codes: Tensor
    scales: Tensor | None = None
    zeros: Tensor | None = None
    group_index: Tensor | None = None
    global_scale: Tensor | None = None
    bits: int = 0
    group: int = 0
    block_rows: int = 0
    swizzled: bool = False
    ggml_type: int = 0
    transposed: bool = False


def _bind_source(bind: Binder, source: Source, expert: int, experts: int) -> c.Source:
    made = c.Source()
    for name, value in vars(source).items():
        if isinstance(value, Tensor):
            if not 1 <= value.dim() <= 5 or len(value) != experts:
                raise ValueError(f"{name} is {list(value.shape)}; expected [{experts}, ...]")
            own = value[expert].contiguous()
            value = c.Tensor(
                data=bind.address(own, name),
                name=name.encode(),
                type=type_of(own, name),
                rank=own.dim(),
                shape=tuple(own.shape),
            )
        if value is not None:
            setattr(made, name, value)
    return made


def pack(*parts: Source, interleave: bool | None = None, **options: Any) -> Linear:
    """Packs each expert, on the device of the tensors. The options are those of Linear.

    Give one part, or the gate projection and then the up projection. A layer needs their rows to
    alternate, which `interleave` asks for. It is the default with two parts. Set it yourself for
    one part that holds the gate's rows above the up projection's.
    """
    if not parts or not parts[0].codes.dim() or not len(parts[0].codes):
        raise ValueError("pack() needs a Source with at least one expert")
    experts, device, matrix = len(parts[0].codes), parts[0].codes.device, c.Matrix()

    with enter(device) as (context, stream):
        for expert in range(experts):
            bind = Binder(device)
            bound = [_bind_source(bind, part, expert, experts) for part in parts]
            sources = (c.Source * len(parts))(*bound)
            if expert == 0:
                lib.moejit_describe(sources, len(parts), matrix)
                matrix.interleaved = len(parts) == 2 if interleave is None else interleave
                if options.get("input_dtype"):
                    is_e2m1 = matrix.format.element == Type.E2M1
                    matrix.layout = Layout.PACKED_8BIT_V2 if is_e2m1 else Layout.PACKED_8BIT_V1
                packed = new_packed(experts, matrix, device)
            args = c.PackArgs(
                part_count=len(parts),
                parts=ctypes.addressof(sources),
                packed=packed[expert].data_ptr(),
                packed_bytes=packed.shape[1],
                context=context,
                stream=stream,
                matrix=ctypes.addressof(matrix),
            )
            lib.moejit_pack(args)
    return Linear(packed, matrix=matrix, **options)


def new_packed(experts: int, matrix: c.Matrix, device: torch.device | str) -> Tensor:
    size = lib.moejit_matrix_bytes(matrix)
    if not size:
        raise Error(lib.moejit_last_error().decode())
    return torch.empty(experts, size, dtype=torch.uint8, device=device)
