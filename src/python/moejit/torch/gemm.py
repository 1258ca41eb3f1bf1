"""PyTorch's grouped GEMMs. docs/operands.md says how its four modes map to the C API."""

from collections.abc import Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn.functional import ScalingType, SwizzleType

from .. import structs as c
from ..enums import Grouping, Layout, Recipe
from ._autograd import refuse_backward
from ._runtime import run
from ._tensors import Binder, Grid, type_of

T = TypeVar("T")

# The keys are the values of PyTorch's ScalingType, one for each level of scales.
_RECIPES = {
    (0,): Recipe.TENSOR,
    (1,): Recipe.ROW,
    (2, 0): Recipe.BLOCK_1X16,
    (3,): Recipe.BLOCK_1X32,
    (4,): Recipe.BLOCK_1X128,
    (5,): Recipe.BLOCK_128X128,
}


def grouped_mm(
    mat_a: Tensor,
    mat_b: Tensor,
    *,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """As torch.nn.functional.grouped_mm. Where mat_b is [G, K, N], it also takes a bias [G, N]."""
    product: Tensor = _grouped_mm(mat_a, mat_b, offs, bias, out_dtype or mat_a.dtype, False)
    return product


def scaled_grouped_mm(
    mat_a: Tensor,
    mat_b: Tensor,
    scale_a: Tensor | list[Tensor],
    scale_recipe_a: ScalingType | list[ScalingType],
    scale_b: Tensor | list[Tensor],
    scale_recipe_b: ScalingType | list[ScalingType],
    swizzle_a: SwizzleType | list[SwizzleType] | None = None,
    swizzle_b: SwizzleType | list[SwizzleType] | None = None,
    bias: Tensor | None = None,
    offs: Tensor | None = None,
    output_dtype: torch.dtype | None = torch.bfloat16,
    contraction_dim: Sequence[int] = (),
    use_fast_accum: bool = False,
) -> Tensor:
    """As torch.nn.functional.scaled_grouped_mm, with every recipe on every GPU. No backward."""
    if len(contraction_dim):
        raise ValueError("contraction_dim is not supported: transpose the operands instead")
    scales_a, scales_b = _listed(scale_a), _listed(scale_b)
    product: Tensor = _scaled_grouped_mm(
        mat_a,
        mat_b,
        scales_a,
        *_scaling(scales_a, scale_recipe_a, swizzle_a),
        scales_b,
        *_scaling(scales_b, scale_recipe_b, swizzle_b),
        offs,
        bias,
        output_dtype or torch.bfloat16,
        use_fast_accum,
    )
    return product


def _listed(given: T | list[T] | None) -> list[T]:
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def _scaling(scales: list[Tensor], recipe: Any, swizzle: Any) -> tuple[int, bool]:
    key = tuple(step.value for step in _listed(recipe))
    swizzles = [step.value for step in _listed(swizzle)]
    if key not in _RECIPES or any(swizzles[1:]) or max(swizzles, default=0) > 1:
        raise ValueError(f"the recipe {recipe} with the swizzle {swizzle} is not supported")
    if _RECIPES[key] == Recipe.TENSOR and scales and scales[0].numel() > 1:
        return Recipe.EXPERT.value, any(swizzles)
    return _RECIPES[key].value, any(swizzles)


def _new_output(a: Tensor, b: Tensor, offs: Tensor | None, dtype: torch.dtype) -> Tensor:
    def shapes() -> str:
        return f"mat_a is {list(a.shape)} and mat_b is {list(b.shape)}"

    if a.dim() not in (2, 3) or b.dim() not in (2, 3) or a.shape[-1] != b.shape[-2]:
        raise ValueError(f"{shapes()}; expected [M, K] and [K, N], either perhaps stacked")
    if (offs is None) != (a.dim() == b.dim() == 3):
        raise ValueError(f"{shapes()}; offs is needed exactly when one of them is 2-D")
    if offs is not None and offs.dim() != 1:
        raise ValueError(f"offs has the shape {list(offs.shape)}; expected each group's end")
    groups = a.shape[0] if offs is None else offs.shape[0]
    if any(matrix.dim() == 3 and matrix.shape[0] != groups for matrix in (a, b)):
        raise ValueError(f"{shapes()}, but there are {groups} groups")
    stack = [groups] if a.dim() == b.dim() else []
    return a.new_empty(*stack, a.shape[-2], b.shape[-1], dtype=dtype)


def _multiply(
    output: Tensor,
    matrices: tuple[Tensor, Tensor],
    offs: Tensor | None,
    bias: Tensor | None,
    scales: Sequence[tuple[list[Tensor], c.Scaling]] = (([], c.Scaling()),) * 2,
    fast: bool = False,
) -> Tensor:
    a, b = matrices
    if bias is not None and b.dim() != 3:
        raise ValueError("a bias needs a mat_b of [G, K, N]")
    if not output.numel() or (not a.shape[-1] and bias is None):
        return output.zero_()
    experts = len(a if offs is None else offs)
    cuts_k, swapped = a.dim() == b.dim() == 2, a.dim() > b.dim()
    bind = Binder(a.device)

    sides = []
    for side, matrix, (tensors, scaling) in zip("ab", (a, b.mT), scales, strict=True):
        operand, stacked = bind.operand(matrix, f"mat_{side}"), matrix.dim() == 3
        grid = Grid(experts, operand.rows, operand.k, stacked, stacked or cuts_k)
        sides.append((operand, scaling, bind.scales(tensors, f"scale_{side}", scaling, grid)))
    (x, x_scaling, x_scales), (w, w_scaling, w_scales) = sides[::-1] if swapped else sides
    y = bind.operand(output, "the output")

    grouping = Grouping.K_OFFSETS if cuts_k else Grouping.OFFSETS
    desc = c.GemmDesc(
        experts=experts,
        weights=w.matrix(),
        input_type=x.type,
        output_type=y.type,
        bias_type=type_of(bias, "bias"),
        grouping=Grouping.BATCHED if offs is None else grouping,
        index_type=type_of(offs, "offs"),
        input_alignment=x.alignment,
        output_alignment=y.alignment,
        weight_alignment=w.alignment,
        rows=x.rows if cuts_k else 0,
        input_layout=x.layout,
        output_layout=Layout.COLUMN_MAJOR if swapped else Layout.ROW_MAJOR,
        input_scaling=x_scaling,
        weight_scaling=w_scaling,
        fast_accumulation=fast,
    )
    desc.weights.k *= not cuts_k  # When offsets cut K, it is an argument of each run instead.
    args = c.GemmArgs(
        tokens=x.k if cuts_k else x.rows,
        weights=w.address,
        weight_stride=w.stride,
        expert_stride=w.expert_stride,
        input=x.address,
        input_stride=x.stride,
        input_expert_stride=x.expert_stride,
        output=y.address,
        input_scales=x_scales,
        weight_scales=w_scales,
        bias=bind.dense(bias, "bias", experts, w.rows),
        offsets=bind.dense(offs, "offs", experts),
    )
    run(desc, args, a.device)
    return output


@torch.library.custom_op("moejit::grouped_mm", mutates_args=())
def _grouped_mm(
    a: Tensor, b: Tensor, offs: Tensor | None, bias: Tensor | None, dtype: torch.dtype, clear: bool
) -> Tensor:
    """With `clear`, output past the last offset is zeroed instead of being left unwritten."""
    if a.dtype != b.dtype or a.element_size() < 2:
        raise TypeError(f"mat_a is {a.dtype} and mat_b is {b.dtype}; expected bf16, f16 or f32")
    output = _new_output(a, b, offs, dtype)
    if clear and a.dim() != b.dim():
        output.zero_()
    return _multiply(output, (a, b), offs, bias)


@_grouped_mm.register_fake
def _(
    a: Tensor, b: Tensor, offs: Tensor | None, bias: Tensor | None, dtype: torch.dtype, clear: bool
) -> Tensor:
    return _new_output(a, b, offs, dtype)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    """Both gradients are grouped GEMMs too, in other modes but with the same offsets."""
    a, b, offs, bias = ctx.saved_tensors
    gradient = gradient.to(a.dtype)

    def product(left: Tensor, right: Tensor, like: Tensor) -> Tensor:
        flip = like.stride(-1) != 1  # Matching the layout of `like` saves autograd a copy.
        factors = (right.mT, left.mT) if flip else (left, right)
        result: Tensor = _grouped_mm(*factors, offs, None, like.dtype, True)
        return result.mT if flip else result

    for_a, for_b, _, for_bias = ctx.needs_input_grad[:4]
    ones = a.new_ones(*a.shape[:-1], 1) if for_bias else a
    return (
        product(gradient, b.mT, a) if for_a else None,
        product(a.mT, gradient, b) if for_b else None,
        None,
        product(ones.mT, gradient, bias).squeeze(1) if for_bias else None,
        None,
        None,
    )


_grouped_mm.register_autograd(_backward, setup_context=_save)


@torch.library.custom_op("moejit::scaled_grouped_mm", mutates_args=())
def _scaled_grouped_mm(
    a: Tensor,
    b: Tensor,
    scale_a: list[Tensor],
    recipe_a: int,
    swizzled_a: bool,
    scale_b: list[Tensor],
    recipe_b: int,
    swizzled_b: bool,
    offs: Tensor | None,
    bias: Tensor | None,
    dtype: torch.dtype,
    fast: bool,
) -> Tensor:
    scales = (
        (scale_a, c.Scaling(recipe=recipe_a, swizzled=swizzled_a)),
        (scale_b, c.Scaling(recipe=recipe_b, swizzled=swizzled_b)),
    )
    return _multiply(_new_output(a, b, offs, dtype), (a, b), offs, bias, scales, fast)


@_scaled_grouped_mm.register_fake
def _(a: Tensor, b: Tensor, *rest: Any) -> Tensor:
    *_, offs, _, dtype, _ = rest
    return _new_output(a, b, offs, dtype)


refuse_backward(_scaled_grouped_mm, "scaled_grouped_mm")
