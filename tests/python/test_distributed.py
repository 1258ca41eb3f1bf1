"""The expert-parallel layer. The test starts this file under torchrun, and each rank checks itself.

It uses NCCL where each rank has a GPU, and else gloo.
"""

import os
import subprocess
import sys

import pytest
import torch
import torch.distributed as dist

from moejit.torch import MLP, ExpertParallel, Layer, local_experts

from common import DEVICE, LAYER_BOUNDS, error, needs_gpu, random, routing, swiglu_layer

EXPERTS, TOP_K, HIDDEN, WIDTH = 7, 3, 128, 64


@pytest.mark.parametrize("ranks", [3, pytest.param(1, marks=needs_gpu)])
def test_expert_parallel(ranks):
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
    ]
    command = [*torchrun, f"--nproc-per-node={ranks}", __file__]
    done = subprocess.run(command, text=True, capture_output=True, timeout=300)
    print(done.stdout)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("passed") == ranks


def main():
    rank, ranks, gpus = (
        int(os.environ["RANK"]),
        int(os.environ["WORLD_SIZE"]),
        torch.cuda.device_count(),
    )
    if gpus:
        torch.cuda.set_device(rank % gpus)
    dist.init_process_group("nccl" if gpus >= ranks else "gloo")
    torch.manual_seed(0)
    matrices = random(EXPERTS, 2 * WIDTH, HIDDEN, scale=0.1), random(EXPERTS, HIDDEN, WIDTH)
    mine = local_experts(EXPERTS)
    local = Layer(MLP(*(matrix[mine.start : mine.stop] for matrix in matrices)))
    layer = ExpertParallel(local)

    torch.manual_seed(1 + rank)
    cases = {
        "spread": (9 + rank, lambda ids: ids),
        "all to the last rank": (8, lambda ids: ids % 2 + EXPERTS - 2),
        "some ids invalid": (8, lambda ids: ids * 2 - 3),
        "a rank with no tokens": (0 if rank == 1 else 8, lambda ids: ids),
        "no tokens at all": (0, lambda ids: ids),
    }
    for name, (tokens, skew) in cases.items():
        x, (ids, weights) = random(tokens, HIDDEN), routing(tokens, EXPERTS, TOP_K)
        given = x, skew(ids), weights
        got = layer(*given)
        assert got.shape == x.shape and torch.equal(got, layer(*given)), name
        if tokens:
            assert error(got, swiglu_layer(*given, *matrices)) <= LAYER_BOUNDS[x.dtype], name

    with pytest.raises(NotImplementedError, match="no backward"):
        layer(x.requires_grad_(), ids, weights)
    with pytest.raises(ValueError, match="no shared expert"):
        ExpertParallel(Layer(local.routed, local.routed))
    print(f"rank {rank} passed over {dist.get_backend()}, on {DEVICE}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
