"""Where Transformers would put each of a checkpoint's tensors, by its own rules of conversion."""

import re
from typing import Any, NamedTuple

import torch
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import (
    WeightConverter,
    WeightRenaming,
    rename_source_key,
    revert_weight_conversion,
)

_EXPERT_NUMBER = re.compile(r"(?<=\.experts\.)\d+(?=\.)")


class Place(NamedTuple):
    """The name that a tensor gets in the model, and any converter that reshapes it on the way."""

    name: str
    converter: Any = None


class Keys:
    """Answers for `model`, which is on the meta device and serves no other purpose."""

    def __init__(self, model: Any, key_mapping: dict[str, str] | None) -> None:
        self._model, self.state = model, model.state_dict()
        transforms = get_model_conversion_mapping(model, key_mapping)
        self._renamings = [own for own in transforms if isinstance(own, WeightRenaming)]
        self._converters = [own for own in transforms if isinstance(own, WeightConverter)]
        self._modules = {name for name, _ in model.named_modules()}
        self._places: dict[str, Place] = {}
        self._stored_shapes: dict[int, dict[str, torch.Size]] = {}

    def place(self, key: str) -> Place:
        """The model may have no tensor of that name."""
        # The experts of a layer go to one place, and a checkpoint may have a million such keys.
        key = key if key in self.state else _EXPERT_NUMBER.sub("0", key)
        if key not in self._places:
            self._places[key] = self._find_place(key)
        return self._places[key]

    def _find_place(self, key: str) -> Place:
        renamed = rename_source_key(key, self._renamings, [])[0]
        place = Place(renamed)
        for converter in self._converters:
            converted, pattern = converter.rename_source_key(renamed)
            if pattern is not None:
                place = Place(converted, converter)
                break
        name = max(self._spellings(place.name), key=lambda own: len(self.owner(own)))
        return Place(key) if key in self.state and name not in self.state else Place(name, place[1])

    def _spellings(self, name: str) -> list[str]:
        """Transformers adds or removes the base model's prefix where that makes a key fit."""
        prefix = f"{self._model.base_model_prefix}."
        return [name, name.removeprefix(prefix), prefix + name]

    def owner(self, name: str) -> str:
        """The innermost of the model's modules that a name lies within."""
        while name not in self._modules:
            name = name.rpartition(".")[0]
        return name

    def stored_shape(self, key: str) -> torch.Size | None:
        """The shape that an unquantized checkpoint has for `key`, or None if it has no such key."""
        name, converter = self.place(key)
        if name not in self.state:
            return None
        if converter is None:
            shape: torch.Size = self.state[name].shape
            return shape
        if id(converter) not in self._stored_shapes:
            self._model._weight_conversions = [converter]
            stored = revert_weight_conversion(self._model, self.state)
            self._stored_shapes[id(converter)] = {name: own.shape for name, own in stored.items()}
        shapes = self._stored_shapes[id(converter)]
        names = self._spellings(rename_source_key(key, self._renamings, [])[0])
        return next((shapes[own] for own in names if own in shapes), None)
