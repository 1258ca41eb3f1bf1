"""C structs that are declared by their annotations, so that ctypes and type checkers share them."""

import ctypes
from typing import TYPE_CHECKING, Annotated, Any, TypeVar, get_origin, get_type_hints

if TYPE_CHECKING:
    from typing_extensions import Self

I32 = Annotated[int, ctypes.c_int32]
U32 = Annotated[int, ctypes.c_uint32]
U64 = Annotated[int, ctypes.c_uint64]
F32 = Annotated[float, ctypes.c_float]
F64 = Annotated[float, ctypes.c_double]
Pointer = Annotated[int | None, ctypes.c_void_p]
Text = Annotated[bytes | None, ctypes.c_char_p]


class Struct(ctypes.Structure):
    """Takes its fields by keyword, leaves the rest zero, and fills in `struct_size`."""

    __slots__ = ()

    def __init__(self, **fields: Any) -> None:
        super().__init__(**fields)
        if hasattr(self, "struct_size"):
            self.struct_size = ctypes.sizeof(self)

    def to_dict(self) -> dict[str, Any]:
        """The fields that are not zero, in a form that JSON can hold."""
        fields = {}
        for name, *_ in self._fields_:
            value = getattr(self, name)
            if isinstance(value, Struct):
                value = value.to_dict()
            elif isinstance(value, ctypes.Array):
                value = any(value) and list(value)
            if value and name != "struct_size":
                fields[name] = value.decode() if isinstance(value, bytes) else value
        return fields

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Self":
        made = cls()
        for name, value in fields.items():
            if isinstance(value, dict):
                value = getattr(made, name).from_dict(value)
            elif isinstance(value, list):
                value = tuple(value)
            setattr(made, name, value.encode() if isinstance(value, str) else value)
        return made

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self.to_dict().items())
        return f"{type(self).__name__}({fields})"


S = TypeVar("S", bound=type[Struct])


def struct(cls: S) -> S:
    """Gives the class its C layout. It has no __dict__, so a misspelt field is an error."""
    fields = [
        (name, hint.__metadata__[0] if get_origin(hint) is Annotated else hint)
        for name, hint in get_type_hints(cls, include_extras=True).items()
    ]
    members = {"__slots__": (), "__module__": cls.__module__, "_fields_": fields}
    return type(cls.__name__, (Struct,), members)  # type: ignore[return-value]
