"""Brings weights that were stored in an earlier packed layout to today's."""

import torch
from torch import Tensor

from .. import structs as c
from .._library import lib
from ..enums import Type

# A unit of the 8-bit layouts starts with the 4-bit codes of so many features and columns.
_FEATURES, _COLUMNS = 32, 128


def _swap_bits(words: Tensor, mask: int, distance: int) -> None:
    differing = (words ^ words >> distance) & mask
    words ^= differing | differing << distance


def to_8bit_v2(weight: Tensor, matrix: c.Matrix) -> Tensor:
    """Experts in PACKED_8BIT_V1, as PACKED_8BIT_V2 has them: see layout.h's mj_part_features()."""
    if matrix.format.element != Type.E2M1:
        return weight
    unit = c.Matrix(format=matrix.format, layout=matrix.layout, n=_FEATURES, k=_COLUMNS)
    unit.format.flags = 0  # What the flags add lies after the last unit.
    unit_bytes = lib.moejit_matrix_bytes(unit)
    units = -(-matrix.n // _FEATURES) * -(-matrix.k // _COLUMNS)
    moved = weight.clone(memory_format=torch.contiguous_format)
    for expert in moved:
        codes = expert[: units * unit_bytes].view(units, -1)[:, : _FEATURES * _COLUMNS // 2]
        _swap_bits(codes.view(torch.int32), 0x00700070, 4)
        _swap_bits(codes.view(torch.int32), 0x00007700, 8)
    return moved
