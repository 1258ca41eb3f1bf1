#!/usr/bin/env python3
"""Writes one-layer MoE checkpoints with the formats' own quantization tools, for `moejit run`.

    make_checkpoints.py trained FOLDER   eight MLPs of SmolLM2-135M-Instruct as the experts
    make_checkpoints.py demo FOLDER      small random experts: this made tools/demo

`trained` writes int4 and FP8 compressed-tensors folders and, if llama-quantize is on the PATH,
GGUF files. Needs: pip install torch compressed-tensors gguf huggingface_hub
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import gguf
import torch
from compressed_tensors.compressors import FloatQuantizationCompressor, PackedQuantizationCompressor
from compressed_tensors.quantization import QuantizationArgs, QuantizationConfig, QuantizationScheme
from compressed_tensors.quantization.utils import calculate_qparams
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file

Experts = list[dict[str, torch.Tensor]]  # each expert's gate, up and down
MIXTRAL_NAMES = {"gate": "w1", "up": "w3", "down": "w2"}
TOP_K = 2


def trained_experts() -> Experts:
    weights = load_file(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "model.safetensors"))
    return [
        {name: weights[f"model.layers.{layer}.mlp.{name}_proj.weight"] for name in MIXTRAL_NAMES}
        for layer in range(8)
    ]


def random_experts(count: int, hidden: int, width: int) -> Experts:
    shapes = {"gate": (width, hidden), "up": (width, hidden), "down": (hidden, width)}
    return [
        {name: (torch.randn(shape) / shape[1] ** 0.5).bfloat16() for name, shape in shapes.items()}
        for _ in range(count)
    ]


def compress(weight: torch.Tensor, scheme: QuantizationScheme) -> dict[str, torch.Tensor]:
    """Compresses one matrix, since the package's whole-model path silently skips fused experts."""
    args = scheme.weights
    groups = weight.unflatten(1, (-1, args.group_size or weight.shape[1]))
    scale, _ = calculate_qparams(groups.amin(-1), groups.amax(-1), args)
    compressor = PackedQuantizationCompressor if args.type == "int" else FloatQuantizationCompressor
    return dict(compressor.compress({"weight": weight, "weight_scale": scale}, scheme))


def write_folder(folder: Path, experts: Experts, args: QuantizationArgs) -> None:
    width, hidden = experts[0]["gate"].shape
    scheme = QuantizationScheme(targets=["Linear"], weights=args)
    block = "model.layers.0.block_sparse_moe"
    tensors = {f"{block}.gate.weight": (torch.randn(len(experts), hidden) / hidden**0.5).bfloat16()}
    for index, expert in enumerate(experts):
        for name, weight in expert.items():
            module = f"{block}.experts.{index}.{MIXTRAL_NAMES[name]}"
            tensors |= {
                f"{module}.{k}": v.contiguous() for k, v in compress(weight, scheme).items()
            }
    quantization = QuantizationConfig(
        config_groups={"group_0": scheme},
        format="pack-quantized" if args.type == "int" else "float-quantized",
        quantization_status="compressed",
        ignore=[f"{block}.gate"],
    )
    config = {
        "model_type": "mixtral",
        "dtype": "bfloat16",
        "num_hidden_layers": 1,
        "num_local_experts": len(experts),
        "num_experts_per_tok": TOP_K,
        "hidden_size": hidden,
        "intermediate_size": width,
        "quantization_config": quantization.model_dump(mode="json"),
    }
    folder.mkdir(parents=True, exist_ok=True)
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")


def write_gguf(path: Path, experts: Experts, hidden: int) -> None:
    """llama-quantize's input, in f16, with the experts cut to this hidden size."""
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(1)
    writer.add_context_length(128)
    writer.add_embedding_length(hidden)
    writer.add_feed_forward_length(experts[0]["gate"].shape[0])
    writer.add_head_count(hidden // 64)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_expert_count(len(experts))
    writer.add_expert_used_count(TOP_K)
    router = torch.randn(len(experts), hidden) / hidden**0.5
    writer.add_tensor("blk.0.ffn_gate_inp.weight", router.numpy())
    for name in MIXTRAL_NAMES:
        stacked = torch.stack([expert[name] for expert in experts])
        cut = stacked[:, :hidden] if name == "down" else stacked[:, :, :hidden]
        writer.add_tensor(f"blk.0.ffn_{name}_exps.weight", cut.half().contiguous().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_trained(folder: Path, int4: QuantizationArgs) -> None:
    experts = trained_experts()
    write_folder(folder / "int4-g64", experts, int4)
    write_folder(folder / "fp8", experts, QuantizationArgs(type="float", strategy="channel"))
    if not shutil.which("llama-quantize"):
        print("SKIPPED the GGUF files: llama-quantize is not on the PATH")
        return
    for hidden in (576, 512):
        source = folder / f"f16-{hidden}.gguf"
        write_gguf(source, experts, hidden)
        for kind in ("Q4_0", "Q4_K_M"):
            target = folder / f"{kind.lower()}-{hidden}.gguf"
            subprocess.run(["llama-quantize", source, target, kind], check=True)


def main(arguments: list[str]) -> None:
    if len(arguments) != 2 or arguments[0] not in ("trained", "demo"):
        sys.exit(__doc__)
    torch.manual_seed(0)
    int4 = QuantizationArgs(num_bits=4, strategy="group", group_size=64)
    if arguments[0] == "demo":
        write_folder(Path(arguments[1]), random_experts(4, 128, 192), int4)
    else:
        write_trained(Path(arguments[1]), int4)


if __name__ == "__main__":
    main(sys.argv[1:])
