"""Small files with each kind of entry."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "support"))
from formats import write_safetensors

SEEDS = [
    {"a": ("BF16", [2, 3], bytes(12)), "b": ("I64", [], bytes(8)), "é": ("U8", [0, 4], b"")},
    {"a": ("F8_E4M3", [1, 2, 1, 2], bytes(4)), "b": ("F8_E8M0", [3], bytes(3))},
    {"a": ("F32", [1, 1, 1, 1, 1], bytes(4)), "b": ("BOOL", [2], bytes(2))},
]
for index, tensors in enumerate(SEEDS):
    write_safetensors(Path(sys.argv[1], str(index)), tensors, index and {"format": "pt"})
