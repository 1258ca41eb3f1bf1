"""Reads and writes safetensors and GGUF files, for tests, with the standard library alone."""

import json
import math
import struct
from pathlib import Path


def read_safetensors(path):
    """Returns {name: (dtype, shape, bytes)} and the metadata."""
    data = Path(path).read_bytes()
    (length,) = struct.unpack_from("<Q", data)
    header, body = json.loads(data[8 : 8 + length]), data[8 + length :]
    metadata = header.pop("__metadata__", {})
    tensors = {
        name: (entry["dtype"], entry["shape"], body[slice(*entry["data_offsets"])])
        for name, entry in header.items()
    }
    return tensors, metadata


def write_safetensors(path, tensors, metadata=None):
    header, body = {"__metadata__": metadata} if metadata else {}, bytearray()
    for name, (dtype, shape, data) in tensors.items():
        offsets = [len(body), len(body) + len(data)]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
        body += data
    text = json.dumps(header).encode()
    Path(path).write_bytes(struct.pack("<Q", len(text)) + text + body)


def write_gguf(path, settings, tensors):
    """`tensors` is {name: (ggml type, dimensions fastest first, bytes)}."""

    def string(text):
        return struct.pack("<Q", len(text)) + text.encode()

    def value(item):
        if isinstance(item, str):
            return struct.pack("<I", 8) + string(item)
        if isinstance(item, list) and item and isinstance(item[0], float):
            return struct.pack(f"<IIQ{len(item)}f", 9, 6, len(item), *item)
        if isinstance(item, list):
            return struct.pack("<IIQ", 9, 8, len(item)) + b"".join(map(string, item))
        kind, code = {bool: (7, "?"), float: (6, "f"), int: (4, "I")}[type(item)]
        return struct.pack(f"<I{code}", kind, item)

    head, body = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(settings)), b""
    head += b"".join(string(key) + value(item) for key, item in settings.items())
    for name, (kind, dims, data) in tensors.items():
        head += string(name) + struct.pack(f"<I{len(dims)}QIQ", len(dims), *dims, kind, len(body))
        body += data + bytes(-len(data) % 32)
    Path(path).write_bytes(head + bytes(-len(head) % 32) + body)


def floats(tensor):
    assert tensor[0] == "F32"
    return struct.unpack(f"<{len(tensor[2]) // 4}f", tensor[2])


def relative_error(got, expected):
    assert len(got) == len(expected)
    return math.dist(got, expected) / math.hypot(*expected)
