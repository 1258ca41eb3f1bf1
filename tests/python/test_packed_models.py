"""What from_pretrained() makes of a model beyond its experts: whole blocks and packed linears."""

import copy

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from test_transformers import BOUND, fp8, gptq, make, prompt, write_quantized

import moejit.transformers
from moejit.torch import _runtime, warm, warming
from moejit.transformers._linears import PackedLinear, may_stay_packed

from common import DEVICE, GEMM_BOUNDS, compile_whole, error, random
from models import Spy

QWEN2 = {"num_experts": 8, "moe_intermediate_size": 64, "shared_expert_intermediate_size": 96}
QUANTIZED = ".experts.", "_proj."


def load(folder, **options):
    return moejit.transformers.from_pretrained(folder, device_map=DEVICE, **options)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A folder, and Transformers' model of it. It has a gated shared expert, and some biases."""
    torch.manual_seed(0)
    folder, model = tmp_path_factory.mktemp("qwen2"), make("qwen2_moe", **QWEN2)
    for layer in model.model.layers:
        layer.self_attn.q_proj.bias.data.normal_()
    return folder, write_quantized(model, folder, gptq, QUANTIZED).requires_grad_(False)


def layer_calls(run):
    with Spy() as spy, torch.no_grad():
        result = run()
    return spy.ops.count("moejit::layer"), result


def test_a_block_is_one_call_on_one_copy_of_its_weights(saved):
    model, x = load(saved[0]), random(2, 3, 128)
    block, expected = model.model.layers[0].mlp, copy.deepcopy(saved[1].model.layers[0].mlp).float()
    calls, got = layer_calls(lambda: block(x))
    assert calls == 1 and error(got, expected(x.float())) <= BOUND
    assert error(block.shared_expert(x), expected.shared_expert(x.float())) <= BOUND
    assert not block.shared_expert.state_dict()
    assert torch.equal(compile_whole(block)(x), got)
    twin = copy.deepcopy(block)
    assert torch.equal(twin(x), got)
    twin.experts.shared.down.weight.zero_()
    assert not twin.shared_expert(x).any() and block.shared_expert(x).any()


def test_output_router_logits_holds_only_for_its_own_call(saved):
    model, ids = load(saved[0]), prompt()
    expected = saved[1](ids, output_router_logits=True)
    calls, got = layer_calls(lambda: model(ids, output_router_logits=True))
    assert calls == 4 and len(got.router_logits) == 2
    assert error(got.router_logits[0], expected.router_logits[0]) <= BOUND
    assert layer_calls(lambda: model(ids, output_hidden_states=True))[0] == 2
    del model.model.layers[1]
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    with torch.no_grad():
        assert len(compiled(ids, output_router_logits=True, use_cache=False).router_logits) == 1


def test_a_hook_within_a_block_is_obeyed(saved):
    block, x = load(saved[0]).model.layers[0].mlp, random(1, 3, 128)
    whole = block(x)
    with block.gate.register_forward_hook(lambda _, __, own: (own[0], own[1] * 0, own[2])):
        shared = block.shared_expert(x) * block.shared_expert_gate(x).sigmoid()
        assert error(block(x), shared) <= BOUND < error(whole, shared)
    assert layer_calls(lambda: block(x))[0] == 1


def test_a_hook_on_a_block_gets_the_scores_that_it_returns(tmp_path):
    make("gpt_oss", num_hidden_layers=1).save_pretrained(tmp_path)
    block, x, seen = load(tmp_path).model.layers[0].mlp, random(1, 3, 128), []
    assert block(x)[1] is None
    block.register_forward_hook(lambda _, __, output: seen.append(output[1]))
    block(x)
    assert seen[0].shape == (3, 2)


def test_blocks_stay_those_of_transformers_if_asked(saved):
    block = load(saved[0], whole_blocks=False, pack_linears=False).model.layers[0].mlp
    assert block.experts.router_linear is None
    expected = saved[1].model.layers[0].mlp.shared_expert.up_proj.weight
    assert torch.equal(block.shared_expert.up_proj.weight, expected)


@pytest.mark.parametrize("quantize", [gptq, fp8])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_other_linears_stay_packed(quantize, dtype, tmp_path):
    model = make("qwen3_moe", attention_bias=True, num_hidden_layers=1)
    model.model.layers[0].self_attn.k_proj.bias.data.normal_(std=3)
    original = write_quantized(model, tmp_path, quantize, QUANTIZED).double()
    model, info = load(tmp_path, dtype=dtype, output_loading_info=True)
    assert not any(info.values())
    for name in "qkvo":
        linear, expected = (
            own.get_submodule(f"model.layers.0.self_attn.{name}_proj") for own in (model, original)
        )
        x = random(2, 3, linear.in_features, dtype=dtype)
        assert error(linear(x), expected(x.double())) <= GEMM_BOUNDS[dtype]
        with pytest.raises(AttributeError, match="pack_linears=False"):
            _ = linear.weight


def test_a_packed_linear_needs_its_bias(saved, tmp_path):
    tensors = load_file(saved[0] / "model.safetensors")
    del tensors["model.layers.1.self_attn.q_proj.bias"]
    save_file(tensors, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text((saved[0] / "config.json").read_text())
    with pytest.raises(ValueError, match="lacks the tensor model.layers.1.self_attn.q_proj.bias"):
        load(tmp_path)


class Reader(torch.nn.Module):
    all_tied_weights_keys = {"tied.weight": "embedding.weight"}  # noqa: RUF012

    def __init__(self):
        super().__init__()
        for name in ("called", "read", "nested", "tied", "head", "router"):
            self.add_module(name, torch.nn.Linear(2, 2))
        self.listed = torch.nn.ModuleList([torch.nn.Linear(2, 2)])
        self.called.weight.data.zero_()

    def get_output_embeddings(self):
        return self.head

    @torch.no_grad()
    def forward(self, x):
        x = self.called(x.to(self.read.weight.dtype)) @ self.listed[0].weight
        return map(lambda row: row @ self.nested.weight, x)  # noqa: C417


def test_a_linear_whose_weight_is_read_stays_decoded():
    model = Reader()
    names = [name for name, _ in model.named_modules() if name]
    assert [name for name in names if may_stay_packed(model, name)] == ["called"]


def test_loading_shows_progress_as_transformers_does(saved, capsys):
    was_enabled = transformers.logging.is_progress_bar_enabled()
    try:
        transformers.logging.enable_progress_bar()
        load(saved[0])
        assert {"experts", "linears"} == {
            line.split()[1][:-1]
            for line in capsys.readouterr().err.split("\r")
            if "Packing" in line
        }
        transformers.logging.disable_progress_bar()
        load(saved[0])
        assert "Packing" not in capsys.readouterr().err
    finally:
        if was_enabled:
            transformers.logging.enable_progress_bar()


@pytest.mark.parametrize("way", ["whole", "experts alone", "in place"])
def test_warming_covers_all_that_a_model_runs(way, saved, monkeypatch):
    if way == "in place":
        model = make("qwen3_moe", "moejit").half()
    else:
        model = load(saved[0], whole_blocks=way == "whole", dtype=torch.float16)
        assert isinstance(model.model.layers[0].self_attn.o_proj, PackedLinear)
    warmed, ran, ops_in, run = set(), set(), warming.ops_in, _runtime.Op.run
    monkeypatch.setattr(warming, "_warm_plans", lambda *_: None)
    monkeypatch.setattr(
        warming, "ops_in", lambda *own: [warmed.add(bytes(op.desc)) or op for op in ops_in(*own)]
    )
    monkeypatch.setattr(_runtime.Op, "run", lambda op, own: ran.add(bytes(op.desc)) or run(op, own))
    warm(model)
    model(prompt())
    assert ran and ran <= warmed
