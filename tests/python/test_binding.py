"""Has a C++ compiler check the generated ctypes declarations, and tests the package's own files."""

import ctypes
import enum
import importlib.metadata
import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import moejit
from moejit import _library, enums, structs
from moejit._struct import Struct

from common import ROOT, needs_gpu

HEADERS = "".join(path.read_text() for path in (ROOT / "include" / "moejit").glob("*.h"))
SCALARS = {
    ctypes.c_int32: "int32_t",
    ctypes.c_uint32: "uint32_t",
    ctypes.c_uint64: "uint64_t",
    ctypes.c_float: "float",
    ctypes.c_double: "double",
    ctypes.c_char: "char",
    ctypes.c_char_p: "text",
    enums.Status: "moejit_status",
    None: "void",
}

# Reduces a C type to what ctypes can tell apart.
PRELUDE = """
#include <moejit/checkpoint_reentrant.h>
#include <type_traits>
struct text; struct address;
template <class T, class = void> struct is_complete : std::false_type {};
template <class T> struct is_complete<T, std::void_t<decltype(sizeof(T))>> : std::true_type {};
template <class T> struct kind { using type = T; };
template <class T> using kind_t = typename kind<T>::type;
template <class T> struct kind<T *> {
    using U = std::remove_const_t<T>;
    using type = std::conditional_t<std::is_same_v<U, char>, text,
        std::conditional_t<std::conjunction_v<std::is_class<U>, is_complete<U>>, U *, address>>;
};
template <class R, class... P> struct kind<R(P...)> { using type = kind_t<R> (*)(kind_t<P> *...); };
template <class R, class... P> struct kind<R (*)(P...)> : kind<R(P...)> {};
#define SAME(a, ...) static_assert(std::is_same_v<kind_t<decltype(a)>, __VA_ARGS__>, #a);
"""


def c_name(cls):
    return "moejit" + re.sub("[A-Z]", lambda letter: "_" + letter[0].lower(), cls.__name__)


def c_type(kind):
    if kind in SCALARS:
        return SCALARS[kind]
    if issubclass(kind, ctypes.Array):
        return f"{c_type(kind._type_)}[{kind._length_}]"
    if issubclass(kind, ctypes._CFuncPtr):
        return c_function(kind._restype_, kind._argtypes_)
    if issubclass(kind, ctypes._Pointer) and issubclass(kind._type_, Struct):
        return c_name(kind._type_) + " *"
    return c_name(kind) if issubclass(kind, Struct) else "address"


def c_function(result, parameters):
    return f"{c_type(result)} (*)({', '.join(c_type(kind) + ' *' for kind in parameters)})"


def struct_claims():
    for cls in Struct.__subclasses__():
        if not hasattr(cls, "_fields_") or cls is not getattr(structs, cls.__name__, None):
            continue
        name = c_name(cls)
        yield f"static_assert(sizeof({name}) == {ctypes.sizeof(cls)});"
        for field, kind in cls._fields_:
            offset, field = getattr(cls, field).offset, field.rstrip("_")
            yield f"static_assert(offsetof({name}, {field}) == {offset});"
            if kind is ctypes.c_void_p:
                yield f"static_assert(std::is_pointer_v<decltype({name}::{field})>);"
            else:
                yield f"SAME({name}::{field}, {c_type(kind)})"


def function_claims():
    for name, (result, *_) in _library.SIGNATURES.items():
        parameters = getattr(moejit.lib, f"moejit_{name}").argtypes
        yield f"SAME(moejit_{name}, {c_function(result, parameters)})"


def constant_claims():
    for name, value in vars(enums).items():
        if isinstance(value, int):
            yield f"static_assert(MOEJIT_{name} == {value});"
        elif isinstance(value, enum.EnumMeta) and len(value):
            body = re.search(rf"enum {c_name(value)} {{(.*?)}}", HEADERS, re.DOTALL)[1]
            declared = re.findall(r"^ *(MOEJIT_\w+) =", body, re.MULTILINE)
            for member, constant in zip(value, declared, strict=True):
                assert constant.endswith("_" + member.name.removeprefix("BLOCK_"))
                yield f"static_assert({constant} == {member.value});"


@pytest.mark.parametrize("claims", [struct_claims, function_claims, constant_claims])
def test_declarations_match_the_headers(claims):
    lines = list(claims())
    assert len(lines) > 30
    command = ["c++", "-std=c++17", "-fsyntax-only", "-I", ROOT / "include", "-xc++", "-"]
    done = subprocess.run(command, input=PRELUDE + "\n".join(lines), text=True, capture_output=True)
    assert done.returncode == 0, done.stderr


def test_every_declaration_has_a_mirror():
    functions = re.findall(r"^MOEJIT_API [^(]*moejit_(\w+)\(", HEADERS, re.MULTILINE)
    assert sorted(_library.SIGNATURES) == sorted(functions)
    classes = [kind for kind in (vars(structs) | vars(enums)).values() if isinstance(kind, type)]
    declared = re.findall(r"(?:struct|enum) (moejit_\w+) \{", HEADERS)
    assert declared and set(declared) <= set(map(c_name, classes))


def test_a_misspelt_field_is_refused():
    with pytest.raises(AttributeError, match="top_j"):
        structs.LayerDesc(top_j=2)
    with pytest.raises(AttributeError, match="cache_folder"):
        moejit.Context(None, arch="sm_90", cache_folder="")


def test_errors_carry_the_status_and_the_reason():
    with pytest.raises(moejit.Error, match="no-such-folder") as caught:
        moejit.Checkpoint("no-such-folder")
    assert caught.value.status == moejit.Status.IO


def test_a_plan_ends_with_its_context():
    with moejit.Checkpoint(ROOT / "tools" / "demo") as checkpoint:
        desc, info = checkpoint.layer(0), checkpoint.info()
    assert (info.architecture, info.experts, desc.experts) == (b"mixtral", 4, 4)
    with moejit.Context(None, arch="sm_90", cache_dir="") as context:
        plan = context.plan(desc)
        assert plan.workspace_bytes(64) > plan.workspace_bytes(1) > 0
        assert context.info()["arch"] == "sm_90a"
    with pytest.raises(ValueError, match="closed"):
        plan.workspace_bytes(1)


def test_a_contexts_empty_texts_are_texts():
    with moejit.Context(None, arch="sm_90", cache_dir="", cache_path="") as context:
        info = context.info()
    assert [info[name] for name in ("device_name", "cache_dir", "cache_path")] == ["", "", ""]
    assert info["kernels_compiled"] == 0 and "struct_size" not in info


def test_the_wheel_serves_every_python():
    assert "Tag: py3-none-linux" in importlib.metadata.distribution("moejit").read_text("WHEEL")
    assert importlib.metadata.version("moejit") == moejit.__version__
    assert Path(moejit.__file__).with_name("py.typed").exists()
    script = "import sys, moejit; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_wheel_needs_only_libc():
    for file in ("libmoejit-python.so", "moejit-command"):
        needs = subprocess.check_output(["ldd", _library.NATIVE / file], text=True)
        others = set(re.findall(r"lib(\S+?)\.so\S* => (?!\S*mesonpy)", needs))
        assert others <= {"c", "m", "dl", "pthread"}, needs


def command(*arguments):
    scripts = [Path(moejit.__file__).parent.parent / "bin", sysconfig.get_path("scripts")]
    found = next(path for folder in scripts if (path := Path(folder, "moejit")).exists())
    return subprocess.run([found, *arguments], text=True, capture_output=True, env=os.environ)


def test_the_command_runs():
    assert moejit.__version__ in command("info").stdout
    assert command("no-such-command").returncode == 2
    done = command("run", ROOT / "tools" / "demo", "--device", "cpu")
    assert done.returncode == 0, done.stderr


@needs_gpu
def test_the_command_runs_a_layer_on_the_gpu():
    done = command("run", ROOT / "tools" / "demo", "--device", "0", "--tokens", "4")
    assert done.returncode == 0, done.stderr
