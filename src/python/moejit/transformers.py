"""moejit for Transformers. Importing this registers `experts_implementation="moejit"`."""

import dataclasses
import os
import re
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from safetensors import safe_open
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_scalar
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.integrations import moe
from transformers.quantizers.auto import register_quantization_config, register_quantizer
from transformers.quantizers.base import HfQuantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from . import structs as c
from .checkpoint import Checkpoint
from .enums import Function, Gating
from .torch import Source, load_experts, pack
from .torch._tensors import split_names
from .torch.checkpoint import copy_of
from .torch.layer import layer_op

__all__ = ["from_pretrained"]

_FUNCTIONS = {
    "SiLU": Function.SILU,
    "SiLUActivation": Function.SILU,
    "GELUActivation": Function.GELU,
    "GELUTanh": Function.GELU_TANH,
    "NewGELUActivation": Function.GELU_TANH,
    "ReLU": Function.RELU,
    "ReLUSquaredActivation": Function.RELU_SQUARED,
}


def _activation(experts: Any) -> dict[str, float]:
    """The fields of the moejit_activation that a module computes."""
    name = type(experts).__name__
    if name == "GptOssExperts":
        alpha, limit = guard_scalar(experts.alpha), guard_scalar(experts.limit)  # never symbolic
        return {
            "function": Function.CLAMPED_SWIGLU.value,
            "alpha": alpha,
            "beta": 1,
            "limit": limit,
        }
    if getattr(experts, "has_post_expert_norm", False):
        raise NotImplementedError(f"moejit can't run {name}, which has a norm after each expert")
    if type(experts)._apply_gate is not moe._default_apply_gate:
        raise NotImplementedError(f"moejit can't run {name}, which has a gate function of its own")
    function = type(experts.act_fn).__name__
    if function not in _FUNCTIONS:
        raise NotImplementedError(f"moejit can't run {name}, whose activation is {function}")
    return {"function": _FUNCTIONS[function].value}


def _experts_forward(
    experts: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    """Runs a module's own parameters, where they lie."""
    gating = Gating.CONCATENATED if experts.is_concatenated else Gating.INTERLEAVED
    gating = gating if experts.has_gate else Gating.NONE
    # JSON by hand, which torch.compile can trace.
    fields = ", ".join([f'"{key}": {value}' for key, value in _activation(experts).items()])
    settings = f'{{"routed": {{"gating": {gating.value}}}, "activation": {{{fields}}}}}'

    tensors, up = {}, "gate_up_proj" if experts.has_gate else "up_proj"
    for linear, name in (("up", up), ("down", "down_proj")):
        weight = getattr(experts, name)
        tensors[f"routed.{linear}.weight"] = weight.mT if experts.is_transposed else weight
        if experts.has_bias:
            tensors[f"routed.{linear}.bias"] = getattr(experts, f"{name}_bias")
    routing = top_k_index, top_k_weights, None, None, None
    output: Tensor = layer_op(hidden_states, *routing, *split_names(tensors), settings)
    return output


moe.ExpertsInterface.register("moejit", _experts_forward)

_EXPERTS = re.compile(r"(?:(?:model|language_model)\.)*layers\.(\d+)\.\w+\.experts")
# A tensor that only a quantized module has.
_QUANTIZED = re.compile(r"(.*)\.(qweight|weight_packed|W_q|weight_scale|weight_scale_inv|scale)")
_HUB_OPTIONS = {"revision", "cache_dir", "token", "local_files_only", "force_download"}
_REFUSED = {"config", "quantization_config", "gguf_file", "subfolder", "variant", "state_dict"}
_REFUSED |= {
    "experts_implementation",
    "distributed_config",
    "tp_plan",
    "tp_size",
    "trust_remote_code",
}


def from_pretrained(name_or_path: str | os.PathLike[str], **options: Any) -> Any:
    """Loads a MoE language model, with its experts packed by moejit from the checkpoint's bytes.

    Other quantized linears, such as attention's, are decoded to the model's dtype.

    Takes a folder or a name on the Hub. The options and the result are those of
    AutoModelForCausalLM.from_pretrained(), except that `device_map` is "cuda" by default.
    """
    if refused := options.keys() & _REFUSED:
        raise TypeError(f"moejit.transformers.from_pretrained() takes no {min(refused)}")
    hub = {key: options.pop(key) for key in options.keys() & _HUB_OPTIONS}
    folder = os.fspath(name_or_path)
    if os.path.isfile(folder):
        raise ValueError(f"{folder} is no folder; for GGUF, see moejit.torch.load_block()")
    if not os.path.isdir(folder):
        wanted = ["*.json", "model*.safetensors"]
        folder = snapshot_download(folder, allow_patterns=wanted, ignore_patterns="*/*", **hub)

    config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    for own in (config, config.get_text_config()):
        own.quantization_config = {"quant_method": "moejit"}
    with_info = options.pop("output_loading_info", False)
    options.setdefault("device_map", "cuda")
    loaded: Any = AutoModelForCausalLM.from_pretrained(
        folder, config=config, output_loading_info=True, **options
    )
    if left := sorted(filter(_QUANTIZED.fullmatch, loaded[1]["unexpected_keys"])):
        raise NotImplementedError(f"{left[0]} is quantized, but is no expert's or Linear's")
    return loaded if with_info else loaded[0]


@register_quantization_config("moejit")
class _Config(QuantizationConfigMixin):  # type: ignore[misc]
    def __init__(self, **_: Any) -> None:
        self.quant_method = "moejit"


@register_quantizer("moejit")
class _Quantizer(HfQuantizer):  # type: ignore[misc]
    """Keeps the experts from Transformers' own loading, and packs them where it would put them."""

    is_trainable = False
    is_compileable = True

    def is_serializable(self, **_: Any) -> bool:
        return False

    def validate_environment(self, *_: Any, **__: Any) -> None:
        pass

    def _process_model_before_weight_loading(self, model: Any, **given: Any) -> None:
        """Leaves tensors of the right size in each place, which guide device_map="auto"."""
        self.checkpoint = Checkpoint(Path(given["checkpoint_files"][0]).parent)
        self.layers: dict[str, tuple[int, c.Activation]] = {}
        self.linears: dict[str, torch.nn.Linear] = {}
        quantized = _quantized_modules(given["checkpoint_files"])
        for name, module in list(model.named_modules()):
            if hasattr(module, "is_concatenated"):  # which ExpertsInterface gives its modules
                if not (place := _EXPERTS.fullmatch(name)):
                    raise NotImplementedError(f"moejit can't tell which layer {name} is")
                self.layers[name] = int(place[1]), c.Activation(**_activation(module))
                self._load(model, name, "meta")
                model._keys_to_ignore_on_load_missing.add(re.escape(name))
                model._keys_to_ignore_on_load_unexpected.add(rf"layers\.{place[1]}\.\w+\.experts\.")
            elif name in quantized and isinstance(module, torch.nn.Linear):
                self.linears[name], room = module, module.weight.data
                del module.weight
                module.register_buffer("weight", room, persistent=False)
                model._keys_to_ignore_on_load_unexpected.add(rf"^{re.escape(name)}\.")
        if not self.layers:
            raise NotImplementedError(f"{type(model).__name__} does not use ExpertsInterface")

    def _process_model_after_weight_loading(self, model: Any, **_: Any) -> Any:
        with self.checkpoint:
            for name in self.layers:
                device = _place_of(name, model.get_submodule(name).routed.down.weight)
                model.set_submodule(name, torch.nn.Identity())  # frees the room that it held
                self._load(model, name, device)
            for name, linear in self.linears.items():
                _place_of(name, linear.weight)
                decoded = decode_module(self.checkpoint, name, linear.weight)
                linear.weight = torch.nn.Parameter(decoded)
        del self.checkpoint, self.linears
        return model

    def _load(self, model: Any, name: str, device: torch.device | str) -> None:
        layer, activation = self.layers[name]
        model.set_submodule(
            name, load_experts(self.checkpoint, layer, device, activation=activation)
        )


def decode_module(checkpoint: Checkpoint, name: str, like: Tensor) -> Tensor:
    """The weights of a quantized linear module, with the shape, dtype and device of `like`."""
    stored = checkpoint.module(name, *like.shape)
    fields = {field.name: getattr(stored, field.name) for field in dataclasses.fields(Source)}
    for field, value in fields.items():
        if isinstance(value, c.Tensor):
            copy = copy_of(value, like.device)
            fields[field] = None if copy is None else copy[None]
    # Times the identity, in the one family that keeps f32 throughout and so rounds only once.
    identity = torch.eye(stored.k, dtype=like.dtype, device=like.device)
    decoded: Tensor = pack(Source(**fields), config="generic")(identity[None])
    return decoded[0].T.contiguous()


def _place_of(name: str, room: Tensor) -> torch.device:
    if room.is_meta:
        raise ValueError(f"device_map offloads {name}, but quantized modules must stay in place")
    return room.device


def _quantized_modules(files: list[str]) -> set[str]:
    opened: list[Any] = [safe_open(file, "pt") for file in files]
    keys = [key for file in opened for key in file.offset_keys()]
    return {found[1] for found in map(_QUANTIZED.fullmatch, keys) if found}
