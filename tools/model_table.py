#!/usr/bin/env python3
"""Rewrites the table in docs/models.md, by running a small random model of each MoE type.

Each cell is compared with Transformers' own block in f32, on the C reference. A gap's reason is
moejit's own refusal. A wrong result or any other error stops the script. It takes a few minutes.
Needs: pip install ".[transformers]" scipy
"""

import argparse
import re
import sys
import tempfile
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import transformers

import moejit

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests" / "python"))

import models

PAGE = ROOT / "docs" / "models.md"
BEGIN, END = "<!-- tools/model_table.py writes from here -->", "<!-- to here -->"
WAYS: dict[str, Callable[[Any], Any]] = {
    "`experts_implementation`": lambda subject: subject.check_implementation(),
    "`from_pretrained()`, bf16": lambda subject: subject.check_from_pretrained("bf16"),
    "int4": lambda subject: subject.check_from_pretrained("int4"),
    "FP8": lambda subject: subject.check_from_pretrained("fp8"),
    "Logits": lambda subject: subject.check_whole_model(),
    "`load_experts()`": lambda subject: subject.check_load_experts(),
    "`load_block()`": lambda subject: subject.check_load_block(),
    "`moejit run`": lambda subject: subject.check_run(),
}

Cell = tuple[str, str]  # a verdict, and its reason


def is_refusal(error: Exception) -> bool:
    """Whether moejit raised the error on purpose."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    is_own = Path(moejit.__file__).parent in Path(frame.filename).parents
    return isinstance(error, moejit.Error) or (is_own and (frame.line or "").startswith("raise "))


def generalize(message: str, kind: str, folder: str) -> str:
    """Drops what is particular to one model, so that types with the same gap share its reason."""
    message = re.sub(rf"{re.escape(folder)}/\w+/?", "", message.splitlines()[0])
    message = re.sub(r"^none, so routes are drawn at random \((.*)\)$", r"\1", message)
    message = message.removesuffix("; use load_experts()")
    message = re.sub(r"^(layer \d+(, expert \d+)?)?: ", "", message)
    message = re.sub(r"[\w.]*\b(layers|blocks)\.\d+\.[\w.]*\w", "NAME", message)
    message = re.sub(r" \[\d+(, \d+)*\]", "", message)
    message = re.sub(r"\b[A-Z]\w+Experts\b", "CLASS", message)
    message = re.sub(r"\blayer \d+", "layer N", message)
    return re.sub(rf"\b{kind}(_text)?\b", "TYPE", message)


def attempt(way: Callable[[Any], Any], subject: Any) -> Cell:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            way(subject)
        except models.NoReference as error:
            return "untested", str(error)
        except Exception as error:
            if not is_refusal(error):
                raise
            return "no", str(error)
    messages = (str(warning.message) for warning in caught)
    return "yes", next((own for own in messages if own.startswith("moejit")), "")


def try_type(kind: str) -> tuple[Cell, ...]:
    print(kind, file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder:
        subject = models.Subject(kind, Path(folder), unit=128)
        cells = [attempt(way, subject) for way in WAYS.values()]
    return tuple((word, why and generalize(why, kind, folder)) for word, why in cells)


def write_table(results: dict[str, tuple[Cell, ...]]) -> str:
    groups: dict[tuple[Cell, ...], list[str]] = {}
    for kind, cells in results.items():
        groups.setdefault(cells, []).append(kind)
    lines = [f"| Model types | {' | '.join(WAYS)} |", "|---" * (1 + len(WAYS)) + "|"]
    notes: dict[str, int] = {}
    for cells in sorted(groups, key=lambda cells: sum(word != "yes" for word, _ in cells)):
        texts = [
            f"{word} ({notes.setdefault(why, len(notes) + 1)})" if why else word
            for word, why in cells
        ]
        lines.append(f"| {', '.join(groups[cells])} | {' | '.join(texts)} |")
    lines += ["", *(f"{number}. {why}" for why, number in notes.items()), ""]
    version = transformers.__version__
    return "\n".join([*lines, f"These are {len(results)} types of Transformers {version}."])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("types", nargs="*", help="print the rows of these, and leave the page")
    kinds = parser.parse_args().types
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    table = write_table({kind: try_type(kind) for kind in kinds or models.model_types()})
    if kinds:
        print(table)
        return
    before, rest = PAGE.read_text().split(BEGIN)
    PAGE.write_text(f"{before}{BEGIN}\n\n{table}\n\n{END}{rest.split(END)[1]}")


if __name__ == "__main__":
    main()
