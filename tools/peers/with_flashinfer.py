"""FlashInfer's fused layers for bf16 and block FP8, which it calls Colonels.

Its public MoELayer downloads headers for its sort. So this calls the kernels' launcher, with the
sort and the input's quantizer of vLLM.
"""

import functools
import importlib.util
from typing import Any

import torch
from torch import Tensor

from . import tactics
from .operands import FP8_BLOCK
from .problems import LayerProblem, Loaded, Tokens

SWIGLU, HOPPER, FEWEST_TACTICS = 0, 90, 6


def _up_above_gate(gate_above_up: Tensor) -> Tensor:
    return torch.cat(gate_above_up.chunk(2, 1)[::-1], 1)


def _prepare_weights(problem: LayerProblem) -> dict[str, Tensor]:
    from flashinfer.fused_moe import ColonelsBf16Config, ColonelsFp8BlockConfig

    config, scales = ColonelsBf16Config, {}
    if problem.has_fp8_input:
        config = ColonelsFp8BlockConfig
        scales = {"w1_scale": _up_above_gate(problem.up.scales), "w2_scale": problem.down.scales}
    prepared = config.prepare_weights(
        _up_above_gate(problem.up.codes),
        problem.down.codes,
        num_local_experts=problem.model.experts,
        hidden_size=problem.model.hidden,
        intermediate_size=problem.model.width,
        **scales,
    )
    return {name: prepared[name] for name in ("w1", "w2", *scales)}


def _layer(tactic: Any, w: dict[str, Tensor], batch: Tokens) -> Tensor | None:
    from flashinfer.fused_moe.backends.colonels.runtime import launch
    from vllm.model_executor.layers.fused_moe.moe_align_block_size import moe_align_block_size
    from vllm.model_executor.layers.quantization.utils.fp8_utils import per_token_group_quant_fp8

    if tactic.variant == "bf16_gemv":  # It reads the ids as they are, and ignores the other two.
        routing = batch.ids, batch.ids, batch.ids[0, :1]
    else:
        routing = moe_align_block_size(batch.ids, tactic.block_m, len(w["w1"]), pad_sorted_ids=True)
    x, scales = batch.x, {}
    if "w1_scale" in w:
        x, x_scale = per_token_group_quant_fp8(x, FP8_BLOCK, use_ue8m0=False)
        scales = {"x_scale": x_scale, "w1_scale": w["w1_scale"], "w2_scale": w["w2_scale"]}
    output = torch.empty_like(batch.x)
    fits = launch(tactic, SWIGLU, x, w["w1"], w["w2"], routing, batch.weights, output, **scales)
    return output if fits else None


def load_layer(problem: LayerProblem) -> Loaded | None:
    if problem.format not in ("bf16", "fp8-block") or not importlib.util.find_spec("flashinfer"):
        return None
    from flashinfer.fused_moe import ColonelsTactic
    from flashinfer.fused_moe.backends.colonels.runtime import precompile_kernels

    model = problem.model
    fitting = [
        own
        for own in tactics.all_tactics(fp8=problem.has_fp8_input)
        if ColonelsTactic(**own).supports_shape(model.hidden, model.width, gated=True)
    ]
    if not fitting:
        return None

    def variants(tokens: int) -> dict[str, Any]:
        chosen = {
            tactics.name(own): ColonelsTactic(**own)
            for own in fitting
            if tactics.suits(own, tokens, tokens * model.top_k / model.experts)
        }
        precompile_kernels(chosen.values(), SWIGLU, HOPPER)  # on all cores
        return {name: functools.partial(_layer, tactic) for name, tactic in chosen.items()}

    return Loaded(_prepare_weights(problem), variants, FEWEST_TACTICS)
