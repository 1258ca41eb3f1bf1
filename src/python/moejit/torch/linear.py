"""One projection of every expert."""

import ctypes
import functools
import json
import warnings
from typing import Any

import torch
from torch import Tensor

from .. import structs as c
from .._library import lib
from ..enums import FORMAT_NAME_SIZE, Grouping, Layout, Recipe
from ._autograd import refuse_backward
from ._module import ExactModule
from ._runtime import run
from ._tensors import TYPES, Binder, Grid, expect_shape, join_names, split_names, type_of

_STATE_VERSION = 1


class Linear(ExactModule):
    """The experts' weights for y = x @ weight.T + bias, as buffers.

    `weight` is [experts, n, k] and is read where it lies: bf16, f16 or f32, or FP8 or FP4 with
    `scales` that follow `recipe`. With `matrix` it holds packed bytes, as pack() makes them.

    `input_dtype` and `input_recipe` make a layer quantize this projection's input first. `config`
    and `fast_accumulation` are as in moejit_linear.

    A cast such as `half()` converts the bias and unquantized weights. Quantized weights and all
    scales stay exactly as they are.

    `state_dict()` records the weights' format, and `load_state_dict()` refuses any other.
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
        # The ops take the descriptor as a string, which torch.compile treats as a constant.
        self.settings = json.dumps(desc.to_dict())

    def tensors(self, prefix: str = "") -> dict[str, Tensor]:
        return {prefix + name: own for name, own in self._buffers.items() if own is not None}

    def forward(self, input: Tensor, offs: Tensor | None = None) -> Tensor:
        """Multiplies rows [M, k] that `offs` cuts by expert, or else [experts, M, k]."""
        product: Tensor = _linear(input, offs, *split_names(self.tensors()), self.settings)
        return product

    def _stored_format(self) -> dict[str, Any]:
        """What the buffers' bytes mean. Enums are the C library's numbers, which never change."""
        linear = _parse(self.settings)[0]
        matrix, recipe = linear.weights.to_dict(), linear.weight_scaling.recipe
        return {"version": _STATE_VERSION, "matrix": matrix, "recipe": recipe}

    def get_extra_state(self) -> Tensor:
        """The format as JSON, in a tensor of bytes, since safetensors holds nothing else."""
        text = json.dumps(self._stored_format()).encode()
        return torch.tensor(list(text), dtype=torch.uint8, device="cpu")

    def set_extra_state(self, state: Tensor) -> None:
        """There is nothing to set: loading has checked that the format is this module's."""

    def _check_state(self, state: dict[str, Any], prefix: str, assigns: bool) -> None:
        """Raises ValueError unless the state's tensors mean here what they meant when saved."""
        for name, own in self.tensors().items():
            given = state.get(prefix + name)
            if assigns or name not in self.exact_buffers or not isinstance(given, Tensor):
                continue
            widens = given.dtype in (torch.bfloat16, torch.float16) and own.dtype == torch.float32
            if given.dtype != own.dtype and not widens:
                raise ValueError(f"its {name} is {given.dtype}, but the module's is {own.dtype}")
        saved, wanted = state[prefix + "_extra_state"], self._stored_format()
        if saved.is_meta:
            return
        if saved.dtype != torch.uint8:
            raise ValueError(f"its _extra_state was cast to {saved.dtype}; it must stay bytes")
        stored = json.loads(bytes(saved.tolist()))
        if stored["version"] != _STATE_VERSION:
            raise ValueError(f"its format has version {stored['version']}; upgrade moejit")
        if stored != wanted:
            raise ValueError(f"it holds {_describe(stored)}, but the module {_describe(wanted)}")

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        if prefix + "_extra_state" not in state_dict:  # Release 0.1.0 saved no format.
            state_dict = state_dict | {prefix + "_extra_state": self.get_extra_state()}
            if prefix + "weight" in state_dict and _parse(self.settings)[0].weights.layout:
                warnings.warn(
                    "this state does not record the format of its packed weights, so moejit can't "
                    "check that it is the module's; save it again to add that",
                    stacklevel=1,
                )
        try:
            assigns = local_metadata.get("assign_to_params_buffers", False)
            self._check_state(state_dict, prefix, assigns)
        except ValueError as error:
            error_msgs.append(f"the state of {prefix[:-1] or 'the Linear'} is refused: {error}")
            return
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )

    def extra_repr(self) -> str:
        matrix = _parse(self.settings)[0].weights
        if not matrix.layout:
            return f"{list(self.weight.shape)}, {self.weight.dtype}"
        return f"{[len(self.weight), matrix.n, matrix.k]}, {_format_name(matrix)}"


def _format_name(matrix: c.Matrix) -> str:
    name = ctypes.create_string_buffer(FORMAT_NAME_SIZE)
    lib.moejit_format_name(matrix.format, name)
    return name.value.decode()


def _describe(stored: dict[str, Any]) -> str:
    """Puts a Linear._stored_format() into words."""
    matrix = c.Matrix.from_dict(stored["matrix"])
    if not matrix.layout:
        return f"weights in place with the recipe {Recipe(stored['recipe']).name}"
    order = ", interleaved" if matrix.interleaved else ""
    return (
        f"{_format_name(matrix)} in {Layout(matrix.layout).name} ({matrix.n} x {matrix.k}{order})"
    )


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
    """Caching keeps the config at one address, which is part of the key that finds a plan."""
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
