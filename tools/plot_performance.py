#!/usr/bin/env python3
"""Draws docs/performance.svg from docs/performance.csv, and prints the tables of the page.

That file is an H100's, and performance-h200.csv an H200's. Both come from
`tools/compare_peers.py --op layer --csv`. Needs: pip install matplotlib
"""

import csv
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import matplotlib.pyplot as plt

DOCS = Path(__file__).parent.parent / "docs"
RIVALS = {"humming": "Humming", "flashinfer": "FlashInfer"}


class Cell(NamedTuple):
    model: str
    tokens: int
    speed_up: float


def read_cells(name: str) -> dict[tuple[str, str], list[Cell]]:
    """The cells that have a rival, by format and rival."""
    with open(DOCS / name) as file:
        times = {
            (row["library"], row["format"], row["model"], int(row["tokens"])): float(row["us"])
            for row in csv.DictReader(file)
        }
    tables = defaultdict(list)
    for (library, format, model, tokens), us in times.items():
        if library in RIVALS:
            ours = times["moejit", format, model, tokens]
            tables[format, RIVALS[library]].append(Cell(model, tokens, us / ours))
    return tables


def print_row(format: str, rival: str, cells: list[Cell]) -> None:
    counts = sorted({cell.tokens for cell in cells})
    means = [geometric_mean(c.speed_up for c in cells if c.tokens == own) for own in counts]
    columns = [
        f"`{format}`",
        rival,
        *(f"{mean:.2f}" for mean in means),
        f"**{geometric_mean(cell.speed_up for cell in cells):.2f}**",
        f"{sum(cell.speed_up < 1 for cell in cells)} of {len(cells)}",
        f"{min(cell.speed_up for cell in cells):.2f}",
    ]
    print("|", " | ".join(columns), "|")


def draw(tables: dict[tuple[str, str], list[Cell]]) -> None:
    plt.rcParams.update({"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "moejit"})
    figure, grid = plt.subplots(2, 4, figsize=(11, 5.5), sharey=True, layout="constrained")
    models = list(dict.fromkeys(cell.model for cells in tables.values() for cell in cells))
    lines = {}
    for axes, ((format, rival), cells) in zip(grid.flat, tables.items(), strict=False):
        axes.axhline(1, color="0.6", linestyle=":")
        for color, model in enumerate(models):
            own = [cell for cell in cells if cell.model == model]
            points = [str(cell.tokens) for cell in own], [cell.speed_up for cell in own]
            (lines[model],) = axes.plot(*points, "o-", color=f"C{color}", markersize=4)
        axes.set(title=f"{format}, over {rival}", yscale="log")
        axes.set_yticks([0.8, 1, 1.25, 1.5, 2, 3], ["0.8", "1", "1.25", "1.5", "2", "3"])
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
    for axes in grid.flat[len(tables) :]:
        axes.set_axis_off()
    grid.flat[-1].legend(lines.values(), lines.keys(), loc="center", frameon=False)
    figure.supxlabel("Tokens")
    figure.supylabel("Speed-up of moejit's whole layer")
    figure.savefig(DOCS / "performance.svg", metadata={"Date": None})


def print_tables(name: str) -> None:
    tables = read_cells(name)
    print(name)
    for (format, rival), cells in tables.items():
        print_row(format, rival, cells)
    for (format, _), cells in tables.items():
        for cell in (own for own in cells if own.speed_up < 1):
            print(f"lost: {format}, {cell.model} at {cell.tokens}: {cell.speed_up:.3f}")


def main() -> None:
    print_tables("performance.csv")
    print_tables("performance-h200.csv")
    draw(read_cells("performance.csv"))


if __name__ == "__main__":
    main()
