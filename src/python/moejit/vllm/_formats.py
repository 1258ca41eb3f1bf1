"""How each of vLLM's quantization methods holds its experts once the checkpoint is loaded."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from ..enums import ALL_ROWS, Origin, Recipe
from ..torch import Source
from ._limits import Unsupported


@dataclass(frozen=True)
class Format:
    """Describes a layer's parameters, whose names start with `w13_` (gate and up) or `w2_`."""

    origin: Origin
    suffixes: dict[str, str]  # the rest of the parameter's name, for each tensor of a Source
    options: dict[str, Any] = field(default_factory=dict)  # the other fields of a Source
    group: int = 1  # a rank's width must be a multiple of this
    output_dim: int = 1  # the dimension of the parameters that runs over output features
    input_recipe: Recipe = Recipe.NONE  # if the checkpoint is meant for FP8 activations

    def parameters(self, layer: Any, prefix: str) -> dict[str, Tensor]:
        return {name: getattr(layer, prefix + suffix) for name, suffix in self.suffixes.items()}

    def sources(self, layer: Any, prefix: str, n: int, k: int, parts: int) -> list[Source]:
        """Cuts a projection's parameters into `parts` sources of `n` rows: gate, then up."""
        pieces: list[dict[str, Any]] = [{} for _ in range(parts)]
        for name, parameter in self.parameters(layer, prefix).items():
            tensor = parameter.data
            if tensor.dim() < 3:  # It holds one number for each part of each expert.
                tensor = tensor.reshape(len(tensor), parts, 1)
            for piece, chunk in zip(pieces, tensor.chunk(parts, self.output_dim), strict=True):
                piece[name] = chunk
        return [Source(self.origin, n, k, **piece, **self.options) for piece in pieces]


def _integers(origin: Origin, bits: int, group: int, output_dim: int, **suffixes: str) -> Format:
    group = max(group, 0)  # vLLM writes -1 for one scale to a row.
    if group % 16:
        raise Unsupported(f"its groups of {group} weights are no multiple of 16")
    # Zero points are packed along the outputs, and the gate's must end with a whole word.
    return Format(origin, suffixes, {"bits": bits, "group": group}, max(group, 32), output_dim)


def _gptq(method: Any) -> Format:
    config = method.quant_config
    if config.desc_act or not config.is_sym:
        raise Unsupported("vLLM loads neither the act-order nor the zero points of GPTQ experts")
    suffixes = {"codes": "qweight", "scales": "scales"}
    return _integers(Origin.GPTQ_V1, config.weight_bits, config.group_size, 2, **suffixes)


def _awq(method: Any) -> Format:
    config = method.quant_config
    suffixes = {"codes": "qweight", "scales": "scales", "zeros": "qzeros"}
    return _integers(Origin.AWQ, config.weight_bits, config.group_size, 2, **suffixes)


def _compressed_integers(method: Any) -> Format:
    if method.weight_quant.type != "int":
        raise Unsupported(f"its packed weights are of the type {method.weight_quant.type}")
    if method.weight_quant.actorder in ("group", "dynamic"):
        raise Unsupported("vLLM does not load the act-order of compressed-tensors' experts")
    suffixes = {"codes": "weight_packed", "scales": "weight_scale"}
    if not method.symmetric:
        suffixes["zeros"] = "weight_zero_point"
    return _integers(Origin.COMPRESSED_TENSORS, method.num_bits, method.group_size, 1, **suffixes)


def _fp8(scales: str, block: list[int] | None, per_row: bool = False) -> Format:
    suffixes = {"codes": "weight", "scales": scales}
    if not block:
        # A scale for each token is at least as accurate as a checkpoint's static input scales.
        options = {"block_rows": 1 if per_row else ALL_ROWS}
        return Format(Origin.FP8, suffixes, options, input_recipe=Recipe.ROW)
    rows, group = block
    if group % 16:
        raise Unsupported(f"its blocks of {group} columns are no multiple of 16")
    recipe = Recipe.BLOCK_1X128 if group == 128 else Recipe.NONE
    options = {"block_rows": rows, "group": group}
    return Format(Origin.FP8, suffixes, options, max(rows, group), input_recipe=recipe)


def _compressed_fp8(method: Any) -> Format:
    return _fp8("weight_scale", method.weight_block_size, method.weight_quant.strategy == "channel")


def _mxfp4(codes: str) -> Format:
    return Format(Origin.MXFP4, {"codes": codes, "scales": "weight_scale"}, group=32)


def _nvfp4(origin: Origin, codes: str, global_scale: str) -> Format:
    suffixes = {"codes": codes, "scales": "weight_scale", "global_scale": global_scale}
    return Format(origin, suffixes, group=16)


def _modelopt_nvfp4(method: Any) -> Format:
    if method.quant_config.group_size != 16:
        raise Unsupported(f"its NVFP4 has groups of {method.quant_config.group_size}, not 16")
    return _nvfp4(Origin.NVFP4_MODELOPT, "weight", "weight_scale_2")


# A subclass of one of these may mean something else by the same tensors, so the name must match.
_METHODS: dict[str, Callable[[Any], Format]] = {
    "UnquantizedFusedMoEMethod": lambda _: Format(Origin.UNQUANTIZED, {"codes": "weight"}),
    "AutoGPTQMoEMethod": _gptq,
    "AutoAWQMoEMethod": _awq,
    "CompressedTensorsWNA16MoEMethod": _compressed_integers,
    "Fp8MoEMethod": lambda method: _fp8(method.weight_scale_name, method.moe_block_shape),
    "ModelOptFp8MoEMethod": lambda _: _fp8("weight_scale", None),
    "CompressedTensorsW8A8Fp8MoEMethod": _compressed_fp8,
    "GptOssMxfp4MoEMethod": lambda _: _mxfp4("weight"),
    "Mxfp4MoEMethod": lambda _: _mxfp4("weight"),
    "PackedMxfp4MoEMethod": lambda _: _mxfp4("weight_packed"),
    "CompressedTensorsW4A4Mxfp4MoEMethod": lambda _: _mxfp4("weight_packed"),
    "ModelOptNvFp4FusedMoE": _modelopt_nvfp4,
    "CompressedTensorsW4A4Nvfp4MoEMethod": lambda _: _nvfp4(
        Origin.NVFP4_COMPRESSED_TENSORS, "weight_packed", "weight_global_scale"
    ),
}


def format_of(method: Any) -> Format:
    name = type(method).__name__
    if name not in _METHODS:
        raise Unsupported(f"moejit does not know the quantization method {name}")
    return _METHODS[name](method)
