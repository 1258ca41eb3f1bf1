#!/usr/bin/env python3
"""Checks every vector here. Usage: check.py RUN_VECTOR cpu|gpu|fake

On a GPU each runs in all three types. On the fake driver each runs in one, and the types and the
families take turns.
"""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "support"))
from formats import floats, read_safetensors, relative_error

BOUNDS = {"bf16": 5e-3, "f16": 1e-3, "f32": 1e-5}
LAYER_BOUNDS = {"bf16": 1.5e-2, "f16": 3e-3, "f32": 1e-4}
FAMILIES = ["hopper", "skinny", "ampere", "generic"]
SKIPPED = 77


def check(runner, vector, device, dtype, config):
    """Returns what went wrong, or None."""
    with tempfile.NamedTemporaryFile(suffix=".safetensors") as out:
        command = [runner, vector, out.name, device, dtype]
        environment = os.environ | {"MOEJIT_TEST_CONFIG": config}
        done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
        if config and "can't run this GEMM" in done.stderr:
            return check(runner, vector, device, dtype, "")
        if vector.stem == "hqq4_axis0":
            return None if done.returncode == 1 and "axis 0" in done.stderr else "was not refused"
        if done.returncode:
            return done.stderr
        got, expected = (read_safetensors(path)[0]["y"] for path in (out.name, vector))
    bounds = LAYER_BOUNDS if vector.stem.startswith("moe_") else BOUNDS
    # The less precise of the input and output types sets the bound, and 8-bit input has bf16's.
    is_8bit = device == "gpu" and vector.stem.startswith("mxfp8_grouped")
    error = relative_error(floats(got), floats(expected))
    bound = bounds["bf16" if is_8bit else dtype]
    return None if got[1] == expected[1] and error <= bound else f"error {error:.2e}"


def main(runner, where):
    vectors, types = sorted(Path(__file__).parent.glob("*.safetensors")), list(BOUNDS)
    if where == "cpu":
        jobs = [(vector, "cpu", "f32", "") for vector in vectors]
    elif where == "fake":
        jobs = [(v, "gpu", types[i % 3], FAMILIES[i % 4]) for i, v in enumerate(vectors)]
    else:
        jobs = [(vector, "gpu", dtype, "") for vector in vectors for dtype in types]
        first = check(runner, *jobs[0]) or ""
        if "no NVIDIA driver" in first or "no usable GPU" in first:
            print("SKIPPED:", first)
            return SKIPPED
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        faults = list(pool.map(lambda job: check(runner, *job), jobs))
    for (vector, _, dtype, config), fault in zip(jobs, faults, strict=True):
        if fault:
            print("FAILED", vector.stem, dtype, config, fault)
    print(f"{faults.count(None)} of {len(jobs)} passed on {where}")
    return int(not jobs or any(faults))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
