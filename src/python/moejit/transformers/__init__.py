"""moejit for Transformers. Importing this registers `experts_implementation="moejit"`."""

from . import _implementation
from ._loading import from_pretrained

__all__ = ["from_pretrained"]

_implementation.register()
