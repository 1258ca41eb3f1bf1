#!/usr/bin/env python3
"""Draws docs/performance.svg from the two tables beside it, and prints the page's figures.

Needs: pip install matplotlib
"""

import csv
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import matplotlib.pyplot as plt
from matplotlib.ticker import PercentFormatter

DOCS = Path(__file__).parent.parent / "docs"


class Cell(NamedTuple):
    name: str
    tokens: int
    ours: float
    peer: float
    floor: float


def read_cells() -> dict[str, list[Cell]]:
    """By format. A layer's peer and floor are the sums of those of its two GEMMs."""
    with open(DOCS / "peers.csv") as file:
        peers = {tuple(row[:4]): row[4:] for row in csv.reader(file)}
    tables: dict[str, list[Cell]] = {}
    with open(DOCS / "performance.csv") as file:
        for format, model, op, tokens, us, *_ in list(csv.reader(file))[1:]:
            if "/" in format:  # other activations than the peers had
                continue
            ops = ("up", "down") if op == "layer" else (op,)
            rows = [[float(t) for t in peers[format, model, own, tokens] if t] for own in ops]
            peer, floor = sum(min(row[1:]) for row in rows), sum(row[0] for row in rows)
            cell = Cell(f"{model} {op}", int(tokens), float(us), peer, floor)
            tables.setdefault(f"{format} layer" if op == "layer" else format, []).append(cell)
    return tables


def by_tokens(cells: list[Cell]) -> dict[int, list[Cell]]:
    return {
        tokens: [c for c in cells if c.tokens == tokens]
        for tokens in sorted({c.tokens for c in cells})
    }


def print_figures(name: str, cells: list[Cell]) -> None:
    means = [geometric_mean(c.peer / c.ours for c in own) for own in by_tokens(cells).values()]
    worst = min(cells, key=lambda c: c.peer / c.ours)
    columns = [
        f"`{name}`",
        *(f"{mean:.2f}" for mean in means),
        f"**{geometric_mean(means):.2f}**",
        f"{geometric_mean(c.floor / c.ours for c in cells):.0%}",
        f"{sum(c.ours > c.peer for c in cells)} of {len(cells)}",
        f"{worst.peer / worst.ours:.2f}: {worst.name}, {worst.tokens}",
    ]
    print("|", " | ".join(columns), "|")


def main() -> None:
    tables = read_cells()
    plt.rcParams.update({"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "moejit"})
    figure, grid = plt.subplots(3, 5, figsize=(11, 6), sharey=True, layout="constrained")
    for axes in grid.flat[len(tables) :]:
        axes.set_axis_off()
    for axes, (name, cells) in zip(grid.flat, tables.items(), strict=False):
        print_figures(name, cells)
        columns = by_tokens(cells)
        axes.axhline(1, color="0.6", linestyle=":", label="the floor")
        for label, field, color in (("fastest peer", "peer", "0.45"), ("moejit", "ours", "C0")):
            shares = [
                geometric_mean(c.floor / getattr(c, field) for c in own) for own in columns.values()
            ]
            axes.plot(list(map(str, columns)), shares, "o-", color=color, label=label, markersize=4)
        axes.set(title=name, ylim=(0.2, 1.05))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("Tokens")
    figure.supylabel("Share of the floor's speed, on an H100")
    grid.flat[-1].legend(*grid.flat[0].get_legend_handles_labels(), loc="center", frameon=False)
    figure.savefig(DOCS / "performance.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
