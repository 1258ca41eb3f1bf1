"""load_block() and load_experts(): ranks, experts of two formats, and stored states."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from test_blocks import (
    EXPERTS,
    HIDDEN,
    TOP_K,
    WIDTH,
    matrix,
    mix,
    mlp,
    mlp_weights,
    modules,
    write_folder,
)

import moejit
from moejit.torch import load_block, load_experts

import models
from common import DEVICE, error

UNQUANTIZED = ("experts.1.", "experts.6.down")


class Model:
    """A block of Qwen2-MoE in int4, but for the modules in UNQUANTIZED."""

    def __init__(self, folder):
        self.routed, self.shared = mlp_weights(EXPERTS), mlp_weights()
        self.router, self.gate = matrix(EXPERTS, HIDDEN), matrix(1, HIDDEN)
        tensors = {"gate.weight": self.router, "shared_expert_gate.weight": self.gate}
        linears = modules("experts.{}", self.routed) | modules("shared_expert", self.shared)
        for name, own in linears.items():
            tensors |= {name: own} if name.startswith(UNQUANTIZED) else models.as_int4(name, own)
        settings = {"quantization_config": models.QUANTIZATION_CONFIGS["int4"]}
        settings |= {"shared_expert_intermediate_size": WIDTH, "norm_topk_prob": True}
        self.checkpoint = moejit.Checkpoint(write_folder(folder, "qwen2_moe", tensors, **settings))
        self.x = models.random_rows(HIDDEN)

    def check(self, *blocks):
        x = self.x
        gated = (x @ self.gate.T).sigmoid() * mlp(self.shared, x)
        expected = mix(mlp(self.routed, x), (x @ self.router.T).softmax(1)) + gated
        assert error(sum(block(x.to(DEVICE)) for block in blocks), expected) <= models.BOUND


@pytest.fixture
def model(tmp_path):
    return Model(tmp_path)


def test_each_expert_keeps_its_own_format(model):
    block = load_block(model.checkpoint, 0, DEVICE)
    model.check(block)
    routed = block.layer.routed
    assert (len(routed.up.second.weight), len(routed.down.second.weight)) == (1, 2)
    assert routed.down.places.tolist() == [0, -1, 1, 2, 3, 4, -2, 5]


def test_expert_parallel_blocks_sum_to_the_whole(model):
    runs = range(1), range(1, 2), range(2, EXPERTS)
    model.check(*(load_block(model.checkpoint, 0, DEVICE, experts=run) for run in runs))


def test_tensor_parallel_blocks_sum_to_the_whole():
    x = models.random_rows(128).to(DEVICE)
    with moejit.Checkpoint(Path(__file__).parents[2] / "tools/demo") as checkpoint:
        ranks = [load_block(checkpoint, 0, DEVICE, rank=rank, ranks=2) for rank in range(2)]
        whole = load_block(checkpoint, 0, DEVICE)
    assert error(sum(rank(x) for rank in ranks), whole(x)) <= models.BOUND


@pytest.mark.parametrize("run", [range(2), range(2, 6), range(5, EXPERTS)])
def test_a_run_of_experts_counts_ids_from_its_start(model, run):
    scores = torch.rand(len(model.x), len(run))
    weights, ids = scores.topk(TOP_K)
    layer = load_experts(model.checkpoint, 0, DEVICE, run)
    got = layer(*(own.to(DEVICE) for own in (model.x, ids, weights)))
    terms = mlp(model.routed, model.x)[run.start : run.stop]
    assert error(got, mix(terms, scores, normalize=False)) <= models.BOUND


def test_a_block_on_the_meta_device_takes_a_state(model):
    block = load_block(model.checkpoint, 0, "meta")
    block.load_state_dict(load_block(model.checkpoint, 0, DEVICE).state_dict(), assign=True)
    model.check(block)


def test_a_state_that_is_mapped_from_a_safetensors_file_can_be_assigned(model, tmp_path):
    save_file(load_block(model.checkpoint, 0, DEVICE).state_dict(), tmp_path / "state")
    block = load_block(model.checkpoint, 0, "meta")
    block.load_state_dict(load_file(tmp_path / "state"), assign=True)
    model.check(block.to(DEVICE))


@pytest.mark.parametrize("fits_bf16", [True, False])
def test_a_router_as_release_0_1_0_stored_it_loads_whole(model, fits_bf16):
    block = load_block(model.checkpoint, 0, DEVICE)
    state = {key: own for key, own in block.state_dict().items() if "router_linear" not in key}
    model.router = model.router.flip(0) * (1 if fits_bf16 else 1.001)
    block.load_state_dict(state | {"router_weight": model.router, "shared_gate": model.gate[0]})
    model.check(block)
    assert torch.equal(block.router_weight.float().cpu(), model.router)
    assert block.router_weight.dtype == (torch.bfloat16 if fits_bf16 else torch.float32)
