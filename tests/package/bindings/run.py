#!/usr/bin/env python3
"""Checks that every constant and function survives bindgen and cgo, and runs a Go host.

Needs bindgen, rustc and go on the PATH, so CI runs test_bindings.py instead.
BUILD names the build folder (default: build).
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[3]
sys.path.insert(0, str(ROOT / "tools"))
from headers import INCLUDE_DIR, read_api

BUILD = Path(os.environ.get("BUILD", ROOT / "build")).resolve()
HEADER = "moejit/checkpoint_reentrant.h"
FOLDERS = [BUILD / "src", BUILD / "src/checkpoint"]
LINK = [f"-L{folder}" for folder in FOLDERS] + ["-lmoejit-checkpoint", "-lmoejit"]
ENV = os.environ | {"LD_LIBRARY_PATH": ":".join(map(str, FOLDERS)), "CGO_ENABLED": "1", "CC": "cc"}
ENV |= {"CGO_CFLAGS": f"-I{INCLUDE_DIR}", "CGO_LDFLAGS": " ".join(LINK)}

API = read_api()
CONSTANTS = API.macros | {name: own for enum in API.enums.values() for name, own in enum.items()}


def run(*command):
    subprocess.run(command, check=True, env=ENV)


def check_rust():
    """Compiling checks each constant's value, and linking each function's symbol."""
    flags = ["--no-prepend-enum-name", "--no-layout-tests", "--no-rustfmt-bindings"]
    run("bindgen", INCLUDE_DIR / HEADER, "-o", "moejit.rs", *flags, "--", f"-I{INCLUDE_DIR}")
    lines = [f"const _: () = assert!({name} as i64 == {own});" for name, own in CONSTANTS.items()]
    lines += [f"std::hint::black_box({name} as usize);" for name in API.functions]
    body = "\n".join(lines)
    Path("main.rs").write_text(f'#![allow(warnings)]\ninclude!("moejit.rs");\nfn main() {{{body}}}')
    run("rustc", "--edition=2021", "main.rs", *LINK)
    run("./main")


def check_go():
    lines = [f"{{int64(C.{name}), {own}}}," for name, own in CONSTANTS.items()]
    zeros = {"moejit_status": "0", "uint32_t": "0", "uint64_t": "0"}
    calls = [
        f"C.{name}({', '.join(zeros.get(own.full_type, 'nil') for own in function.parameters)})"
        for name, function in API.functions.items()
    ]
    source = ["package main", f"// #include <{HEADER}>", 'import "C"']
    source += ["var constants = [][2]int64{", *lines, "}", "func callEach() {", *calls, "}"]
    source += ["func init() { for _, c := range constants { if c[0] != c[1] { panic(c[1]) } } }"]
    Path("all.go").write_text("\n".join(source) + "\n")
    shutil.copy(Path(__file__).with_name("host.go"), ".")
    run("go", "run", "all.go", "host.go", ROOT / "tools/demo")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        check_rust()
        check_go()
    print(f"{len(CONSTANTS)} constants and {len(API.functions)} functions survive bindgen and cgo")
