"""The parts of tools/compare_peers.py that need no GPU: its data, its check and its tactics."""

import io
import itertools
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch

sys.path.insert(0, str(Path(__file__).parents[2] / "tools"))
from compare_peers import GEMM_FORMATS, LAYER_FORMATS, write_cell
from peers import contest, tactics, timing, with_flashinfer, with_moejit
from peers.problems import MODELS, ROW_BOUND, GemmProblem, LayerProblem, Loaded, Model, check, route

SMALL = Model(experts=10, top_k=8, hidden=192, width=128)


def run(loaded, batch):
    return loaded.variants(1)["default"](loaded.weights, batch)


@pytest.mark.parametrize("format", LAYER_FORMATS)
def test_a_layer_passes_the_check(format):
    problem = LayerProblem(format, SMALL._replace(top_k=2), 3)
    output = run(with_moejit.load_layer(problem), problem.batch(2, 0))
    assert 0 < check(output, problem.expected(2), problem.bound) <= problem.bound


@pytest.mark.parametrize("format", GEMM_FORMATS)
def test_a_gemm_passes_the_check_only_with_the_right_experts(format):
    problem = GemmProblem(format, SMALL._replace(top_k=2), 3, "down")
    loaded = with_moejit.load_gemm(problem)
    check(run(loaded, problem.batch(2, 0)), problem.expected(2), problem.bound)
    with pytest.raises(ArithmeticError, match="output is wrong"):
        check(run(loaded, problem.batch(2, 1)), problem.expected(2), ROW_BOUND)


def test_the_check_sees_one_wrong_expert_of_one_token():
    problem = LayerProblem("int4-g128", SMALL, 100)
    loaded, (x, ids, weights) = with_moejit.load_layer(problem), problem.batch(1, 0)
    lightest, expected = weights[0].argmin(), problem.expected(100)
    for wrong in set(range(SMALL.experts)) - {int(ids[0, lightest])}:
        ids[0, lightest] = wrong
        output = torch.cat([run(loaded, (x, ids, weights)), expected[1:]])
        with pytest.raises(ArithmeticError, match="output is wrong"):
            check(output, expected, ROW_BOUND)


def test_the_check_sees_a_number_that_was_not_written():
    output = torch.ones(4, 8)
    output[2, 3] = torch.nan
    with pytest.raises(ArithmeticError, match="output is wrong"):
        check(output, torch.ones(4, 8), ROW_BOUND)


def test_launches_rotate_through_copies_and_then_experts(monkeypatch):
    problem = LayerProblem("bf16", SMALL._replace(top_k=1), 1)
    monkeypatch.setattr(timing, "COLD_BYTES", 18 * problem.expert_bytes)
    inputs = timing.cold_inputs(problem, timing.copies_of(torch.ones(1), problem), 1)
    assert len({(copy.data_ptr(), int(batch.ids)) for copy, batch in inputs}) == len(inputs) == 18


class UntimedGraph:
    """Stands in for a CUDA graph. A variant states its own time."""

    def __init__(self, run, inputs):
        self.first_output, self.microseconds = lambda: run(*inputs[0]), lambda: run.us
        self.rough_microseconds = self.microseconds


def test_the_fastest_right_variant_counts_and_failures_are_reported(monkeypatch, capsys):
    monkeypatch.setattr(contest, "Graph", UntimedGraph)
    monkeypatch.setattr(timing, "COLD_BYTES", 1)
    problem = LayerProblem("bf16", SMALL, 1)

    def variant(us, output):
        def run(weights, batch):
            return output

        run.us = us
        return run

    right = problem.expected(1)
    variants = {
        "slow": variant(9, right),
        "fast": variant(5, right),
        "wrong": variant(1, -right),
        "does not fit": variant(1, None),
    }
    loaders = {
        "moejit": lambda _: Loaded(None, lambda _: {}["cannot list its variants"]),
        "humming": lambda _: 1 / 0,
        "pytorch": lambda _: None,
        "flashinfer": lambda _: Loaded(None, lambda _: variants, fewest_variants=3),
    }
    timed, files = contest.Contest("a cell", problem, loaders), {"csv": io.StringIO()}
    write_cell(files, ("bf16", "small", "layer", 1), timed.time(1, rounds=3))

    assert files["csv"].getvalue() == "flashinfer,bf16,small,layer,1,5.00,0.0e+00\n"
    printed, complaints = capsys.readouterr()
    assert printed == "bf16,small,layer,1,,,,5.00\n"
    assert timed.failures == 4
    for cause in "1 / 0", "cannot list", "output is wrong", "only 2 of its variants":
        assert cause in complaints


@pytest.mark.parametrize(("us", "timings"), [(100, 2), (1000, 1)])
def test_only_a_long_replay_is_ranked_by_one_timing(us, timings):
    graph = mock.Mock(launches=[None] * 4, **{"microseconds.return_value": us})
    assert timing.Graph.rough_microseconds(graph) == us
    assert graph.microseconds.call_count == timings


def test_routing_is_that_of_moejit_bench():
    first_draws = [0x910A2DEC89025CC1, 0xBEEB8DA1658EEC67, 0xF893A2EEFB32555E]  # of splitmix64(1)
    assert route(Model(256, 3, 0, 0), 1).tolist() == [[draw % 256 for draw in first_draws]]


def test_enough_tactics_suit_any_batch():
    for model, fp8, power in itertools.product(MODELS.values(), (False, True), range(15)):
        tokens = 2**power
        rows = tokens * model.top_k / model.experts
        suited = [own for own in tactics.all_tactics(fp8) if tactics.suits(own, tokens, rows)]
        assert len(suited) >= with_flashinfer.FEWEST_TACTICS, (model, fp8, tokens)
