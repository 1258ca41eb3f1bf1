"""What the tests share."""

import os
from pathlib import Path

import pytest
import torch
from safetensors import safe_open

ROOT = Path(__file__).parent.parent.parent
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
GEMM_BOUNDS = {torch.bfloat16: 5e-3, torch.float16: 1e-3, torch.float32: 1e-5}
LAYER_BOUNDS = {torch.bfloat16: 1.5e-2, torch.float16: 3e-3, torch.float32: 1e-4}

# Without a GPU, Inductor would only add a long run of the C++ compiler.
BACKEND = "inductor" if DEVICE == "cuda" else "aot_eager"

needs_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")
needs_kernels = pytest.mark.skipif(
    DEVICE == "cpu" and not os.environ.get("FAKE_DRIVER"), reason="needs a GPU or the fake driver"
)


def error(got, expected):
    assert got.shape == expected.shape
    got, expected = got.detach().cpu().double(), expected.detach().cpu().double()
    return float((got - expected).norm() / expected.norm())


def random(*shape, dtype=torch.bfloat16, scale=1.0):
    return (torch.randn(shape) * scale).to(DEVICE, dtype)


def routing(tokens, experts, top_k):
    weights, ids = torch.rand(tokens, experts).topk(top_k)
    return ids.to(DEVICE), weights.to(DEVICE)


def vector(name):
    """A conformance vector's tensors, and its metadata."""
    with safe_open(ROOT / "tests" / "vectors" / f"{name}.safetensors", "pt") as file:
        return {key: file.get_tensor(key).to(DEVICE) for key in file.offset_keys()}, file.metadata()


def swiglu_layer(x, ids, weights, gate_up, down):
    """In float64, with every expert applied to every token."""
    gate, up = (x.double() @ gate_up.double().mT).chunk(2, -1)
    terms = (torch.nn.functional.silu(gate) * up) @ down.double().mT
    chosen = ids == torch.arange(len(down), device=ids.device)[:, None, None]
    return (terms * (chosen * weights.double()).sum(-1, keepdim=True)).sum(0)


def compile_whole(function, **options):
    return torch.compile(function, fullgraph=True, dynamic=True, backend=BACKEND, **options)
