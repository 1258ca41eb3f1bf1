"""Puts moejit between vLLM's layers of experts and the quantization methods that vLLM chooses."""

import functools
import inspect
from typing import Any

import vllm
from vllm import envs
from vllm.logger import init_logger
from vllm.model_executor.layers.fused_moe.fused_moe_method_base import FusedMoEMethodBase
from vllm.model_executor.layers.fused_moe.routed_experts import RoutedExperts

from .. import __version__
from . import SETTING, TESTED_VERSIONS
from ._limits import Unsupported
from ._method import wrap

# Only loggers below "vllm" reach vLLM's log.
logger = init_logger("vllm.moejit")

# The functions that the plugin replaces or implements, and their parameters after `self`.
_HOOKS = {
    (RoutedExperts, "_get_quant_method"): "prefix quant_config moe_config",
    (FusedMoEMethodBase, "process_weights_after_loading"): "layer",
    (FusedMoEMethodBase, "maybe_roundup_sizes"): (
        "hidden_size intermediate_size_per_partition act_dtype moe_parallel_config"
    ),
    (FusedMoEMethodBase, "apply"): (
        "layer x topk_weights topk_ids shared_experts shared_experts_input"
    ),
}


def _check_hooks() -> None:
    for (owner, name), expected in _HOOKS.items():
        function = getattr(owner, name, None)
        if function is None or " ".join(inspect.signature(function).parameters) != (
            f"self {expected}"
        ):
            parameters = expected.replace(" ", ", ")
            raise ImportError(
                f"vLLM {vllm.__version__} has no {owner.__name__}.{name}({parameters})"
            )


def install() -> None:
    _check_hooks()
    if SETTING in envs.environment_variables:  # vLLM may load a plugin more than once.
        return
    if vllm.__version__.partition("+")[0] not in TESTED_VERSIONS:
        tested = ", ".join(TESTED_VERSIONS)
        logger.warning("moejit was tested with vLLM %s, and this is %s", tested, vllm.__version__)

    # vLLM's variables are part of the key of its torch.compile cache. That keeps us from loading a
    # graph that was traced with another back end, which may pad the hidden size.
    envs.environment_variables[SETTING] = lambda: __version__

    # Replacing this method reaches the subclasses of RoutedExperts too. `register_oot` would miss
    # them, unless we imported each model that has one.
    choose = RoutedExperts._get_quant_method

    @functools.wraps(choose)
    def choose_moejit(self: Any, prefix: str, quant_config: Any, moe_config: Any) -> Any:
        method = choose(self, prefix, quant_config, moe_config)
        try:
            wrapped = wrap(self, method)
        except Unsupported as reason:
            logger.warning("moejit leaves %s to vLLM: %s", prefix, str(reason))
            return method
        logger.info("moejit takes %s from %s", prefix, type(method).__name__)
        return wrapped

    RoutedExperts._get_quant_method = choose_moejit
