"""Each format's MoE block on one rank, from files that vLLM's own loader reads."""

import pytest
import torch
from vllm.model_executor.model_loader.reload.inplace import reload_weights
from vllm.platforms.interface import DeviceCapability

import folders
import no_gpu
from engine import (
    BOUNDS,
    assert_warmed,
    bound,
    configure,
    error,
    moejit_calls,
    plan_lines,
    serve,
)
from folders import HIDDEN, random


def storages(module):
    return {own.untyped_storage().data_ptr(): own for own in module.parameters()}


@pytest.mark.parametrize("name", folders.NAMES)
def test_block(name, folder, log):
    x = random(9, HIDDEN, dtype=folder.dtype)
    with serve(configure(folder.path)) as server, moejit_calls() as calls:
        assert error(server(x), folder.block(x)) < bound(name, folder)
    assert len(calls) == 1
    assert "moejit takes model.layers.0.mlp.experts from " in log.getvalue()
    if name not in folders.UNWARMED:
        assert_warmed(plan_lines(calls), folder.path)

    # Beside moejit's tensors, only a few numbers remain, and GPTQ's unused zero points.
    held = storages(server.layer)
    used = {own.data_ptr(): own.nbytes for own in server.layer.quant_method.experts.buffers()}
    assert used.keys() <= held.keys()
    assert sum(own.untyped_storage().nbytes() for own in held.values()) < 1.05 * sum(used.values())


@pytest.mark.parametrize("name", ["fp8-block", "fp8-tensor", "fp8-compressed-row"])
def test_fp8_keeps_16_bit_activations_on_a_gpu_without_fp8(folder, monkeypatch):
    x = random(9, HIDDEN)
    monkeypatch.setattr(no_gpu.Platform, "capability", DeviceCapability(10, 0))
    with serve(configure(folder.path)) as server, moejit_calls() as calls:
        assert error(server(x), folder.block(x)) < BOUNDS[x.dtype]
    assert_warmed(plan_lines(calls), folder.path)


def test_float16_scales_in_a_bfloat16_server(tmp_path):
    folder, x = folders.write(tmp_path / "model", "gptq"), random(9, HIDDEN)
    with serve(configure(folder.path, dtype="bfloat16")) as server, moejit_calls() as calls:
        assert error(server(x), folder.block(x)) < BOUNDS[x.dtype]
    assert_warmed(plan_lines(calls), folder.path, "--dtype", "bf16")


@pytest.mark.parametrize("name", ["int4", "qwen2"])  # Qwen2 has a shared expert.
def test_the_transformers_back_end_of_vllm(folder):
    x = random(9, HIDDEN)
    with (
        serve(configure(folder.path, model_impl="transformers")) as server,
        moejit_calls() as calls,
    ):
        assert error(server(x[None])[0], folder.block(x)) < BOUNDS[x.dtype]
    assert len(calls) == 1
    assert_warmed(plan_lines(calls), folder.path)


@pytest.mark.parametrize(
    "name", ["int4-zeros", "gptq", "fp8-block", "nvfp4-modelopt", "gpt-oss-mxfp4"]
)
def test_dummy_weights(folder):
    with serve(configure(folder.path, load_format="dummy")) as server, moejit_calls() as calls:
        assert server(random(9, HIDDEN, dtype=folder.dtype)).isfinite().all()
    assert len(calls) == 1


def test_batch_invariance(folder, monkeypatch):
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    x, ids, weights = folders.routed_input(3)
    with serve(configure(folder.path)) as server, moejit_calls() as calls:
        server.layer.forward_modular(x, weights, ids)
    assert_warmed(plan_lines(calls), folder.path, "--set", "batch_invariant=1")


def test_padding_rows_and_empty_batches(folder):
    """vLLM gives the ids -1 to the rows that pad a CUDA graph's batch, whatever those hold."""
    x, ids, weights = folders.routed_input(4)
    expected = folder.routed(x, ids, weights)
    x[2:], ids[2:], weights[2:], expected[2:] = torch.nan, -1, torch.nan, 0
    with serve(configure(folder.path)) as server:
        assert error(server.layer.forward_modular(x, weights, ids), expected) < BOUNDS[x.dtype]
        assert server.layer.forward_modular(x[:0], weights[:0], ids[:0]).shape == (0, HIDDEN)


# A direct reload writes into the packed storage, so it depends on the format more than the other.
RELOADS = [(name, "layerwise") for name in ("bf16", "awq", "fp8-block")]
RELOADS += [
    (name, "direct")
    for name in (
        "bf16",
        "gptq",
        "awq",
        "int4-zeros",
        "fp8-block",
        "nvfp4-modelopt",
        "gpt-oss-mxfp4",
    )
]


@pytest.mark.parametrize(("name", "mode"), RELOADS)
def test_reloading_keeps_the_addresses_that_cuda_graphs_hold(
    name, mode, folder, tmp_path, monkeypatch
):
    monkeypatch.setenv("VLLM_RELOAD_MODE", mode)
    x = random(9, HIDDEN, dtype=folder.dtype)
    with serve(configure(folder.path)) as server:
        experts = server.layer.quant_method.experts
        addresses = [own.data_ptr() for own in experts.buffers()]
        for seed in (1, 2):
            other = folders.write(tmp_path / str(seed), name, seed)
            for own in server.layer.parameters():  # Sleeping at level 2 discards these.
                own.untyped_storage().fill_(0)
            reload_weights(server.config, server.model, None, str(other.path), True)
            assert error(server(x), other.block(x)) < bound(name, folder)
            assert [
                own.data_ptr() for own in server.layer.quant_method.experts.buffers()
            ] == addresses
            assert set(addresses) <= storages(server.layer).keys()
