"""Warms a cache with no GPU and no weights, and serves every token count from it: read-only, with
no NVRTC and no HOME. Then the same after tuning, exporting and importing.

It needs only this file and the two programs. With --fake, and the fake driver on the loader's
path, it does so for each architecture, and no kernel runs.
"""

import argparse
import json
import os
import random
import re
import shutil
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FAKE_SMS = [70, 75, 80, 86, 87, 89, 90, 100, 103, 120, 121]
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
NOBODY = {"user": 65534, "group": 65534, "extra_groups": []}
EXPERTS, GROUP = 16, 128


def write_model(folder, hidden, width):
    """A router and one layer of int4 experts, as compressed-tensors stores them."""
    draw = random.Random(1)
    header, data = {}, b""
    for expert in range(EXPERTS):
        for name in ("gate", "up", "down"):
            n, k = (hidden, width) if name == "down" else (width, hidden)
            scales = b"".join(bytes([low, 0x3C]) for low in draw.randbytes(n * k // GROUP))
            tensors = {"packed": ("I32", k // 8, draw.randbytes(n * k // 2))}
            for kind, (dtype, columns, raw) in (
                tensors | {"scale": ("BF16", k // GROUP, scales)}
            ).items():
                place = {"shape": [n, columns], "data_offsets": [len(data), len(data) + len(raw)]}
                module = f"model.layers.0.mlp.experts.{expert}.{name}_proj"
                header[f"{module}.weight_{kind}"] = {"dtype": dtype} | place
                data += raw
    router = b"".join(bytes([low, 0x3C]) for low in draw.randbytes(EXPERTS * hidden))
    place = {"shape": [EXPERTS, hidden], "data_offsets": [len(data), len(data) + len(router)]}
    header["model.layers.0.mlp.gate.weight"] = {"dtype": "BF16"} | place
    data += router
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    weights = {"num_bits": 4, "strategy": "group", "group_size": GROUP}
    groups = {"all": {"targets": ["Linear"], "weights": weights}}
    config = {"model_type": "qwen3_moe", "num_hidden_layers": 1, "norm_topk_prob": True}
    config |= {"num_experts": EXPERTS, "num_experts_per_tok": 2, "dtype": "bfloat16"}
    config |= {"hidden_size": hidden, "moe_intermediate_size": width}
    config |= {
        "quantization_config": {"quant_method": "compressed-tensors", "config_groups": groups}
    }
    for name in ("model", "config"):
        (folder / name).mkdir()
        (folder / name / "config.json").write_text(json.dumps(config))
    (folder / "model/model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)


def require(condition, message):
    if not condition:
        sys.exit(f"FAILED: {message}")


def run(*command, env=None, user=None, check=True):
    """Of the caller's settings, only MOEJIT_NVRTC is kept. A value of None unsets a variable."""
    own = {k: v for k, v in os.environ.items() if k == "MOEJIT_NVRTC" or "MOEJIT_" not in k}
    own = {k: v for k, v in (own | (env or {})).items() if v is not None}
    start = time.monotonic()
    done = subprocess.run(
        [*map(str, command)], env=own, capture_output=True, text=True, check=False, **user or {}
    )
    if check:
        last = done.stdout.splitlines()[-1:]
        print(f"{time.monotonic() - start:5.1f} s ", *command, "->", *last, flush=True)
        print(done.stderr, end="", flush=True)
        require(done.returncode == 0, done.stdout)
    return done.stdout if done.returncode == 0 else ""


def snapshot(cache):
    return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in Path(cache).rglob("*")}


def serve(options, cache, env):
    """Returns the server's counters, and its winners' lines."""
    env = env | {"MOEJIT_CACHE_PATH": cache, "MOEJIT_MODE": "cache-only", "MOEJIT_LOG": "warning"}
    env |= {"MOEJIT_NVRTC": "/nonexistent", "HOME": None, "XDG_CACHE_HOME": None}
    subprocess.run(["chmod", "-R", "a-w", cache], check=True)
    before = snapshot(cache)
    unchecked = ["unchecked"] if options.fake and not options.execute else []
    output = run("./serve", "model", options.tokens, *unchecked, env=env, user=options.user)
    subprocess.run(["chmod", "-R", "u+w", cache], check=True)
    require(snapshot(cache) == before, "serving changed the cache")
    *winners, last = output.splitlines()
    counters = dict(item.split("=") for item in last.split())
    none = [counters[name] for name in ("misses", "compiles", "tunings", "nvrtc")]
    require(none == ["0"] * 4 and counters["served"] == str(options.tokens), last)
    return counters, [line.split()[1:] for line in winners]


def warm_without_a_gpu(options, cache, archs):
    flags = ["--cache", cache, "--cuda", options.cuda, "--max-tokens", options.tokens]
    output = run("./moejit", "warm", "config", "--arch", ",".join(archs), *flags, env=NO_GPU)
    require(output.endswith(", cached 0\n"), output)


def warm_then_serve(options, devices):
    warm_without_a_gpu(options, "image", devices)
    for arch, env in devices.items():
        counters = serve(options, "image", env)[0]
        require(counters["arch"] == arch, counters)


def tune_then_ship(options, arch, env):
    flags = ["--logits", "f32", "--max-tokens", options.tokens]  # The server passes its logits.
    run("./moejit", "warm", "model", "--cache", "tuner", *flags, env=env)
    listed = json.loads(run("./moejit", "cache", "list", "--cache", "tuner", "--json"))["winners"]
    run("./moejit", "cache", "export", "winners", "--cache", "tuner")
    shutil.rmtree("tuner")
    run("./moejit", "cache", "import", "winners", "--cache", "tuned-image")
    warm_without_a_gpu(options, "tuned-image", [arch])
    counters, ran = serve(options, "tuned-image", env)
    tuned = sorted((str(winner["tokens"]), winner["config"]) for winner in listed)
    require(tuned and sorted((tokens, config) for tokens, config, _ in ran) == tuned, (ran, tuned))
    require(counters["winners"] == str(len(tuned)), counters)
    better = sum(config != default for _, config, default in ran)
    print(f"it ran all {len(tuned)} winners, of which {better} are not the default")
    require(better or not options.fake, "the fake's times should beat some defaults")


def deploy(options):
    info = run("./moejit", "info")
    device = re.search(r"device 0 +(.*), (sm_\w+),", info)
    if not device:
        print(f"{info}SKIPPED, as there is no GPU")
        sys.exit(77)
    options.cuda = min(int(re.search(r"driver +CUDA (\d+)", info)[1]), 13)
    may_switch = os.geteuid() == 0 and not options.execute  # to run a kernel, the fake writes files
    as_nobody = may_switch and run("./moejit", "info", env={"HOME": None}, user=NOBODY, check=False)
    options.user = NOBODY if as_nobody and device[0] in as_nobody else None
    print(f"on {device[1]}; the server is", "another user" if options.user else "this same user")

    devices, tuner = {device[2]: {}}, {}
    if options.fake:
        os.environ |= {"FAKE_CUDA_EXECUTE": str(int(options.execute)), "FAKE_CUDA_REPLAY": "0"}
        devices = {f"sm_{sm}{'a' * (sm == 90)}": {"FAKE_CUDA_SM": str(sm)} for sm in FAKE_SMS}
        devices = {"sm_90a": {}} if options.execute else devices
        tuner = {"LD_PRELOAD": shutil.copy(options.fake, os.getcwd())}
        tuner["ASAN_OPTIONS"] = "verify_asan_link_order=0"
    write_model(Path(), *((256, 256) if options.fake else (1024, 512)))
    warm_then_serve(options, devices)
    tune_then_ship(options, device[2], tuner)
    print("PASSED")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("moejit")
    parser.add_argument("serve")
    parser.add_argument("--tokens", type=int, default=8192)
    parser.add_argument("--fake", type=os.path.abspath, help="the library made of fake_model.c")
    parser.add_argument("--execute", action="store_true", help="let the fake run sm_90's kernels")
    options = parser.parse_args()
    if os.environ.get("MOEJIT_NVRTC"):
        os.environ["MOEJIT_NVRTC"] = os.path.abspath(os.environ["MOEJIT_NVRTC"])
    os.umask(0o022)
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        for name in ("moejit", "serve"):
            os.chmod(shutil.copy(getattr(options, name), Path(folder, name)), 0o755)
        os.chdir(folder)
        deploy(options)


if __name__ == "__main__":
    main()
