"""PyTorch's grouped GEMMs, which read bf16 and FP8 weights in place."""

from typing import Any

from torch.nn import functional

from .operands import GROUPS, Operand
from .problems import GemmProblem, Loaded, Rows


def in_place(library: Any, problem: GemmProblem) -> Loaded:
    """`library` has PyTorch's two functions."""
    row_wise = functional.ScalingType.RowWise

    def run(w: Operand, rows: Rows) -> Any:
        operands = rows.codes, w.codes.mT
        if w.format == "bf16":
            return library.grouped_mm(*operands, offs=rows.ends)
        scales = rows.scales, row_wise, w.scales, row_wise
        return library.scaled_grouped_mm(*operands, *scales, offs=rows.ends, use_fast_accum=True)

    return Loaded(problem.w, lambda _: {"default": run})


def load_gemm(problem: GemmProblem) -> Loaded | None:
    return None if problem.format in GROUPS else in_place(functional, problem)
