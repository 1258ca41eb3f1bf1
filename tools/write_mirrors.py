#!/usr/bin/env python3
"""Writes the Python package's mirrors of the public headers: enums.py, structs.py, _signatures.py.

The build runs this whenever a header changes, so the files are never edited or committed.
"""

import argparse
import keyword
import shlex
from collections.abc import Iterator
from pathlib import Path

from headers import HEADERS, Api, Variable, read_api

NOTICE = """\
# Written by tools/write_mirrors.py from include/moejit/. Do not edit.
# ruff: noqa: E501
# fmt: off"""

# For each C scalar, its ctypes class and its annotation in moejit/_struct.py.
SCALARS = {
    "int32_t": ("c_int32", "I32"),
    "uint32_t": ("c_uint32", "U32"),
    "uint64_t": ("c_uint64", "U64"),
    "float": ("c_float", "F32"),
    "double": ("c_double", "F64"),
}


def class_name(c_name: str) -> str:
    """moejit_layer_desc becomes LayerDesc."""
    return c_name.removeprefix("moejit_").title().replace("_", "")


def member_name(enum: str, constant: str) -> str:
    """Drops what the class already says: MOEJIT_ROUTER_CORRECT_LOGITS becomes CORRECT_LOGITS."""
    name = constant.removeprefix("MOEJIT_").removeprefix("ERR_")
    for word in enum.upper().split("_")[1:]:
        name = name.removeprefix(f"{word}_")
    # A name can't start with a digit, as those of the block-scale recipes would.
    return f"BLOCK_{name}" if name[0].isdigit() else name


def ctypes_class(api: Api, c_type: str) -> str:
    """The class of a parameter or result, other than a struct's address."""
    bare = c_type.removeprefix("const ")
    if bare.count("*") == 2:
        return "ctypes.POINTER(ctypes.c_void_p)"
    if "*" in bare:
        return "ctypes.c_char_p" if bare == "char *" else "ctypes.c_void_p"
    if bare in api.enums:
        return f"enums.{class_name(bare)}"
    return "None" if bare == "void" else f"ctypes.{SCALARS[bare][0]}"


def parameter_class(api: Api, parameter: Variable) -> str:
    c_type = parameter.type if parameter.length is None else f"{parameter.type} *"
    pointee = c_type.removeprefix("const ").removesuffix(" *")
    return f"structs.{class_name(pointee)}" if pointee in api.structs else ctypes_class(api, c_type)


def annotation(api: Api, field: Variable) -> str:
    if field.length is not None:
        element = "ctypes.c_char" if field.type == "char" else ctypes_class(api, field.type)
        return f"Annotated[Any, {element} * {field.length}]"
    if "*" in field.type:
        return "Text" if field.type == "const char *" else "Pointer"
    if field.type in api.callbacks:
        return f"Annotated[Any, {class_name(field.type)}]"
    return class_name(field.type) if field.type in api.structs else SCALARS[field.type][1]


def enums_module(api: Api) -> Iterator[str]:
    yield '"""The C API\'s enums and constants. The headers under include/moejit/ document them."""'
    yield "\nfrom enum import IntEnum, IntFlag\n"
    for name, value in (api.macros | api.enums.get("", {})).items():
        yield f"{name.removeprefix('MOEJIT_')} = {value}"
    for enum in filter(None, api.enums):
        yield f"\n\nclass {class_name(enum)}({'IntFlag' if enum.endswith('_flag') else 'IntEnum'}):"
        for name, value in api.enums[enum].items():
            yield f"    {member_name(enum, name)} = {value}"


def structs_module(api: Api) -> Iterator[str]:
    yield '"""The C API\'s structs: `LayerDesc` is moejit_layer_desc. The headers document them."""'
    yield "\nimport ctypes\nfrom typing import Annotated, Any\n"
    yield "from ._struct import F32, F64, I32, U32, U64, Pointer, Struct, Text, struct\n"
    for name, callback in api.callbacks.items():
        c_types = [callback.result, *(parameter.type for parameter in callback.parameters)]
        classes = ", ".join(ctypes_class(api, c_type) for c_type in c_types)
        yield f"{class_name(name)} = ctypes.CFUNCTYPE({classes})"
    for name, fields in api.structs.items():
        yield f"\n\n@struct\nclass {class_name(name)}(Struct):"
        for field in fields:
            suffix = "_" if keyword.iskeyword(field.name) else ""
            yield f"    {field.name}{suffix}: {annotation(api, field)}"


def signatures_module(api: Api) -> Iterator[str]:
    yield '"""Each C function\'s result and parameters. A struct is passed by its address."""'
    yield "\nimport ctypes\nfrom typing import Any\n\nfrom . import enums, structs\n"
    yield "SIGNATURES: dict[str, list[Any]] = {"
    for name, function in api.functions.items():
        classes = [ctypes_class(api, function.result)]
        classes += [parameter_class(api, parameter) for parameter in function.parameters]
        yield f'    "{name.removeprefix("moejit_")}": [{", ".join(classes)}],'
    yield "}"


MODULES = {"enums": enums_module, "structs": structs_module, "_signatures": signatures_module}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cc", default="cc", help="the C compiler, which preprocesses the headers")
    parser.add_argument("--depfile", type=Path, help="gets the headers' paths, as a Makefile rule")
    parser.add_argument("folders", nargs="+", type=Path, help="each gets the three files")
    arguments = parser.parse_args()
    api = read_api(shlex.split(arguments.cc))
    for name, module in MODULES.items():
        for folder in arguments.folders:
            (folder / f"{name}.py").write_text("\n".join([NOTICE, *module(api), ""]))
    if arguments.depfile:
        # The folder is listed too, so that a new header counts as a change.
        paths = [str(path).replace(" ", "\\ ") for path in (HEADERS[0].parent, *HEADERS)]
        arguments.depfile.write_text(f"{arguments.folders[0]}/enums.py: {' '.join(paths)}\n")


if __name__ == "__main__":
    main()
