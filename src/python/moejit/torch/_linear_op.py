"""Runs a linear on tensors, directly or as the custom op moejit::linear."""

import functools
import json
import math
from typing import Any

import torch
from torch import Tensor

from .. import structs as c
from .._library import lib
from ..enums import Grouping, Layout
from ._autograd import refuse_backward
from ._dispatch import Weights, bound, named, needs_custom_op
from ._runtime import Op
from ._tensors import Binder, Grid, expect_shape, join_names, split_names, type_named, type_of


@functools.cache
def parse(settings: str) -> tuple[c.Linear, bytes | None]:
    """Caching keeps the config at one address, which is part of the key that finds a plan."""
    linear = c.Linear.from_dict(json.loads(settings))
    return linear, linear.config


def experts_in(tensors: dict[str, Tensor], prefix: str) -> int:
    names = (prefix + "weight", prefix + "second.weight")
    return sum(len(tensors[name]) for name in names if name in tensors)


def _bind_packed(
    bind: Binder, weight: Tensor, name: str, experts: int, matrix: c.Matrix
) -> int | None:
    if weight.dtype != torch.uint8:
        raise TypeError(f"{name} is {weight.dtype}, but packed weights are bytes")
    return bind.dense(weight, name, experts, lib.moejit_matrix_bytes(matrix))


def bind_linear(
    bind: Binder,
    tensors: dict[str, Tensor],
    prefix: str,
    experts: int,
    desc: c.Linear,
    args: c.LinearArgs | c.GemmArgs,
    second: tuple[c.SecondFormat, c.SecondArgs] | None = None,
) -> None:
    """Completes a descriptor from Linear.tensors(prefix), and points the arguments at them."""
    name = prefix + "weight"
    weight, matrix = tensors[name], desc.weights
    if matrix.layout:
        own_experts = experts - (second[0].experts if second else 0)
        args.weights = _bind_packed(bind, weight, name, own_experts, matrix)
    else:
        if weight.dim() != 3 or weight.shape[0] != experts:
            raise ValueError(f"{name} is {list(weight.shape)}; expected [{experts}, n, k]")
        w = bind.operand(weight, name)
        args.weights, args.weight_stride, args.expert_stride, desc.weight_alignment = w[:4]
        desc.weights = matrix = w.matrix()
    if second:
        name, other = prefix + "second.weight", c.Matrix.from_buffer_copy(matrix)
        other.format = second[0].format
        second[1].weights = _bind_packed(bind, tensors[name], name, second[0].experts, other)
        second[1].places = bind.indices(tensors[prefix + "places"], prefix + "places", experts)
    if (name := prefix + "scales") in tensors:
        scales = [tensors[key] for key in (name, prefix + "global_scales") if key in tensors]
        grid = Grid(experts, matrix.n, matrix.k, stacked=True, own_rows=True)
        args.weight_scales = bind.scales(scales, name, desc.weight_scaling, grid)
    if (name := prefix + "bias") in tensors:
        desc.bias_type = type_of(tensors[name], name)
        args.bias = bind.dense(tensors[name], name, experts, matrix.n)
    if (name := prefix + "input_scale") in tensors:
        args.input_scale = bind.floats(tensors[name].flatten(), name, 1)


def bind_gemm(
    bind: Binder,
    tensors: dict[str, Tensor],
    settings: str,
    experts: int,
    dtype: torch.dtype,
    offs_dtype: torch.dtype | None = None,
    layout: Layout = Layout.ROW_MAJOR,
    alignment: int = 0,
) -> Op:
    """The GEMM of a Linear by itself. An `alignment` of 0 stands for that of dense rows."""
    parsed, config = parse(settings)
    linear, args = c.Linear.from_buffer_copy(parsed), c.GemmArgs()
    if linear.input_type or "input_scale" in tensors:
        raise ValueError("only a Layer quantizes its input, but this Linear is set to")
    if "places" in tensors:
        raise ValueError("only a Layer runs a second format, but this Linear has one")
    bind_linear(bind, tensors, "", experts, linear, args)
    desc = c.GemmDesc(
        experts=experts,
        weights=linear.weights,
        weight_scaling=linear.weight_scaling,
        weight_alignment=linear.weight_alignment,
        bias_type=linear.bias_type,
        fast_accumulation=linear.fast_accumulation,
        config=config,
        grouping=Grouping.BATCHED if offs_dtype is None else Grouping.OFFSETS,
        index_type=type_named(offs_dtype, "offs") if offs_dtype else 0,
        input_type=type_named(dtype, "the input"),
        input_layout=layout,
        input_alignment=alignment or math.gcd(linear.weights.k * dtype.itemsize, 16),
    )
    return Op(desc, args, bind.device)


def _new_output(input: Tensor, offs: Tensor | None, weight: Tensor, settings: str) -> Tensor:
    is_dense = offs is None and weight.shape[0] == 1
    fits = input.dim() > 0 if is_dense else input.dim() == (3 if offs is None else 2)
    if not fits or input.element_size() < 2:
        raise ValueError(
            f"the input is {input.dtype} {list(input.shape)}; expected bf16, f16 or f32, "
            "as [M, k] with offs or [experts, M, k] without"
        )
    return input.new_empty(*input.shape[:-1], parse(settings)[0].weights.n or weight.shape[1])


def _run_dense(held: Weights, settings: str, input: Tensor) -> Tensor:
    op = bound(bind_gemm, held, input.device, settings, 1, input.dtype)
    args, input = op.args_for(input)
    output = input.new_empty(*input.shape[:-1], op.output_size)
    args.output = output.data_ptr()
    op.run(args)
    return output


def _run(held: Weights, settings: str, input: Tensor, offs: Tensor | None) -> Tensor:
    weight: Any = (held if isinstance(held, dict) else held._buffers)["weight"]
    if offs is None and weight.shape[0] == 1 and input.dtype.itemsize > 1:
        return _run_dense(held, settings, input)
    output = _new_output(input, offs, weight, settings)
    bind, experts = Binder(input.device), len(input if offs is None else offs)
    x = bind.operand(input, "the input") if output.numel() else None
    given = (None if offs is None else offs.dtype, *((x.layout, x.alignment) if x else ()))
    op = bound(bind_gemm, held, input.device, settings, experts, input.dtype, *given)
    expect_shape(input, "the input", *input.shape[:-1], op.input_size)
    if x:
        args = op.new_args()
        args.input, args.input_stride, args.input_expert_stride = x[:3]
        args.tokens, args.output = x.rows, output.data_ptr()
        args.offsets = bind.dense(offs, "offs", experts)
        op.run(args)
    return output


@torch.library.custom_op("moejit::linear", mutates_args=())
def _linear_op(
    input: Tensor, offs: Tensor | None, tensors: list[Tensor], names: str, settings: str
) -> Tensor:
    return _run(join_names(tensors, names), settings, input, offs)


@_linear_op.register_fake
def _(
    input: Tensor, offs: Tensor | None, tensors: list[Tensor], names: str, settings: str
) -> Tensor:
    return _new_output(input, offs, tensors[0], settings)


refuse_backward(_linear_op, "moejit's Linear")


def call_linear(held: Weights, settings: str, input: Tensor, offs: Tensor | None = None) -> Tensor:
    if not needs_custom_op(held, input, offs):
        return _run(held, settings, input, offs)
    output: Tensor = _linear_op(input, offs, *split_names(named(held)), settings)
    return output
