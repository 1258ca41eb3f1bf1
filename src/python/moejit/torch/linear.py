"""One projection of every expert."""

import ctypes
import functools
import json

import torch
from torch import Tensor

from .. import structs as c
from .._library import lib
from ..enums import FORMAT_NAME_SIZE, Grouping, Recipe
from ._autograd import refuse_backward
from ._module import ExactModule
from ._runtime import run
from ._tensors import TYPES, Binder, Grid, expect_shape, join_names, split_names, type_of


class Linear(ExactModule):
    """The experts' weights for y = x @ weight.T + bias, as buffers.

    `weight` is [experts, n, k] and is read where it lies: bf16, f16 or f32, or FP8 or FP4 with
    `scales` that follow `recipe`. With `matrix` it holds packed bytes, as pack() makes them.

    `input_dtype` and `input_recipe` make a layer quantize this projection's input first. `config`
    and `fast_accumulation` are as in moejit_linear.

    A cast such as `half()` converts the bias and unquantized weights. Quantized weights and all
    scales stay exactly as they are.
    """

    weight: Tensor
    bias: Tensor | None

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None = None,
        *,
        matrix: c.Matrix | None = None,
        recipe: Recipe = Recipe.NONE,
        scales: Tensor | None = None,
        global_scales: Tensor | None = None,
        input_dtype: torch.dtype | None = None,
        input_recipe: Recipe = Recipe.NONE,
        input_scale: Tensor | None = None,
        fast_accumulation: bool = False,
        config: str | None = None,
    ) -> None:
        super().__init__()
        if input_dtype not in (None, torch.float8_e4m3fn, torch.int8):
            raise TypeError(f"input_dtype is {input_dtype}; expected float8_e4m3fn or int8")
        if (scales is None) != (recipe == Recipe.NONE) or (
            (global_scales is None) != (recipe != Recipe.BLOCK_1X16)
        ):
            raise ValueError("scales go with a recipe, and global_scales with BLOCK_1X16")
        tensors = {
            "weight": weight,
            "bias": bias,
            "scales": scales,
            "global_scales": global_scales,
            "input_scale": input_scale,
        }
        for name, tensor in tensors.items():
            self.register_buffer(name, None if tensor is None else tensor.detach())
        self.exact_buffers = ("scales", "global_scales", "input_scale")
        if scales is not None or weight.element_size() == 1:
            self.exact_buffers += ("weight",)
        desc = c.Linear.from_dict({"fast_accumulation": fast_accumulation, "config": config})
        desc.weights = matrix or c.Matrix()
        desc.weight_scaling.recipe = recipe
        desc.input_type, desc.input_recipe = TYPES[input_dtype] if input_dtype else 0, input_recipe
        # Ops take it as text, which torch.compile treats as a constant.
        self.settings = json.dumps(desc.to_dict())

    def tensors(self, prefix: str = "") -> dict[str, Tensor]:
        return {prefix + name: own for name, own in self._buffers.items() if own is not None}

    def forward(self, input: Tensor, offs: Tensor | None = None) -> Tensor:
        """Multiplies rows [M, k] that `offs` cuts by expert, or else [experts, M, k]."""
        product: Tensor = _linear(input, offs, *split_names(self.tensors()), self.settings)
        return product

    def extra_repr(self) -> str:
        matrix, name = (
            _parse(self.settings)[0].weights,
            ctypes.create_string_buffer(FORMAT_NAME_SIZE),
        )
        if not matrix.layout:
            return f"{list(self.weight.shape)}, {self.weight.dtype}"
        lib.moejit_format_name(matrix.format, name)
        return f"{[len(self.weight), matrix.n, matrix.k]}, {name.value.decode()}"


def bind_linear(
    bind: Binder,
    tensors: dict[str, Tensor],
    prefix: str,
    experts: int,
    desc: c.Linear,
    args: c.LinearArgs | c.GemmArgs,
) -> None:
    """Completes a descriptor from Linear.tensors(prefix), and points the arguments at them."""
    name = prefix + "weight"
    weight, matrix = tensors[name], desc.weights
    if matrix.layout:
        if weight.dtype != torch.uint8:
            raise TypeError(f"{name} is {weight.dtype}, but packed weights are bytes")
        args.weights = bind.dense(weight, name, experts, lib.moejit_matrix_bytes(matrix))
    else:
        if weight.dim() != 3 or weight.shape[0] != experts:
            raise ValueError(f"{name} is {list(weight.shape)}; expected [{experts}, n, k]")
        w = bind.operand(weight, name)
        args.weights, args.weight_stride, args.expert_stride, desc.weight_alignment = w[:4]
        desc.weights = matrix = w.matrix()
    if (name := prefix + "scales") in tensors:
        scales = [tensors[key] for key in (name, prefix + "global_scales") if key in tensors]
        grid = Grid(experts, matrix.n, matrix.k, stacked=True, own_rows=True)
        args.weight_scales = bind.scales(scales, name, desc.weight_scaling, grid)
    if (name := prefix + "bias") in tensors:
        desc.bias_type = type_of(tensors[name], name)
        args.bias = bind.dense(tensors[name], name, experts, matrix.n)
    if (name := prefix + "input_scale") in tensors:
        args.input_scale = bind.floats(tensors[name].flatten(), name, 1)


@functools.cache
def _parse(settings: str) -> tuple[c.Linear, bytes | None]:
    """The config's address is part of a plan's key, so it must stay the same."""
    linear = c.Linear.from_dict(json.loads(settings))
    return linear, linear.config


@torch.library.custom_op("moejit::linear", mutates_args=())
def _linear(
    input: Tensor, offs: Tensor | None, tensors: list[Tensor], names: str, settings: str
) -> Tensor:
    parsed, config = _parse(settings)
    linear, args = c.Linear.from_buffer_copy(parsed), c.GemmArgs()
    if linear.input_type or "input_scale" in names:
        raise ValueError("only a Layer quantizes its input, but this Linear is set to")
    bind, output = Binder(input.device), _new_output(input, offs, tensors, names, settings)
    experts = len(input if offs is None else offs)
    bind_linear(bind, join_names(tensors, names), "", experts, linear, args)
    expect_shape(input, "the input", *input.shape[:-1], linear.weights.k)
    if not output.numel():
        return output
    x = bind.operand(input, "the input")
    args.input, args.input_stride, args.input_expert_stride = x[:3]
    args.tokens, args.output = x.rows, output.data_ptr()
    args.offsets = bind.dense(offs, "offs", experts)
    desc = c.GemmDesc(
        experts=experts,
        weights=linear.weights,
        weight_scaling=linear.weight_scaling,
        weight_alignment=linear.weight_alignment,
        bias_type=linear.bias_type,
        fast_accumulation=linear.fast_accumulation,
        config=config,
        grouping=Grouping.BATCHED if offs is None else Grouping.OFFSETS,
        index_type=type_of(offs, "offs"),
        input_type=x.type,
        input_layout=x.layout,
        input_alignment=x.alignment,
    )
    run(desc, args, input.device)
    return output


def _new_output(
    input: Tensor, offs: Tensor | None, tensors: list[Tensor], names: str, settings: str
) -> Tensor:
    if input.dim() != (3 if offs is None else 2) or input.element_size() < 2:
        raise ValueError(
            f"the input is {input.dtype} {list(input.shape)}; expected bf16, f16 or f32, "
            "as [M, k] with offs or [experts, M, k] without"
        )
    return input.new_empty(*input.shape[:-1], _parse(settings)[0].weights.n or tensors[0].shape[1])


_linear.register_fake(_new_output)
refuse_backward(_linear, "moejit's Linear")
