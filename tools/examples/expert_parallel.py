#!/usr/bin/env python3
"""One layer of a checkpoint, with its experts spread over processes.

    torchrun --nproc-per-node 2 tools/examples/expert_parallel.py tools/demo

It uses NCCL where each process has a GPU, and else gloo.
"""

import os
import sys

import torch
import torch.distributed as dist

import moejit
from moejit.torch import ExpertParallel, load_experts, local_experts


def main(path: str) -> None:
    gpus = torch.cuda.device_count()
    if gpus:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % gpus)
    dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")
    device = "cuda" if gpus else "cpu"

    with moejit.Checkpoint(path) as checkpoint:
        info = checkpoint.info()
        index = next(filter(checkpoint.has_experts, range(info.layers)))
        mine = local_experts(info.experts)
        layer = ExpertParallel(load_experts(checkpoint, index, device, mine))

    # Each rank has tokens of its own, and routes them among all the experts.
    torch.manual_seed(dist.get_rank())
    x = torch.randn(16, info.hidden, dtype=torch.bfloat16, device=device)
    weights, ids = torch.randn(16, info.experts, device=device).softmax(-1).topk(info.top_k)
    y = layer(x, ids, weights)
    print(
        f"rank {dist.get_rank()} has the experts {list(mine)}; its output's norm is {y.norm():.3f}"
    )
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1])
