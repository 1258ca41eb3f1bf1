"""The timing method of docs/performance.md, which is the same for every library."""

import collections
import copy
import functools
import itertools
import math
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .problems import Problem

COLD_BYTES = 512 << 20
FEWEST_LAUNCHES, MOST_LAUNCHES = 4, 256
WARM_REPLAYS, TIMED_REPLAYS = 2, 5
LONG_REPLAY_MICROSECONDS = 2000

Launch = Callable[[], Any]


def copies_of(weights: Any, problem: Problem) -> list[Any]:
    count = math.ceil(COLD_BYTES / (problem.model.experts * problem.expert_bytes))
    return [weights, *(copy.deepcopy(weights) for _ in range(count - 1))]


def cold_inputs(problem: Problem, copies: list[Any], tokens: int) -> list[tuple[Any, Any]]:
    """Each launch's weights and batch. They rotate, so that no launch finds its weights in L2."""
    touched_bytes = len(problem.ids[:tokens].unique()) * problem.expert_bytes
    count = min(max(math.ceil(COLD_BYTES / touched_bytes), FEWEST_LAUNCHES), MOST_LAUNCHES)
    batches = (problem.batch(tokens, turn * problem.model.top_k) for turn in itertools.count())
    inputs = ((weights, batch) for batch in batches for weights in copies)
    return list(itertools.islice(inputs, count))


class Graph:
    """Launches in one CUDA graph. They must have run once, so that nothing is left to compile."""

    def __init__(self, run: Callable[[Any, Any], Any], inputs: list[tuple[Any, Any]]) -> None:
        self.launches = [functools.partial(run, *own) for own in inputs]  # keeps the inputs alive
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.output: Tensor = self.launches[0]()
            for launch in self.launches[1:]:
                launch()

    def first_output(self) -> Tensor:
        self.output.fill_(math.nan)
        self.graph.replay()
        return self.output

    def rough_microseconds(self) -> float:
        """Good enough to rank a library's variants. A long replay is timed only once."""
        once = self.microseconds(warm=1, timed=1)
        return once if once * len(self.launches) > LONG_REPLAY_MICROSECONDS else self.microseconds()

    def microseconds(self, warm: int = WARM_REPLAYS, timed: int = TIMED_REPLAYS) -> float:
        """For each launch. The card then rests, so that the next graph doesn't start throttled."""
        marks = [torch.cuda.Event(enable_timing=True) for _ in range(warm + timed)]
        for mark in marks:
            self.graph.replay()
            mark.record()
        torch.cuda.synchronize()
        spans = [a.elapsed_time(b) for a, b in itertools.pairwise(marks[warm - 1 :])]
        time.sleep(sum(spans) / 1e3)
        return float(statistics.median(spans)) * 1e3 / len(self.launches)

    def kernel_microseconds(self) -> dict[str, float]:
        """For each launch, in order. Kernels that overlap count their common time twice."""
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            self.graph.replay()
            torch.cuda.synchronize()
        events = [e for e in profile.events() if e.device_type == torch.profiler.DeviceType.CUDA]
        events.sort(key=lambda event: event.time_range.start)
        kernels = len(events) // len(self.launches)
        times: dict[str, float] = collections.defaultdict(float)
        for i, event in enumerate(events):
            name = event.name.removeprefix("void ").split("<")[0].split("(")[0]
            times[f"{i % kernels + 1} {name}"] += event.device_time / len(self.launches)
        return times
