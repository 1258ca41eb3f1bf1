"""One projection of every expert."""

import ctypes
import json
import warnings
from typing import Any

import torch
from torch import Tensor

from .. import structs as c
from .._library import lib
from ..enums import FORMAT_NAME_SIZE, Layout, Recipe
from ._linear_op import call_linear, experts_in, parse
from ._migration import to_8bit_v2
from ._module import ExactModule
from ._tensors import TYPES

_ALIGNMENT = 16  # The kernels load weights in vectors of this many bytes.
_STATE_VERSION = 1


class Linear(ExactModule):
    """The experts' weights for y = x @ weight.T + bias, as buffers.

    `weight` is [experts, n, k] and is read where it lies: bf16, f16 or f32, or FP8 or FP4 with
    `scales` that follow `recipe`. With `matrix` it holds packed bytes, as pack() makes them.

    `input_dtype` and `input_recipe` make a layer quantize this projection's input first. `config`
    and `fast_accumulation` are as in moejit_linear.

    Some of a layer's packed experts may have another format. `second` then holds those, and the
    int32 `places` has an entry for each expert: i for number i of `weight`, and -1 - i for number i
    of `second`. The bias covers all the experts.

    A cast such as `half()` converts the bias and unquantized weights. Quantized weights and all
    scales stay exactly as they are.

    `state_dict()` records the weights' format, and `load_state_dict()` refuses any other.
    """

    weight: Tensor
    bias: Tensor | None
    second: "Linear | None"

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
        second: "Linear | None" = None,
        places: Tensor | None = None,
    ) -> None:
        super().__init__()
        if input_dtype not in (None, torch.float8_e4m3fn, torch.int8):
            raise TypeError(f"input_dtype is {input_dtype}; expected float8_e4m3fn or int8")
        if (scales is None) != (recipe == Recipe.NONE) or (
            (global_scales is None) != (recipe != Recipe.BLOCK_1X16)
        ):
            raise ValueError("scales go with a recipe, and global_scales with BLOCK_1X16")
        _check_second(len(weight), matrix, second, places)
        tensors = {
            "weight": weight,
            "bias": bias,
            "scales": scales,
            "global_scales": global_scales,
            "input_scale": input_scale,
            "places": places,
        }
        for name, tensor in tensors.items():
            self.register_buffer(name, None if tensor is None else tensor.detach())
        self.second = second
        self.exact_buffers = ("scales", "global_scales", "input_scale", "places")
        if scales is not None or weight.element_size() == 1:
            self.exact_buffers += ("weight",)
        desc = c.Linear.from_dict({"fast_accumulation": fast_accumulation, "config": config})
        desc.weights = matrix or c.Matrix()
        desc.weight_scaling.recipe = recipe
        desc.input_type, desc.input_recipe = TYPES[input_dtype] if input_dtype else 0, input_recipe
        # The ops take the descriptor as a string, which torch.compile treats as a constant.
        self.settings = json.dumps(desc.to_dict())

    @property
    def matrix(self) -> c.Matrix:
        """The format and the shape of packed weights. It is all zeros for weights in place."""
        return c.Matrix.from_buffer_copy(parse(self.settings)[0].weights)

    @property
    def num_experts(self) -> int:
        return experts_in(self.tensors(), "")

    def forward(self, input: Tensor, offs: Tensor | None = None) -> Tensor:
        """Multiplies rows [M, k] that `offs` cuts by expert, or else [experts, M, k].

        With one expert and no `offs` this is a dense linear, and takes any [..., k].
        """
        return call_linear(self, self.settings, input, offs)

    def _stored_format(self) -> dict[str, Any]:
        """What the buffers' bytes mean. Enums are the C library's numbers, which never change."""
        linear = parse(self.settings)[0]
        matrix, recipe = linear.weights.to_dict(), linear.weight_scaling.recipe
        return {"version": _STATE_VERSION, "matrix": matrix, "recipe": recipe}

    def get_extra_state(self) -> Tensor:
        """The format as JSON, in a tensor of bytes, since safetensors holds nothing else."""
        return _as_bytes(self._stored_format())

    def set_extra_state(self, state: Tensor) -> None:
        """There is nothing to set: loading has checked that the format is this module's."""

    def _earlier_format(self) -> dict[str, Any]:
        """The format that release 0.1.0 gave a module like this one."""
        stored = self._stored_format()
        if self.matrix.layout == Layout.PACKED_8BIT_V2:
            stored["matrix"]["layout"] = int(Layout.PACKED_8BIT_V1)
        return stored

    def _migrate(self, state: dict[str, Any], prefix: str) -> dict[str, Any]:
        """The state in this module's layout, if it has the same weights in the earlier one."""
        saved, weight = state[prefix + "_extra_state"], state.get(prefix + "weight")
        if self.matrix.layout != Layout.PACKED_8BIT_V2 or saved.is_meta:
            return state
        if saved.dtype != torch.uint8 or _from_bytes(saved) != self._earlier_format():
            return state
        state = state | {prefix + "_extra_state": self.get_extra_state()}
        if isinstance(weight, Tensor) and weight.shape == self.weight.shape:
            state[prefix + "weight"] = to_8bit_v2(weight, self.matrix)
        return state

    def _check_state(self, state: dict[str, Any], prefix: str, assigns: bool) -> None:
        """Raises ValueError unless the state's tensors mean here what they meant when saved."""
        for name, own in self.named_buffers(recurse=False, remove_duplicate=False):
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
        stored = _from_bytes(saved)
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
            state_dict = state_dict | {prefix + "_extra_state": _as_bytes(self._earlier_format())}
            if prefix + "weight" in state_dict and parse(self.settings)[0].weights.layout:
                warnings.warn(
                    "this state does not record the format of its packed weights, so moejit can't "
                    "check that it is the module's; save it again to add that",
                    stacklevel=1,
                )
        try:
            assigns = local_metadata.get("assign_to_params_buffers", False)
            state_dict = self._migrate(state_dict, prefix)
            self._check_state(state_dict, prefix, assigns)
        except ValueError as error:
            error_msgs.append(f"the state of {prefix[:-1] or 'the Linear'} is refused: {error}")
            return
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )
        # With assign=True, a tensor that is mapped from a safetensors file may start at any byte.
        for name, own in list(self.named_buffers(recurse=False)):
            if assigns and own.data_ptr() % _ALIGNMENT:
                setattr(self, name, own.clone())

    def extra_repr(self) -> str:
        matrix = parse(self.settings)[0].weights
        if not matrix.layout:
            return f"{list(self.weight.shape)}, {self.weight.dtype}"
        return f"{[len(self.weight), matrix.n, matrix.k]}, {_format_name(matrix)}"


def _as_bytes(stored: dict[str, Any]) -> Tensor:
    return torch.tensor(list(json.dumps(stored).encode()), dtype=torch.uint8, device="cpu")


def _from_bytes(saved: Tensor) -> Any:
    return json.loads(bytes(saved.tolist()))


def _check_second(
    experts: int, matrix: c.Matrix | None, second: Linear | None, places: Tensor | None
) -> None:
    if (second is None) != (places is None):
        raise ValueError("a second format needs both `second` and `places`")
    if second is None or places is None:
        return
    own, other = (matrix or c.Matrix()).to_dict(), second.matrix.to_dict()
    if "layout" not in own or own | {"format": None} != other | {"format": None}:
        raise ValueError("both formats must be packed, with one shape, layout and order of rows")
    if list(second.tensors()) != ["weight"]:
        raise ValueError("`second` must hold only weights; the bias goes with the first format")
    wanted = list(range(-len(second.weight), experts))
    if places.dtype != torch.int32 or (not places.is_meta and sorted(places.tolist()) != wanted):
        raise ValueError(f"places must be int32, and hold each of {wanted[0]} to {wanted[-1]} once")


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
