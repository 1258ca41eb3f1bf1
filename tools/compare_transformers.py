#!/usr/bin/env python3
"""Compares `moejit run` with Transformers' Mixtral block, on a folder from make_checkpoints.py.

    moejit run FOLDER --save run.safetensors
    compare_transformers.py FOLDER run.safetensors

The weights are decompressed by compressed-tensors, and the block runs in f32.
Needs: pip install torch "transformers>=5" compressed-tensors
"""

import json
import sys
from pathlib import Path

import torch
from compressed_tensors.compressors import FloatQuantizationCompressor, PackedQuantizationCompressor
from compressed_tensors.quantization import QuantizationScheme
from safetensors.torch import load_file
from transformers import MixtralConfig
from transformers.models.mixtral.modeling_mixtral import MixtralSparseMoeBlock

BLOCK = "model.layers.0.block_sparse_moe."
BOUND = 1.5e-2  # of a bf16 layer


def load_block(folder: Path) -> MixtralSparseMoeBlock:
    config = json.loads((folder / "config.json").read_text())
    scheme = QuantizationScheme(**config.pop("quantization_config")["config_groups"]["group_0"])
    is_int = scheme.weights.type == "int"
    compressor = PackedQuantizationCompressor if is_int else FloatQuantizationCompressor
    modules: dict[str, dict[str, torch.Tensor]] = {}
    for name, tensor in load_file(folder / "model.safetensors").items():
        module, key = name.removeprefix(BLOCK).rsplit(".", 1)
        modules.setdefault(module, {})[key] = tensor.float() if key == "weight_scale" else tensor

    def stacked(name: str) -> torch.Tensor:
        experts = [modules[f"experts.{e}.{name}"] for e in range(config["num_local_experts"])]
        return torch.stack([compressor.decompress(own, scheme)["weight"] for own in experts])

    block = MixtralSparseMoeBlock(MixtralConfig(**config, experts_implementation="eager"))
    block.load_state_dict(
        {
            "gate.weight": modules["gate"]["weight"],
            "experts.gate_up_proj": torch.cat([stacked("w1"), stacked("w3")], dim=1),
            "experts.down_proj": stacked("w2"),
        }
    )
    return block.float().eval()


def main(arguments: list[str]) -> int:
    if len(arguments) != 2:
        sys.exit(__doc__)
    saved = load_file(arguments[1])
    with torch.no_grad():
        expected = load_block(Path(arguments[0]))(saved["x"][None])[0]
    error = float((saved["y"] - expected).norm() / expected.norm())
    print(f"error {error:.2e} against Transformers (bound {BOUND:.1e})")
    return 0 if error <= BOUND else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
