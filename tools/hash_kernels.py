#!/usr/bin/env python3
"""Hashes the machine code of a sample of kernels, to show that an edit has not changed it.

A rename or a move changes a whole cubin, whose symbols and paths it alters, but must leave its
`.text` sections as they were. The sample has every template, and the kinds of formats, operands,
epilogues and targets. It needs NVRTC and no GPU:

    tools/hash_kernels.py >before.txt           # then edit, and rebuild
    tools/hash_kernels.py --compare before.txt
    tools/hash_kernels.py --compare before.txt --only 'flipped|fp8'

A line of the listing is a case's label, a tab, and the hashes of its kernels. A label is made of
the case's arguments, so it outlives any renaming. Only listings from one NVRTC version compare.
"""

import argparse
import hashlib
import json
import os
import re
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parent.parent


class Case(NamedTuple):
    plan: str  # a line as MOEJIT_RECORD writes it, less its version
    tokens: int
    arch: str = "sm_90"
    tuning: bool = False  # also the kernels that only the tuner runs

    @property
    def label(self) -> str:
        return f"{self.arch} tokens={self.tokens} {'tuning ' * self.tuning}{self.plan}"


def gemm(weights: str, config: str, more: str = "", arch: str = "sm_90") -> Case:
    """`weights` is a format, with a layout after a space if it is not the usual packed one."""
    name, _, layout = weights.partition(" ")
    matrix = f"weights.format={name} weights.layout={layout or 'packed-v1'}"
    plan = f"gemm experts=8 {matrix} weights.n=512 weights.k=1024 config={config} {more}"
    return Case(plan.strip(), 1 if config.startswith("skinny") else 256, arch)


def linear(name: str, n: int, k: int, fields: str) -> str:
    return " ".join(f"{name}.{field}" for field in f"weights.n={n} weights.k={k} {fields}".split())


def layer(tokens: int, fields: str, more: str = "", up: str = "", arch: str = "sm_90") -> Case:
    """`fields` describe both GEMMs, and `up` the first alone."""
    gemms = [
        linear("routed.up", 512, 256, f"{fields} {up}"),
        linear("routed.down", 256, 256, fields),
    ]
    return Case(f"layer experts=16 top_k=2 {' '.join(gemms)} {more}".strip(), tokens, arch)


def scaled(recipe: str, weight_recipe: str = "", input_type: str = "e4m3") -> str:
    of_weights = f" weight_scaling.recipe={weight_recipe}" if weight_recipe else ""
    return f"input_type={input_type} input_scaling.recipe={recipe}{of_weights}"


BF16, FP8, FP4 = "bf16 row-major", "e4m3 row-major", "e2m1 row-major"
INT4_8BIT = "int4-g128 packed-8bit-v1"
BY_BLOCKS, MXFP8 = scaled("1x128", "128x128"), scaled("1x32", "1x32")
SHORT, TALL = "hopper,rows=32,step=32", "hopper,rows=128,step=128"

INT4_LINEAR = "weights.format=int4-g128 weights.layout=packed-v1"
BF16_LINEAR = "weights.format=bf16 weights.layout=row-major"
FP8_LINEAR = "weights.format=e4m3 weights.layout=row-major weight_scaling.recipe=128x128"
FP8_LINEAR += " input_type=e4m3 input_recipe=1x128"
PAIRS, ROUTER = "weights.interleaved=1", "router.scoring=softmax router.normalize=1"
LATENT = " ".join(linear(name, 256, 256, BF16_LINEAR) for name in ["latent.in", "latent.out"])

CASES = [
    # Each kind of format.
    *(
        gemm(name, "skinny")
        for name in [
            "int1-g32-f32",
            "int2-g64-f16-fzp",
            "int4-g128",
            "int8-g128-zp-actorder",
            "q4_k",
            "q5_k",
            "q6_k",
            "mxfp4",
            "nvfp4",
            "mxfp8",
            "bf16",
            BF16,
        ]
    ),
    # Each family, its knobs, and the kinds of operands.
    gemm("int4-g128", "skinny,split=2,cluster=2"),
    gemm("e4m3-row", "skinny,rows=16", "input_type=f16 bias_type=f32 router_weights=1"),
    gemm(INT4_8BIT, "skinny", scaled("row", input_type="i8")),
    gemm(FP8, "skinny", BY_BLOCKS),
    gemm("int4-g128", "hopper,rows=32"),
    gemm("int4-g128", "hopper,rows=160,step=160", "grouping=offsets"),
    gemm("int4-g128-f16-zp", SHORT + ",split=2", "input_type=f16"),
    gemm("q4_k", SHORT, "grouping=blocks block_rows=32"),
    gemm("mxfp4", SHORT, "input_type=f16"),
    gemm(INT4_8BIT, SHORT, scaled("row", input_type="i8")),
    gemm(INT4_8BIT, SHORT, scaled("1x128")),
    gemm(BF16, TALL),
    gemm(BF16, TALL + ",share=2", "grouping=offsets"),
    gemm("bf16 column-major", SHORT, "grouping=batched"),
    gemm(FP8, "hopper,rows=64,step=64", BY_BLOCKS),
    gemm(FP8, TALL, scaled("row", "row") + " fast_accumulation=1 grouping=sizes"),
    gemm(FP4, SHORT, scaled("1x16", "1x16", "e2m1")),
    gemm(FP8, "flipped,rows=64", BY_BLOCKS),
    gemm(FP8, "flipped,rows=128,share=2", BY_BLOCKS + " grouping=offsets"),
    gemm(FP8, "widened,rows=64,step=64", MXFP8 + " grouping=offsets"),
    gemm("int4-g128", "ampere,rows=32,step=32", "input_type=f32"),
    gemm("q6_k", "generic"),
    gemm(FP8, "generic", MXFP8),
    # The passes before and after a GEMM, and the tuner's comparison.
    gemm(BF16, "skinny", "input_layout=column-major grouping=offsets"),
    gemm(BF16, "skinny", "split_k=2 grouping=lists"),
    gemm(BF16, "skinny", "scatter_add=i32 grouping=offsets"),
    Case(
        f"gemm experts=8 {BF16_LINEAR} weights.n=256 grouping=k_offsets rows=128 config={SHORT}",
        1024,
    ),
    Case(
        f"gemm experts=2 {BF16_LINEAR} weights.n=32 weights.k=64 disabled_families=hopper,ampere",
        1,
        tuning=True,
    ),
    # Other targets.
    gemm("int4-g128-f16-zp", "ampere,rows=32,step=32", "input_type=f16", "sm_75"),
    gemm("e4m3-row", "skinny", "input_type=f16", "sm_75"),
    gemm("int4-g128", "ampere,rows=64,step=32", "", "sm_80"),
    gemm(INT4_8BIT, "skinny", scaled("row"), "sm_80"),
    gemm(FP8, "ampere,rows=32,step=32", scaled("row", "row"), "sm_89"),
    gemm(FP8, "ampere,rows=32,step=32", BY_BLOCKS, "sm_100"),
    gemm("nvfp4", "skinny", "", "sm_120"),
    # Layers: the activation, the fused combine, quantized hidden rows, and the norm.
    layer(1, INT4_LINEAR, ROUTER, PAIRS),
    layer(256, f"{INT4_LINEAR} config={SHORT}", "activation.function=gelu-tanh", PAIRS),
    layer(256, f"{BF16_LINEAR} config={SHORT}"),
    layer(1, FP8_LINEAR),
    layer(256, f"{FP8_LINEAR} config=hopper,rows=64,step=64"),
    layer(256, f"{FP8_LINEAR} config=flipped,rows=64"),
    layer(1, BF16_LINEAR, f"{LATENT} latent.norm_epsilon=0.001", arch="sm_80"),
    # The other ops.
    Case("pack", 1),
    Case("swizzle", 1),
    Case("sort experts=128 top_k=8", 16),
    Case("sort experts=8 top_k=2 id_type=i64", 4096, "sm_75"),
    Case("route experts=128 top_k=8 router.scoring=sqrt-softplus", 1),
    Case(
        "route experts=256 top_k=8 router.scoring=sigmoid router.correction=1 router.groups=8"
        " router.top_groups=4",
        1,
    ),
    Case("quantize k=1024 output_type=i8 recipe=row", 16),
    Case("quantize k=1024 output_type=e4m3 recipe=tensor", 16),
    Case("quantize k=1024 output_type=e4m3 recipe=1x32", 16, "sm_80"),
]


def text_sections(cubin: bytes) -> Iterator[bytes]:
    """Yields the machine code of each function in a cubin, which is a 64-bit ELF file."""
    (table,) = struct.unpack_from("<Q", cubin, 0x28)
    entry_bytes, count, names_index = struct.unpack_from("<HHH", cubin, 0x3A)
    sections = [struct.unpack_from("<I20xQQ", cubin, table + i * entry_bytes) for i in range(count)]
    for name, offset, size in sections:
        if cubin.startswith(b".text", sections[names_index][1] + name):
            yield cubin[offset : offset + size]


def hash_text(cubin: bytes) -> str:
    sections = sorted(text_sections(cubin))
    if not sections:
        raise RuntimeError("a cubin has no .text section")
    return hashlib.sha256(b"".join(sections)).hexdigest()[:16]


def hash_case(command: Path, case: Case) -> str:
    """Compiles the case into an empty cache, where no stored winner can replace a default."""
    with tempfile.TemporaryDirectory() as cache:
        settings = {"MOEJIT_CACHE_DIR": cache, "MOEJIT_CACHE_PATH": "", "MOEJIT_DISABLE": ""}
        settings["MOEJIT_MODE"] = "tune" if case.tuning else "default"

        def moejit(*arguments: str) -> bytes:
            done = subprocess.run(
                [command, *arguments], env=os.environ | settings, capture_output=True, check=False
            )
            if done.returncode:
                raise RuntimeError(done.stderr.decode(errors="replace").strip())
            return done.stdout

        plan = ["--plan", f"v1 {case.plan}", "--arch", case.arch]
        if case.tuning:
            moejit("warm", *plan, "--max-tokens", str(case.tokens), "--candidates")
        else:
            moejit("dump", *plan, "--tokens", str(case.tokens), "--emit", "stats")
        keys = [
            kernel["key"] for kernel in json.loads(moejit("cache", "list", "--json"))["kernels"]
        ]
        if not keys:
            raise RuntimeError("no kernel was compiled")
        cubins = [moejit("dump", "--key", key, "--emit", "cubin") for key in keys]
        return " ".join(sorted(map(hash_text, cubins)))


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--compare", type=Path, metavar="FILE", help="fail unless as in a listing")
    parser.add_argument("--only", default="", metavar="REGEX", help="the cases whose labels match")
    parser.add_argument("--list", action="store_true", help="print the labels, and compile nothing")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="cases to compile at once")
    parser.add_argument(
        "--moejit", type=Path, default=ROOT / "build/tools/moejit", help="the command to run"
    )
    args = parser.parse_args()

    cases = [case for case in CASES if re.search(args.only, case.label)]
    if not cases:
        parser.error(f"no label matches {args.only!r}; --list prints them")
    if args.list:
        print(*(case.label for case in cases), sep="\n")
        return 0
    lines = args.compare.read_text().splitlines() if args.compare else []
    saved = {label: hashes for label, _, hashes in (line.partition("\t") for line in lines)}

    faults = 0
    with ThreadPoolExecutor(args.jobs) as pool:
        jobs = [pool.submit(hash_case, args.moejit, case) for case in cases]
        for case, job in zip(cases, jobs, strict=True):
            if error := job.exception():
                faults += 1
                print(f"failed: {case.label}\n{error}", file=sys.stderr)
            elif not args.compare:
                print(case.label, job.result(), sep="\t", flush=True)
            elif saved.get(case.label) != job.result():
                faults += 1
                print("changed:" if case.label in saved else "not listed:", case.label, flush=True)
    if args.compare:
        print(f"{len(cases) - faults} of {len(cases)} cases are unchanged")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
