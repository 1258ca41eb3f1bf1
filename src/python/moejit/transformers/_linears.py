"""A model's quantized linears other than its experts, kept packed as dense moejit GEMMs."""

import dis
import functools
import inspect
import itertools
from collections.abc import Iterator
from types import CodeType
from typing import Any

from torch import Tensor, nn

from ..torch import Linear
from ..torch._linear_op import call_linear

# Transformers finds these by their class when it records a router's logits.
_ROUTER_NAMES = {"gate", "router", "shared_expert_gate"}
_ATTRIBUTE_LOADS = "LOAD_ATTR", "LOAD_METHOD"


class PackedLinear(nn.Module):
    """Stands for an nn.Linear. It keeps that module's bias, and has no `weight`."""

    def __init__(self, packed: Linear, bias: nn.Parameter | None) -> None:
        super().__init__()
        self.packed, self._settings = packed, packed.settings
        self.out_features, self.in_features = packed.matrix.n, packed.matrix.k
        self.register_parameter("bias", bias)

    def tensors(self) -> dict[str, Tensor]:
        # Reading these as attributes would add much to the call's time on the host.
        packed: Any = self._modules["packed"]
        tensors, bias = {"weight": packed._buffers["weight"]}, self._parameters["bias"]
        if bias is not None:
            tensors["bias"] = bias[None]
        return tensors

    def forward(self, input: Tensor) -> Tensor:
        return call_linear(self.tensors(), self._settings, input)

    def __getattr__(self, name: str) -> Any:
        if name == "weight":
            raise AttributeError(
                "this linear is packed, and has no weight; to have it decoded, pass "
                "pack_linears=False to moejit.transformers.from_pretrained()"
            )
        return super().__getattr__(name)


def may_stay_packed(model: Any, name: str) -> bool:
    """Whether the module `name` is a plain linear that the model only ever calls."""
    module, parts, tied = model.get_submodule(name), name.split("."), model.all_tied_weights_keys
    owners = (model.get_submodule(".".join(parts[:count])) for count in range(len(parts)))
    attribute = next((part for part in reversed(parts) if not part.isdigit()), name)
    return (
        type(module) is nn.Linear
        and _ROUTER_NAMES.isdisjoint(parts)
        and module is not model.get_output_embeddings()
        and f"{name}.weight" not in (*tied, *tied.values())
        and not any(attribute in _weights_read_by(owner.__class__) for owner in owners)
    )


@functools.cache
def _weights_read_by(module_class: type) -> set[str]:
    """Each `name` for which a method has `.name.weight` or `.name[index].weight`."""
    found = set()
    for code in _codes_of(module_class):
        loads = (own.argval for own in dis.get_instructions(code) if own.opname in _ATTRIBUTE_LOADS)
        found |= {name for name, after in itertools.pairwise(loads) if after == "weight"}
    return found


def _codes_of(module_class: type) -> Iterator[CodeType]:
    """The code of a class's methods and properties, other than those that only initialize it."""
    members = (item for base in module_class.__mro__ for item in vars(base).items())
    functions = (getattr(own, "fget", own) for name, own in members if "init" not in name)
    codes = [inspect.unwrap(own).__code__ for own in functions if inspect.isfunction(own)]
    for code in codes:
        codes += (own for own in code.co_consts if isinstance(own, CodeType))
        if "weight" in code.co_names:
            yield code
