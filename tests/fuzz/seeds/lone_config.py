"""A config for each way to say which layers have experts, and which modules are quantized."""

import json
import sys
from pathlib import Path


def write(model_type, method, options, **settings):
    config = {"model_type": model_type, "num_hidden_layers": 3, "num_experts": 4}
    config |= {"num_experts_per_tok": 2, "hidden_size": 256, "intermediate_size": 256}
    config |= {"quantization_config": {"quant_method": method} | options} | settings
    Path(sys.argv[1], method).write_text(json.dumps(config, separators=",:"))


group = {"targets": ["Linear", "re:.*w2"], "weights": {"num_bits": 4, "group_size": 32}}
write("mixtral", "compressed-tensors", {"config_groups": {"a": group}, "ignore": ["re:.*1.*w1"]})
write("qwen2_moe", "gptq", {"bits": 4, "dynamic": {"-:.*shared": {}}}, mlp_only_layers=[1])
write("qwen3_next", "awq", {"modules_to_not_convert": ["up*"]}, shared_expert_intermediate_size=64)
write(
    "deepseek_v3",
    "fp8",
    {"weight_block_size": [128, 128]},
    first_k_dense_replace=1,
    n_group=2,
    topk_group=1,
)
write("llama4", "modelopt", {"quantized_layers": {"experts": {}}, "quant_algo": "NVFP4"})
write("gpt_oss", "mxfp4", {}, decoder_sparse_step=2, n_shared_experts=1)
write("olmoe", "hqq", {"quant_config": {"weight_quant_params": {"nbits": 4, "group_size": 64}}})
write(
    "qwen3_moe",
    "auto-round",
    {"block_name_to_quantize": "model.layers", "extra_config": {".*up": {"bits": 16}}},
)
