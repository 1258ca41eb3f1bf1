"""tools/bench_vllm.py, with whole engines, on a small model."""

import json
import math
import multiprocessing
import re
import sys
from pathlib import Path

import pytest
import torch
import vllm.entrypoints.common.cli_args  # Importing these here spares each engine that is forked.
import vllm.entrypoints.llm
import vllm.v1.worker.gpu_worker  # noqa: F401
from torch.nn.functional import silu
from vllm.model_executor.layers.fused_moe import UnquantizedFusedMoEMethod

from engine import WHOLE_ENGINE, assert_warmed, configure, moejit_calls, plan_lines, serve
from folders import random

sys.path.append(str(Path(__file__).parents[2] / "tools"))
import bench_vllm
import random_models


def small_config(format, layers, dense_bf16, width=256):
    config = random_models.model_config(format, layers, dense_bf16)
    config |= {"hidden_size": 256, "num_attention_heads": 8, "vocab_size": 64}
    experts = "num_experts" if "num_experts" in config else "num_local_experts"
    return config | {experts: 8, "intermediate_size": width, "moe_intermediate_size": width}


@pytest.mark.parametrize("format", random_models.FORMATS)
def test_its_weights_load_whole_and_make_the_experts_matter(format, tmp_path):
    args = bench_vllm.parse(["--format", format, "--dense-bf16"])
    (tmp_path / "config.json").write_text(json.dumps(small_config(format, 1, True)))
    bench_vllm.register_loader(args)

    x, outputs = random(8, 256), []
    for _ in range(2):
        with serve(configure(tmp_path, **bench_vllm.engine_options(args, "moejit"))) as server:
            assert bench_vllm.expert_kernels(server.model) == ["moejit"]
            unloaded = dict(server.model.named_parameters()).keys() - server.model._required_params
            assert all(".attn." in name for name in unloaded)  # These are the KV cache's scales.
            with moejit_calls() as calls:
                outputs.append(server(x))
    assert torch.equal(*outputs)
    assert 0.5 < outputs[0].float().std() < 2
    assert_warmed(plan_lines(calls), tmp_path, "--scales", "bf16")


def plain_experts(activation):
    """Stands in for the kernels of vLLM's Triton back end."""

    def apply(self, layer, x, topk_weights, topk_ids, **_):
        output = torch.zeros(x.shape)
        for expert, (up, down) in enumerate(zip(layer.w13_weight, layer.w2_weight, strict=True)):
            rows = activation(*(x.float() @ up.float().T).chunk(2, -1)) @ down.float().T
            output += rows * (topk_weights * (topk_ids == expert)).sum(-1, keepdim=True)
        return output.to(x.dtype)

    return apply


@pytest.fixture
def run(monkeypatch):
    """Runs the command against a rival with the given activation. It compiles no kernel."""
    fork, warm = multiprocessing.get_context("fork"), bench_vllm.warm_command
    cases = {"one": (1, 2, 2), "many": (8, 2, 2), "prompt": (1, 32, 1)}
    monkeypatch.setattr(bench_vllm, "CASES", cases)
    monkeypatch.setattr(bench_vllm, "MAX_TOKENS", 32)
    monkeypatch.setattr(bench_vllm, "SCORED_SEQUENCES", 8)
    monkeypatch.setattr(bench_vllm, "model_config", lambda *given: small_config(*given, width=32))
    monkeypatch.setattr(bench_vllm, "warm_command", lambda folder: [*warm(folder), "--print"])
    monkeypatch.setattr(multiprocessing, "get_context", lambda _=None: fork)
    monkeypatch.setattr(UnquantizedFusedMoEMethod, "process_weights_after_loading", lambda *_: None)
    for name, value in bench_vllm.ENVIRONMENT.items():
        monkeypatch.setenv(name, value)

    def run(activation, *rivals):
        monkeypatch.setattr(UnquantizedFusedMoEMethod, "apply", plain_experts(activation))
        flags = ["--format=bf16", "--layers=2", "--rounds=1", "--engine", json.dumps(WHOLE_ENGINE)]
        bench_vllm.main([*flags, "--rivals", *rivals])

    return run


def disagreements(printed):
    return [float(own) for own in re.findall(r"^\| triton \| \w+ \| ([\d.]+) \|$", printed, re.M)]


def test_a_right_rival_agrees_and_one_that_cannot_start_is_named(run, capsys):
    with pytest.raises(SystemExit, match="these rivals failed to start: absent$"):
        run(lambda gate, up: silu(gate) * up, "triton", "absent")
    printed = capsys.readouterr().out
    assert "moejit runs moejit" in printed and "triton runs TritonExperts" in printed
    assert len(re.findall(r"^\| triton \| \w+ \| \d+ \| \d+ \| [\d.]+ \|$", printed, re.M)) == 3
    assert [apart < 0.05 for apart in disagreements(printed)] == [True] * 3


def test_a_rival_that_swaps_gate_and_up_disagrees(run, capsys):
    with pytest.raises(SystemExit, match="the outputs disagree"):
        run(lambda gate, up: silu(up) * gate, "triton")
    found = disagreements(capsys.readouterr().out)
    assert [apart > bench_vllm.TOLERANCE for apart in found] == [True] * 3


def test_a_score_that_is_not_a_number_disagrees():
    assert bench_vllm.disagreement([-11, math.nan], [-11, -13]) > bench_vllm.TOLERANCE
