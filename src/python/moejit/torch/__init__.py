"""moejit for PyTorch. docs/python.md is the manual.

Every op runs on the current stream, under torch.compile and in CUDA graphs. Tensors on the CPU run
the C reference, which is slow.
"""

from ._runtime import context
from .checkpoint import Block, load_block, load_experts
from .distributed import ExpertParallel, local_experts
from .gemm import grouped_mm, scaled_grouped_mm
from .layer import MLP, Latent, Layer
from .linear import Linear
from .packing import Source, pack
from .warming import warm

__all__ = [
    "MLP",
    "Block",
    "ExpertParallel",
    "Latent",
    "Layer",
    "Linear",
    "Source",
    "context",
    "grouped_mm",
    "load_block",
    "load_experts",
    "local_experts",
    "pack",
    "scaled_grouped_mm",
    "warm",
]
