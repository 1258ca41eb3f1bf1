"""Signals and exceptions while the library calls back into Python, and PyTorch's hold on memory."""

import contextlib
import ctypes
import itertools
import signal

import pytest
import torch

import moejit
from moejit import structs as c
from moejit._callbacks import RaisingFromCallbacks, guard_allocator
from moejit._library import lib
from moejit.enums import Layout, Type
from moejit.torch import Linear

from common import GEMM_BOUNDS, error, needs_gpu, needs_kernels, random


class Host:
    """A context that tunes with the memory of another."""

    def __init__(self, **options):
        self.lender, self.loans = moejit.Context(0), set()
        callbacks = {"alloc": c.AllocFn(self.lend), "release": c.ReleaseFn(self.take_back)}
        self.context = moejit.Context(
            0, mode=moejit.Mode.TUNE, cache_dir="", user=7, **callbacks | options
        )
        weights = {
            "format": {"element": Type.BF16},
            "layout": Layout.ROW_MAJOR,
            "n": 32,
            "k": 128,
        }
        self.plan = self.context.plan(c.GemmDesc.from_dict({"experts": 2, "weights": weights}))

    def lend(self, user, size):
        assert user == 7
        memory = ctypes.c_void_p()
        lib.moejit_malloc(self.lender.pointer, size, memory)
        self.loans.add(memory.value)
        return memory.value

    def take_back(self, user, memory):
        self.loans.remove(memory)
        lib.moejit_free(self.lender.pointer, memory)


class Stop(BaseException):
    pass


# It acts as a SIGINT does, and runs no Python, so the handler is still to run when it returns.
INTERRUPT = ctypes.cast(ctypes.pythonapi.PyErr_SetInterrupt, c.ProgressFn)


@pytest.fixture
def handler():
    def stop(*_):
        raise Stop

    before = signal.signal(signal.SIGINT, stop)
    yield
    signal.signal(signal.SIGINT, before)


@needs_kernels
def test_a_signal_while_compiling_is_raised_and_tuning_resumes(handler, monkeypatch):
    def guard_and_interrupt(options):
        allocator = guard_allocator(options)
        options["progress"] = INTERRUPT
        return allocator

    monkeypatch.setattr("moejit.context.guard_allocator", guard_and_interrupt)
    host = Host()
    with pytest.raises(Stop):
        host.plan.warm(1)
    assert (host.context.info()["buckets_tuned"], host.loans) == (0, set())
    signal.signal(signal.SIGINT, lambda *_: None)
    host.plan.warm(1)
    assert (host.context.info()["buckets_tuned"], host.loans) == (1, set())


def test_a_signal_just_before_a_release_is_raised_and_leaks_nothing(handler):
    released = []
    options = {"alloc": print, "release": lambda user, memory: released.append(memory)}
    allocator = guard_allocator(options)
    # With map(), no Python runs between the two calls.
    interrupt = map(INTERRUPT, [None], [None], [0], [0])
    release = map(options["release"], [ctypes.addressof(allocator)], [4096])
    with pytest.raises(Stop), RaisingFromCallbacks():
        list(itertools.chain(interrupt, release))
    assert released == [4096]


@needs_kernels
@pytest.mark.parametrize(("name", "kind"), [("alloc", c.AllocFn), ("log", c.LogFn)])
def test_a_callbacks_own_exception_is_raised(name, kind):
    def fail(user, *_):
        raise KeyError(user)

    host = Host(**{name: kind(fail)})
    with pytest.raises(KeyError, match="7"):
        host.plan.warm(1)
    assert not host.loans


@needs_kernels
def test_a_warning_reaches_stderr_and_a_path_is_an_option(tmp_path, capfd):
    (tmp_path / "file").touch()
    with moejit.Context(0, cache_dir=tmp_path / "file/cache") as context:
        router = c.Router(scoring=moejit.Scoring.SOFTMAX)
        for experts in (4, 8):
            context.plan(c.RouteDesc(experts=experts, top_k=1, router=router)).compile()
    assert capfd.readouterr().err.count(f"not cached in {tmp_path}/file/cache") == 1


def cache_all_free_memory():
    held = []
    for size in (1 << 30, 32 << 20, 1 << 20):
        with contextlib.suppress(torch.OutOfMemoryError):
            while True:
                held.append(torch.empty(size, dtype=torch.uint8, device="cuda"))


def load_until_the_driver_is_full(desc, tokens, folder, contexts):
    """The driver keeps room for kernels, which copies of this one use up."""
    for count in range(2000):
        context = contexts.enter_context(
            moejit.Context(0, mode=moejit.Mode.DEFAULT, cache_dir=folder)
        )
        try:
            context.plan(desc).warm(tokens)
        except moejit.Error as failure:
            assert failure.status == moejit.Status.NO_MEMORY
            return
        if count % 100 == 0:  # Another process may have freed some.
            cache_all_free_memory()


@needs_gpu
def test_a_new_shape_loads_while_pytorch_caches_all_free_memory(monkeypatch, tmp_path):
    emptied, empty_cache = [], torch.cuda.empty_cache
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: emptied.append(empty_cache()))
    weight, x = random(2, 328, 448), random(2, 200, 448)
    context, contexts = moejit.torch.context(), contextlib.ExitStack()

    def plan_and_fill_memory(desc):
        """Compiling comes first, so that the load follows the filling at once."""
        plan = moejit.Context.plan(context, desc)
        plan.compile(200)
        load_until_the_driver_is_full(desc, 200, tmp_path, contexts)
        return plan

    monkeypatch.setattr(context, "plan", plan_and_fill_memory)
    with contexts:
        contexts.callback(empty_cache)
        got = Linear(weight)(x).cpu()
    assert error(got, x.cpu().double() @ weight.cpu().double().mT) < GEMM_BOUNDS[torch.bfloat16]
    if not emptied:
        pytest.skip("the driver never ran out of memory")
