"""The quantization method that runs a layer's routed experts on moejit."""

import functools
from typing import Any

import torch
from torch import Tensor
from vllm import envs
from vllm.model_executor.layers.fused_moe.fused_moe_method_base import FusedMoEMethodBase
from vllm.platforms import current_platform

from ..enums import Gating
from ..torch import MLP, Layer, Linear, pack, warm
from ._activation import activation_of, gating_of
from ._formats import format_of
from ._limits import Unsupported, check_layer
from ._storage import store


class Method(FusedMoEMethodBase):  # type: ignore[misc]
    """Wraps the method that vLLM chose, which still creates and loads this rank's parameters.

    vLLM also keeps the router, any shared expert and the collectives. It calls `apply()` from
    inside a custom op of its own, so torch.compile never traces this class.
    """

    # Some models look here for a kernel of vLLM's that can leave its sum to them.
    experts_cls = None
    is_monolithic = False
    topk_indices_dtype = torch.int32

    def __init__(self, wrapped: Any) -> None:
        self.wrapped = wrapped
        super().__init__(wrapped.moe)
        self.format = format_of(wrapped)
        self.activation, self.gating = activation_of(self.moe), gating_of(self.moe)
        self.experts: Layer | None = None

        name = type(wrapped).__name__
        is_gpt_oss = name == "GptOssMxfp4MoEMethod"
        # With other methods, whether gate and up alternate depends on the checkpoint's files.
        if self.gating == Gating.INTERLEAVED and not (is_gpt_oss or name.startswith("Unquantized")):
            raise Unsupported(f"moejit does not know the order of gate and up in {name}")
        # Only gpt-oss's loader gives each rank whole groups where they don't divide evenly.
        width, group = self.moe.intermediate_size_per_partition, self.format.group
        if width % group and not is_gpt_oss:
            raise Unsupported(f"this rank's width of {width} is no multiple of {group}")
        self.width = -(-width // group) * group

    def __getattr__(self, name: str) -> Any:
        """vLLM's loaders read settings such as `weight_dtype` from the method."""
        if name == "wrapped":  # A copy has no attributes yet while it is being made.
            raise AttributeError(name)
        return getattr(self.wrapped, name)

    def uses_weight_scale_2_pattern(self) -> bool:
        return bool(self.wrapped.uses_weight_scale_2_pattern())

    def maybe_roundup_sizes(
        self,
        hidden_size: int,
        intermediate_size_per_partition: int,
        act_dtype: torch.dtype,
        moe_parallel_config: Any,
    ) -> tuple[int, int]:
        """moejit takes any size, so it needs none of the padding that vLLM's kernels ask for."""
        return hidden_size, self.width

    def create_weights(self, layer: Any, **sizes_and_attributes: Any) -> None:
        self.wrapped.create_weights(layer, **sizes_and_attributes)

    def get_fused_moe_quant_config(self, layer: Any) -> None:
        return None

    def process_weights_after_loading(self, layer: Any) -> None:
        hidden, gated = self.moe.hidden_dim, self.moe.is_act_and_mul
        up_parts = 2 if self.gating == Gating.CONCATENATED else 1
        up_rows = self.width * (2 if gated else 1) // up_parts
        up = self._pack(layer, "w13_", up_rows, hidden, up_parts)
        down = self._pack(layer, "w2_", hidden, self.width, 1)
        # A reload always ends with the new weights at the addresses that we already have. Until
        # then, the layer's parameters may be temporary ones.
        if self.experts is not None:
            return
        self.experts = Layer(
            MLP(up, down, gating=self.gating),
            activation=self.activation,
            top_k=layer.top_k,
            weights_input=layer.apply_router_weight_on_input,
            batch_invariant=envs.VLLM_BATCH_INVARIANT,
            dependent_launch=True,
            expert_map=layer.expert_map,
        )
        # Tuning borrows memory and can't run in a CUDA graph's capture. So it must be over before
        # vLLM profiles its memory, which is the next thing that it does.
        warm(self.experts, _most_tokens(self.moe), dtype=self.moe.in_dtype)

    def _pack(self, layer: Any, prefix: str, n: int, k: int, parts: int) -> Linear:
        options: dict[str, Any] = {}
        if self.format.input_recipe and _multiplies_fp8():
            options = {"input_dtype": torch.float8_e4m3fn, "input_recipe": self.format.input_recipe}
        # GPTQ's method makes biases for every model, and notes which of them were loaded.
        name = prefix + "bias"
        if self.moe.has_bias or name in layer._loaded_expert_biases:
            options["bias"] = getattr(layer, name, None)
        linear = pack(*self.format.sources(layer, prefix, n, k, parts), **options)
        linear.weight = store(layer, self.format, prefix, linear.weight)
        return linear

    def apply(
        self,
        layer: Any,
        x: Tensor,
        topk_weights: Tensor,
        topk_ids: Tensor,
        shared_experts: Any,
        shared_experts_input: Tensor | None,
    ) -> Tensor:
        # vLLM runs the shared experts itself for a method that has no `moe_kernel`.
        assert self.experts is not None
        output: Tensor = self.experts(x, topk_ids, topk_weights)
        return output


def _most_tokens(moe: Any) -> int:
    """Each data-parallel rank adds its batch, which sequence parallelism pads to divide evenly."""
    return int(-(-moe.max_num_tokens // moe.sp_size) * moe.sp_size * moe.dp_size)


def _multiplies_fp8() -> bool:
    """Says whether moejit has FP8 MMAs on this GPU. Elsewhere, quantizing would only lose bits."""
    capability = current_platform.get_device_capability().to_int()
    return bool(capability in (89, 90) or capability >= 120)


@functools.cache
def _method_named(name: str) -> type[Method]:
    return type(name, (Method,), {"__module__": __name__})


def wrap(layer: Any, method: Any) -> Method:
    """Returns moejit's method for a RoutedExperts, or raises Unsupported having changed nothing."""
    check_layer(layer)
    # vLLM's weight loaders branch on the name of the method's class, so ours takes that name.
    return _method_named(type(method).__name__)(method)
