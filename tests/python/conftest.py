"""Tests of the installed package. They run on a GPU if there is one, and else on the C reference.

With FAKE_DRIVER=1, and LD_LIBRARY_PATH and MOEJIT_NVRTC at the build's tests/fake, the CPU's
tensors go through plans and kernels instead, on the fake driver.
"""

import contextlib
import os

import pytest
import torch

import moejit
from moejit.torch import _runtime


class FakeGpu(_runtime.Gpu):
    """The fake driver's device memory is the heap, so it can take the CPU's tensors."""

    def __init__(self):
        progress = moejit.structs.ProgressFn(_runtime.report_progress)
        self.plans = {}
        self.context = moejit.Context(0, mode=moejit.Mode.DEFAULT, cache_dir="", progress=progress)

    def current_stream(self):
        return 0

    def stream(self):
        return contextlib.nullcontext(0)


if os.environ.get("FAKE_DRIVER"):
    _runtime._gpus[torch.device("cpu")] = FakeGpu()


def pytest_report_header():
    gpu = _runtime.gpu_of(
        torch.empty(0, device="cuda" if torch.cuda.is_available() else "cpu").device
    )
    where = gpu.context.info()["device_name"] if gpu else "the C reference (no GPU)"
    return f"{moejit.__file__} with PyTorch {torch.__version__}, on {where}"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    torch.compiler.reset()
