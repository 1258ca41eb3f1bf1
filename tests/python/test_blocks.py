"""Blocks that Transformers lacks, or that exporters store in other ways, against plain PyTorch."""

import json
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file
from test_gguf_models import SIGMOID, SOFTMAX_OF_CHOSEN, write_model
from torch.nn.functional import silu

import moejit
from moejit.torch import load_block, load_experts

import models
from common import DEVICE, error

EXPERTS, TOP_K, HIDDEN, WIDTH, LATENT = 8, 2, 64, 32, 96
PROJECTIONS = "gate", "up", "down"


def matrix(*shape):
    return models.random_like("", torch.empty(shape), shape[-1]).float()


def mlp_weights(*experts, size=HIDDEN):
    shapes = (WIDTH, size), (WIDTH, size), (size, WIDTH)
    return {name: matrix(*experts, *own) for name, own in zip(PROJECTIONS, shapes, strict=True)}


def swiglu(gate, up):
    return silu(gate) * up


def mlp(weights, x, function=swiglu):
    return function(x @ weights["gate"].mT, x @ weights["up"].mT) @ weights["down"].mT


def mix(terms, scores, keys=None, normalize=True):
    """Adds up each token's best experts, from `terms` [experts, tokens, size]."""
    ids = (scores if keys is None else keys).topk(TOP_K).indices
    weights = torch.zeros_like(scores).scatter(1, ids, scores.gather(1, ids))
    return (terms * (weights / (weights.sum(1, True) if normalize else 1)).T[..., None]).sum(0)


def modules(prefix, weights, names=None):
    """A module for each projection, and with "{}" in the prefix, for each expert too."""
    names = names or [f"{name}_proj" for name in weights]
    stacks = [own if "{}" in prefix else own[None] for own in weights.values()]
    return {
        f"{prefix.format(e)}.{name}.weight": own.bfloat16()
        for name, stack in zip(names, stacks, strict=True)
        for e, own in enumerate(stack)
    }


def write_folder(folder, model_type, tensors, block="mlp", **settings):
    config = {"model_type": model_type, "num_hidden_layers": 1, "hidden_size": HIDDEN}
    config |= {"num_experts": EXPERTS, "num_experts_per_tok": TOP_K, "moe_intermediate_size": WIDTH}
    (folder / "config.json").write_text(json.dumps(config | settings))
    named = {f"model.layers.0.{block}.{name}": own.clone() for name, own in tensors.items()}
    save_file({name: own.contiguous() for name, own in named.items()}, folder / "model.safetensors")
    return folder


def gguf_model(path, architecture, routed, router, tensors=(), **keys):
    tensors = {f"ffn_{name}_exps.weight": own for name, own in routed.items()} | dict(tensors)
    keys = {"block_count": 1, "embedding_length": HIDDEN, "expert_count": EXPERTS} | keys
    tensors["ffn_gate_inp.weight"], keys["expert_used_count"] = router, TOP_K
    layer = keys["block_count"] - 1
    return write_model(path / "model.gguf", architecture, keys, tensors, layer)


def check(path, expected, tmp_path, layer=0):
    """Both load_block() and `moejit run` must compute `expected`."""
    x, saved = models.random_rows(HIDDEN), tmp_path / "run.out"
    with moejit.Checkpoint(path) as checkpoint:
        block = load_block(checkpoint, layer, DEVICE)
    assert error(block(x.to(DEVICE)), expected(x)) <= models.BOUND
    device = "cpu" if DEVICE == "cpu" else "0"
    flags = ["--device", device, "--dtype", "f32", "--save", saved]
    subprocess.run([sys.executable, "-m", "moejit", "run", path, *flags], check=True)
    run = load_file(saved)
    assert error(run["y"], expected(run["x"])) <= models.BOUND
    return block


@pytest.mark.parametrize("container", ["folder", "gguf"])
def test_kimi_k3_norms_its_experts_in_a_latent_size(container, tmp_path):
    routed, shared = mlp_weights(EXPERTS, size=LATENT), mlp_weights()
    down, up, router = matrix(LATENT, HIDDEN), matrix(HIDDEN, LATENT), matrix(EXPERTS, HIDDEN)
    norm, correction = torch.rand(LATENT) + 0.5, torch.randn(EXPERTS) / 4

    def situ(gate, up):
        return 4 * (gate / 4).tanh() * gate.sigmoid() * 25 * (up / 25).tanh()

    def expected(x):
        scores = (x @ router.T).sigmoid()
        total = 1.5 * mix(mlp(routed, x @ down.T, situ), scores, scores + correction)
        normed = total * (total.square().mean(1, True) + 0.5).rsqrt() * norm
        return normed @ up.T + mlp(shared, x, situ)

    if container == "folder":
        tensors = modules("experts.{}", routed, ["w1", "w3", "w2"])
        tensors |= modules("shared_experts", shared)
        tensors |= {"gate.weight": router, "gate.e_score_correction_bias": correction}
        tensors |= {"routed_expert_down_proj.weight": down.bfloat16()}
        tensors |= {
            "routed_expert_up_proj.weight": up.bfloat16(),
            "routed_expert_norm.weight": norm,
        }
        settings = {"hidden_act": "situ", "activation_situ_beta": 4, "rms_norm_eps": 0.5}
        settings |= {"activation_situ_linear_beta": 25, "routed_scaling_factor": 1.5}
        settings |= {"routed_expert_hidden_size": LATENT, "latent_moe_use_norm": True}
        path = write_folder(tmp_path, "kimi_k3", tensors, "block_sparse_moe", **settings)
    else:
        tensors = {f"ffn_{name}_shexp.weight": own for name, own in shared.items()}
        tensors |= {"ffn_routed_down.weight": down, "ffn_routed_up.weight": up}
        tensors |= {"ffn_routed_norm.weight": norm, "exp_probs_b.bias": correction}
        keys = {"activation.situ_beta": 4.0, "activation.situ_linear_beta": 25.0}
        keys |= {"expert_gating_func": SIGMOID, "expert_weights_norm": True}
        keys |= {"expert_weights_scale": 1.5, "expert_latent_length": LATENT}
        keys["attention.layer_norm_rms_epsilon"] = 0.5
        path = gguf_model(tmp_path, "kimi-k3", routed, router, tensors, **keys)
    check(path, expected, tmp_path)


def test_the_first_deepseek_leaves_its_weights_unnormalized(tmp_path):
    routed, shared, router = mlp_weights(EXPERTS), mlp_weights(), matrix(EXPERTS, HIDDEN)
    tensors = modules("experts.{}", routed) | modules("shared_experts", shared)
    folder = write_folder(
        tmp_path, "deepseek", tensors | {"gate.weight": router}, n_shared_experts=1
    )

    def expected(x):
        return mix(mlp(routed, x), (x @ router.T).softmax(1), normalize=False) + mlp(shared, x)

    check(folder, expected, tmp_path)


def test_early_files_of_glm_4_7_flash_are_known_by_their_sizes(tmp_path):
    routed, router, correction = mlp_weights(EXPERTS), matrix(EXPERTS, HIDDEN), torch.randn(EXPERTS)
    keys = {"block_count": 47, "vocab_size": 154880}
    path = gguf_model(
        tmp_path, "deepseek2", routed, router, {"exp_probs_b.bias": correction}, **keys
    )

    def expected(x):
        scores = (x @ router.T).sigmoid()
        return mix(mlp(routed, x), scores, scores + correction, normalize=False)

    check(path, expected, tmp_path, layer=46)


def test_gguf_corrects_the_logits_under_a_softmax_of_the_chosen(tmp_path):
    routed, router, correction = mlp_weights(EXPERTS), matrix(EXPERTS, HIDDEN), torch.randn(EXPERTS)
    tensors, keys = {"exp_probs_b.bias": correction}, {"expert_gating_func": SOFTMAX_OF_CHOSEN}
    path = gguf_model(tmp_path, "deepseek2", routed, router, tensors, **keys)

    def expected(x):
        return mix(mlp(routed, x), (x @ router.T).softmax(1), x @ router.T + correction)

    check(path, expected, tmp_path)


def test_early_gguf_files_have_a_tensor_for_each_expert(tmp_path):
    routed, router = mlp_weights(EXPERTS), matrix(EXPERTS, HIDDEN)
    tensors = {f"ffn_{n}.{e}.weight": own[e] for n, own in routed.items() for e in range(EXPERTS)}
    path = gguf_model(tmp_path, "llama", {}, router, tensors)
    check(path, lambda x: mix(mlp(routed, x), (x @ router.T).softmax(1)), tmp_path)


@pytest.mark.parametrize("biases_stay_stacked", [False, True])
def test_gpt_oss_with_a_module_for_each_expert(biases_stay_stacked, tmp_path):
    routed, router, router_bias = (
        mlp_weights(EXPERTS),
        matrix(EXPERTS, HIDDEN),
        torch.randn(EXPERTS),
    )
    biases = {name: torch.randn(EXPERTS, own.shape[1]) for name, own in routed.items()}
    tensors = modules("experts.{}", routed) | {"router.weight": router, "router.bias": router_bias}
    if biases_stay_stacked:
        tensors["experts.down_proj_bias"] = biases["down"]
        pairs = torch.stack([biases["gate"], biases["up"]], 2)
        tensors["experts.gate_up_proj_bias"] = pairs.flatten(1)
    else:
        for name, stack in biases.items():
            tensors |= {f"experts.{e}.{name}_proj.bias": own for e, own in enumerate(stack)}

    def expected(x):
        gate, up = (x @ routed[name].mT + biases[name][:, None] for name in ("gate", "up"))
        gate = gate.clamp(max=7)
        hidden = gate * (1.702 * gate).sigmoid() * (up.clamp(-7, 7) + 1)
        terms = hidden @ routed["down"].mT + biases["down"][:, None]
        return mix(terms, (x @ router.T + router_bias).softmax(1))

    check(write_folder(tmp_path, "gpt_oss", tensors), expected, tmp_path)


def test_a_quantized_router_and_shared_gate_are_decoded(tmp_path):
    routed, shared, small = mlp_weights(EXPERTS), mlp_weights(), matrix(32, HIDDEN)
    router, gate = small[:EXPERTS], small[-1:]
    tensors = modules("experts.{}", routed) | modules("shared_expert", shared)
    tensors |= models.as_int4("gate.weight", router)
    tensors |= models.as_int4("shared_expert_gate.weight", gate)
    settings = {"quantization_config": models.QUANTIZATION_CONFIGS["int4"], "norm_topk_prob": True}
    write_folder(tmp_path, "qwen2_moe", tensors, shared_expert_intermediate_size=WIDTH, **settings)

    def expected(x):
        gated = (x @ gate.T).sigmoid() * mlp(shared, x)
        return mix(mlp(routed, x), (x @ router.T).softmax(1)) + gated

    check(tmp_path, expected, tmp_path)


def test_a_cast_leaves_the_router_and_its_correction_exact(tmp_path):
    routed, router = mlp_weights(EXPERTS), torch.randn(EXPERTS, HIDDEN) / 8
    correction = 100 + torch.rand(EXPERTS) / 4  # bf16 has steps of 1/2 here.
    tensors = modules("experts.{}", routed)
    tensors |= {"gate.weight": router, "e_score_correction_bias": correction}

    def expected(x):
        scores = (x @ router.T).sigmoid()
        return mix(mlp(routed, x), scores, scores + correction)

    block = check(write_folder(tmp_path, "minimax_m2", tensors), expected, tmp_path).bfloat16()
    assert torch.equal(block.router_weight.cpu(), router)
    assert torch.equal(block.layer.correction.cpu(), correction)


def test_an_unknown_architecture_gives_its_experts_if_their_activation_is_stated(tmp_path):
    routed, x = mlp_weights(EXPERTS), models.random_rows(HIDDEN)
    scores = torch.rand(len(x), EXPERTS)
    weights, ids = scores.topk(TOP_K)
    expected = mix(mlp(routed, x, lambda gate, up: gate.relu() * up), scores, normalize=False)
    tensors = modules("experts.{}", routed) | {"gate.something": scores}

    with moejit.Checkpoint(write_folder(tmp_path, "new", tensors, hidden_act="relu")) as checkpoint:
        assert error(load_experts(checkpoint, 0, "cpu")(x, ids, weights), expected) <= models.BOUND
        with pytest.raises(ValueError, match="does not know the architecture; use load_experts"):
            load_block(checkpoint, 0, "cpu")

    with moejit.Checkpoint(write_folder(tmp_path, "new", tensors)) as checkpoint:
        with pytest.raises(moejit.Error, match="does not name its activation.*activation="):
            load_experts(checkpoint, 0, "cpu")
        relu = moejit.Activation(function=moejit.Function.RELU)
        layer = load_experts(checkpoint, 0, "cpu", activation=relu)
    assert error(layer(x, ids, weights), expected) <= models.BOUND
