"""A base class for modules with buffers that a cast must not round."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    from typing_extensions import Self


def _gather(module: torch.nn.Module, prefix: str, found: dict[str, Tensor]) -> None:
    for name, tensor in module._buffers.items():
        if tensor is not None:
            found[prefix + name] = tensor
    for name, child in module._modules.items():
        if child is not None:
            _gather(child, prefix + name + ".", found)


class ExactModule(torch.nn.Module):
    """A module whose `exact_buffers` move with it between devices, but keep their dtype.

    `model.to(torch.bfloat16)`, `half()` and their like are meant to choose the activations' type.
    PyTorch applies them to every floating-point buffer, which would round scales and widen FP8.
    """

    exact_buffers: tuple[str, ...] = ()
    """Names of this module's own buffers. A subclass or an instance sets it."""

    def tensors(self, prefix: str = "") -> dict[str, Tensor]:
        """The buffers of this module and of those within it, named as in its state_dict()."""
        found: dict[str, Tensor] = {}
        _gather(self, prefix, found)
        return found

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "Self":
        exact = [self._buffers.get(name) for name in self.exact_buffers]

        def convert(tensor: Tensor) -> Tensor:
            if not any(tensor is own for own in exact):
                return fn(tensor)
            # `fn` may cast, move or both, so try it on an empty tensor to see which.
            probe = fn(tensor.new_empty(0))
            return fn(tensor) if probe.dtype == tensor.dtype else tensor.to(probe.device)

        super()._apply(convert, recurse)  # type: ignore[no-untyped-call]
        return self
