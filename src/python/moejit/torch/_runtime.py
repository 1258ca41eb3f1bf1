"""Running a descriptor on a PyTorch device: its context, plans, stream and memory."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from .. import structs as c
from .._callbacks import RaisingFromCallbacks
from .._progress import StallNotice
from ..context import Args, Context, Desc, Plan, run_reference
from ._tensors import expect_shape

Progress = Callable[[str, int, int], None]


class _Reporter(threading.local):
    show: Progress | None = None
    """Takes the progress of this thread's calls, in place of the notice."""


_reporter, _notice = _Reporter(), StallNotice()


def report_progress(_: int, task: bytes, done: int, total: int) -> None:
    (_reporter.show or _notice.show)(task.decode(), done, total)


@contextlib.contextmanager
def reporting_to(show: Progress) -> Iterator[None]:
    outer, _reporter.show = _reporter.show, show
    try:
        yield
    finally:
        _reporter.show = outer


class Gpu:
    """A CUDA device. It lives as long as the process, since CUDA graphs hold its kernels."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.plans: dict[bytes, Plan] = {}
        self.context = Context(
            device.index,
            alloc=c.AllocFn(self._lend),
            release=c.ReleaseFn(self._take_back),
            reclaim=c.ReclaimFn(self._reclaim),
            progress=c.ProgressFn(report_progress),
        )

    @contextlib.contextmanager
    def stream(self) -> Iterator[int]:
        """Makes this the thread's device, and yields its current stream."""
        with torch.cuda.device(self.device.index):
            yield torch.cuda.current_stream(self.device.index).cuda_stream

    def current_stream(self) -> int | None:
        """A much cheaper stream(), which gives None unless this is the thread's device already."""
        index = self.device.index
        if torch._C._cuda_getDevice() != index:
            return None
        return torch._C._cuda_getCurrentRawStream(index)

    def plan(self, desc: Desc) -> Plan:
        key = bytes(desc)
        return self.plans.get(key) or self.plans.setdefault(key, self.context.plan(desc))

    # The tuner allocates from PyTorch's caching allocator, which may hold all the free memory.
    def _lend(self, _: int, size: int) -> int | None:
        with contextlib.suppress(torch.OutOfMemoryError):
            return int(torch.cuda.caching_allocator_alloc(size, self.device.index))
        return None

    def _take_back(self, _: int, memory: int) -> None:
        torch.cuda.caching_allocator_delete(memory)  # type: ignore[no-untyped-call]

    # The driver allocates a kernel's memory itself, so PyTorch has to return its cache to it.
    def _reclaim(self, _: int) -> None:
        if not torch.cuda.is_current_stream_capturing():  # Freeing would spoil the capture.
            torch.cuda.empty_cache()


_gpus: dict[torch.device, Gpu] = {}


def gpu_of(device: torch.device) -> Gpu | None:
    """Returns the device's state, which is made on first use, or None for the CPU."""
    if device in _gpus or device.type == "cpu":
        return _gpus.get(device)
    if device.type != "cuda":
        raise ValueError(f"moejit runs on CUDA devices and the CPU, not on {device}")
    return _gpus.setdefault(device, Gpu(device))


def context(device: torch.device | str | int = "cuda") -> Context:
    """The context that runs a GPU's ops. Its info() counts what was compiled and tuned."""
    gpu = gpu_of(torch.empty(0, device=device).device)
    if gpu is None:
        raise ValueError("the CPU has no context: it runs the C reference")
    return gpu.context


@contextlib.contextmanager
def enter(device: torch.device) -> Iterator[tuple[int | None, int | None]]:
    """Yields the context and the stream to pack with, both of which are None on the CPU."""
    gpu = gpu_of(device)
    with gpu.stream() if gpu else contextlib.nullcontext() as stream, RaisingFromCallbacks():
        yield gpu.context.pointer if gpu else None, stream


class Op:
    """A descriptor on a device, with those of its arguments that are the same in every call."""

    def __init__(self, desc: Desc, args: Args, device: torch.device) -> None:
        self.desc: Any = desc
        self.device, self.gpu = device, gpu_of(device)
        self.plan = self.gpu.plan(desc) if self.gpu else None
        self.copies: list[Tensor] = []  # The arguments may point into these.
        self.input_size, self.output_size = _row_sizes(desc)
        self.new_args: Callable[[], Any] = functools.partial(type(args).from_buffer_copy, args)
        self._workspace = 0, 0  # These are the last call's tokens, and the bytes that it needed.

    def args_for(self, input: Tensor) -> tuple[Any, Tensor]:
        """Arguments for the rows [..., input_size], and the tensor that they point to."""
        shape, size = input.shape, self.input_size
        if not shape or shape[-1] != size:
            expect_shape(input, "the input", *shape[:-1], size)
        # Alignment is part of a descriptor, so copying an odd input saves compiling a second plan.
        if (address := input.data_ptr()) % 16 or not input.is_contiguous():
            input = input.clone(memory_format=torch.contiguous_format)
            address = input.data_ptr()
        args = self.new_args()
        args.input, args.tokens = address, shape.numel() // (size or 1)
        return args, input

    def run(self, args: Any) -> None:
        gpu, plan = self.gpu, self.plan
        if gpu is None or plan is None:
            return run_reference(self.desc, args)
        if (stream := gpu.current_stream()) is None:
            with gpu.stream():
                return self.run(args)
        tokens, size = self._workspace
        if tokens != args.tokens:
            tokens, size = self._workspace = args.tokens, plan.workspace_bytes(args.tokens)
        if size:
            # PyTorch reuses a freed block in stream order, so this need not outlive the call.
            workspace = torch.UntypedStorage(size, device=self.device)  # type: ignore[no-untyped-call]
            args.workspace, args.workspace_bytes = workspace.data_ptr(), size
        args.stream = stream
        plan.run(args)


def _row_sizes(desc: Desc) -> tuple[int, int]:
    if isinstance(desc, c.LayerDesc):
        return (desc.latent.in_.weights.k or desc.routed.down.weights.n,) * 2
    if isinstance(desc, c.GemmDesc):
        return desc.weights.k, desc.weights.n
    return desc.experts, desc.top_k


def run(desc: Desc, args: Args, device: torch.device) -> None:
    Op(desc, args, device).run(args)
