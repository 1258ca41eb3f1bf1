#!/usr/bin/env python3
"""Times one layer's experts on moejit and in Transformers, at Qwen3-30B-A3B's shape.

The weights are random, so nothing is downloaded. Needs a GPU with 16 GB, and:
pip install ".[transformers]"
"""

import argparse
import functools
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers
from random_models import QWEN3_SHAPE

import moejit
import moejit.transformers
from moejit.torch import MLP, Layer, Linear, Source, pack

INT4 = "moejit int4-g128"
CALLS, ROUNDS = 32, 9
BOUND = 1.5e-2  # of a bf16 layer


def round_to_int4(weight: torch.Tensor, interleave: bool) -> Linear:
    """Rounds `weight` itself too, so that every implementation computes the same function."""
    groups = weight.unflatten(-1, (-1, 128))
    scales = (groups.abs().amax(-1, keepdim=True) / 7).log2().ceil().exp2()
    codes = (groups / scales).round()
    groups.copy_(codes * scales)
    origin, (n, k) = moejit.Origin.COMPRESSED_TENSORS, weight.shape[1:]
    nibbles = (codes + 8).byte().flatten(2)
    words = (nibbles[..., ::2] | nibbles[..., 1::2] << 4).view(torch.int32)
    source = Source(origin, n, k, words, scales[..., 0], bits=4, group=128)
    return pack(source, interleave=interleave)


def seconds(work: Callable[[], Any]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    work()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def median_seconds(work: Callable[[], Any], rounds: int) -> float:
    work()
    return statistics.median(seconds(work) for _ in range(rounds))


def graphed(work: Callable[[], Any]) -> Callable[[], Any]:
    work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    return lambda: graph.replay()


def call(experts: torch.nn.Module, *given: torch.Tensor) -> Any:
    return experts(*given)


class Bench:
    def __init__(self, layers: int) -> None:
        config = transformers.Qwen3MoeConfig(
            **QWEN3_SHAPE, num_hidden_layers=layers, eos_token_id=None
        )
        with torch.device("cuda"):
            self.model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        self.blocks = [layer.mlp for layer in self.model.eval().model.layers]
        self.plain = [block.experts for block in self.blocks]
        self.packed = [
            Layer(MLP(round_to_int4(own.gate_up_proj, True), round_to_int4(own.down_proj, False)))
            for own in self.plain
        ]

    def select(self, name: str) -> None:
        self.model.set_experts_implementation("moejit" if name == INT4 else name)
        for index, block in enumerate(self.blocks):
            block.experts = (self.packed if name == INT4 else self.plain)[index]

    def batches(self, tokens: int) -> list[tuple[Any, ...]]:
        """Each has its own layer and routing, so that L2 holds few of the weights that it needs."""
        made = []
        for index in range(CALLS):
            block = self.blocks[index % len(self.blocks)]
            x = torch.randn(tokens, QWEN3_SHAPE["hidden_size"], dtype=torch.bfloat16, device="cuda")
            _, weights, ids = block.gate(x)
            made.append((block, x, ids, weights))
        return made

    def time_experts(self, name: str, batches: list[tuple[Any, ...]]) -> list[float | None]:
        """Microseconds for a call: from Python, in a graph, and compiled in a graph."""

        def run(function: Callable[..., Any], count: int = CALLS) -> list[torch.Tensor]:
            return [function(block.experts, *given) for block, *given in batches[:count]]

        self.select("eager")
        wanted = run(call, 1)[0].float()
        self.select(name)
        error = float((run(call, 1)[0] - wanted).norm() / wanted.norm())
        if not error <= BOUND:
            raise SystemExit(f"{name} differs from Transformers' eager experts by {error:.1e}")

        ways: list[Callable[[], Any] | None] = [functools.partial(run, call), None, None]
        if name != "eager":  # which reads the ids on the host
            ways[1] = graphed(functools.partial(run, call))
        if name != "eager" and not name.startswith("moejit"):  # one op, with nothing to fuse
            torch.compiler.reset()
            ways[2] = graphed(functools.partial(run, torch.compile(call, fullgraph=True)))
        rounds = 1 if name == "eager" else ROUNDS  # it is ten times as slow, or more
        return [None if way is None else median_seconds(way, rounds) / CALLS * 1e6 for way in ways]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, nargs="+", default=[1, 8, 32])
    parser.add_argument("--layers", type=int, default=4)
    parser.add_argument("--peers", nargs="+", default=["eager", "batched_mm", "grouped_mm"])
    given = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("this needs a GPU")
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    bench, names = Bench(given.layers), [*given.peers, "moejit", INT4]
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__},", end=" ")
    print(f"Transformers {transformers.__version__}, moejit {moejit.__version__}\n")

    print("| Tokens | Experts | From Python, us | In a graph | Compiled, in a graph |")
    print("|---|---|---|---|---|")
    for tokens in given.tokens:
        batches = bench.batches(tokens)
        for name in names:
            cells = ["" if us is None else f"{us:.1f}" for us in bench.time_experts(name, batches)]
            print(f"| {tokens} | {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
