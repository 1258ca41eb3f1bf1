#!/usr/bin/env python3
"""Writes the ggml_* vectors. Needs: pip install gguf safetensors, and llama-quantize on the PATH.

Usage: make_ggml_vectors.py LIBGGML_BASE MODEL.gguf IMATRIX.gguf

The model is granite-3.1-1b-a400m-instruct in f16, and llama-imatrix made the importance matrix.
Half of each vector is some rows of an expert as llama-quantize stored them, and half is random
blocks. ggml decodes them, and the gguf package must agree wherever it knows the type.
"""

import contextlib
import ctypes
import hashlib
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np
from safetensors.numpy import save_file

TENSOR, ROWS, K = "blk.0.ffn_down_exps.weight", 18, 512

TYPES = {"Q2_K": 10, "Q3_K": 11, "IQ2_XXS": 16, "IQ2_XS": 17, "IQ3_XXS": 18, "IQ1_S": 19}
TYPES |= {"IQ4_NL": 20, "IQ3_S": 21, "IQ2_S": 22, "IQ4_XS": 23, "IQ1_M": 29, "TQ1_0": 34}
TYPES |= {"TQ2_0": 35, "NVFP4": 40, "Q1_0": 41, "Q2_0": 42, "F8_E4M3": 43, "F32": 0}

# llama-quantize b9222 has no such targets, so the function that it would call quantizes these.
BY_LIBRARY = {"NVFP4", "Q2_0", "F8_E4M3", "F32"}


class Ggml:
    def __init__(self, path):
        self.library = ctypes.CDLL(path)
        self.library.ggml_row_size.argtypes = [ctypes.c_int, ctypes.c_int64]
        self.library.ggml_quantize_chunk.argtypes = [
            *(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p),
            *(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p),
        ]

    def quantize(self, name, weights):
        rows = len(weights)
        stored = np.empty((rows, self.library.ggml_row_size(TYPES[name], K)), np.uint8)
        self.library.ggml_quantize_chunk(
            TYPES[name], weights.ctypes.data, stored.ctypes.data, 0, rows, K, None
        )
        return stored

    def dequantize(self, name, stored):
        if name == "F32":
            return stored.view(np.float32)
        count = stored.size // self.library.ggml_type_size(TYPES[name])
        weights = np.empty((count, self.library.ggml_blck_size(TYPES[name])), np.float32)
        function = getattr(self.library, "dequantize_row_" + name.lower().replace("_k", "_K"))
        function.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64]
        function(stored.ctypes.data, weights.ctypes.data, weights.size)
        return weights


def by_llama_quantize(name, model, experts, imatrix):
    """Quantizes a model that has only the first rows of each expert, and returns expert 0."""
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "source.gguf"), Path(folder, "target.gguf")
        writer = gguf.GGUFWriter(source, "granitemoe")
        for key, field in model.fields.items():
            if key.startswith("granitemoe."):
                writer.add_key_value(key, field.contents(), field.types[0])
        writer.add_tensor(TENSOR, experts)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        options = ["--imatrix", imatrix, "--tensor-type", f"ffn_down_exps={name.lower()}"]
        subprocess.run(["llama-quantize", *options, source, target, "Q8_0"], check=True)
        (tensor,) = gguf.GGUFReader(target).tensors
        assert tensor.tensor_type == TYPES[name]
        return np.array(tensor.data[0])


def random_blocks(ggml, name, like, largest, draw):
    """Blocks of random bytes, of which only those are kept whose weights are of a like size."""
    size = ggml.library.ggml_type_size(TYPES[name])
    blocks = draw.integers(0, 256, (like.size // size * 400, size), np.uint8)
    if name == "NVFP4":  # ggml's own decoders disagree about this scale, which no tool writes.
        blocks = blocks[(blocks[:, :4] != 255).all(axis=1)]
    peaks = np.abs(ggml.dequantize(name, blocks)).max(axis=1)
    limit = np.inf if name in ("NVFP4", "F8_E4M3") else 4 * largest
    return blocks[(peaks < limit) & (peaks > largest / 64)][: like.size // size].reshape(like.shape)


def main(library, model_path, imatrix):
    ggml, model = Ggml(library), gguf.GGUFReader(model_path)
    stack = next(tensor.data for tensor in model.tensors if tensor.name == TENSOR)
    experts = stack[:, :ROWS].astype(np.float32)
    for name, type_id in TYPES.items():
        draw = np.random.default_rng(type_id)
        if name in BY_LIBRARY:
            trained = ggml.quantize(name, experts[0, : 2 if name == "F32" else ROWS])
        else:
            trained = by_llama_quantize(name, model, experts, imatrix)
        drawn = random_blocks(ggml, name, trained, np.abs(experts[0]).max(), draw)
        stored = np.concatenate([trained, drawn])
        weights = ggml.dequantize(name, stored).reshape(-1, K) + np.float32(0)
        with contextlib.suppress(ValueError, NotImplementedError):
            assert (gguf.dequantize(stored, gguf.GGMLQuantizationType(type_id)) == weights).all()
        x = draw.integers(-127, 128, (2, K)) / 1024  # exact in bf16 and f16
        metadata = {"format": "gguf", "ggml_type": name, "ggml_type_id": type_id, "k": K}
        metadata |= {"n": len(stored), "maker": "ggml", "maker_version": "b9222 and f5e6915c2"}
        metadata |= {"weights_sha256": hashlib.sha256(weights.tobytes()).hexdigest()}
        save_file(
            {"weight": stored, "x": np.float32(x), "y": np.float32(x @ np.float64(weights.T))},
            Path(__file__).with_name(f"ggml_{name.lower()}.safetensors"),
            {key: str(value) for key, value in metadata.items()},
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
