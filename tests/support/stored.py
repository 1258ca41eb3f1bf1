"""The cache's file formats, written from their descriptions, for tests and the fuzzers' seeds."""

import struct

HASH = "0123456789abcdef" * 2
LOG = b"0 bytes stack frame, 8 bytes spill stores\nUsed 72 registers\ninstructions are serialized"


def checksum(data):
    total = len(data)
    for at in range(0, len(data), 8):
        total = (total ^ int.from_bytes(data[at : at + 8], "little")) * 0x9E3779B97F4A7C15 % 2**64
        total ^= total >> 29
    return total


def entry(key=HASH, templates=HASH, version=2):
    sections = [b"moejit_pack", b"--std=c++17", LOG, b"source", b"ptx", b"\x7fELF"]
    body = struct.pack("<4I", version, 13000, 256, 0)
    body += struct.pack("32s32s16s", key.encode(), templates.encode(), b"sm_90a")
    body += struct.pack("<6Q", *map(len, sections)) + b"\0".join(sections) + b"\0"
    return b"moejitK\n" + struct.pack("<Q", checksum(body)) + body


def sealed(lines):
    """A winner's text, from all but its last line."""
    return lines + b"checksum: %016x\n" % checksum(lines)


def winner(version=1, **changes):
    fields = {"target": "sm_90a", "descriptor": "gemm n=64", "tokens": 16, "gpu": "NVIDIA H100"}
    fields |= {"multiprocessors": 132, "templates": HASH, "config": "hopper,rows=64"}
    fields |= {"nanoseconds": 12000} | changes
    lines = "".join(f"{name}: {value}\n" for name, value in fields.items())
    return sealed(f"moejit winner {version}\n{lines}".encode())


def export(*items):
    kinds = (b"kernel" if item.startswith(b"moejitK") else b"winner" for item in items)
    body = (b"%s %d\n%s" % (kind, len(item), item) for kind, item in zip(kinds, items, strict=True))
    return b"moejit export 1\n" + b"".join(body) + b"end\n"
