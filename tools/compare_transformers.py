#!/usr/bin/env python3
"""Compares moejit in bf16 with Transformers' own MoE blocks in f32, on trained weights.

    compare_transformers.py MODEL

MODEL is an unquantized folder, or a name on the Hub like ibm-granite/granite-3.1-1b-a400m-instruct.
Each block is compared through from_pretrained() and load_block(), on the inputs that a sentence
gives it, and through `moejit run`. Needs: pip install ".[transformers]"

    moejit run FOLDER --save run.safetensors
    compare_transformers.py FOLDER run.safetensors

This compares one saved run, on a quantized folder from make_checkpoints.py.
Needs: pip install torch "transformers>=5" compressed-tensors
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file
from transformers.models.mixtral.modeling_mixtral import MixtralSparseMoeBlock

BLOCK = "model.layers.0.block_sparse_moe."
BOUND = 1.5e-2  # of a bf16 layer
SENTENCE = "A mixture of experts sends each token to a few of its networks, and adds their results."


def error_of(got: torch.Tensor, expected: torch.Tensor) -> float:
    return float((got.cpu().float() - expected).norm() / expected.norm())


def load_mixtral_block(folder: Path) -> Any:
    """The weights are decompressed by compressed-tensors, which only this comparison needs."""
    from compressed_tensors import compressors
    from compressed_tensors.quantization import QuantizationScheme

    config = json.loads((folder / "config.json").read_text())
    scheme = QuantizationScheme(**config.pop("quantization_config")["config_groups"]["group_0"])
    compressor = compressors.FloatQuantizationCompressor
    if scheme.weights.type == "int":
        compressor = compressors.PackedQuantizationCompressor
    modules: dict[str, dict[str, torch.Tensor]] = {}
    for name, tensor in load_file(folder / "model.safetensors").items():
        module, key = name.removeprefix(BLOCK).rsplit(".", 1)
        modules.setdefault(module, {})[key] = tensor.float() if key == "weight_scale" else tensor

    def stacked(name: str) -> torch.Tensor:
        experts = [modules[f"experts.{e}.{name}"] for e in range(config["num_local_experts"])]
        return torch.stack([compressor.decompress(own, scheme)["weight"] for own in experts])

    block = MixtralSparseMoeBlock(
        transformers.MixtralConfig(**config, experts_implementation="eager")
    )
    block.load_state_dict(
        {
            "gate.weight": modules["gate"]["weight"],
            "experts.gate_up_proj": torch.cat([stacked("w1"), stacked("w3")], dim=1),
            "experts.down_proj": stacked("w2"),
        }
    )
    return block.float().eval()


def compare_saved_run(folder: Path, run: str) -> float:
    saved = load_file(run)
    return error_of(saved["y"], load_mixtral_block(folder)(saved["x"][None])[0])


def run_block(block: Any, rows: torch.Tensor) -> torch.Tensor:
    output = block(rows.cpu().float()[None])
    return (output[0] if isinstance(output, tuple) else output).reshape(rows.shape)


def run_command(folder: str, layer: int, device: str) -> dict[str, torch.Tensor]:
    with tempfile.TemporaryDirectory() as scratch:
        saved = f"{scratch}/run.safetensors"
        flags = f"--layer {layer} --tokens 16 --dtype bf16".split()
        flags += ["--device", "cpu"] if device == "cpu" else []
        command = [sys.executable, "-m", "moejit", "run", folder, *flags, "--save", saved]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return {name: tensor.clone() for name, tensor in load_file(saved).items()}


def compare_model(name: str, device: str) -> Iterator[tuple[int, list[float]]]:
    """Each MoE layer's errors through from_pretrained(), load_block() and `moejit run`."""
    import moejit.torch
    import moejit.transformers

    load = moejit.transformers.from_pretrained
    model = load(name, dtype=torch.bfloat16, device_map=device, whole_blocks=False)
    folder = model.name_or_path
    exact = type(model).from_pretrained(folder, dtype=torch.float32, experts_implementation="eager")
    calls: dict[str, tuple[Any, torch.Tensor]] = {}
    for place, module in model.named_modules():
        if isinstance(module, moejit.torch.Layer):
            module.register_forward_hook(
                lambda _, given, output, place=place: calls.update({place: (given, output)})
            )
    tokens = transformers.AutoTokenizer.from_pretrained(name)(SENTENCE, return_tensors="pt")
    model(tokens.input_ids.to(device))

    with moejit.Checkpoint(folder) as checkpoint:
        for place, ((rows, ids, weights), output) in calls.items():
            layer = int(re.findall(r"\d+", place)[0])
            block = exact.get_submodule(place.removesuffix(".experts"))
            # The model's own router runs in bf16, so both sides take the experts that it chose.
            experts = block.experts(rows.cpu().float(), ids.cpu(), weights.cpu().float())
            whole = moejit.torch.load_block(checkpoint, layer, device)(rows)
            saved = run_command(folder, layer, device)
            yield (
                layer,
                [
                    error_of(output, experts),
                    error_of(whole, run_block(block, rows)),
                    error_of(saved["y"], run_block(block, saved["x"])),
                ],
            )


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("run", nargs="?")
    given = parser.parse_args()
    torch.set_grad_enabled(False)
    if given.run:
        errors = [compare_saved_run(Path(given.model), given.run)]
    else:
        errors = []
        print("| Layer | from_pretrained() | load_block() | moejit run |\n|---|---|---|---|")
        for layer, row in compare_model(
            given.model, "cuda" if torch.cuda.is_available() else "cpu"
        ):
            print(f"| {layer} | {' | '.join(f'{error:.1e}' for error in row)} |", flush=True)
            errors += row
    print(f"error {max(errors):.2e} against Transformers (bound {BOUND:.1e})")
    return 0 if all(error <= BOUND for error in errors) else 1


if __name__ == "__main__":
    sys.exit(main())
