"""The models and server settings under which a layer is left to vLLM."""

from typing import Any

import torch
from vllm.config import get_current_vllm_config
from vllm.model_executor.model_loader.utils import get_model_architecture
from vllm.platforms import current_platform

# Other subclasses of RoutedExperts change how the experts run, and not only how they load.
_LAYER_CLASSES = ("RoutedExperts", "GptOssRoutedExperts", "TransformersRoutedExperts")

# These models read the experts' weights themselves, or need one of vLLM's own kernels.
_MODELS_WITH_OWN_KERNELS = tuple(
    f"vllm.models.{name}." for name in ("ergo", "flint", "muse_spark", "zaya")
)

# These loaders fill the parameters with tensors that are already in some kernel's layout.
_KERNEL_LAYOUT_LOADERS = (
    "ipc_cache",
    "model_share",
    "modelexpress",
    "runai_streamer_sharded",
    "sharded_state",
    "tensorizer",
)


class Unsupported(Exception):
    """moejit can't honour this layer. The message says why."""


def _refuse_any(reasons: dict[str, Any]) -> None:
    for reason, applies in reasons.items():
        if applies:
            raise Unsupported(reason)


def check_layer(layer: Any) -> None:
    """Raises Unsupported unless moejit can run this RoutedExperts in the server being built."""
    config, moe = get_current_vllm_config(), layer.moe_config
    _check_server(config)
    _check_parallelism(config.parallel_config, moe)
    name = type(layer).__name__
    _refuse_any(
        {
            f"{name} runs its experts in its own way": name not in _LAYER_CLASSES,
            f"the activations are {moe.in_dtype}": (
                moe.in_dtype not in (torch.bfloat16, torch.float16)
            ),
            "LoRA is enabled on these experts": moe.is_lora_enabled,
            "shared experts are fused with the routed ones": (
                layer.expert_map_manager.num_fused_shared_experts
            ),
        }
    )


def _check_server(config: Any) -> None:
    kernels, offload = config.kernel_config, config.offload_config
    loader = config.load_config.load_format
    model = get_model_architecture(config.model_config)[0]
    _refuse_any(
        {
            "the platform is not CUDA": not current_platform.is_cuda(),
            f"--moe-backend asks for {kernels.moe_backend}": kernels.moe_backend != "auto",
            "--monokernel reads the experts' weights itself": kernels.monokernel,
            f"{model.__name__} has expert kernels of its own": (
                f"{model.__module__}.".startswith(_MODELS_WITH_OWN_KERNELS)
            ),
            "weights are offloaded to the CPU": (
                offload.uva.cpu_offload_gb or offload.prefetch.offload_group_size
            ),
            f"--load-format {loader} holds weights in another kernel's layout": (
                loader in _KERNEL_LAYOUT_LOADERS
            ),
            "the weights are shared with other engines": config.model_share_config is not None,
        }
    )


def _check_parallelism(parallel: Any, moe: Any) -> None:
    ranks = moe.moe_parallel_config
    # With data parallelism, vLLM gathers all ranks' tokens and logits for us, and then routes.
    gathers = ranks.dp_size > 1 or ranks.is_sequence_parallel
    _refuse_any(
        {
            "--enable-eplb moves experts between ranks": ranks.enable_eplb,
            "--enable-elastic-ep moves experts between ranks": parallel.enable_elastic_ep,
            "this rank has no experts": not moe.num_local_experts,
            "prefill context parallelism is enabled": ranks.pcp_size > 1,
            f"--all2all-backend {ranks.all2all_backend} needs one of vLLM's own kernels": (
                gathers and ranks.all2all_backend != "allgather_reducescatter"
            ),
            "its router can't run on tokens that data parallelism has gathered": (
                gathers and (moe.has_hash_routing or moe.require_decomposed_backend)
            ),
        }
    )
