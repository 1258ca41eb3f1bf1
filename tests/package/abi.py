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
sys.path.insert(0, str(ROOT / "tools"))

from headers import INCLUDE_DIR, INCLUDES, Api, Function, read_api

BUILD = Path(os.environ.get("BUILD", ROOT / "build"))
LISTED = Path(__file__).with_name("abi.txt")
LIBRARIES = ["src/libmoejit.so", "src/checkpoint/libmoejit-checkpoint.so"]


def output(*command: str | Path, given: str = "") -> str:
    return subprocess.check_output(command, input=given, text=True)


def signature(function: Function) -> str:
    """The parameters' names are left out, because they are no part of the ABI."""
    parameters = ", ".join(parameter.full_type for parameter in function.parameters)
    return f"{function.result} ({parameters or 'void'})"


def exports(api: Api) -> Iterator[str]:
    signatures = {name: f" {signature(function)}" for name, function in api.functions.items()}
    for library in LIBRARIES:
        soname = re.findall(r"SONAME.*\[(.*)\]", output("readelf", "-d", BUILD / library))[0]
        for name in re.findall(
            r" [A-Z] (\S+)", output("nm", "-D", "--defined-only", BUILD / library)
        ):
            yield f"{soname} {name}{signatures.pop(name, '')}"
    yield from (f"NOT EXPORTED {name}" for name in signatures)
    for name, callback in api.callbacks.items():
        yield f"callback {name} {signature(callback)}"


def numbered_lines(api: Api) -> Iterator[tuple[str, str]]:
    """The lines of abi.txt that end in a number, each with the C expression that gives it."""
    for name, fields in api.structs.items():
        yield f"struct {name} size", f"sizeof({name})"
        for field in fields:
            line = f"field {name}.{field.name} {field.full_type} at"
            yield line, f"offsetof({name}, {field.name})"
    for constants in (*api.enums.values(), api.macros):
        yield from ((f"constant {name}", name) for name in constants)


def describe() -> list[str]:
    api = read_api()
    prints = [f'printf("{line} %lld\\n", (long long){x});' for line, x in numbered_lines(api)]
    with tempfile.TemporaryDirectory() as folder:
        source = INCLUDES + "#include <stdio.h>\nint main(void) {" + "\n".join(prints) + "}"
        output("cc", f"-I{INCLUDE_DIR}", "-xc", "-", "-o", f"{folder}/abi", given=source)
        return [*exports(api), *output(f"{folder}/abi").splitlines()]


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
