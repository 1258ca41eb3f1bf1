"""Running a descriptor on a PyTorch device: its context, plans, stream and memory."""

import contextlib
from collections.abc import Iterator

import torch

from .. import structs as c
from .._callbacks import RaisingFromCallbacks
from ..context import Args, Context, Desc, Plan, run_reference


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
        )

    @contextlib.contextmanager
    def stream(self) -> Iterator[int]:
        """Makes this the thread's device, and yields its current stream."""
        with torch.cuda.device(self.device.index):
            yield torch.cuda.current_stream(self.device.index).cuda_stream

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


def run(desc: Desc, args: Args, device: torch.device) -> None:
    gpu = gpu_of(device)
    if gpu is None:
        return run_reference(desc, args)
    with gpu.stream() as args.stream:
        plan = gpu.plan(desc)
        if not isinstance(args, c.RouteArgs) and (size := plan.workspace_bytes(args.tokens)):
            # PyTorch reuses a freed block in stream order, so this need not outlive the call.
            workspace = torch.empty(size, dtype=torch.uint8, device=device)
            args.workspace, args.workspace_bytes = workspace.data_ptr(), size
        plan.run(args)
