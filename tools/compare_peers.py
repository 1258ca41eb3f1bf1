#!/usr/bin/env python3
"""Times moejit beside whichever peers are installed, in one run, and checks every output.

The peers are PyTorch's grouped GEMMs and Humming. All take rows that are sorted by expert, and
follow the method in docs/performance.md. Needs a GPU, and:
pip install ".[torch]" humming-kernels
"""

import argparse
import copy
import importlib.util
import itertools
import math
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import moejit
import moejit.torch

# Experts, top-k, hidden size and width.
MODELS = {
    "qwen3-30b": (128, 8, 2048, 768),
    "mixtral-8x7b": (8, 2, 4096, 14336),
    "gpt-oss-120b": (128, 4, 2880, 2880),
    "deepseek-v3-tp8": (256, 8, 7168, 256),
    "llama4-scout-tp8": (16, 1, 5120, 1024),
}
GROUPS = {"int4-g128": 128, "mxfp4": 32, "bf16": 0, "fp8-row": 0}
E2M1 = [sign * size for sign in (1, -1) for size in (0, 0.5, 1, 1.5, 2, 3, 4, 6)]
COLD_BYTES, SAMPLED_ROWS, BOUND = 512 << 20, 13, 5e-3


@dataclass
class Operand:
    """Random numbers [..., k] in a format. 4-bit codes are two to a byte, the low one first."""

    format: str
    codes: Tensor
    scales: Tensor

    @classmethod
    def draw(cls, format: str, *shape: int) -> "Operand":
        *rows, k = shape
        if format == "bf16":
            return cls(format, torch.randn(shape, dtype=torch.bfloat16), torch.ones(rows))
        if format == "fp8-row":
            codes = torch.randn(shape, dtype=torch.bfloat16).to(torch.float8_e4m3fn)
            return cls(format, codes, torch.rand(rows) + 0.5)
        codes = torch.randint(256, (*rows, k // 2), dtype=torch.uint8)
        groups = (*rows, math.ceil(k / GROUPS[format]))
        if format == "mxfp4":
            return cls(format, codes, torch.randint(120, 124, groups, dtype=torch.uint8))
        return cls(format, codes, (torch.rand(groups, dtype=torch.bfloat16) + 0.5) / 64)

    def exact(self, index: int) -> Tensor:
        codes, scales = self.codes[index], self.scales[index].double()
        if not GROUPS[self.format]:
            return codes.double() * scales[..., None]
        nibbles = torch.stack((codes & 15, codes >> 4), -1).flatten(-2).long()
        if self.format == "mxfp4":
            values, scales = torch.tensor(E2M1)[nibbles], (scales - 127).exp2()
        else:
            values = nibbles - 8
        return values * scales.repeat_interleave(GROUPS[self.format], -1)[..., : values.shape[-1]]


# Takes its weights, the input and each expert's count of rows, and gives the launch to time.
Binder = Callable[[Any, Operand, Tensor], Callable[[], Tensor]]


def in_place(library: Any) -> Binder:
    """`library` has PyTorch's two functions."""
    row_wise = functional.ScalingType.RowWise

    def bind(w: Operand, x: Operand, counts: Tensor) -> Callable[[], Tensor]:
        operands, ends = (x.codes, w.codes.mT), counts.cumsum(0).int()
        if w.format == "bf16":
            return lambda: library.grouped_mm(*operands, offs=ends)
        scales = (x.scales, row_wise, w.scales, row_wise)
        return lambda: library.scaled_grouped_mm(*operands, *scales, offs=ends, use_fast_accum=True)

    return bind


def load_moejit(w: Operand, n: int, k: int) -> tuple[Any, list[Binder]]:
    if not GROUPS[w.format]:
        return w, [in_place(moejit.torch)]
    if w.format == "mxfp4":
        source = moejit.torch.Source(moejit.Origin.MXFP4, n, k, w.codes, w.scales)
    else:
        origin, words = moejit.Origin.COMPRESSED_TENSORS, w.codes.view(torch.int32)
        source = moejit.torch.Source(origin, n, k, words, w.scales, bits=4, group=128)

    def bind(linear: Any, x: Operand, counts: Tensor) -> Callable[[], Tensor]:
        ends = counts.cumsum(0).int()
        return lambda: linear(x.codes, ends)

    return moejit.torch.pack(source), [bind]


def load_pytorch(w: Operand, n: int, k: int) -> tuple[Any, list[Binder]]:
    return w, [] if GROUPS[w.format] else [in_place(functional)]


def load_humming(w: Operand, n: int, k: int) -> tuple[Any, list[Binder]]:
    """It has two kinds of MoE kernel, and the faster one counts."""
    if not GROUPS[w.format] or k % GROUPS[w.format] or not importlib.util.find_spec("humming"):
        return None, []
    from humming.layer import HummingLayer
    from humming.testing.data import generate_moe_tensors
    from humming.tune import get_heuristics_config

    is_float = w.format == "mxfp4"
    config = {
        "quant_method": "compressed-tensors",
        "format": "mxfp4-pack-quantized" if is_float else "pack-quantized",
        "type": "float" if is_float else "int",
        "num_bits": 4,
        "strategy": "group",
        "group_size": GROUPS[w.format],
    }
    padding = {"pad_n_to_multiple": 256, "pad_k_to_multiple": 128}
    loaded = HummingLayer(n, k, config, num_experts=len(w.codes), **padding)
    codes = w.codes if is_float else w.codes.view(torch.int32)
    loaded.load_from_tensors({"weight_packed": codes, "weight_scale": w.scales})
    loaded.transform()

    def binder(kind: str) -> Binder:
        def bind(layer: Any, x: Operand, counts: Tensor) -> Callable[[], Tensor]:
            tuning = get_heuristics_config(layer.humming_config, len(x.codes), gemm_type=kind)
            ids = torch.repeat_interleave(counts)[:, None]
            routing = generate_moe_tensors(ids, len(counts), kind, tuning["block_shape"][0])[1:]
            names = ("expert_layout", "sorted_ids", "expert_ids", "num_tokens_padded")
            options = dict(zip(names, routing, strict=True), compute_config={"gemm_type": kind})
            options["tuning_config"] = tuning | {"use_pdl": False}  # no launch overlaps the next
            return lambda: layer(x.codes, **options)

        return bind

    return loaded, [binder("grouped_contiguous"), binder("indexed")]


LIBRARIES = {"moejit": load_moejit, "pytorch": load_pytorch, "humming": load_humming}


def check(output: Tensor, w: Operand, x: Operand, counts: Tensor) -> None:
    experts = torch.repeat_interleave(counts).tolist()
    rows = torch.linspace(0, len(experts) - 1, SAMPLED_ROWS).long().unique().tolist()
    expected = torch.stack([w.exact(experts[row]) @ x.exact(row) for row in rows])
    error = float((output[rows] - expected).norm() / expected.norm())
    if not error <= BOUND:
        raise ArithmeticError(f"its output is wrong: the relative error is {error:.1e}")


def microseconds(launches: list[Callable[[], Tensor]]) -> float:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for launch in launches:
            launch()
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(7)]
    for mark in marks:
        graph.replay()
        mark.record()
    torch.cuda.synchronize()
    spans = [start.elapsed_time(end) for start, end in itertools.pairwise(marks[1:])]
    return float(statistics.median(spans)) * 1e3 / len(launches)


def time_library(library: str, w: Operand, cells: dict[int, Any], top_k: int) -> dict[int, float]:
    """Microseconds by token count; none for a format that the library lacks."""
    experts, n = w.codes.shape[:2]
    loaded, binders = LIBRARIES[library](w, n, next(iter(cells.values()))[0].codes.shape[1])
    expert_bytes = w.codes[0].nbytes + w.scales[0].nbytes
    copies = math.ceil(COLD_BYTES / (experts * expert_bytes)) if binders else 0
    weights = [copy.deepcopy(loaded) for _ in range(copies)]
    times: dict[int, float] = {}
    for (tokens, (x, counts)), bind in itertools.product(cells.items(), binders):
        count = math.ceil(COLD_BYTES / (int(counts.count_nonzero()) * expert_bytes))
        launches = [
            bind(weights[i % copies], x, counts.roll(i // copies * top_k))
            for i in range(min(max(count, 4), 256))
        ]
        check(launches[0](), w, x, counts)
        times[tokens] = min(times.get(tokens, math.inf), microseconds(launches))
    return times


def compare(format: str, model: str, op: str, token_counts: list[int]) -> bool:
    experts, top_k, hidden, width = MODELS[model]
    n, k = (2 * width, hidden) if op == "up" else (hidden, width)
    torch.manual_seed(1)
    w, cells, times = Operand.draw(format, experts, n, k), {}, {}
    for tokens in token_counts:
        ids = torch.rand(tokens, experts).topk(top_k).indices
        x = Operand.draw("bf16" if GROUPS[format] else format, tokens * top_k, k)
        cells[tokens] = x, ids.flatten().bincount(minlength=experts)
    for library in LIBRARIES:
        try:
            times[library] = time_library(library, w, cells, top_k)
        except Exception as error:  # the others' times are still worth having
            print(f"{library} failed at {format} {model} {op}: {error!r}", file=sys.stderr)
    for tokens in token_counts:
        own = (times.get(library, {}).get(tokens) for library in LIBRARIES)
        print(
            format, model, op, tokens, *(f"{t:.2f}" if t else "" for t in own), sep=",", flush=True
        )
    return len(times) == len(LIBRARIES)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--format", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--model", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--op", nargs="+", choices=("up", "down"), default=["up", "down"])
    parser.add_argument("--tokens", nargs="+", type=int, default=[1, 16, 128, 1024, 8192])
    args = parser.parse_args()
    if min(args.tokens) < 1:
        parser.error("--tokens takes numbers above 0")
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    torch.set_default_device("cuda")
    print("format,model,op,tokens", *LIBRARIES, sep=",")
    gemms = itertools.product(args.format, args.model, args.op)
    return 0 if all([compare(*gemm, args.tokens) for gemm in gemms]) else 1


if __name__ == "__main__":
    sys.exit(main())
