#!/usr/bin/env python3
"""Writes the Q4_1, Q5_0 and Q5_1 vectors. Needs: pip install gguf safetensors"""

from importlib.metadata import version
from pathlib import Path

import gguf
import numpy as np
from safetensors.numpy import save_file

N, K = 40, 224

for name in ("Q4_1", "Q5_0", "Q5_1"):
    kind = gguf.GGMLQuantizationType[name]
    draw = np.random.default_rng(kind.value)
    stored = gguf.quantize(draw.normal(0.01, 0.05, (N, K)).astype(np.float32), kind)
    weights = gguf.dequantize(stored, kind)
    x = draw.integers(-127, 128, (5, K)) / 64  # exact in bf16 and f16
    tensors = {"x": x, "y": x @ weights.T.astype(np.float64), "w_dequant": weights[:8]}
    metadata = {"format": "gguf", "ggml_type": name, "ggml_type_id": kind.value, "n": N, "k": K}
    metadata |= {"group_size": 32, "maker": "gguf-py", "maker_version": version("gguf")}
    save_file(
        {"weight": stored} | {key: value.astype(np.float32) for key, value in tensors.items()},
        Path(__file__).with_name(f"gguf_{name.lower()}.safetensors"),
        {key: str(value) for key, value in metadata.items()},
    )
