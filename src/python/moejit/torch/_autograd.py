"""Makes ops that have no backward raise an error when a backward pass reaches them."""

from typing import Any

import torch
from torch import Tensor


# torch.compile traces the backward pass ahead of time. Raising from inside an op delays the error
# until a backward pass really runs.
@torch.library.custom_op("moejit::no_gradient", mutates_args=())
def _no_gradient(gradient: Tensor, like: Tensor, name: str) -> Tensor:
    raise NotImplementedError(f"{name} has no backward; of moejit's ops only grouped_mm has one")


@_no_gradient.register_fake
def _(gradient: Tensor, like: Tensor, name: str) -> Tensor:
    return torch.empty_like(like)


def refuse_backward(op: Any, name: str) -> None:
    def remember(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.inputs = inputs

    def backward(ctx: Any, *gradients: Tensor) -> tuple[Any, ...]:
        def refuse(given: Any) -> Any:
            if isinstance(given, list):
                return [refuse(item) for item in given]
            wanted = isinstance(given, Tensor) and given.requires_grad
            return _no_gradient(gradients[-1], given, name) if wanted else None

        return tuple(map(refuse, ctx.inputs))

    op.register_autograd(backward, setup_context=remember)
