"""Servers of several ranks, each a process, with vLLM's collectives running over gloo."""

from unittest import mock

import pytest
from vllm.distributed import get_dp_group

import folders
from engine import (
    BOUNDS,
    assert_warmed,
    bound,
    configure,
    error,
    moejit_calls,
    on_ranks,
    plan_lines,
    serve,
)
from folders import HIDDEN, NAMES, UNWARMED, random, routed_input

TENSORS = {"tensor_parallel_size": 2}
EXPERTS = TENSORS | {"enable_expert_parallel": True}
DATA = {"data_parallel_size": 2}

# A split takes over a second, so these are left to another format whose tensors are cut alike.
ALIKE = ["int4", "int8", "fp8-modelopt", "fp8-compressed-block", "mxfp4-w4a4", "mxfp4-in-fp8"]
SPLITS = [(name, "--tp") for name in NAMES if name not in ALIKE]
# An expert split leaves each matrix whole, so it needs fewer formats.
SPLITS += [(name, "--ep") for name in ("int4", "nvfp4-modelopt", "gpt-oss-mxfp4", "shared-expert")]


@pytest.mark.parametrize(("name", "split"), SPLITS)
def test_two_ranks_sum_to_the_unsplit_result(name, split, folder):
    x, ids, weights = routed_input(9, folder.dtype)

    def run(server):
        with moejit_calls() as calls:
            part, block = server.layer.forward_modular(x, weights, ids), server(x)
        assert len(calls) == 2
        return part, block, plan_lines(calls)

    ranks = on_ranks(run, folder.path, **(TENSORS if split == "--tp" else EXPERTS))
    parts, blocks, plans = zip(*ranks, strict=True)
    with serve(configure(folder.path)) as server:
        unsplit = server.layer.forward_modular(x, weights, ids).double()

    limit = bound(name, folder)
    assert error(parts[0].double() + parts[1], unsplit) < limit
    assert all(error(part, unsplit) > 0.1 for part in parts)
    assert all(error(block, folder.block(x)) < limit for block in blocks)
    if name not in UNWARMED:
        assert_warmed(plans[0] | plans[1], folder.path, split, 2)


@pytest.mark.parametrize("name", ["fp8-block"])
def test_ranks_that_cut_through_blocks_of_fp8_scales(name, tmp_path, monkeypatch):
    """vLLM repeats the scales over smaller blocks, for which the activations stay in 16 bits."""
    monkeypatch.setattr(folders, "WIDTH", 384)
    folder, x = folders.write(tmp_path / "model", name), random(9, HIDDEN)

    def run(server):
        with moejit_calls() as calls:
            output = server(x)
        assert [own.routed.down.weights.k for own in calls] == [192]
        return error(output, folder.block(x))

    assert max(on_ranks(run, folder.path, **TENSORS)) < BOUNDS[x.dtype]


@pytest.mark.parametrize(
    "options",
    [DATA, DATA | {"enable_expert_parallel": True}, DATA | EXPERTS],
    ids=["tensors", "experts", "sequences"],
)
def test_data_parallel_ranks_get_their_own_tokens_back(options, name, folder, monkeypatch):
    batches, warm = [random(3, HIDDEN), random(6, HIDDEN)], mock.Mock()
    monkeypatch.setattr("moejit.vllm._method.warm", warm)

    def run(server):
        x = batches[get_dp_group().rank_in_group]
        with moejit_calls() as calls:
            output = server(x, sizes=[len(batch) for batch in batches])
        assert len(calls) == 1
        assert warm.call_args.args[1] == 2 * server.config.scheduler_config.max_num_batched_tokens
        return error(output, folder.block(x))

    assert max(on_ranks(run, folder.path, **options)) < bound(name, folder)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (EXPERTS | {"enable_eplb": True}, "--enable-eplb moves experts between ranks"),
        (
            DATA
            | {"enable_expert_parallel": True, "all2all_backend": "flashinfer_nvlink_two_sided"},
            "--all2all-backend flashinfer_nvlink_two_sided needs",
        ),
    ],
)
@pytest.mark.parametrize("name", ["bf16"])
def test_parallel_settings_that_leave_layers_to_vllm(options, reason, folder, log):
    def run(server):
        return type(server.layer.quant_method).__module__, log.getvalue()

    for module, text in on_ranks(run, folder.path, load=False, **options):
        assert module.startswith("vllm.") and reason in text
