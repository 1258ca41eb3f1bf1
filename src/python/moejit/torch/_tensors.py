"""Turns tensors into the C API's pointers and strides, and checks their shapes on the way."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from .. import structs as c
from ..enums import Layout, Recipe, Type

TYPES = {
    torch.bfloat16: Type.BF16,
    torch.float16: Type.F16,
    torch.float32: Type.F32,
    torch.float8_e4m3fn: Type.E4M3,
    torch.float4_e2m1fn_x2: Type.E2M1,
    torch.float8_e8m0fnu: Type.E8M0,
    torch.uint8: Type.U8,
    torch.int8: Type.I8,
    torch.int32: Type.I32,
    torch.uint32: Type.U32,
    torch.int64: Type.I64,
}
DTYPES: dict[int, torch.dtype] = {kind: dtype for dtype, kind in TYPES.items()}

# For each block-scale recipe, the rows and columns that share a scale, and the scale's type.
_BLOCKS: dict[int, tuple[int, int, torch.dtype]] = {
    Recipe.BLOCK_1X128: (1, 128, torch.float32),
    Recipe.BLOCK_128X128: (128, 128, torch.float32),
    Recipe.BLOCK_1X32: (1, 32, torch.float8_e8m0fnu),
    Recipe.BLOCK_32X32: (32, 32, torch.float8_e8m0fnu),
    Recipe.BLOCK_1X16: (1, 16, torch.float8_e4m3fn),
}


def type_named(dtype: torch.dtype, name: str) -> Type:
    if dtype not in TYPES:
        raise TypeError(f"{name} is {dtype}, which moejit does not support")
    return TYPES[dtype]


def type_of(tensor: Tensor | None, name: str) -> Type:
    return Type.NONE if tensor is None else type_named(tensor.dtype, name)


def expect_shape(tensor: Tensor, name: str, *shape: int) -> None:
    if tensor.shape != shape:
        raise ValueError(f"{name} has the shape {list(tensor.shape)}; expected {list(shape)}")


def split_names(tensors: dict[str, Tensor]) -> tuple[list[Tensor], str]:
    """A custom op can't take a dict, so this makes a list of tensors and a string of names."""
    return list(tensors.values()), " ".join(list(tensors))


def join_names(tensors: list[Tensor], names: str) -> dict[str, Tensor]:
    return dict(zip(names.split(), tensors, strict=True))


class Operand(NamedTuple):
    address: int
    stride: int
    expert_stride: int
    alignment: int
    type: Type
    layout: Layout
    rows: int
    k: int

    def matrix(self) -> c.Matrix:
        return c.Matrix(
            format=c.Format(element=self.type), layout=self.layout, n=self.rows, k=self.k
        )


class Grid(NamedTuple):
    """The dimensions of the operand that some scales belong to."""

    experts: int
    rows: int
    k: int
    stacked: bool  # each expert has a matrix
    own_rows: bool  # each expert has a scale for every row


class Binder:
    """Takes the addresses of one call's tensors, and keeps any copies alive until it is over."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._held: list[Tensor] = []

    def address(self, tensor: Tensor, name: str) -> int:
        if tensor.device != self.device:
            raise ValueError(f"{name} is on {tensor.device}, but the input is on {self.device}")
        self._held.append(tensor)
        return tensor.data_ptr()

    def copies_of(self, originals: Iterable[Tensor]) -> list[Tensor]:
        """The bound tensors that had to be copied, where all came from `originals`."""
        addresses = {own.data_ptr() for own in originals}
        return [own for own in self._held if own.data_ptr() not in addresses]

    def dense(self, tensor: Tensor | None, name: str, *shape: int) -> int | None:
        if tensor is None:
            return None
        expect_shape(tensor, name, *shape)
        return self.address(tensor.contiguous(), name)

    def floats(self, tensor: Tensor | None, name: str, *shape: int) -> int | None:
        return self.dense(None if tensor is None else tensor.float(), name, *shape)

    def indices(self, tensor: Tensor | None, name: str, *shape: int) -> int | None:
        if tensor is not None and tensor.dtype != torch.int32:
            raise TypeError(f"{name} is {tensor.dtype}; expected torch.int32")
        return self.dense(tensor, name, *shape)

    def operand(self, tensor: Tensor, name: str) -> Operand:
        """Binds [rows, k] or a stack of them. It is copied unless one of those is contiguous."""
        *experts, rows, k = tensor.shape
        *expert_stride, row_stride, k_stride = tensor.stride()
        size, kind = tensor.element_size(), type_of(tensor, name)
        if k_stride == 1 and row_stride >= k:
            layout, stride, line = Layout.ROW_MAJOR, row_stride, k
        elif row_stride == 1 and k_stride >= rows and kind != Type.E2M1:
            layout, stride, line = Layout.COLUMN_MAJOR, k_stride, rows
        else:
            layout = None
        if layout is None or (experts and expert_stride[0] < line):
            if kind == Type.E2M1:
                raise ValueError(f"{name} is FP4, so it must be contiguous along K")
            return self.operand(tensor.new_empty(tensor.shape).copy_(tensor), name)
        address = self.address(tensor, name)
        strides = stride * size, expert_stride[0] * size if experts else 0
        bits = address | strides[0] | strides[1] | 16
        k *= 2 if kind == Type.E2M1 else 1
        return Operand(address, *strides, bits & -bits, kind, layout, rows, k)

    def scales(self, tensors: list[Tensor], name: str, scaling: c.Scaling, of: Grid) -> c.Scales:
        """Binds an operand's scales: one tensor, or NVFP4's block scales and global scales."""
        recipe, wanted = scaling.recipe, 1 + (scaling.recipe == Recipe.BLOCK_1X16)
        if len(tensors) != (wanted if recipe else 0):
            raise ValueError(f"{name} has {len(tensors)} tensors for {Recipe(recipe).name}")
        if not recipe:
            return c.Scales()
        tensor, made = tensors[0], c.Scales()
        block_rows, block_k, dtype = _BLOCKS.get(recipe, (1, 1, torch.float32))
        if tensor.dtype != dtype:
            raise TypeError(f"{name} is {tensor.dtype}, but {Recipe(recipe).name} takes {dtype}")
        if recipe not in _BLOCKS:
            rows = of.rows * (of.experts if of.own_rows else 1)
            count = {Recipe.TENSOR: 1, Recipe.EXPERT: of.experts}.get(Recipe(recipe), rows)
            made.data = self.dense(tensor.flatten(), name, count)
        elif scaling.swizzled:
            made.data, made.bytes = self.address(tensor.contiguous(), name), tensor.numel()
        else:
            grid = -(-of.rows // block_rows), -(-of.k // block_k)
            made.data = self.dense(tensor, name, *[of.experts] * of.stacked, *grid)
        if wanted == 2:
            made.global_ = self.floats(tensors[1].flatten(), f"{name}[1]", of.experts)
        return made
