"""moejit for Transformers. Importing this registers `experts_implementation="moejit"`."""

from ..torch import warming
from . import _implementation, _warming
from ._loading import from_pretrained

__all__ = ["from_pretrained"]

_implementation.register()
warming.finders.append(_warming.find_ops)
