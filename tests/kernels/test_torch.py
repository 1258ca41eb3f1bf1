#!/usr/bin/env python3
"""PyTorch's own grouped GEMMs on the GPU, in all four modes, against ours. Usage: RUN_VECTOR

Each call's operands and result go into a vector, which run_vector then runs.
"""

import itertools
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "support"))
from formats import floats, read_safetensors, relative_error, write_safetensors

SKIPPED = 77
try:
    import torch
    from torch.nn import functional
except ImportError:
    print("SKIPPED: PyTorch is not installed")
    sys.exit(SKIPPED)

ENDS = [48, 48, 336, 400]
M, N, K = 144, 272, 400
DTYPES = {
    torch.bfloat16: "BF16",
    torch.float16: "F16",
    torch.float32: "F32",
    torch.float8_e4m3fn: "F8_E4M3",
    torch.int32: "I32",
}
BOUNDS = {"bf16": 5e-3, "f16": 1e-3, "f32": 1e-5}


def write_vector(path, tensors):
    raw = {
        name: t.contiguous().cpu().view(torch.uint8).numpy().tobytes()
        for name, t in tensors.items()
    }
    entries = {name: (DTYPES[t.dtype], t.shape, raw[name]) for name, t in tensors.items()}
    write_safetensors(path, entries, {"format": "grouped_mm"})


def operands(mode, dtype, a_transposed, b_transposed):
    """The stored tensors by name, and the views that the call takes."""
    groups = [len(ENDS)]
    shape_a = {"2d3d": [ENDS[-1], K], "2d2d": [M, K]}.get(mode, [*groups, M, K])
    shape_b = {"3d2d": [K, ENDS[-1]], "2d2d": [K, N]}.get(mode, [*groups, K, N])
    stored, views = {}, []
    for name, shape, transposed in [
        ("mat_a", shape_a, a_transposed),
        ("mat_b", shape_b, b_transposed),
    ]:
        tensor = torch.randn(shape, device="cuda").to(dtype)
        tensor = tensor.mT.contiguous() if transposed else tensor
        stored[name + "_t" * transposed] = tensor
        views.append(tensor.mT if transposed else tensor)
    if mode != "3d3d":
        stored["offs"] = torch.tensor(ENDS, dtype=torch.int32, device="cuda")
    return stored, views


def unscaled(mode, dtype, a_transposed, b_transposed):
    stored, (a, b) = operands(mode, dtype, a_transposed, b_transposed)
    return stored, functional.grouped_mm(a, b, offs=stored.get("offs"))


def row_wise(mode):
    stored, (a, b) = operands(mode, torch.float8_e4m3fn, False, True)
    repeats = len(ENDS) if mode == "2d2d" else 1
    for name, shape in [("scale_a", a.shape[:-1]), ("scale_b", b.mT.shape[:-1])]:
        stored[name] = torch.rand([*shape[:-1], shape[-1] * repeats], device="cuda") + 0.5
    recipe = functional.ScalingType.RowWise
    scales = (stored["scale_a"], recipe, stored["scale_b"], recipe)
    return stored, functional.scaled_grouped_mm(a, b, *scales, offs=stored.get("offs"))


def cases():
    both = (False, True)
    for mode in ("2d3d", "2d2d", "3d2d", "3d3d"):
        for a_transposed, b_transposed in itertools.product(both, both):
            yield mode, "bf16", *unscaled(mode, torch.bfloat16, a_transposed, b_transposed)
        yield mode, "f16", *unscaled(mode, torch.float16, False, False)
        yield mode, "f32", *unscaled(mode, torch.float32, False, True)
        yield mode, "bf16", *row_wise(mode)


def check(runner, mode, dtype, stored, result):
    expected = result.float().cpu()
    if mode == "2d2d":
        expected[1] = 0  # PyTorch may leave an empty group's matrix unwritten
    with tempfile.TemporaryDirectory() as folder:
        given, out = Path(folder, "in.safetensors"), Path(folder, "out.safetensors")
        write_vector(given, stored)
        subprocess.run([runner, given, out, "gpu", dtype], check=True)
        got = read_safetensors(out)[0]["y"]
    error = relative_error(floats(got), expected.flatten().tolist())
    passed = list(got[1]) == list(expected.shape) and error <= BOUNDS[dtype]
    print("ok" if passed else "FAILED", mode, dtype, *stored, f"{error:.1e}")
    return passed


def main(runner):
    if not torch.cuda.is_available() or torch.cuda.get_device_capability()[0] not in (9, 10):
        print("SKIPPED: PyTorch's grouped GEMMs need a GPU of capability 9 or 10")
        return SKIPPED
    torch.manual_seed(1)
    with ThreadPoolExecutor(8) as pool:
        passed = list(pool.map(lambda case: check(runner, *case), list(cases())))
    print(f"{sum(passed)} of {len(passed)} agree with PyTorch {torch.__version__}")
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
