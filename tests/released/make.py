"""Writes this folder's files. Run it with an old release's package. Usage: make.py ITS_CHECKOUT"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from modules import modules, run
from safetensors.torch import save_file

HERE, RELEASE = Path(__file__).parent, Path(sys.argv[1])
FAKE = str(RELEASE / "build/tests/fake")
ON_FAKE = {"LD_LIBRARY_PATH": FAKE, "MOEJIT_NVRTC": FAKE, "FAKE_CUDA_EXECUTE": "0"}
SHAPE = "--format int4-g128 --experts 4 --n 64 --k 256"


def moejit(arguments, **env):
    command = [RELEASE / "build/tools/moejit", *arguments.split()]
    return subprocess.check_output(command, env=os.environ | env, text=True)


torch.manual_seed(0)
tensors = {}
for name, module in modules().items():
    x = torch.randn(2, 3, 128)
    own = module.state_dict() | {"x": x, "y": run(module, x)}
    tensors |= {f"{name}/{key}": tensor.contiguous() for key, tensor in own.items()}
save_file(tensors, HERE / "states.safetensors")

with tempfile.TemporaryDirectory() as folder:
    demo, record = RELEASE / "tools/demo", Path(folder, "record")
    tuned, shipped = f"{folder}/tuned", f"{folder}/shipped"
    recording = {
        "MOEJIT_RECORD": str(record),
        "MOEJIT_DISABLE": "hopper",
        "MOEJIT_CACHE_DIR": tuned,
    }
    moejit(f"run {demo} --tokens 1", **recording, MOEJIT_NVRTC=FAKE)
    plans = [
        f"{demo} --tp 2 --quantize e4m3,row --set batch_invariant=1",
        f"{demo} --ep 2 --ids i64 --dtype f16",
        f"{demo} --set activation.function=expression --set activation.expression=gate%20*%20up",
        f"{SHAPE} --config skinny,rows=16 --bias f32 --set buckets=16,256",
        "--format fp8-block --experts 8 --n 256 --k 256 --grouping blocks --block-rows 16",
    ]
    text = record.read_text() + "".join(moejit(f"warm --print {plan}") for plan in plans)
    others = Path(folder, "others")
    others.write_text(
        "v1 pack\nv1 route experts=128 top_k=8 router.scoring=sigmoid router.normalize=1\n"
    )
    (HERE / "plans.txt").write_text(text + moejit(f"warm --print --plans {others}"))

    # The fake NVRTC's kernels are large and no real ones, so only the winners are taken from it.
    moejit(f"warm {SHAPE} --max-tokens 2 --cache {tuned}", **ON_FAKE)
    moejit(f"cache export {folder}/winners --cache {tuned}")
    moejit(f"cache import {folder}/winners --cache {shipped}")
    others.write_text("v1 route experts=4 top_k=1 router.scoring=softmax\n")
    moejit(f"dump --plans {others} --arch sm_90 --emit stats", MOEJIT_CACHE_DIR=shipped)
    moejit(f"cache export {HERE}/cache.moejit --kernels --cache {shipped}")
    listed = moejit(f"cache list --json --cache {shipped}").replace(f"{shipped}/", "")
    (HERE / "cache.json").write_text(json.dumps(json.loads(listed), indent=2) + "\n")
