"""moejit's calls, with its default options."""

from typing import Any

import torch

import moejit.torch
from moejit import Origin, Recipe
from moejit.torch import MLP, Layer, Linear, Source

from . import with_pytorch
from .operands import GROUPS, Operand
from .problems import GemmProblem, LayerProblem, Loaded


def _pack(w: Operand, **options: Any) -> Linear:
    _, n, k = w.shape
    if w.format == "int4-g128":
        words = w.codes.view(torch.int32)
        source = Source(Origin.COMPRESSED_TENSORS, n, k, words, w.scales, bits=4, group=128)
    else:
        origin = Origin.MXFP4 if w.format == "mxfp4" else Origin.NVFP4_COMPRESSED_TENSORS
        source = Source(origin, n, k, w.codes, w.scales, global_scale=w.divisors)
    return moejit.torch.pack(source, **options)


def load_gemm(problem: GemmProblem) -> Loaded:
    if problem.format not in GROUPS:
        return with_pytorch.in_place(moejit.torch, problem)
    variants = {"default": lambda linear, rows: linear(rows.codes, rows.ends)}
    return Loaded(_pack(problem.w), lambda _: variants)


def _linear(problem: LayerProblem, w: Operand) -> Linear:
    if problem.format == "bf16":
        return Linear(w.codes)
    options: dict[str, Any] = {}
    if problem.has_fp8_input:
        recipe = Recipe.BLOCK_1X128 if problem.format == "fp8-block" else Recipe.ROW
        options = {"input_dtype": torch.float8_e4m3fn, "input_recipe": recipe}
    if problem.format == "fp8-block":
        return Linear(w.codes, recipe=Recipe.BLOCK_128X128, scales=w.scales, **options)
    return _pack(w, interleave=w is problem.up, **options)


def load_layer(problem: LayerProblem) -> Loaded:
    mlp = MLP(_linear(problem, problem.up), _linear(problem, problem.down))
    return Loaded(Layer(mlp), lambda _: {"default": lambda layer, batch: layer(*batch)})
