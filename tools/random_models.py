"""The shapes of published models, and checkpoints of random weights in them, for the benchmarks."""

import math
from collections.abc import Iterator
from typing import Any

QWEN3_SHAPE: dict[str, Any] = {
    "hidden_size": 2048,
    "moe_intermediate_size": 768,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "norm_topk_prob": True,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "head_dim": 128,
}
QWEN3 = {
    **QWEN3_SHAPE,
    "model_type": "qwen3_moe",
    "architectures": ["Qwen3MoeForCausalLM"],
    "num_hidden_layers": 48,
    "vocab_size": 151936,
    "max_position_embeddings": 40960,
}
GPT_OSS = {
    "model_type": "gpt_oss",
    "architectures": ["GptOssForCausalLM"],
    "num_hidden_layers": 24,
    "hidden_size": 2880,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "head_dim": 64,
    "num_local_experts": 32,
    "num_experts_per_tok": 4,
    "intermediate_size": 2880,
    "vocab_size": 201088,
    "max_position_embeddings": 131072,
}
FORMATS = ("int4", "fp8-block", "nvfp4", "bf16", "gpt-oss-mxfp4")


def model_config(format: str, layers: int | None, dense_bf16: bool) -> dict[str, Any]:
    config: dict[str, Any] = dict(GPT_OSS if format == "gpt-oss-mxfp4" else QWEN3)
    config |= {"dtype": "bfloat16", "tie_word_embeddings": False}
    config["num_hidden_layers"] = layers = layers or config["num_hidden_layers"]
    kept = ["mlp.gate", *(f"self_attn.{name}_proj" for name in "qkvo" if dense_bf16)]
    ignored = ["lm_head", *(f"model.layers.{n}.{name}" for n in range(layers) for name in kept)]
    int4 = {"type": "int", "num_bits": 4, "strategy": "group", "group_size": 128}
    methods = {
        "int4": {
            "quant_method": "compressed-tensors",
            "format": "pack-quantized",
            "config_groups": {"group_0": {"targets": ["Linear"], "weights": int4}},
            "ignore": ignored,
        },
        "fp8-block": {
            "quant_method": "fp8",
            "activation_scheme": "dynamic",
            "weight_block_size": [128, 128],
            "ignored_layers": ignored,
        },
        "nvfp4": {
            "quant_method": "modelopt",
            "quant_algo": "NVFP4",
            "group_size": 16,
            "ignore": ignored,
        },
        "gpt-oss-mxfp4": {"quant_method": "mxfp4"},
    }
    return config | ({"quantization_config": methods[format]} if format in methods else {})


class RandomCheckpoint:
    """Makes a checkpoint's tensors on a device, and the same ones in every process.

    vLLM's own dummy weights won't do. They leave integer codes uninitialized, so that two runs
    differ, and they are too small for the experts to affect the output.
    """

    def __init__(self, config: dict[str, Any], format: str, dense_bf16: bool, device: Any) -> None:
        import torch

        self.torch, self.config, self.format = torch, config, format
        self.dense_format = "bf16" if dense_bf16 else format
        self.options = {"device": device, "generator": torch.Generator(device).manual_seed(0)}

    def normal(self, *shape: int, size: float = 1) -> Any:
        return self.torch.randn(shape, dtype=self.torch.bfloat16, **self.options) * size

    def codes(self, *shape: int) -> Any:
        return self.torch.randint(256, shape, dtype=self.torch.uint8, **self.options)

    def full(self, value: float, dtype: Any, *shape: int) -> Any:
        return self.torch.full(shape, value, device=self.options["device"]).to(dtype)

    def linear(self, name: str, n: int, k: int, format: str, gain: float = 1) -> dict[str, Any]:
        """A matrix whose outputs are about `gain` times as large as its inputs."""
        torch, size = self.torch, gain / math.sqrt(k)
        tensors: dict[str, Any]
        if format == "int4":
            # The codes average -0.5, so scales of one sign would give all rows a common part.
            signs = self.normal(n, k // 128).sign()
            tensors = {
                "weight_packed": self.codes(n, k // 2).view(torch.int32),
                "weight_scale": signs * (size / 4.6),
                "weight_shape": torch.tensor([n, k]),
            }
        elif format == "fp8-block":
            tensors = {
                "weight": self.normal(n, k, size=64).to(torch.float8_e4m3fn),
                "weight_scale_inv": self.full(size / 64, torch.float32, n // 128, k // 128),
            }
        elif format == "nvfp4":
            tensors = {
                "weight": self.codes(n, k // 2),
                "weight_scale": self.full(64, torch.float8_e4m3fn, n, k // 16),
                "weight_scale_2": self.full(size / (64 * 2.9), torch.float32),
                "input_scale": self.full(0.01, torch.float32),
            }
        else:
            tensors = {"weight": self.normal(n, k, size=size)}
        return {f"{name}.{key}": tensor for key, tensor in tensors.items()}

    def attention(self, format: str) -> dict[str, Any]:
        hidden, head = self.config["hidden_size"], self.config["head_dim"]
        queries = self.config["num_attention_heads"] * head
        keys = self.config["num_key_value_heads"] * head
        # A large output would make a sequence's tokens alike, and send them to the same experts.
        tensors = self.linear("self_attn.o_proj", hidden, queries, format, gain=0.1)
        for name, rows in {"q": queries, "k": keys, "v": keys}.items():
            tensors |= self.linear(f"self_attn.{name}_proj", rows, hidden, format)
        for name in ("input_layernorm", "post_attention_layernorm"):
            tensors[f"{name}.weight"] = self.full(1, self.torch.bfloat16, hidden)
        return tensors

    def qwen3_layer(self) -> dict[str, Any]:
        hidden, width = self.config["hidden_size"], self.config["moe_intermediate_size"]
        experts, head = self.config["num_experts"], self.config["head_dim"]
        tensors = self.attention(self.dense_format)
        for name in "qk":
            tensors[f"self_attn.{name}_norm.weight"] = self.full(1, self.torch.bfloat16, head)
        tensors |= self.linear("mlp.gate", experts, hidden, "bf16", gain=2)
        for expert in range(experts):
            name = f"mlp.experts.{expert}"
            tensors |= self.linear(f"{name}.gate_proj", width, hidden, self.format)
            tensors |= self.linear(f"{name}.up_proj", width, hidden, self.format)
            tensors |= self.linear(f"{name}.down_proj", hidden, width, self.format, self.gain())
        return tensors

    def gpt_oss_layer(self) -> dict[str, Any]:
        hidden, width = self.config["hidden_size"], self.config["intermediate_size"]
        experts = self.config["num_local_experts"]
        tensors = self.attention("bf16") | self.linear("mlp.router", experts, hidden, "bf16", 2)
        for name in [name for name in tensors if "layernorm" not in name]:
            tensors[name.replace("weight", "bias")] = self.normal(len(tensors[name]), size=0.01)
        tensors["self_attn.sinks"] = self.normal(self.config["num_attention_heads"])
        projections = {"gate_up": (2 * width, hidden, 1), "down": (hidden, width, self.gain() / 2)}
        for projection, (n, k, gain) in projections.items():
            name = f"mlp.experts.{projection}_proj"
            exponent = 127 + round(math.log2(gain / math.sqrt(k) / 2.9))
            tensors[f"{name}_blocks"] = self.codes(experts, n, k // 32, 16)
            tensors[f"{name}_scales"] = self.full(exponent, self.torch.uint8, experts, n, k // 32)
            tensors[f"{name}_bias"] = self.normal(experts, n, size=0.01)
        return tensors

    def gain(self) -> float:
        """Makes all the layers' experts together add about as much as the embedding holds."""
        return 3 / math.sqrt(self.config["num_hidden_layers"])

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        hidden, vocabulary = self.config["hidden_size"], self.config["vocab_size"]
        make_layer = self.gpt_oss_layer if self.format == "gpt-oss-mxfp4" else self.qwen3_layer
        yield "model.embed_tokens.weight", self.normal(vocabulary, hidden)
        for layer in range(self.config["num_hidden_layers"]):
            for name, tensor in make_layer().items():
                yield f"model.layers.{layer}.{name}", tensor
        yield "model.norm.weight", self.full(1, self.torch.bfloat16, hidden)
        yield from self.linear("lm_head", vocabulary, hidden, "bf16").items()
