"""A folder's tensors, and the decoding of its quantized weights."""

import ctypes
import json
import math
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

from .. import structs as c
from .._library import lib
from ..checkpoint import Checkpoint
from ..torch._runtime import enter, gpu_of
from ..torch.packing import new_packed

# The names that only a quantized module gives to its codes or its scales.
_QUANTIZED = {"qweight", "weight_packed", "W_q", "weight_scale", "weight_scale_inv"}
_WIDE_FLOATS = {"BF16", "F16", "F32", "F64"}


class Stored:
    """Reads the files that the checkpoint library reads. Tensors are mapped, not copied."""

    def __init__(self, folder: Path) -> None:
        single, index = folder / "model.safetensors", folder / "model.safetensors.index.json"
        if single.exists() or not index.exists():
            files = [single] if single.exists() else sorted(folder.glob("*.safetensors"))
            self._files = {key: file for file in map(_open, files) for key in file.offset_keys()}
        else:
            names = json.loads(index.read_bytes())["weight_map"]
            opened = {name: _open(folder / name) for name in set(names.values())}
            self._files = {key: opened[name] for key, name in names.items()}
        if not self._files:
            raise FileNotFoundError(f"{folder} has no safetensors file")

    def modules(self) -> dict[str, list[str]]:
        """The keys, by the module that they belong to."""
        modules: dict[str, list[str]] = {}
        for key in self._files:
            modules.setdefault(key.rpartition(".")[0], []).append(key)
        return modules

    def tensor(self, key: str) -> Tensor:
        tensor: Tensor = self._files[key].get_tensor(key)
        return tensor

    def is_wide_float(self, key: str) -> bool:
        return self._files[key].get_slice(key).get_dtype() in _WIDE_FLOATS

    def is_quantized(self, keys: list[str]) -> bool:
        """Whether a module that has these keys stores its `weight` quantized."""
        leaves = {key.rpartition(".")[2]: key for key in keys}
        has_narrow_weight = "weight" in leaves and not self.is_wide_float(leaves["weight"])
        return has_narrow_weight or not _QUANTIZED.isdisjoint(leaves)


def _open(path: Path) -> Any:
    return safe_open(path, "pt")


class DecodedWeight:
    """A quantized linear's weight, or a stack of such, decoded only when Transformers takes it.

    It stands in a state dict as one of safetensors' slices would, so that the decoded weights of a
    model are never all in the host's memory.
    """

    def __init__(self, checkpoint: Checkpoint, name: str, shape: torch.Size) -> None:
        self._checkpoint, self._name, self._shape = checkpoint, name, shape

    def get_dtype(self) -> str:
        return "F32"

    def __getitem__(self, index: Any) -> Tensor:
        weight = torch.empty(self._shape, dtype=torch.float32, device="cpu")
        if weight.dim() == 2:
            _decode(self._checkpoint.module(self._name, *weight.shape), weight)
        else:
            for number, own in enumerate(weight):
                _decode(self._checkpoint.stack(self._name, len(weight), number, *own.shape), own)
        return weight[index]


def matrix_of(source: c.Source) -> c.Matrix:
    matrix = c.Matrix()
    lib.moejit_describe(source, 1, matrix)
    return matrix


def pack_into(packed: Tensor, source: c.Source) -> None:
    """Packs a matrix from the host's memory, on the device of `packed`."""
    source, copies = c.Source.from_buffer_copy(source), []
    for tensor in (getattr(source, name) for name, *_ in source._fields_):
        if isinstance(tensor, c.Tensor) and tensor.data and gpu_of(packed.device):
            size = math.prod(tensor.shape[: tensor.rank]) * lib.moejit_type_bits(tensor.type) // 8
            copy = torch.empty(size, dtype=torch.uint8, device="cpu")
            ctypes.memmove(copy.data_ptr(), tensor.data, size)
            copies.append(copy.to(packed.device))
            tensor.data = copies[-1].data_ptr()
    args = c.PackArgs(
        parts=ctypes.addressof(source), packed=packed.data_ptr(), packed_bytes=packed.numel()
    )
    with enter(packed.device) as (args.context, args.stream):
        lib.moejit_pack(args)


def _decode(source: c.Source, weight: Tensor) -> None:
    matrix = matrix_of(source)
    packed = new_packed(1, matrix, "cpu")
    pack_into(packed, source)
    lib.moejit_dequantize(matrix, packed.data_ptr(), packed.numel(), weight.data_ptr())
