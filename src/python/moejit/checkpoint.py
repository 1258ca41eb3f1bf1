"""The experts of a Hugging Face folder or a GGUF file: checkpoint.h and block.h."""

import os
from functools import partial

from . import structs as c
from ._handle import Handle
from ._library import lib


class Checkpoint(Handle):
    """An open checkpoint. The tensors that it returns are valid until it closes."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        create = partial(lib.moejit_checkpoint_open, os.fsencode(path))
        super().__init__(create, lib.moejit_checkpoint_close)

    def info(self) -> c.CheckpointInfo:
        info = c.CheckpointInfo()
        lib.moejit_checkpoint_query(self.pointer, info)
        info.architecture = info.architecture  # This copies the string, to outlive the checkpoint.
        return info

    def has_experts(self, layer: int) -> bool:
        return bool(lib.moejit_checkpoint_has_experts(self.pointer, layer))

    def layer(self, layer: int, rank: int = 0, ranks: int = 0) -> c.LayerDesc:
        desc, part = c.LayerDesc(), c.PartOfLayer(layer=layer, rank=rank, ranks=ranks)
        lib.moejit_checkpoint_layer(self.pointer, part, desc)
        return desc

    def check_block(self, layer: int) -> None:
        """Raises an Error that says why, unless `layer()` describes the whole block."""
        lib.moejit_checkpoint_check_block(self.pointer, layer)

    def experts(
        self, layer: int, activation: c.Activation | None = None, rank: int = 0, ranks: int = 0
    ) -> c.LayerDesc:
        """The routed experts alone. `activation` replaces the architecture's."""
        desc, part = c.LayerDesc(), c.PartOfLayer(layer=layer, rank=rank, ranks=ranks)
        lib.moejit_checkpoint_experts(self.pointer, part, activation, desc)
        if activation is not None:
            desc.activation = activation  # The descriptor now keeps the expression alive.
        return desc

    def describe_block(self, options: c.BlockOptions) -> c.LayerDesc:
        """The layer that moejit_block_load() would load, which makes its own logits."""
        desc = c.LayerDesc()
        lib.moejit_block_describe(self.pointer, options, desc)
        return desc

    def fill_block(self, context: int | None, options: c.BlockOptions, arrays: c.LayerArgs) -> None:
        """Writes that layer's weights and other arrays to where `arrays` points."""
        lib.moejit_block_fill(self.pointer, context, options, arrays)

    def router(self, layer: int) -> c.RouterTensors:
        tensors = c.RouterTensors()
        lib.moejit_checkpoint_router(self.pointer, layer, tensors)
        return tensors

    def bias(self, layer: int, projection: int) -> c.Tensor:
        bias = c.Tensor()
        lib.moejit_checkpoint_bias(self.pointer, layer, projection, bias)
        return bias

    def module(self, name: str, n: int, k: int) -> c.Source:
        source = c.Source(n=n, k=k)
        lib.moejit_checkpoint_module(self.pointer, name.encode(), source)
        return source

    def stack(self, name: str, count: int, index: int, n: int, k: int) -> c.Source:
        source = c.Source(n=n, k=k)
        lib.moejit_checkpoint_stack(self.pointer, name.encode(), count, index, source)
        return source

    def load(self, args: c.LoadArgs) -> None:
        """Packs experts, and returns when they are in place."""
        lib.moejit_checkpoint_load(self.pointer, args)
