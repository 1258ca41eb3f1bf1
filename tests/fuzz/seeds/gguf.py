"""A small model in each supported type, with all that a block may have."""

import math
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "support"))
from formats import write_gguf

# type: (weights, bytes) of a block
BLOCKS = {0: (1, 4), 1: (1, 2), 30: (1, 2), 2: (32, 18), 3: (32, 20), 6: (32, 22), 7: (32, 24)}
BLOCKS |= {8: (32, 34), 39: (32, 17), 12: (256, 144), 13: (256, 176), 14: (256, 210)}
BLOCKS |= {10: (256, 84), 11: (256, 110), 16: (256, 66), 17: (256, 74), 18: (256, 98)}
BLOCKS |= {19: (256, 50), 20: (32, 18), 21: (256, 110), 22: (256, 82), 23: (256, 136)}
BLOCKS |= {29: (256, 56), 34: (256, 54), 35: (256, 66), 40: (64, 36), 41: (128, 18)}
BLOCKS |= {42: (64, 18), 43: (1, 1)}


def write(kind, **extras):
    hidden = max(BLOCKS[kind][0], 32)
    width = 32 if extras else 2
    settings = {"general.architecture": "deepseek2", "general.alignment": 32, "tokens": ["a", ""]}
    sizes = {"block_count": 1, "expert_count": 2, "expert_used_count": 1, "expert_gating_func": 2}
    sizes |= {"embedding_length": hidden, "expert_weights_norm": 1, "expert_group_count": 1}
    shapes = {f"ffn_{p}_exps.weight": (kind, [hidden, width, 2]) for p in ("gate", "up")}
    shapes |= {"ffn_down_exps.weight": (kind if extras else 1, [width, hidden, 2])}
    shapes |= {"ffn_gate_inp.weight": (0, [hidden, 2])}
    tensors = {}
    for name, (own, dims) in (shapes | extras).items():
        weights, size = BLOCKS[own]
        tensors[f"blk.0.{name}"] = own, dims, bytes(math.prod(dims) // weights * size)
    settings |= {f"deepseek2.{key}": value for key, value in sizes.items()}
    write_gguf(Path(sys.argv[1], f"{kind}-{len(extras)}"), settings, tensors)


for kind in BLOCKS:
    write(kind)
shared = {f"ffn_{p}_shexp.weight": (39, [32, 32]) for p in ("gate", "up", "down")}
write(2, **shared, **{"ffn_gate_inp.weight": (1, [32, 2]), "exp_probs_b.bias": (0, [2])})
write(39, **{f"ffn_{p}_exps.bias": (0, [32, 2]) for p in ("gate", "up", "down")})
