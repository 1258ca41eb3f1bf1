"""What the libraries are given, and what they should answer."""

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from .operands import Operand


class Model(NamedTuple):
    experts: int
    top_k: int
    hidden: int
    width: int


MODELS = {
    "qwen3-30b": Model(128, 8, 2048, 768),
    "mixtral-8x7b": Model(8, 2, 4096, 14336),
    "gpt-oss-120b": Model(128, 4, 2880, 2880),
    "deepseek-v3-tp8": Model(256, 8, 7168, 256),
    "llama4-scout-tp8": Model(16, 1, 5120, 1024),
}


class Loaded(NamedTuple):
    """A problem's weights in one library's layout, and that library's ways to run them.

    `variants(tokens)` gives each way by name. A way takes `weights` or a deep copy of them, and a
    batch. It returns the output, or None if it cannot run this shape.
    """

    weights: Any
    variants: Callable[[int], dict[str, Callable[[Any, Any], Tensor | None]]]
    fewest_variants: int = 1  # that must run, for the library's time to count as its best


def _splitmix64() -> Iterator[int]:
    mask = (1 << 64) - 1
    for state in itertools.count(1 + 0x9E3779B97F4A7C15, 0x9E3779B97F4A7C15):
        z = state & mask
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 & mask
        z = (z ^ z >> 27) * 0x94D049BB133111EB & mask
        yield z ^ z >> 31


@functools.cache
def _draw_ids(model: Model, tokens: int) -> list[list[int]]:
    draws, rows = _splitmix64(), []
    for _ in range(tokens):
        chosen: list[int] = []
        while len(chosen) < model.top_k:
            if (expert := next(draws) % model.experts) not in chosen:
                chosen.append(expert)
        rows.append(chosen)
    return rows


def route(model: Model, tokens: int) -> Tensor:
    """Uniform ids [tokens, top_k]. They are those of `moejit bench`, so that its times compare."""
    return torch.tensor(_draw_ids(model, tokens), dtype=torch.int32)


class Tokens(NamedTuple):
    """A layer's batch."""

    x: Tensor
    ids: Tensor
    weights: Tensor


class LayerProblem:
    """From bf16 tokens and their top-k ids to the combined output, with SwiGLU.

    `up` holds each expert's gate above its up. A smaller batch is the start of the largest.
    """

    def __init__(self, format: str, model: Model, most_tokens: int) -> None:
        self.format, _, input_type = format.partition("/")
        self.model, self.has_fp8_input = model, bool(input_type) or format == "fp8-block"
        self.up = Operand.draw(self.format, model.experts, 2 * model.width, model.hidden)
        self.down = Operand.draw(self.format, model.experts, model.hidden, model.width)
        self.expert_bytes = self.up.expert_bytes + self.down.expert_bytes
        self.x = torch.randn(most_tokens, model.hidden, dtype=torch.bfloat16)
        self.ids = route(model, most_tokens)
        # No weight is small, so that every wrong expert shows in the output.
        self.weights = (1 + torch.rand(most_tokens, model.top_k)) / model.top_k
        self.bound = 6e-2 if self.has_fp8_input else 1.5e-2  # moejit's, from docs/layer.md
        self.output = torch.zeros(most_tokens, model.hidden)
        for expert in self.ids.unique().tolist():
            tokens, slots = torch.where(self.ids == expert)
            gate, up = (self.x[tokens].float() @ self.up.decode(expert).T).chunk(2, -1)
            terms = (functional.silu(gate) * up) @ self.down.decode(expert).T
            self.output[tokens] += terms * self.weights[tokens, slots, None]

    def batch(self, tokens: int, shift: int) -> Tokens:
        """`shift` is added to the ids, so that the same routing reaches other experts."""
        ids = (self.ids[:tokens] + shift) % self.model.experts
        return Tokens(self.x[:tokens], ids, self.weights[:tokens])

    def expected(self, tokens: int) -> Tensor:
        return self.output[:tokens]


@dataclass
class Rows:
    """A grouped GEMM's batch, in expert order."""

    codes: Tensor
    scales: Tensor
    counts: Tensor  # of each expert's rows
    ends: Tensor  # of the same, as PyTorch's `offs`


class GemmProblem:
    """One projection, `up` or `down`, of rows that are already sorted by expert."""

    bound = 5e-3

    def __init__(self, format: str, model: Model, most_tokens: int, op: str) -> None:
        n, k = (2 * model.width, model.hidden) if op == "up" else (model.hidden, model.width)
        self.format, self.model = format, model
        self.w = Operand.draw(format, model.experts, n, k)
        self.expert_bytes = self.w.expert_bytes
        input_format = "fp8-row" if format == "fp8-row" else "bf16"
        self.x = Operand.draw(input_format, most_tokens * model.top_k, k)
        self.ids = route(model, most_tokens)

    def batch(self, tokens: int, shift: int) -> Rows:
        counts = self.ids[:tokens].flatten().bincount(minlength=self.model.experts).roll(shift)
        rows = tokens * self.model.top_k
        return Rows(self.x.codes[:rows], self.x.scales[:rows], counts, counts.cumsum(0).int())

    def expected(self, tokens: int) -> Tensor:
        batch = self.batch(tokens, 0)
        groups = (batch.codes.float() * batch.scales[:, None]).split(batch.counts.tolist())
        return torch.cat([x @ self.w.decode(e).T for e, x in enumerate(groups) if len(x)])


Problem = LayerProblem | GemmProblem

# One wrong expert among a token's eight makes its row wrong by about 0.3 or more. Rounding stays
# well below this, even with FP8 activations, or with sums that are kept in bf16.
ROW_BOUND = 0.15


def check(output: Tensor, expected: Tensor, bound: float) -> float:
    """Returns the relative error. Raises if it is over `bound`, or if any one row is wrong."""
    difference = output.float() - expected
    error = float(difference.norm() / expected.norm())
    worst = float((difference.norm(dim=1) / expected.norm(dim=1)).max())
    if not (error <= bound and worst <= ROW_BOUND):
        raise ArithmeticError(
            f"its output is wrong: the relative error is {error:.1e}, and {worst:.1e} in one row"
        )
    return error
