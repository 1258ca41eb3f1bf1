"""warm(), and what a first use says when nothing was warmed."""

import sys

import pytest
import torch

import moejit
from moejit import Router, Scoring, _progress
from moejit.torch import MLP, Layer, Linear, _runtime, warm

from common import DEVICE, needs_kernels, random, routing

EXPERTS, TOP_K, WIDTH = 12, 2, 32


def experts(hidden, dtype=torch.bfloat16):
    """Each test has a hidden size of its own, so that none finds another's kernels."""
    shapes = (EXPERTS, 2 * WIDTH, hidden), (EXPERTS, hidden, WIDTH)
    return MLP(*(random(*shape, dtype=dtype) for shape in shapes))


def kernels_needed():
    info = moejit.torch.context(DEVICE).info()
    return info["kernels_compiled"] + info["kernels_cached"]


@needs_kernels
def test_no_call_needs_a_new_kernel_after_warming(capsys):
    half, router = torch.float16, Router(scoring=Scoring.SOFTMAX)
    mlp, dense = experts(48, half), Linear(random(1, 24, 48, dtype=half))
    whole = Layer(mlp, router=router, top_k=TOP_K, router_linear=random(EXPERTS, 48, dtype=half))
    routed, before = Layer(mlp), kernels_needed()
    warm(torch.nn.ModuleList([whole, routed, dense]), 6, top_k=TOP_K)
    warmed = kernels_needed()
    assert warmed > before and not capsys.readouterr().err
    for tokens in range(1, 7):
        x, (ids, weights) = random(tokens, 48, dtype=half), routing(tokens, EXPERTS, TOP_K)
        whole(x), dense(x), routed(x, ids, weights), routed(x, ids.int(), weights)
    assert kernels_needed() == warmed


@needs_kernels
def test_a_terminal_gets_a_bar_that_is_erased(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    warm(Linear(random(1, 24, 56)), 2)
    *lines, blank, end = capsys.readouterr().err.split("\r")
    assert lines[-1].startswith("moejit: ") and lines[-1].strip().endswith("] 1/2")
    assert blank.isspace() and not end


@needs_kernels
@pytest.mark.parametrize(("log", "count"), [("warning", 1), ("off", 0)])
def test_a_slow_first_use_says_so_once(log, count, caplog, monkeypatch):
    monkeypatch.setenv("MOEJIT_LOG", log)
    monkeypatch.setattr(_progress, "_NOTICE_SECONDS", 1e-9)
    monkeypatch.setattr(_runtime, "_notice", _progress.StallNotice())
    progress = moejit.structs.ProgressFn(_runtime.report_progress)
    gpu = _runtime.gpu_of(random(1).device)
    context = moejit.Context(0, mode=moejit.Mode.DEFAULT, cache_dir="", progress=progress)
    monkeypatch.setattr(gpu, "context", context)
    for rows in (8, 16):
        Linear(random(1, rows + count, 72))(random(1, 72))
    assert caplog.text.count("moejit.torch.warm()") == count


def test_a_quick_first_use_says_nothing(caplog):
    notice = _progress.StallNotice()
    for done in range(3):
        notice.show("compiling", done, 2)
    assert not caplog.text


REFUSALS = {
    "give warm": lambda: warm(Layer(experts(16))),
    "nothing that runs on moejit": lambda: warm(torch.nn.Linear(2, 2)),
    "max_tokens is 0": lambda: warm(Layer(experts(16), top_k=2), 0),
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_refusals(reason):
    with pytest.raises(ValueError, match=reason):
        REFUSALS[reason]()
