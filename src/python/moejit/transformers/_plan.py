"""Decides, for each tensor of a folder, whether moejit or Transformers loads it."""

import functools
import re
import warnings
from pathlib import Path
from typing import Any

import torch

from .. import structs as c
from .._library import Error
from ..checkpoint import Checkpoint
from ..enums import Status, Type
from ..torch import Layer, load_block, load_experts
from ._blocks import BlockLayer, has_activation, shared_expert_of
from ._experts import activation_of, has_norm, holds_experts, stacks_of
from ._keys import Keys
from ._linears import may_stay_packed
from ._stored import DecodedWeight, Stored

# The language model's routed experts, which are those that the checkpoint library indexes. Names
# with any other part, such as `talker`, `visual` or `vision_moe`, must not match.
_INDEXED = re.compile(
    r"(?:(?:model|language_model|text_model|thinker|decoder)\.)*"
    r"layers\.(\d+)\.(?:(?:mlp|block_sparse_moe|feed_forward|mixer|moe)\.)?(?:text_moe\.)?experts"
)
# Scales of a quantized KV cache or of activations. Both keep the model's dtype here.
_UNUSED_SCALE = re.compile(r"\.((k|v|q|kv|prob|input|output|activation)_(scale|zero_point))$")


def _parameter_of(key: str, keys: list[str]) -> str:
    """Tools name the scales of a bare parameter, such as a stack, by appending to its name."""
    return min((own for own in keys if key.startswith(f"{own}_")), default=key)


class Plan:
    """How to load `folder` into a model like `skeleton`, which is on the meta device.

    `packed` has the layer of each module of experts that moejit loads, and `twins` the modules that
    are tied to those. `whole` has those among them whose block runs whole, each with the name of
    the shared expert that it takes over, if any. `linears` has the source of each linear that stays
    packed. `state_dict` has all the rest, as an unquantized checkpoint would store it.
    """

    def __init__(
        self,
        folder: Path,
        skeleton: Any,
        is_quantized: bool,
        key_mapping: dict[str, str] | None,
        whole_blocks: bool,
        pack_linears: bool,
    ) -> None:
        self._folder, self._skeleton, self._is_quantized = folder, skeleton, is_quantized
        self._pack_linears = pack_linears
        self._stored, self._keys = Stored(folder), Keys(skeleton, key_mapping)
        self._experts = {name: own for name, own in skeleton.named_modules() if holds_experts(own)}
        if not self._experts:
            raise Error(f"{type(skeleton).__name__} has no experts that moejit can run")
        if is_quantized:
            self._checkpoint.info()  # Opening it refuses a quantization_config that is not known.
        self._activations = {name: activation_of(own) for name, own in self._experts.items()}

        # The modules on disk, under the name of the experts that they belong to, or under None.
        groups: dict[str | None, dict[str, list[str]]] = {}
        for module, keys in self._stored.modules().items():
            whole = f"{module}.weight" if self._stored.is_quantized(keys) else None
            for key in keys:
                owner = self._experts_of(whole or _parameter_of(key, keys))
                groups.setdefault(owner, {}).setdefault(module, []).append(key)

        self.packed: dict[str, int] = {}
        self.linears: dict[str, c.Source] = {}
        self.state_dict: dict[str, Any] = {}
        self._decoded: dict[str, DecodedWeight] = {}
        left = [own for name, own in groups.items() if not (name and self._try_packing(name, own))]
        self.twins: dict[str, str] = {}
        for target, source in skeleton.all_tied_weights_keys.items():
            twin, first = (own.rpartition(".")[0] for own in (target, source))
            if first in self.packed and twin not in self.packed:
                self.twins[twin] = first
        self.whole = {
            name: self._shared_expert_beside(name)
            for name in self.packed
            if whole_blocks and name not in self.twins.values() and self._can_run_whole(name)
        }

        taken = tuple(f"{shared}." for shared in self.whole.values() if shared)
        for module, keys in (item for modules in left for item in modules.items()):
            if not self._keys.place(f"{module}.weight").name.startswith(taken):
                self._add_module(module, keys)
        self.state_dict |= self._decoded  # Transformers may take its dtype from the first tensor.

    @functools.cached_property
    def _checkpoint(self) -> Checkpoint:
        """It closes with its last reference, since Transformers' threads may outlive an error."""
        return Checkpoint(self._folder)

    def _experts_of(self, key: str) -> str | None:
        name = self._keys.owner(self._keys.place(key).name)
        while name and name not in self._experts:
            name = name.rpartition(".")[0]
        return name or None

    def _try_packing(self, name: str, modules: dict[str, list[str]]) -> bool:
        """False leaves these experts to Transformers, after which moejit runs them in place."""
        place, keys = _INDEXED.fullmatch(name), [key for own in modules.values() for key in own]
        converters = (self._keys.place(f"{module}.weight").converter for module in modules)
        if (
            not place
            or has_norm(self._experts[name])
            or not all(f"layers.{place[1]}." in key or f"blocks.{place[1]}." in key for key in keys)
            # ERNIE-VL's converter makes the experts of text and of vision in one step.
            or any(own and len(own.target_patterns) > 1 for own in converters)
        ):
            self._check_decodable(name, modules)
            return False
        try:
            self.packed[name] = int(place[1])
            self._load_experts(name, "meta")
            if self._has_f32_weights(name):  # Packing would keep them f32 in a model of any dtype.
                del self.packed[name]
        except Error as error:
            # Unquantized experts need nothing from the library, which may not know their model.
            if self._is_quantized or error.status in (Status.CORRUPT, Status.IO):
                raise
            del self.packed[name]
        return name in self.packed

    def _has_f32_weights(self, name: str) -> bool:
        """Whether some projection of the experts is f32, and none is quantized."""
        activation = c.Activation(**self._activations[name]._asdict())
        desc = self._checkpoint.experts(self.packed[name], activation)
        mlp, mixed = desc.routed, desc.mixed
        elements = {own.weights.format.element for own in (mlp.gate, mlp.up, mlp.down)}
        elements |= {own.format.element for own in (mixed.gate, mixed.up, mixed.down)}
        return elements - {Type.NONE, Type.BF16, Type.F16} == {Type.F32}

    def _check_decodable(self, name: str, modules: dict[str, list[str]]) -> None:
        """Quantized experts can run in place only if Transformers loads their decoded tensors."""
        kind = type(self._experts[name]).__name__
        quantized = [module for module, keys in modules.items() if self._stored.is_quantized(keys)]
        for module in quantized:
            if self._keys.stored_shape(f"{module}.weight") is None:
                reason = ", which has a norm after each expert" * has_norm(self._experts[name])
                raise NotImplementedError(
                    f"{module} is quantized, but moejit can't pack {kind}{reason}"
                )
        if quantized or any(self._quantized_parameters(keys) for keys in modules.values()):
            warnings.warn(f"moejit can't pack {kind}, so it decodes their weights", stacklevel=1)

    def _can_run_whole(self, name: str) -> bool:
        try:
            desc = self._checkpoint.layer(self.packed[name])
        except Error:  # Transformers then loads the rest of the block, and says what is amiss.
            return False
        return bool(desc.router.scoring) and has_activation(desc, self._activations[name])

    def _shared_expert_beside(self, name: str) -> str | None:
        block = name.rpartition(".")[0]
        shared = shared_expert_of(self._skeleton.get_submodule(block))
        has_shared = self._checkpoint.layer(self.packed[name]).shared.down.weights.n
        return f"{block}.{shared}" if shared and has_shared else None

    def load_layer(self, name: str, device: torch.device | str, dtype: torch.dtype) -> Layer:
        """What takes the place of the experts `name`, in a model of `dtype`."""
        if name not in self.whole:
            return self._load_experts(name, device)
        block = load_block(self._checkpoint, self.packed[name], device, dtype=dtype)
        return BlockLayer(block.layer, with_shared=self.whole[name] is not None)

    def _load_experts(self, name: str, device: torch.device | str) -> Layer:
        stacks, layer = stacks_of(self._experts[name]), self.packed[name]
        activation = c.Activation(**self._activations[name]._asdict())
        desc = self._checkpoint.experts(layer, activation)
        found = [desc.experts, desc.routed.down.weights.n, desc.routed.down.weights.k]
        if found != (expected := list(stacks.tensors["routed.down.weight"].shape)):
            raise ValueError(f"layer {layer} has down projections {found}; {name} takes {expected}")
        options = {"activation": activation, "weights_input": stacks.weights_input}
        return load_experts(self._checkpoint, layer, device, None, **options)

    def _add_module(self, module: str, keys: list[str]) -> None:
        weight, bias = f"{module}.weight", f"{module}.bias"
        shape = self._keys.stored_shape(weight) if self._stored.is_quantized(keys) else None
        if shape is not None and self._takes_floats(weight):
            if not self._try_packing_linear(module):
                self._add_decoded(weight, module, dims=(2, 3))
            # AutoGPTQ saves a bias of zeros for a linear that has none.
            has_bias = bias in keys and (
                self._takes_floats(bias) or self._stored.tensor(bias).any()
            )
            keys = [bias] if has_bias else []
        for stack in self._quantized_parameters(keys):
            self._add_decoded(stack, stack, dims=(3,))
            # The library uses, or refuses, each tensor that is named after the stack, but its bias.
            keys = [
                key for key in keys if _parameter_of(key, keys) != stack or key == f"{stack}_bias"
            ]
        for key in keys:
            if not _UNUSED_SCALE.search(key) or self._takes_floats(key):
                self.state_dict[key] = self._stored.tensor(key)

    def _try_packing_linear(self, module: str) -> bool:
        target, converter = self._keys.place(f"{module}.weight")
        name, _, leaf = target.rpartition(".")
        is_plain = self._pack_linears and converter is None and leaf == "weight"
        if is_plain and may_stay_packed(self._skeleton, name):
            self.linears[name] = self._checkpoint.module(module, *self._keys.state[target].shape)
            return True
        return False

    def _quantized_parameters(self, keys: list[str]) -> list[str]:
        return [
            key for key in keys if not self._stored.is_wide_float(key) and self._takes_floats(key)
        ]

    def _add_decoded(self, key: str, name: str, dims: tuple[int, ...]) -> None:
        shape = self._keys.stored_shape(key)
        if shape is None or len(shape) not in dims:
            raise NotImplementedError(
                f"tensor {key} is quantized, but is no linear's weight, nor a stack of such"
            )
        self._decoded[key] = DecodedWeight(self._checkpoint, name, shape)

    def _takes_floats(self, key: str) -> bool:
        target = self._keys.state.get(self._keys.place(key).name)
        return target is not None and target.is_floating_point()

    def check(self, model: Any, info: dict[str, Any]) -> None:
        """Raises where Transformers would only log that the model is not the checkpoint's."""
        if info["missing_keys"]:
            raise ValueError(f"{self._folder} lacks the tensor {min(info['missing_keys'])}")
        shapes = {name: own.shape for name, own in model.state_dict().items()}
        shapes |= {name: shape for name, shape, _ in info["mismatched_keys"]}
        for name, expected in self._keys.state.items():
            if shapes.get(name, expected.shape) != expected.shape:
                raise ValueError(
                    f"{name} is {list(shapes[name])}; config.json gives {list(expected.shape)}"
                )
        for key in sorted(info["unexpected_keys"]):
            if self._is_within_a_used_module(key):
                raise ValueError(f"{type(model).__name__} has no use for the tensor {key}")

    def _is_within_a_used_module(self, key: str) -> bool:
        """False for a whole part that the model lacks, such as a vision tower or an MTP layer."""
        owner = self._keys.owner(key)
        is_in_a_layer = any(part.isdigit() for part in owner.split("."))
        return is_in_a_layer or not list(self._skeleton.get_submodule(owner).children())
