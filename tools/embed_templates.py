#!/usr/bin/env python3
"""Writes the kernel templates as a C table. Usage: embed_templates.py OUT.c ROOT FILE..."""

import hashlib
import sys
from pathlib import Path


def c_array(name: str, text: bytes) -> str:
    """Writes an array of bytes, because ISO C limits a string literal to 4095 characters."""
    rows = (",".join(map(str, text[at : at + 32])) for at in range(0, len(text), 32))
    return f"static const unsigned char {name}[] = {{\n" + ",\n".join([*rows, "0"]) + "};\n"


def hash_of(texts: dict[str, bytes]) -> str:
    """Matches mj_templates_open()'s hash of a folder, so that an exact copy shares the cache."""
    joined = b"".join(name.encode() + b"\0" + text + b"\0" for name, text in texts.items())
    return hashlib.sha256(joined).hexdigest()[:32]


def main(out: Path, root: Path, files: list[Path]) -> None:
    names = sorted(file.resolve().relative_to(root.resolve()).as_posix() for file in files)
    texts = {name: (root / name).read_bytes() for name in names}
    arrays = [c_array(f"text{i}", text) for i, text in enumerate(texts.values())]
    rows = [f'    {{"{name}", (const char *)text{i}}},\n' for i, name in enumerate(names)]
    table = ["const mj_template mj_embedded_templates[] = {\n", *rows, "    {0, 0},\n};\n"]
    named = f'const char mj_embedded_hash[] = "{hash_of(texts)}";\n'
    out.write_text("".join(['#include "jit/templates.h"\n', *arrays, *table, named]))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), [Path(file) for file in sys.argv[3:]])
