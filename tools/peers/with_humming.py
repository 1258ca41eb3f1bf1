"""Humming's calls. Its layers take their sort and their final sum from vLLM, as they do there."""

import functools
import importlib.util
from typing import Any

import torch

from .operands import GROUPS, Operand
from .problems import GemmProblem, LayerProblem, Loaded, Rows, Tokens

_SCHEMES = {
    "int4-g128": {"format": "pack-quantized", "type": "int", "strategy": "group"},
    "mxfp4": {"format": "mxfp4-pack-quantized", "type": "float", "strategy": "group"},
    "nvfp4": {"format": "nvfp4-pack-quantized", "type": "float", "strategy": "tensor_group"},
}
KINDS = INDEXED, GROUPED = "indexed", "grouped_contiguous"


def _can_run(*operands: Operand) -> bool:
    """Humming needs whole groups, which int4 lacks at gpt-oss's K of 2880."""
    whole = all(w.format in GROUPS and w.shape[-1] % GROUPS[w.format] == 0 for w in operands)
    return whole and importlib.util.find_spec("humming") is not None


def _load(w: Operand, has_fp8_input: bool = False) -> Any:
    from humming.layer import HummingLayer

    experts, n, k = w.shape
    scheme = {"quant_method": "compressed-tensors", "num_bits": 4, "group_size": GROUPS[w.format]}
    linear = HummingLayer(
        n,
        k,
        scheme | _SCHEMES[w.format],
        input_config={"dtype": "float8e4m3"} if has_fp8_input else None,
        num_experts=experts,
        pad_n_to_multiple=256,
        pad_k_to_multiple=128,
    )
    codes = w.codes.view(torch.int32) if w.format == "int4-g128" else w.codes
    tensors = {"weight_packed": codes, "weight_scale": w.scales}
    if w.divisors is not None:
        tensors["weight_global_scale"] = w.divisors.flatten()
    linear.load_from_tensors(tensors)
    linear.transform()
    return linear


def _options(linear: Any, rows: int, kind: str, pdl: bool) -> dict[str, Any]:
    """Humming's own choice of config. `pdl` is programmatic dependent launch."""
    from humming.tune import get_heuristics_config

    tuning = get_heuristics_config(linear.humming_config, rows, gemm_type=kind)
    return {
        "compute_config": {"gemm_type": kind},
        "tuning_config": tuning | {"use_pdl": pdl},
        "valid_shape_m": rows,
    }


def load_gemm(problem: GemmProblem) -> Loaded | None:
    if not _can_run(problem.w):
        return None
    from humming.testing.data import generate_moe_tensors

    @functools.cache  # The first call is outside the graph, so sorting is not timed.
    def sort(counts: torch.Tensor, kind: str, block_rows: int) -> dict[str, Any]:
        ids = torch.repeat_interleave(counts)[:, None]
        names = "expert_layout", "sorted_ids", "expert_ids", "num_tokens_padded"
        tensors = generate_moe_tensors(ids, len(counts), kind, block_rows)[1:]
        return dict(zip(names, tensors, strict=True))

    def run(kind: str, linear: Any, rows: Rows) -> Any:
        options = _options(linear, len(rows.codes), kind, pdl=False)  # No launch overlaps the next.
        routing = sort(rows.counts, kind, options["tuning_config"]["block_shape"][0])
        return linear(rows.codes, **routing, **options)

    return Loaded(_load(problem.w), lambda _: {k: functools.partial(run, k) for k in KINDS})


def _prepare(linear: Any, x: torch.Tensor, **options: Any) -> dict[str, Any]:
    """A GEMM's input. One kernel activates, scatters and quantizes, or none if none is needed."""
    from humming.forward import may_process_input

    inputs, _, scales = may_process_input(linear.humming_config, x, **options)
    return {"inputs": inputs, "input_scale": scales}


@functools.cache
def _swiglu() -> Any:
    """vLLM's expression for it, which uses the GPU's fast approximations."""
    from vllm.model_executor.layers.fused_moe import activation as moe
    from vllm.model_executor.layers.quantization.utils.humming import activation

    return activation.get_humming_activation(moe.MoEActivation.SILU, moe.ApplyMoEActivationConfig())


def _indexed_layer(pdl: bool, linears: tuple[Any, Any], batch: Tokens) -> Any:
    """The GEMMs gather and scatter their rows. This is vLLM's default on one GPU."""
    from vllm.model_executor.layers.fused_moe.moe_align_block_size import moe_align_block_size
    from vllm.model_executor.layers.fused_moe.moe_fused_mul_sum import moe_fused_mul_sum

    up, down = linears
    options = [_options(linear, batch.ids.numel(), INDEXED, pdl) for linear in linears]
    sorts = {}
    for own in options:
        if (rows := own["tuning_config"]["block_shape"][0]) not in sorts:
            sorts[rows] = moe_align_block_size(batch.ids, rows, up.num_experts)
        own.update(zip(("sorted_ids", "expert_ids", "num_tokens_padded"), sorts[rows], strict=True))
    hidden = up(**_prepare(up, batch.x, use_pdl=pdl), top_k=batch.ids.shape[1], **options[0])
    terms = down(**_prepare(down, hidden, use_pdl=pdl, **_swiglu()), top_k=1, **options[1])
    return moe_fused_mul_sum(terms.view(*batch.ids.shape, -1), batch.weights)


def _grouped_layer(scratch: Any, linears: tuple[Any, Any], batch: Tokens) -> Any:
    """The rows are first copied into expert order, which lets the GEMMs load them by TMA."""
    from vllm.model_executor.layers.fused_moe import moe_permute_unpermute as permute

    up, down = linears
    offsets, places = permute.moe_prepare_scatter(batch.ids, None, scratch)
    options = [_options(linear, batch.ids.numel(), GROUPED, pdl=False) for linear in linears]
    sorted_x = _prepare(up, batch.x, layout="scatter", scatter_idx=places)
    hidden = up(**sorted_x, expert_layout=offsets, **options[0])
    terms = down(**_prepare(down, hidden, **_swiglu()), expert_layout=offsets, **options[1])
    output = torch.empty_like(batch.x)
    permute.moe_unpermute(output, terms, batch.weights, places.flatten(), offsets)
    return output


def load_layer(problem: LayerProblem) -> Loaded | None:
    if not _can_run(problem.up, problem.down):
        return None
    from vllm.model_executor.layers.fused_moe.moe_permute_unpermute import MoEPermuteScratch

    def variants(tokens: int) -> dict[str, Any]:
        scratch = MoEPermuteScratch(problem.model.experts, problem.model.experts, problem.x.device)
        return {
            "indexed": functools.partial(_indexed_layer, False),
            "indexed pdl": functools.partial(_indexed_layer, True),
            "grouped": functools.partial(_grouped_layer, scratch),
        }

    linears = tuple(_load(w, problem.has_fp8_input) for w in (problem.up, problem.down))
    return Loaded(linears, variants)
