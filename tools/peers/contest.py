"""Times a problem's cells: each library's variants, then the best of each library in turns."""

import statistics
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from .problems import ROW_BOUND, Loaded, Problem, check
from .timing import Graph, cold_inputs, copies_of

# Returns None if the library is not installed, or lacks the problem's format or shape.
Loader = Callable[[Any], Loaded | None]


@dataclass
class Result:
    library: str
    variant: str
    us: float
    error: float


@dataclass
class Cell:
    tried: list[Result]
    best: dict[str, Result]  # by library
    graphs: dict[str, Graph]  # of the best


class Contest:
    """A failure is reported and counted, since the other times are still worth having."""

    def __init__(self, name: str, problem: Problem, loaders: dict[str, Loader]) -> None:
        self.name, self.problem, self.failures = name, problem, 0
        self.libraries: dict[str, tuple[Loaded, list[Any]]] = {}
        for library, load in loaders.items():
            try:
                if loaded := load(problem):
                    self.libraries[library] = loaded, copies_of(loaded.weights, problem)
            except Exception as error:
                self._fail(library, error)

    def _fail(self, who: str, why: Exception | str) -> None:
        self.failures += 1
        print(f"{who} failed at {self.name}: {why!r}", file=sys.stderr, flush=True)
        if isinstance(why, Exception) and type(why) is not ArithmeticError:  # That is from check().
            traceback.print_exception(why)

    def _try_variants(self, library: str, tokens: int, expected: Tensor, cell: Cell) -> None:
        loaded, copies = self.libraries[library]
        inputs = cold_inputs(self.problem, copies, tokens)
        # moejit must keep its own promise. A rival need only compute the right thing.
        bound = self.problem.bound if library == "moejit" else ROW_BOUND
        for variant, run in loaded.variants(tokens).items():
            try:
                if any(run(*own) is None for own in inputs):
                    continue
                graph = Graph(run, inputs)
                error = check(graph.first_output(), expected, bound)
                result = Result(library, variant, graph.rough_microseconds(), error)
            except Exception as failure:
                self._fail(f"{library} ({variant}, {tokens} tokens)", failure)
                continue
            cell.tried.append(result)
            if library not in cell.best or result.us < cell.best[library].us:
                cell.best[library], cell.graphs[library] = result, graph
        count = sum(result.library == library for result in cell.tried)
        if count < loaded.fewest_variants:
            self._fail(f"{library} ({tokens} tokens)", f"only {count} of its variants ran")

    def time(self, tokens: int, rounds: int) -> Cell:
        cell, expected = Cell([], {}, {}), self.problem.expected(tokens)
        for library in self.libraries:
            try:
                self._try_variants(library, tokens, expected, cell)
            except Exception as error:
                self._fail(f"{library} ({tokens} tokens)", error)
        # The winners are timed afresh, and in turns, so that neither the luck of many tries nor
        # the card's temperature favours one of them.
        turns = [[graph.microseconds() for graph in cell.graphs.values()] for _ in range(rounds)]
        for library, times in zip(cell.graphs, zip(*turns, strict=True), strict=True):
            best = cell.best[library]
            cell.best[library] = Result(library, best.variant, statistics.median(times), best.error)
        return cell
