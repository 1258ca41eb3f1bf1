"""Checks an install that has no PyTorch and no GPU: it compiles with the NVRTC that pip brought."""

import subprocess
import sys
from pathlib import Path

import moejit
from moejit import structs

with moejit.Context(None, arch="sm_90", cache_dir="") as context:
    router = moejit.Router(scoring=moejit.Scoring.SOFTMAX)
    context.plan(structs.RouteDesc(experts=8, top_k=2, router=router)).compile(1)
    assert context.info()["kernels_compiled"] == 1

loaded = [line for line in Path("/proc/self/maps").read_text().splitlines() if "libnvrtc" in line]
assert loaded and all(sys.prefix in line for line in loaded), loaded

info = subprocess.check_output([Path(sys.prefix, "bin", "moejit"), "info"], text=True)
assert any(line.startswith("NVRTC") and sys.prefix in line for line in info.splitlines()), info
print(f"moejit {moejit.__version__} compiles with the NVRTC of its own environment")
