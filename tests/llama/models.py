"""GGUF models for the checks of whole llama.cpp programs. Needs NumPy and llama.cpp's gguf-py."""

import ctypes

import gguf
import numpy as np

Type = gguf.GGMLQuantizationType


def write(path, architecture, settings, tensors):
    """`settings` has (value, type, item type), and `tensors` has (array or rows of bytes, type)."""
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in settings.items():
        writer.add_key_value(key, *value)
    for name, (array, kind) in tensors.items():
        writer.add_tensor(name, array, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def read(path):
    reader = gguf.GGUFReader(path)
    settings = {
        key: (field.contents(), field.types[0], field.types[-1])
        for key, field in reader.fields.items()
        if not key.startswith("GGUF.") and field.contents() != []
    }
    tensors = {tensor.name: (tensor.data, tensor.tensor_type) for tensor in reader.tensors}
    return settings.pop("general.architecture")[0], settings, tensors


def dequantized(tensors):
    return {
        name: (gguf.dequantize(array, kind), Type.F32) if array.dtype == np.uint8 else (array, kind)
        for name, (array, kind) in tensors.items()
    }


def write_adapter(path, architecture, tensors, rank=4):
    """Writes a LoRA adapter for every tensor of experts."""
    random, adapted = np.random.default_rng(0), {}
    for name, (array, _) in dequantized(tensors).items():
        if name.endswith("_exps.weight"):
            experts, n, k = array.shape
            for suffix, shape in (("a", (experts, rank, k)), ("b", (experts, n, rank))):
                values = random.normal(0, 0.1, shape).astype(np.float32)
                adapted[f"{name}.lora_{suffix}"] = values, Type.F32
    text = gguf.GGUFValueType.STRING
    settings = {"general.type": ("adapter", text), "adapter.type": ("lora", text)}
    write(path, architecture, settings, adapted)


class RandomQwen:
    """A Qwen3 MoE with random weights. Its rows are drawn from a few hundred quantized ones."""

    def __init__(self, libraries, layers, hidden=2048, width=768, experts=128, vocabulary=151936):
        self.ggml = ctypes.CDLL(str(libraries / "libggml-base.so"))
        self.sizes = layers, hidden, width, experts, vocabulary
        self.random = np.random.default_rng(0)
        self.pools = {}

    def matrix(self, kind, *shape, deviation=0.02):
        k, rows = shape[-1], 509
        if (kind, k, deviation) not in self.pools:
            values = self.random.normal(0, deviation, (rows, k)).astype(np.float32)
            weights, size = gguf.GGML_QUANT_SIZES[kind]
            pool, importance = np.empty((rows, k // weights * size), np.uint8), np.ones(k, "f")
            counts = map(ctypes.c_int64, (0, rows, k))
            self.ggml.ggml_quantize_chunk(
                int(kind), values.ctypes, pool.ctypes, *counts, importance.ctypes
            )
            self.pools[kind, k, deviation] = pool
        return self.pools[kind, k, deviation][self.random.integers(0, rows, shape[:-1])], kind

    def make(self, mix):
        """`mix` has the types of gate, up and down for each layer, and repeats."""
        layers, hidden, width, experts, vocabulary = self.sizes
        heads, kv_heads = hidden // 64, max(1, hidden // 512)
        ones = lambda size: (np.ones(size, np.float32), Type.F32)  # noqa: E731
        tensors = {
            # Large embeddings keep the tokens distinct, so that they spread over the experts.
            "token_embd.weight": self.matrix(Type.Q4_K, vocabulary, hidden, deviation=1),
            "output_norm.weight": ones(hidden),
            "output.weight": self.matrix(Type.Q6_K, vocabulary, hidden),
        }
        for layer in range(layers):
            gate, up, down = (Type[name] for name in mix[layer % len(mix)])
            router = self.random.normal(0, 0.05, (experts, hidden)).astype(np.float32)
            own = {
                "attn_norm": ones(hidden),
                "attn_q": self.matrix(Type.Q4_K, heads * 128, hidden),
                "attn_k": self.matrix(Type.Q4_K, kv_heads * 128, hidden),
                "attn_v": self.matrix(Type.Q6_K, kv_heads * 128, hidden),
                "attn_output": self.matrix(Type.Q4_K, hidden, heads * 128),
                "attn_q_norm": ones(128),
                "attn_k_norm": ones(128),
                "ffn_norm": ones(hidden),
                "ffn_gate_inp": (router, Type.F32),
                "ffn_gate_exps": self.matrix(gate, experts, width, hidden, deviation=0.04),
                "ffn_up_exps": self.matrix(up, experts, width, hidden, deviation=0.04),
                "ffn_down_exps": self.matrix(down, experts, hidden, width, deviation=0.04),
            }
            tensors |= {f"blk.{layer}.{name}.weight": tensor for name, tensor in own.items()}
        numbers = {
            "block_count": layers,
            "context_length": 8192,
            "vocab_size": vocabulary,
            "embedding_length": hidden,
            "feed_forward_length": 3 * hidden,
            "expert_feed_forward_length": width,
            "expert_count": experts,
            "expert_used_count": 8,
            "attention.head_count": heads,
            "attention.head_count_kv": kv_heads,
            "attention.key_length": 128,
            "attention.value_length": 128,
        }
        kinds = gguf.GGUFValueType
        settings = {f"qwen3moe.{key}": (value, kinds.UINT32) for key, value in numbers.items()}
        settings["qwen3moe.attention.layer_norm_rms_epsilon"] = 1e-6, kinds.FLOAT32
        settings["tokenizer.ggml.model"] = "none", kinds.STRING
        return "qwen3moe", settings, tensors
