"""Reads the declarations in moejit's public headers.

tools/write_mirrors.py makes the Python package's structs, enums and signatures from them, and
tests/package/abi.py compares them with the recorded ABI. The C preprocessor runs first, so only
plain declarations are left to parse. One that this module does not understand is an error.
"""

import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

INCLUDE_DIR = Path(__file__).resolve().parents[1] / "include"
HEADERS = sorted((INCLUDE_DIR / "moejit").glob("*.h"))
INCLUDES = "".join(f"#include <moejit/{header.name}>\n" for header in HEADERS)


@dataclass
class Variable:
    """A struct's field or a function's parameter."""

    name: str
    type: str
    """As C writes it, without any array length: "const float *"."""
    length: int | None
    """The array's length, if it is one."""

    @property
    def full_type(self) -> str:
        return self.type if self.length is None else f"{self.type}[{self.length}]"


@dataclass
class Function:
    result: str
    parameters: list[Variable]


@dataclass
class Api:
    """Every declaration, under its C name and in the headers' order."""

    structs: dict[str, list[Variable]] = field(default_factory=dict)
    enums: dict[str, dict[str, int]] = field(default_factory=dict)
    """An enum that has no name is under "", together with any others."""
    macros: dict[str, int] = field(default_factory=dict)
    """Those that stand for an integer."""
    callbacks: dict[str, Function] = field(default_factory=dict)
    functions: dict[str, Function] = field(default_factory=dict)


def _integer(expression: str) -> int:
    """Evaluates an integer expression of the kind that C and Python write alike."""
    plain = re.sub(r"(?<=\d)[UL]+\b", "", expression, flags=re.IGNORECASE)
    if not re.fullmatch(r"[-+*<|()\d ]+", plain):
        raise ValueError(f"the public headers have a constant that is no integer: {expression}")
    return int(eval(plain))


def _variables(declaration: str) -> list[Variable]:
    """Splits a declaration such as `const void *offsets, *counts`."""
    base, _, declarators = re.sub(r"^((?:const )?\w+) ?", r"\1@", declaration).partition("@")
    variables = []
    for declarator in declarators.split(","):
        match = re.fullmatch(r"((?:\*|const )*)(\w+)(?:\[([^]]+)\])?", declarator.strip())
        if not match:
            raise ValueError(f"can't parse `{declaration}` in the public headers")
        stars, name, length = match.groups()
        kind = f"{base} {stars}".strip()
        variables.append(Variable(name, kind, _integer(length) if length else None))
    return variables


def _function(result: str, parameters: str) -> Function:
    declared = [] if parameters == "void" else parameters.split(",")
    return Function(result.strip(), [_variables(text.strip())[0] for text in declared])


def _enumerators(body: str) -> dict[str, int]:
    values, value = {}, -1
    for name, given in re.findall(r"(\w+)(?: ?=([^,]+))?", body):
        value = _integer(given) if given else value + 1
        values[name] = value
    return values


def _preprocess(compiler: Sequence[str]) -> str:
    """The headers as one line, followed by `"NAME" = value;` for each macro that has a value."""
    defined = "".join(header.read_text() for header in HEADERS)
    macros = re.findall(r"^#define (?!MOEJIT_API )(MOEJIT_\w+) +\S", defined, re.MULTILINE)
    source = INCLUDES + "".join(f'"{name}" = {name};\n' for name in macros)
    command = [*compiler, f"-I{INCLUDE_DIR}", "-xc", "-E", "-P", "-"]
    text = subprocess.check_output(command, input=source, text=True)
    return " ".join(text.split()).replace("( ", "(")


def read_api(compiler: Sequence[str] = ("cc",)) -> Api:
    text, api = _preprocess(compiler), Api()
    for name, body in re.findall(r"struct (moejit_\w+) \{(.*?)\}", text):
        declarations = body.split(";")[:-1]
        api.structs[name] = [one for line in declarations for one in _variables(line.strip())]
    for name, body in re.findall(r"enum (moejit_\w+)? ?\{ (MOEJIT_.*?)\}", text):
        api.enums.setdefault(name, {}).update(_enumerators(body))
    for name, value in re.findall(r'"(MOEJIT_\w+)" = (.*?);', text):
        api.macros[name] = _integer(value)
    for result, name, rest in re.findall(r"typedef ([^;(]*?)\(\*(moejit_\w+)\)\((.*?)\);", text):
        api.callbacks[name] = _function(result, rest)
    for result, name, rest in re.findall(r'"default"\)\)\) ([^(]*?)(moejit_\w+)\((.*?)\);', text):
        api.functions[name] = _function(result, rest)
    return api
