"""JIT GPU kernels for quantized Mixture-of-Experts layers.

This package is the C API and needs only the standard library. `moejit.torch` and
`moejit.transformers` build on it, and are imported by name.
"""

from ._library import Error, lib
from .checkpoint import Checkpoint
from .context import Context, Plan
from .enums import Function, Gating, Mode, Origin, Recipe, RouterFlag, Scoring, Status, Type
from .structs import Activation, Router

__all__ = [
    "Activation",
    "Checkpoint",
    "Context",
    "Error",
    "Function",
    "Gating",
    "Mode",
    "Origin",
    "Plan",
    "Recipe",
    "Router",
    "RouterFlag",
    "Scoring",
    "Status",
    "Type",
    "lib",
]
__version__: str = lib.moejit_version().decode()
