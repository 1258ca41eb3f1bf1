#!/usr/bin/env python3
"""Checks the ABI against abi.txt: sonames, exports, struct layouts and constants.

Usage: tests/package/abi.py [--update]     BUILD names the build folder (default: build).
"""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("BUILD", ROOT / "build"))
LISTED = Path(__file__).with_name("abi.txt")
HEADERS = sorted((ROOT / "include/moejit").glob("*.h"))
INCLUDES = "".join(f"#include <moejit/{header.name}>\n" for header in HEADERS)
LIBRARIES = ["src/libmoejit.so", "src/checkpoint/libmoejit-checkpoint.so"]
CC = ["cc", f"-I{ROOT}/include", "-xc", "-"]


def output(*command: str | Path, given: str = "") -> str:
    return subprocess.check_output(command, input=given, text=True)


def unnamed(parameters: str) -> str:
    """A parameter's name is no part of the ABI."""
    return re.sub(r"(?<=\w) \w+(?=[,[]|$)|(?<=\*)\w+(?=[,[]|$)", "", parameters)


def exports(text: str) -> Iterator[str]:
    declared = re.findall(r'"default"\)\)\) ([^(]*?) ?(moejit_\w+)\((.*?)\);', text)
    signatures = {name: f" {result} ({unnamed(rest)})" for result, name, rest in declared}
    for library in LIBRARIES:
        soname = re.findall(r"SONAME.*\[(.*)\]", output("readelf", "-d", BUILD / library))[0]
        for name in re.findall(
            r" [A-Z] (\S+)", output("nm", "-D", "--defined-only", BUILD / library)
        ):
            yield f"{soname} {name}{signatures.pop(name, '')}"
    yield from (f"NOT EXPORTED {name}" for name in signatures)
    for result, name, rest in re.findall(r"typedef ([^;(]*?) ?\(\*(moejit_\w+)\)\((.*?)\);", text):
        yield f"callback {name} {result} ({unnamed(rest)})"


def questions(text: str) -> Iterator[tuple[str, str]]:
    """Lines that lack a number, each with the C expression for it."""
    for name, body in re.findall(r"struct (moejit_\w+) \{(.*?)\}", text):
        yield f"struct {name} size", f"sizeof({name})"
        for declaration in body.split(";")[:-1]:
            match = re.fullmatch(r" ?((?:const )?\w+) (.*)", declaration)
            assert match, declaration
            for stars, field, length in re.findall(r"(\*(?:const |\*)*)?(\w+)(\[.*?\])?", match[2]):
                kind = f"{match[1]} {stars}".strip() + length
                yield f"field {name}.{field} {kind} at", f"offsetof({name}, {field})"
    constants = re.findall(r"[{,] (MOEJIT_\w+)(?= =|,| \})", text)
    constants += re.findall(
        r"#define (MOEJIT_\w+) (?!__attr)\S", "".join(h.read_text() for h in HEADERS)
    )
    for name in constants:
        if name != "MOEJIT_API":
            yield f"constant {name}", name


def describe() -> list[str]:
    text = " ".join(output(*CC, "-E", "-P", given=INCLUDES).split()).replace("( ", "(")
    prints = [f'printf("{line} %lld\\n", (long long){value});' for line, value in questions(text)]
    with tempfile.TemporaryDirectory() as folder:
        source = INCLUDES + "#include <stdio.h>\nint main(void) {" + "\n".join(prints) + "}"
        output(*CC, "-o", f"{folder}/abi", given=source)
        return [*exports(text), *output(f"{folder}/abi").splitlines()]


def main() -> int:
    found = describe()
    if sys.argv[1:] == ["--update"]:
        LISTED.write_text("".join(f"{line}\n" for line in found))
    listed = LISTED.read_text().splitlines()
    changes = [f"- {line}" for line in listed if line not in found]
    changes += [f"+ {line}" for line in found if line not in listed]
    print(*changes, f"{len(changes)} changes in {len(found)} lines of the ABI", sep="\n")
    if changes:
        print("If they are meant, run tests/package/abi.py --update. docs/install.md says which")
        print("changes need a new soname.")
    return bool(changes)


if __name__ == "__main__":
    sys.exit(main())
