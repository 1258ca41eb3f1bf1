"""A small folder for each quantization method, in the form that folder.c reads."""

import json
import math
import sys
from pathlib import Path

BLOCK = "model.layers.0.mlp"
ROUTERS = {"gpt_oss": "router"}
SIZES = {"BF16": 2, "F16": 2, "F32": 4, "I32": 4}


def module(stem=f"{BLOCK}.experts.0", names=("gate_proj", "up_proj", "down_proj"), **tensors):
    return {f"{stem}.{name}.{key}": tensor for name in names for key, tensor in tensors.items()}


def stacks(gate_up, down, suffix=""):
    stem = f"{BLOCK}.experts"
    return {f"{stem}.gate_up_proj{suffix}": gate_up, f"{stem}.down_proj{suffix}": down}


def compressed(**weights):
    groups = {"a": {"targets": [r"re:.*(?:experts\.\d+|x)\.[a-z]+_proj$"], "weights": weights}}
    groups["b"] = {"targets": ["Linear"], "weights": {"num_bits": 8}}
    return {"quant_method": "compressed-tensors", "config_groups": groups, "format": "dense"}


def write(
    name, tensors, quantization=None, side=("", ""), encoding="utf-8", values=None, **settings
):
    config = {"model_type": "qwen3_moe", "num_hidden_layers": 1, "num_experts": 1}
    config |= {"num_experts_per_tok": 1, "hidden_size": 32, "intermediate_size": 32}
    config |= {"moe_intermediate_size": 32}
    config |= {"quantization_config": quantization} | settings
    tensors = {
        f"{BLOCK}.{ROUTERS.get(config['model_type'], 'gate')}.weight": ("BF16", 1, 32)
    } | tensors
    header = {}
    for key, (dtype, *shape) in tensors.items():
        size = math.prod(shape) * SIZES.get(dtype, 1)
        start = 64 * (values or {}).get(key.rpartition(".")[2], 0)  # The word at byte 64 * i is i.
        header[key] = {"dtype": dtype, "shape": shape, "data_offsets": [start, start + size]}
    index = {"weight_map": dict.fromkeys(tensors, "shard.safetensors")} if any(side) else ""
    files = [part and json.dumps(part, separators=",:") for part in (config, *side, index, header)]
    rest = [text.encode() for text in files[1:]]
    Path(sys.argv[1], name).write_bytes(b"\f".join([files[0].encode(encoding), *rest]))


plain, scales = ("BF16", 32, 32), ("F16", 2, 32)
fp4 = {"weight": ("U8", 32, 16), "weight_scale": ("F8_E4M3", 32, 2)}
fp8 = {"weight": ("F8_E4M3", 32, 32)}
gptq = module(qweight=("I32", 4, 32), scales=scales, qzeros=("I32", 2, 4), g_idx=("I32", 32))
options = {"bits": 4, "group_size": 16, "sym": False}

write("mixtral", module(names=("w1", "w2", "w3"), weight=plain), encoding="utf-16")
write(
    "shared",
    module(weight=plain)
    | module(f"{BLOCK}.shared_expert", weight=plain)
    | module(BLOCK, ("gate", "shared_expert_gate"), weight=("F32", 1, 32)),
    encoding="utf-8-sig",
    model_type="qwen2_moe",
    shared_expert_intermediate_size=32,
    hidden_act="gelu",
    dtype="float16",
    norm_topk_prob="True",
    routed_scaling_factor="2.5",
    n_group=1,
    other=math.nan,
)
write("f32", module(weight=("F32", 32, 32)))
write("stacked", stacks(("F16", 1, 32, 64), ("F16", 1, 32, 32)))
stacked = {"gate_up_proj_blocks": ("U8", 1, 64, 1, 16), "gate_up_proj_scales": ("U8", 1, 64, 1)}
stacked |= {"gate_up_proj_bias": ("BF16", 1, 64), "down_proj": ("BF16", 1, 32, 32)}
stacked |= {"down_proj_bias": ("BF16", 1, 32)}
write(
    "gpt-oss",
    {f"{BLOCK}.experts.{key}": tensor for key, tensor in stacked.items()}
    | {f"{BLOCK}.router.bias": ("BF16", 1)},
    {"quant_method": "mxfp4"},
    model_type="gpt_oss",
    swiglu_limit=7.0,
)
write(
    "stacked-fp8",
    stacks(("F8_E4M3", 1, 32, 64), ("F8_E4M3", 1, 32, 32))
    | stacks(("F32", 1, 2, 4), ("F32", 1, 2, 2), "_scale_inv"),
    {"quant_method": "fp8", "weight_block_size": [16, 16]},
)
write(
    "stacked-nvfp4",
    stacks(("U8", 1, 16, 64), ("U8", 1, 16, 32))
    | stacks(("F8_E4M3", 1, 2, 64), ("F8_E4M3", 1, 2, 32), "_weight_scale")
    | stacks(("F32",), ("F32", 1), "_weight_scale_2"),
    {"quant_method": "modelopt", "quant_algo": "NVFP4"},
)
write(
    "compressed-int",
    module(weight_packed=("I32", 32, 4), weight_scale=("BF16", 32, 2), weight_g_idx=("I32", 32)),
    compressed(num_bits=4, group_size=16, strategy="group", actorder="group", symmetric=True),
)
write(
    "compressed-fp4",
    module(**fp4, weight_global_scale=("F32", 1)),
    compressed(num_bits=4, group_size=16, type="float"),
)
write(
    "compressed-fp8",
    module(**fp8, weight_scale=("F32", 2, 2)),
    compressed(type="float", strategy="block", block_structure=[16, 16]),
)
write("gptq", gptq, {"quant_method": "gptq", "dynamic": {"-:x": {}, "+:.*_proj": options}})
write(
    "one-expert-unquantized",
    gptq | module(f"{BLOCK}.experts.1", weight=plain) | {f"{BLOCK}.gate.weight": ("F32", 2, 32)},
    options | {"quant_method": "gptq"},
    num_experts=2,
)
write("gptq-side", gptq, side=(options | {"desc_act": True, "format": "gptq_v2"}, ""))
three = module(qweight=("I32", 3, 32), scales=scales, qzeros=("I32", 2, 3))
write("gptq-3-bit", three, options | {"quant_method": "gptq", "bits": 3})
seven = module(qweight=("I32", 7, 32), scales=scales, qzeros=("I32", 2, 7))
write("gptq-planes", seven, options | {"quant_method": "gptq", "bits": 7, "format": "gptq_p"})
five = module(qweight=("I32", 32, 5), scales=scales, qzeros=("I32", 2, 5))
write("awq-5-bit", five, {"quant_method": "awq", "bits": 5, "group_size": 16})
for name, words, zeros in (
    ("compressed-3-bit", 3, ("I32", 3, 2)),
    ("compressed-3-bit-older", 4, ("I32", 4, 2)),
    ("compressed-unpacked-zeros", 3, ("I32", 32, 2)),
):
    write(
        name,
        module(
            weight_packed=("I32", 32, words), weight_scale=("F16", 32, 2), weight_zero_point=zeros
        ),
        compressed(num_bits=3, group_size=16, symmetric=False),
    )
extra = {"mlp.gate": {"bits": 16}, r".*experts\.\d": options}
write(
    "auto-round",
    gptq,
    {"quant_method": "auto-round", "packing_format": "auto_round", "extra_config": extra},
)
write(
    "fp8-divided",
    module(**fp8, weight_scale_inv=("F32", 32)),
    {"quant_method": "fp8", "weight_scale_semantics": "inverse", "dynamic": {"-:x": {}}},
)
write(
    "fp4-experts",
    module(weight=("I8", 32, 16), scale=("F8_E8M0", 32, 1)),
    {"quant_method": "fp8", "expert_dtype": "fp4"},
)
write(
    "awq",
    module(qweight=("I32", 32, 4), scales=scales, qzeros=("I32", 2, 4)),
    {"quant_method": "awq", "group_size": 16, "version": "gemm", "zero_point": True},
)
write(
    "fp8",
    module(**fp8, weight_scale_inv=("F8_E8M0", 1, 1)),
    {"quant_method": "fp8", "weight_block_size": [32, 32], "scale_fmt": "ue8m0"},
)
layers = {"quantized_layers": {BLOCK: {"quant_algo": "NVFP4"}}, "quant_algo": "FP8"}
write("modelopt", module(**fp4, weight_scale_2=("F32",)), side=("", {"quantization": layers}))
hqq = {"scale": ("F16", 64, 1), "zero": ("F16", 64, 1), "nbits": ("I32",), "group_size": ("I32",)}
for bits, codes in ((4, ("U8", 32, 16)), (3, ("I32", 7, 16)), (5, ("U8", 64, 16))):
    values = {"nbits": bits, "group_size": 16}
    write(f"hqq-{bits}-bit", module(**hqq, W_q=codes), {"quant_method": "hqq"}, values=values)
