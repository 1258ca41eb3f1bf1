"""Puts the packed modules into a model: empty before Transformers loads it, and then filled."""

import copy
import re
from typing import Any

import torch
from torch import Tensor, nn
from transformers.utils.logging import tqdm

from ..torch import Linear
from ..torch.packing import new_packed
from ._blocks import BlockLayer, SharedExpert
from ._implementation import dispatch_whole
from ._linears import PackedLinear
from ._plan import Plan
from ._stored import matrix_of, pack_into


def _replace(model: Any, name: str, room: nn.Module) -> None:
    # Some models initialize a module's weights from its parent, which then finds these meta ones.
    original = model.get_submodule(name)
    vars(room).update(original.named_parameters(recurse=False))
    vars(room).update(original.named_children())
    model.set_submodule(name, room)


def make_rooms(model: Any, plan: Plan) -> dict[str, torch.dtype]:
    """Leaves tensors of the right size in each place, which guide device_map="auto".

    It returns the dtype that the model has for each module of experts.
    """
    dtypes = {name: next(model.get_submodule(name).parameters()).dtype for name in plan.packed}
    for name, dtype in dtypes.items():
        layer = plan.load_layer(name, "meta", dtype)
        _replace(model, name, layer)
        if isinstance(layer, BlockLayer):
            if shared := plan.whole[name]:
                _replace(model, shared, SharedExpert(layer))
            dispatch_whole(model.get_submodule(name.rpartition(".")[0]), layer.hidden_size, dtype)
    for name in plan.twins:
        _replace(model, name, nn.Identity())
    for key in list(model.all_tied_weights_keys):
        if key.rpartition(".")[0] in plan.twins:
            del model.all_tied_weights_keys[key]
    for name, source in plan.linears.items():
        matrix, original = matrix_of(source), model.get_submodule(name)
        room = PackedLinear(Linear(new_packed(1, matrix, "meta"), matrix=matrix), original.bias)
        vars(room)["weight"] = original.weight
        model.set_submodule(name, room)
    empty = [*plan.packed, *plan.twins, *(f"{name}.packed" for name in plan.linears)]
    model._keys_to_ignore_on_load_missing.update(rf"^{re.escape(name)}\." for name in empty)
    return dtypes


def _device_of(room: Tensor, name: str) -> torch.device:
    if room.is_meta:
        raise ValueError(f"device_map offloads {name}, but packed weights must stay put")
    return room.device


def _fill_linear(model: Any, plan: Plan, name: str) -> None:
    linear = model.get_submodule(name)
    del vars(linear)["weight"]
    _device_of(linear.packed.weight, name)
    pack_into(linear.packed.weight, plan.linears[name])


def _fill_experts(model: Any, plan: Plan, name: str, dtype: torch.dtype) -> None:
    device = _device_of(model.get_submodule(name).routed.down.weight, name)
    shared = plan.whole.get(name)
    for holder in filter(None, (name, shared)):  # This frees the room that they held.
        model.set_submodule(holder, nn.Identity())
    layer = plan.load_layer(name, device, dtype)
    model.set_submodule(name, layer)
    if shared and isinstance(layer, BlockLayer):
        model.set_submodule(shared, SharedExpert(layer))


def fill_rooms(model: Any, plan: Plan, dtypes: dict[str, torch.dtype]) -> None:
    for name in tqdm(plan.packed, desc="Packing experts", disable=not plan.packed):
        _fill_experts(model, plan, name, dtypes[name])
    for name in tqdm(plan.linears, desc="Packing linears", disable=not plan.linears):
        _fill_linear(model, plan, name)
    for twin, first in plan.twins.items():
        # A copy shares the weights, and unlike the same object is listed by named_modules().
        model.set_submodule(twin, copy.copy(model.get_submodule(first)))
