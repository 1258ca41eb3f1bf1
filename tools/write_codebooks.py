#!/usr/bin/env python3
"""Writes kernel_templates/formats/ggml_tables.h from the gguf package. Needs: pip install gguf"""

import textwrap
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from gguf import quants

HEADER = Path(__file__).parent.parent / "kernel_templates/formats/ggml_tables.h"

# Each element's GGUF type, and what moejit multiplies that type's levels by. GGUF's scales are
# (2s + 1) times this number, and moejit's are just 2s + 1.
CODEBOOKS: dict[str, tuple[Any, float]] = {
    "iq1": (quants.IQ1_S, 1.0),
    "iq2xxs": (quants.IQ2_XXS, 1 / 8),
    "iq2xs": (quants.IQ2_XS, 1 / 8),
    "iq2s": (quants.IQ2_S, 1 / 8),
    "iq3xxs": (quants.IQ3_XXS, 1 / 4),
    "iq3s": (quants.IQ3_S, 1.0),
}

PREAMBLE = """\
/* The tables of GGUF's i-quants. tools/write_codebooks.py wrote this file from gguf {version}.
 *
 * MJ_LEVELS_name lists the values that an element's weights take. MJ_VECTORS_name is its codebook,
 * as words of eight nibbles: each nibble is one weight's place in the list of levels, and a word
 * holds one vector of 8 weights or two of 4. They are macros so that a kernel which does not use a
 * table does not parse it.
 *
 * The tables are ggml's (https://github.com/ggml-org/llama.cpp), and come under this licence:
 *
{licence}
 */
#pragma once

// clang-format off
"""


def define(name: str, values: list[str]) -> str:
    lines = textwrap.wrap(", ".join(values), 96, initial_indent="    ", subsequent_indent="    ")
    return " \\\n".join([f"#define {name}", *lines]) + "\n\n"


def define_levels(element: str, levels: list[float]) -> str:
    return define(f"MJ_LEVELS_{element}", [f"{level:g}" for level in levels])


def define_codebook(element: str) -> str:
    kind, factor = CODEBOOKS[element]
    kind.init_grid()
    places = [kind.grid_map.index(value) for value in kind.grid.flatten().tolist()]
    levels = [level * factor for level in kind.grid_map]
    if element == "iq1":  # A vector's flag chooses the last four levels instead of the first four.
        levels = [level + shift for shift in (kind.delta, -kind.delta) for level in [*levels, 0]]
    words = [
        sum(place << 4 * i for i, place in enumerate(places[first : first + 8]))
        for first in range(0, len(places), 8)
    ]
    vectors = define(f"MJ_VECTORS_{element}", [f"{word:#010x}" for word in words])
    return define_levels(element, levels) + vectors


def main() -> None:
    package = distribution("gguf")
    licence = next(file for file in package.files or [] if file.name == "LICENSE").read_text()
    quoted = "\n".join(f" *     {line}".rstrip() for line in licence.strip().splitlines())
    HEADER.write_text(
        PREAMBLE.format(version=package.version, licence=quoted)
        + define_levels("iq4", list(quants.IQ4_NL.kvalues))
        + "".join(map(define_codebook, CODEBOOKS))
        + "// clang-format on\n"
    )


if __name__ == "__main__":
    main()
