"""Keeps packed experts in vLLM's own parameters, so that sleeping and reloading work on them."""

from typing import Any

from torch import Tensor
from vllm.model_executor.utils import replace_parameter, storage_view

from ._formats import Format


def store(layer: Any, format: Format, prefix: str, packed: Tensor) -> Tensor:
    """Replaces a projection's tensors with their packed form, and returns where that now lies.

    To reload weights, vLLM views each parameter's storage in the checkpoint's shape again, loads
    into it, and has us pack anew. CUDA graphs need the result at the same address as before. So the
    packed bytes become the parameter that held the codes. The scales and zero points, which those
    bytes include, become empty views into the same storage, past where the codes would be loaded.
    They then take no memory, and still have room for a reload.
    """
    others = format.parameters(layer, prefix)
    codes = others.pop("codes")
    end = codes.nbytes
    replace_parameter(layer, prefix + format.suffixes["codes"], packed)
    storage = codes.untyped_storage()
    for parameter in others.values():
        offset = -(-end // parameter.itemsize)
        end = offset * parameter.itemsize + parameter.nbytes
        if end <= storage.nbytes():
            parameter.data = storage_view(storage, offset, (0,), (1,), parameter.dtype)
    return codes.data
