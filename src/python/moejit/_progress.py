"""Telling the user about work that takes long."""

import logging
import os
import sys
import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from typing_extensions import Self

_BAR_WIDTH = 24
_NOTICE_SECONDS = 1.0


class Bar:
    """A progress bar on stderr, which shows only on a terminal and is erased at the end."""

    def __init__(self) -> None:
        self._line = ""

    def show(self, task: str, done: int, total: int) -> None:
        if sys.stderr is None or not sys.stderr.isatty():
            return
        filled = "#" * (_BAR_WIDTH * done // max(total, 1))
        line = f"moejit: {task} [{filled:{_BAR_WIDTH}}] {done}/{total}"
        print(f"\r{line:{len(self._line)}}", end="", file=sys.stderr, flush=True)
        self._line = line

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *_: object) -> None:
        if self._line:
            print(f"\r{'':{len(self._line)}}\r", end="", file=sys.stderr, flush=True)


class StallNotice:
    """Says once why calls are slow, when compiling and tuning have held them up for a second."""

    def __init__(self) -> None:
        self._seconds, self._last, self._is_said = 0.0, 0.0, False

    def show(self, task: str, done: int, total: int) -> None:
        """Takes a context's progress, in which each task starts with a `done` of 0."""
        now = time.monotonic()
        self._seconds += now - self._last if done else 0
        self._last = now
        if self._is_said or self._seconds < _NOTICE_SECONDS:
            return
        self._is_said = True
        if os.environ.get("MOEJIT_LOG", "").lower() not in ("off", "0", "none", "error"):
            logging.getLogger("moejit").warning(
                "moejit: compiling and tuning kernels, which takes seconds for each new size. "
                "moejit.torch.warm() does all sizes ahead of time."
            )
