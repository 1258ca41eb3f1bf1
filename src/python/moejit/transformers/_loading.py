"""from_pretrained(): Transformers' own loading, around the weights that moejit packs."""

import copy
import os
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download
from transformers.quantizers.auto import register_quantization_config, register_quantizer
from transformers.quantizers.base import HfQuantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from ._implementation import NAME
from ._placing import fill_rooms, make_rooms
from ._plan import Plan

_HUB_OPTIONS = {"revision", "cache_dir", "token", "local_files_only", "force_download"}
_REFUSED = {
    "adapter_kwargs",
    "config",
    "distributed_config",
    "experts_implementation",
    "gguf_file",
    "quantization_config",
    "state_dict",
    "subfolder",
    "tp_plan",
    "tp_size",
    "trust_remote_code",
    "variant",
}
# Multimodal types that give their language model alone unless `model_class` asks for the whole.
_TEXT_BY_DEFAULT = {"dots3_note", "qwen3_5_moe", "qwen4_exp", "qwen4_moe"}
# Where to find a class for a config that names none of Transformers' own.
_HEADS = "CAUSAL_LM", "IMAGE_TEXT_TO_TEXT", "MULTIMODAL_LM", "PRETRAINING", "TOKEN_CLASSIFICATION"


def from_pretrained(
    name_or_path: str | os.PathLike[str],
    *,
    model_class: Any = None,
    whole_blocks: bool = True,
    pack_linears: bool = True,
    **options: Any,
) -> Any:
    """Loads a MoE model, with its experts packed by moejit from the checkpoint's bytes.

    Each block that moejit knows runs whole, with its router and shared expert, unless
    `whole_blocks` is False. Other quantized linears, such as attention's, stay packed too, unless
    `pack_linears` is False; they are then decoded to the model's dtype.

    Takes a folder or a name on the Hub. `model_class` is a model's class or an Auto class, and by
    default the class that the checkpoint was saved from. The other options and the result are those
    of its from_pretrained(), except that `device_map` is "cuda" by default.
    """
    if refused := options.keys() & _REFUSED:
        raise TypeError(f"moejit.transformers.from_pretrained() takes no {min(refused)}")
    hub = {key: options.pop(key) for key in options.keys() & _HUB_OPTIONS}
    folder = _find_folder(os.fspath(name_or_path), hub)
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    if getattr(config, "transformers_weights", None):
        raise NotImplementedError("moejit can't read the file that transformers_weights names")
    # Without these, none of Transformers' own quantizers takes part.
    methods = [vars(own).pop("quantization_config", None) for own in _with_sub_configs(config)]
    model_class, config = _class_and_config(model_class or _default_class(config), config)
    with torch.device("meta"):
        skeleton = model_class(copy.deepcopy(config))
    key_mapping = options.get("key_mapping")
    plan = Plan(folder, skeleton, any(methods), key_mapping, whole_blocks, pack_linears)

    with_info = options.pop("output_loading_info", False)
    options.setdefault("device_map", "cuda")
    if skeleton.can_generate() and options.get("generation_config") is None:
        options["generation_config"] = _generation_config(folder, type(skeleton.generation_config))
    model, info = model_class.from_pretrained(
        None,
        config=config,
        state_dict=plan.state_dict,
        quantization_config=_Config(plan),
        experts_implementation=NAME,
        output_loading_info=True,
        **options,
    )
    plan.check(model, info)
    model.name_or_path = model.config.name_or_path = str(folder)
    return (model, info) if with_info else model


def _find_folder(name: str, hub: dict[str, Any]) -> Path:
    if os.path.isfile(name):
        raise ValueError(f"{name} is no folder; for GGUF, see moejit.torch.load_block()")
    if not os.path.isdir(name):
        wanted = ["*.json", "model*.safetensors"]
        name = snapshot_download(name, allow_patterns=wanted, ignore_patterns="*/*", **hub)
    if (adapter := Path(name, "adapter_config.json")).exists():
        raise NotImplementedError(f"moejit can't apply {adapter}; merge the adapter first")
    return Path(name)


def _class_and_config(chosen: Any, config: Any) -> tuple[Any, Any]:
    """The model's class itself, and the part of the config that it takes."""
    if hasattr(chosen, "_model_mapping"):
        if type(config) not in chosen._model_mapping:
            raise ValueError(f"{chosen.__name__} has no class for a {config.model_type} model")
        chosen = chosen._model_mapping[type(config)]
    configs = _with_sub_configs(config)
    fitting = next((own for own in configs if isinstance(own, chosen.config_class)), None)
    if fitting is None:
        raise ValueError(f"{chosen.__name__} is no class for a {config.model_type} model")
    return chosen, fitting


def _default_class(config: Any) -> Any:
    name = (config.architectures or [""])[0]
    if config.model_type in _TEXT_BY_DEFAULT and name.endswith("ForConditionalGeneration"):
        return transformers.AutoModelForCausalLM
    saved = getattr(transformers, name, None)
    if type(config) is getattr(saved, "config_class", None):
        return saved
    for head in _HEADS:
        if type(config) in (mapping := getattr(transformers, f"MODEL_FOR_{head}_MAPPING")):
            return mapping[type(config)]
    raise ValueError(f"config.json names no class of Transformers for {config.model_type}")


def _with_sub_configs(config: Any) -> list[Any]:
    parts = (getattr(config, key, None) for key in config.sub_configs)
    return [config, *(own for part in parts if part is not None for own in _with_sub_configs(part))]


def _generation_config(folder: Path, config_class: Any) -> Any:
    """The one that Transformers reads when it is given the folder itself."""
    if (folder / "generation_config.json").exists():
        return config_class.from_pretrained(folder)
    if config_class is not transformers.GenerationConfig:  # Others can't read config.json.
        return None
    return config_class.from_pretrained(folder, "config.json", _from_model_config=True)


@register_quantization_config(NAME)
class _Config(QuantizationConfigMixin):  # type: ignore[misc]
    """Carries the plan to the quantizer."""

    def __init__(self, plan: Plan | None = None, **_: Any) -> None:
        self.quant_method, self.plan = NAME, plan

    def __deepcopy__(self, _: Any) -> "_Config":
        return self

    def to_dict(self) -> dict[str, Any]:
        return {"quant_method": NAME}


@register_quantizer(NAME)
class _Quantizer(HfQuantizer):  # type: ignore[misc]
    """Keeps the packed weights from Transformers' loading, and puts them where it would."""

    is_trainable = False
    is_compileable = True

    def __init__(self, config: _Config, **_: Any) -> None:
        if config.plan is None:
            raise ValueError("only moejit.transformers.from_pretrained() can load with moejit")
        # Transformers loads a pre-quantized model in several threads. Its versions without
        # get_new_dtype() would then leave every renamed tensor in the type that it was stored in.
        super().__init__(config, pre_quantized=hasattr(HfQuantizer, "get_new_dtype"))
        self._plan, config.plan = config.plan, None

    def is_serializable(self, **_: Any) -> bool:
        return False

    def validate_environment(self, *_: Any, **__: Any) -> None:
        pass

    def _process_model_before_weight_loading(self, model: Any, **_: Any) -> None:
        self._dtypes = make_rooms(model, self._plan)

    def _process_model_after_weight_loading(self, model: Any, **_: Any) -> Any:
        plan = self._plan
        del self._plan  # The model keeps its quantizer, which must not keep the files open.
        fill_rooms(model, plan, self._dtypes)
        return model
