"""Starting from a cache, on the fake CUDA driver. No kernel runs, but each must be found."""

import contextlib
import ctypes
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import moejit
from moejit.torch import _runtime

from engine import configure, forked, serve
from folders import routed_input

FAKE = Path(os.environ.get("BUILD", Path(__file__).parents[2] / "build"), "tests/fake").resolve()
TOKENS = 24


class FakeGpu(_runtime.Gpu):
    """The fake driver's device memory is the heap, so it can take the CPU's tensors."""

    def __init__(self):
        ctypes.CDLL(FAKE / "libcuda.so.1")  # moejit then finds it by its name.
        self.plans, self.context = {}, moejit.Context(0)

    def current_stream(self):
        return 0

    def stream(self):
        return contextlib.nullcontext(0)


@pytest.fixture(autouse=True)
def fake_driver(monkeypatch, tmp_path):
    environment = {"LD_LIBRARY_PATH": FAKE, "MOEJIT_NVRTC": FAKE, "MOEJIT_MODE": "tune"}
    environment |= {"FAKE_CUDA_EXECUTE": 0, "FAKE_CUDA_REPLAY": 0}
    for key, value in (environment | {"MOEJIT_CACHE_DIR": tmp_path / "cache"}).items():
        monkeypatch.setenv(key, str(value))


def warm(folder, *flags):
    command = [sys.executable, "-m", "moejit", "warm", folder.path, f"--max-tokens={TOKENS}"]
    subprocess.run([*command, *flags], check=True)


def load_and_run(path):
    """Returns the context's counters after loading, and again after batches of each size."""
    _runtime._gpus[torch.device("cpu")] = gpu = FakeGpu()
    with serve(configure(path, max_num_batched_tokens=TOKENS)) as server:
        loaded = gpu.context.info()
        for tokens in range(1, TOKENS + 1):
            x, ids, weights = routed_input(tokens, server.config.model_config.dtype)
            server.layer.forward_modular(x, weights, ids)
    return loaded, gpu.context.info()


@pytest.mark.parametrize("name", ["awq"])
def test_loading_leaves_nothing_for_a_request_to_compile_or_tune(folder):
    loaded, served = forked(load_and_run, folder.path)
    assert loaded["kernels_compiled"] and loaded["buckets_tuned"]
    assert served == loaded


@pytest.mark.parametrize("name", ["int4", "fp8-block", "qwen2"])
def test_a_cache_that_was_warmed_on_the_gpu_leaves_nothing_at_all(folder):
    warm(folder)
    _, served = forked(load_and_run, folder.path)
    assert served["winners_used"] and not served["kernels_compiled"] + served["buckets_tuned"]


def test_cache_only_mode_fails_at_load_until_the_cache_is_warm(folder, monkeypatch):
    monkeypatch.setenv("MOEJIT_MODE", "cache-only")
    warm(folder, "--arch=sm_90", "--max-tokens=1")
    with pytest.raises(moejit.Error, match="is not cached.*moejit warm"):
        forked(load_and_run, folder.path)
    warm(folder, "--arch=sm_90")
    loaded, served = forked(load_and_run, folder.path)
    assert served == loaded and loaded["kernels_cached"] and not loaded["kernels_missed"]
