#!/usr/bin/env python3
"""Times moejit beside whichever peers are installed, in one run, and checks every output.

Whole layers (--op layer) run beside Humming and FlashInfer, and bare GEMMs beside Humming and
PyTorch. It prints microseconds as CSV. docs/performance.md has the method. Needs a GPU, and:
pip install ".[torch]" humming-kernels flashinfer-python vllm
"""

import argparse
import contextlib
import itertools
import os
import sys
from typing import Any, TextIO

import torch
from peers import with_flashinfer, with_humming, with_moejit, with_pytorch
from peers.contest import Cell, Contest, Loader
from peers.problems import MODELS, GemmProblem, LayerProblem, Problem

LIBRARIES = "moejit", "pytorch", "humming", "flashinfer"
GEMM_LOADERS: dict[str, Loader] = {
    "moejit": with_moejit.load_gemm,
    "pytorch": with_pytorch.load_gemm,
    "humming": with_humming.load_gemm,
}
LAYER_LOADERS: dict[str, Loader] = {
    "moejit": with_moejit.load_layer,
    "humming": with_humming.load_layer,
    "flashinfer": with_flashinfer.load_layer,
}
GEMM_FORMATS = ["int4-g128", "mxfp4", "bf16", "fp8-row"]
# After a slash comes the type that the activations are quantized to, as in `moejit bench`.
LAYER_FORMATS = ["int4-g128", "mxfp4", "nvfp4", "int4-g128/e4m3", "mxfp4/e4m3", "bf16", "fp8-block"]
# The files that can be asked for, and their columns after library,format,model,op,tokens.
TABLES = {"csv": "us,error", "variants": "us,error,variant", "kernels": "us,kernel"}


def write_row(file: TextIO, *fields: Any) -> None:
    print(*fields, sep=",", file=file, flush=True)


def write_cell(files: dict[str, TextIO], key: tuple[Any, ...], cell: Cell) -> None:
    times = (f"{cell.best[name].us:.2f}" if name in cell.best else "" for name in LIBRARIES)
    write_row(sys.stdout, *key, *times)
    if file := files.get("csv"):
        for own in cell.best.values():
            write_row(file, own.library, *key, f"{own.us:.2f}", f"{own.error:.1e}")
    if file := files.get("variants"):
        for own in cell.tried:
            write_row(file, own.library, *key, f"{own.us:.2f}", f"{own.error:.1e}", own.variant)
    if file := files.get("kernels"):
        for library, graph in cell.graphs.items():
            for kernel, us in graph.kernel_microseconds().items():
                write_row(file, library, *key, f"{us:.2f}", kernel)


def compare(
    format: str, model: str, op: str, args: argparse.Namespace, files: dict[str, TextIO]
) -> int:
    """Returns how many failures there were."""
    torch.manual_seed(1)
    given = format, MODELS[model], max(args.tokens)
    problem: Problem = LayerProblem(*given) if op == "layer" else GemmProblem(*given, op)
    loaders = LAYER_LOADERS if op == "layer" else GEMM_LOADERS
    contest = Contest(f"{format} {model} {op}", problem, loaders)
    for count in args.tokens:
        write_cell(files, (format, model, op, count), contest.time(count, args.rounds))
    return contest.failures


def formats_of(op: str) -> list[str]:
    return LAYER_FORMATS if op == "layer" else GEMM_FORMATS


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    formats = list(dict.fromkeys(GEMM_FORMATS + LAYER_FORMATS))
    parser.add_argument("--format", nargs="+", choices=formats, help="default: all of the op's")
    parser.add_argument("--model", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--op", nargs="+", choices=("up", "down", "layer"), default=["up", "down"])
    parser.add_argument("--tokens", nargs="+", type=int, default=[1, 16, 128, 1024, 8192])
    parser.add_argument("--rounds", type=int, default=3, help="of timing each library's fastest")
    parser.add_argument("--csv", metavar="FILE", help="write each library's best time in each cell")
    parser.add_argument("--variants", metavar="FILE", help="write every variant that was tried")
    parser.add_argument(
        "--kernels",
        metavar="FILE",
        help="write each kernel's time; the profiler slows launches, so use a run of its own",
    )
    args = parser.parse_args()
    if min(*args.tokens, args.rounds) < 1:
        parser.error("--tokens and --rounds take numbers above 0")
    for op, format in itertools.product(args.op, args.format or []):
        if format not in formats_of(op):
            parser.error(f"--op {op} has no format {format}; it has {', '.join(formats_of(op))}")
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    return args


def main() -> int:
    args, failures = parse_arguments(), 0
    os.environ.setdefault("VLLM_LOGGING_STREAM", "ext://sys.stderr")  # Its default is stdout.
    torch.set_default_device("cuda")
    with contextlib.ExitStack() as stack:
        files: dict[str, TextIO] = {}
        for table, columns in TABLES.items():
            if path := getattr(args, table):
                files[table] = stack.enter_context(open(path, "w"))
                write_row(files[table], "library,format,model,op,tokens", columns)
        write_row(sys.stdout, "format,model,op,tokens", *LIBRARIES)
        formats = args.format or dict.fromkeys(f for op in args.op for f in formats_of(op))
        for format, model, op in itertools.product(formats, args.model, args.op):
            if format in formats_of(op):
                failures += compare(format, model, op, args, files)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
