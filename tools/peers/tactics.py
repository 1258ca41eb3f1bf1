"""Which of FlashInfer's fused kernels to try.

FlashInfer calls a kernel's configuration a tactic, and has 377 for bf16 and 400 for block FP8. Each
is an nvcc build of half a minute, so these are a sample: every kernel variant and tile width, over
the range of tile heights, mostly with the deepest pipeline that fits in shared memory.
"""

from typing import Any

# Each is (block_m, block_n, warp_n, stages). A tile has block_m rows, and block_n * warp_n of the
# gate's and up's features.
# fmt: off
TILES = {
    "bf16": [
        (8, 32, 8, 5), (8, 64, 4, 3), (16, 32, 8, 4), (16, 32, 8, 5), (16, 64, 4, 3),
        (16, 64, 8, 3), (40, 32, 8, 5), (40, 64, 8, 3), (48, 32, 8, 5), (48, 64, 4, 2),
        (64, 32, 8, 5), (80, 32, 8, 5), (80, 64, 8, 2), (88, 32, 8, 5), (96, 32, 8, 4),
        (104, 32, 8, 5), (128, 32, 8, 4),
    ],
    "bf16_persistent": [
        (16, 32, 8, 5), (16, 64, 8, 3), (48, 32, 8, 5), (48, 64, 8, 2), (80, 32, 8, 5),
        (80, 64, 8, 2), (96, 32, 8, 4), (96, 64, 8, 2), (112, 32, 8, 4), (128, 32, 8, 3),
        (128, 32, 8, 4),
    ],
    "w8a8": [
        (8, 32, 8, 5), (8, 64, 4, 3), (16, 32, 8, 5), (16, 64, 4, 3), (16, 64, 8, 3),
        (40, 32, 8, 5), (48, 32, 8, 5), (48, 64, 8, 2), (64, 32, 8, 4), (80, 32, 8, 4),
        (80, 64, 8, 2), (88, 32, 8, 4), (96, 32, 8, 4), (104, 32, 8, 4), (128, 32, 8, 4),
    ],
    "w8a8_persistent": [
        (16, 32, 8, 5), (16, 64, 8, 3), (48, 32, 8, 5), (48, 64, 8, 2), (64, 64, 8, 2),
        (80, 32, 8, 4), (96, 32, 8, 3), (96, 32, 8, 4), (112, 32, 8, 3), (128, 32, 8, 3),
    ],
}
# Each is (block_n, warp_n, z_split). These kernels take one row at a time, and need no sort.
GEMVS = [
    (16, 1, 1), (16, 1, 4), (32, 2, 1), (32, 2, 2), (32, 2, 4), (64, 4, 1), (64, 4, 2), (64, 4, 4),
    (128, 8, 1), (128, 8, 2), (128, 8, 4), (256, 8, 4),
]
# fmt: on
MOST_GEMV_TOKENS = 16  # as in FlashInfer's own tuner

Tactic = dict[str, Any]  # the arguments of a ColonelsTactic


def all_tactics(fp8: bool) -> list[Tactic]:
    tactics: list[Tactic] = []
    for variant in ("w8a8", "w8a8_persistent") if fp8 else ("bf16", "bf16_persistent"):
        for m, n, warps, stages in TILES[variant]:
            tactics.append(dict(variant=variant, block_m=m, block_n=n, warp_n=warps, stages=stages))
            if variant == "w8a8_persistent":  # It has a second way to add to the output.
                tactics.append(tactics[-1] | {"red_store": True})
    for n, warps, split in [] if fp8 else GEMVS:
        tactics.append(dict(variant="bf16_gemv", block_n=n, warp_n=warps, z_split=split))
    return tactics


def name(tactic: Tactic) -> str:
    return " ".join(f"{key}={value}" for key, value in tactic.items()).removeprefix("variant=")


def suits(tactic: Tactic, tokens: int, rows_per_expert: float) -> bool:
    """Whether a tile is about as tall as an expert's rows, within the heights that exist."""
    if tactic["variant"] == "bf16_gemv":
        return tokens <= MOST_GEMV_TOKENS
    height = min(max(rows_per_expert, 8), 128)
    return bool(0.6 * height <= tactic["block_m"] <= 2 * height)
