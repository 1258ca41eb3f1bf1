"""Each GGUF architecture against a Transformers model with the same block, or a stored vector."""

import re
import sys
from typing import NamedTuple

import pytest
import torch
from safetensors.torch import load_file

import moejit
from moejit.torch import load_block, load_experts

import models
from common import ROOT, error

sys.path.insert(0, str(ROOT / "tests" / "support"))
from formats import write_gguf

SOFTMAX, SIGMOID, SOFTMAX_OF_CHOSEN, SQRT_SOFTPLUS = 1, 2, 3, 4
NORMALIZED, UNNORMALIZED = {"norm_topk_prob": True}, {"norm_topk_prob": False}


class Twin(NamedTuple):
    """A type of Transformers, and the options under which its block is the GGUF architecture's."""

    kind: str
    gating: int = 0  # expert_gating_func, only where llama.cpp has no default that fits
    options: dict = {}  # noqa: RUF012


TWINS = {
    "afmoe": Twin("afmoe"),
    "bailingmoe": Twin("mistral4"),
    "bailingmoe2": Twin("deepseek_v3", SIGMOID),
    "bailingmoe3": Twin("bailing_hybrid", SIGMOID),
    "beam": Twin("beam"),
    "cohere2moe": Twin("cohere2_moe", 0, {"expert_selection_fn": "sigmoid"}),
    "dbrx": Twin("mixtral"),
    "deepseek": Twin("mistral4", 0, UNNORMALIZED),
    "deepseek2": Twin("deepseek_v3", SIGMOID),
    "deepseek2-ocr": Twin("mistral4"),
    "deepseek32": Twin("deepseek_v32", SIGMOID),
    "deepseek4": Twin("deepseek_v4", SQRT_SOFTPLUS, NORMALIZED),
    "dots1": Twin("dots1", SIGMOID),
    "dots3note": Twin("dots3_note_text", SIGMOID),
    "ernie4_5-moe": Twin("ernie4_5_moe"),
    "exaone-moe": Twin("exaone_moe", SIGMOID),
    "flint": Twin("flint", SIGMOID),
    "glm-dsa": Twin("glm_moe_dsa"),
    "glm4moe": Twin("glm4_moe"),
    "glm5-next": Twin("glm5_next"),
    "gpt-oss": Twin("gpt_oss", 0, {"swiglu_limit": 7.0, "swiglu_alpha": 1.702}),
    "granite_swa": Twin("granitemoe_swa"),
    "granitehybrid": Twin("granitemoehybrid"),
    "granitemoe": Twin("granitemoe"),
    "hunyuan-moe": Twin("hunyuan_v1_moe"),
    "hy_v3": Twin("hy_v3"),
    "hy_v4": Twin("hy_v4", SIGMOID),
    "inkling2": Twin("inkling2_text"),
    "jamba": Twin("jamba"),
    "kimi-linear": Twin("kimi_linear", SIGMOID, NORMALIZED | {"moe_renormalize": True}),
    "laguna": Twin("laguna"),
    "lfm2moe": Twin("lfm2_moe", SIGMOID, NORMALIZED | {"routed_scaling_factor": 1.0}),
    "llada-moe": Twin("olmoe", 0, UNNORMALIZED),
    "llama": Twin("mixtral"),
    "llama4": Twin("llama4_text"),
    "mellum": Twin("mellum"),
    "mimo2": Twin("mimo_v2_flash", 0, NORMALIZED | {"routed_scaling_factor": 1.0}),
    "minimax-01": Twin("minimax"),
    "minimax-m2": Twin("minimax_m2", SIGMOID),
    "minimax-m3": Twin("minimax_m3_vl_text", SIGMOID, {"swiglu_limit": 7.0, "swiglu_alpha": 1.702}),
    "mistral-large4": Twin("mistral_large4", SOFTMAX),
    "mistral4": Twin("mistral4"),
    "nemotron_h_moe": Twin("nemotron_h"),
    "olmoe": Twin("olmoe", 0, UNNORMALIZED),
    "qwen2moe": Twin("qwen2_moe", 0, UNNORMALIZED),
    "qwen35moe": Twin("qwen3_5_moe_text"),
    "qwen3moe": Twin("qwen3_moe", 0, NORMALIZED),
    "qwen3next": Twin("qwen3_next", 0, NORMALIZED),
    "qwen3vlmoe": Twin("qwen3_vl_moe"),
    "qwen4exp": Twin("qwen4_exp_text", 0, NORMALIZED),
    "step35": Twin("step3p7"),
}
STORED = ["grok", "maple", "smallthinker"]
ELSEWHERE = ["gemma4", "kimi-k3"]  # below, and in test_blocks.py

# From the names in Transformers' block to llama.cpp's.
NAMES = {
    r"experts\.(gate|up|down)_proj": r"ffn_\1_exps.weight",
    r"experts\.(gate|up|down)_proj_bias": r"ffn_\1_exps.bias",
    r"shared_(?:experts?|mlp)\.(gate|up|down)_proj\.weight": r"ffn_\1_shexp.weight",
    r"shared_mlp\.output_linear\.weight": "ffn_down_shexp.weight",
    r"shared_expert_gate\.weight": "ffn_gate_inp_shexp.weight",
    r"(?:gate|router)(?:\.gate|\.wg)?\.(weight|bias)": r"ffn_gate_inp.\1",
    r".*(?:e_score_correction|expert)_bias": "exp_probs_b.bias",
    r"fc1_latent_proj\.weight": "ffn_latent_down.weight",
    r"fc2_latent_proj\.weight": "ffn_latent_up.weight",
}


def stored(name, tensor):
    """Experts are bf16, which holds them exactly, and the small tensors f32."""
    is_matrix = tensor.dim() > 1 and name.endswith("weight") and "gate_inp" not in name
    tensor = (tensor.bfloat16() if is_matrix else tensor.float()).contiguous()
    data = bytes(tensor.flatten().view(torch.uint8).tolist())
    return 30 if is_matrix else 0, list(tensor.shape)[::-1], data


def write_model(path, architecture, keys, tensors, layer=0):
    settings = {"general.architecture": architecture}
    settings |= {f"{architecture}.{key}": value for key, value in keys.items() if value is not None}
    write_gguf(path, settings, {f"blk.{layer}.{n}": stored(n, own) for n, own in tensors.items()})
    return path


def gguf_tensors(block, beside):
    state = block.state_dict() | ({} if beside is None else beside.state_dict(prefix="shared_mlp."))
    is_llama4 = type(block.experts).__name__ == "Llama4TextExperts"
    is_transposed = getattr(block.experts, "is_transposed", is_llama4)
    parts = {}
    for name, tensor in state.items():
        is_routed = name.startswith("experts.")
        if is_routed and tensor.dim() == 3 and is_transposed:
            tensor = tensor.mT
        name, dim = name.replace("input_linear", "gate_up_proj"), 1 if is_routed else 0
        if "gate_up" not in name:
            parts[name] = tensor.flatten() if "correction" in name else tensor
            continue
        alternates = is_routed and not getattr(block.experts, "is_concatenated", True)
        halves = (tensor[:, ::2], tensor[:, 1::2]) if alternates else tensor.chunk(2, dim)
        parts[name.replace("gate_up", "gate")], parts[name.replace("gate_up", "up")] = halves
    return {
        next(found.expand(new) for old, new in NAMES.items() if (found := re.fullmatch(old, n))): t
        for n, t in parts.items()
    }


def gguf_keys(config, gating, tensors):
    """What llama.cpp's converter makes of a config."""

    def first(names, default=None):
        found = (getattr(config, name, None) for name in names.split())
        return next((value for value in found if value is not None), default)

    limit = first("swiglu_limit") if "ffn_gate_inp.bias" not in tensors else None
    limit = None if first("swiglu_alpha") else limit
    factors = "routed_scaling_factor moe_routed_scaling_factor route_scale router_scaling_factor"
    return {
        "block_count": models.LAYERS,
        "embedding_length": config.hidden_size,
        "expert_count": len(tensors["ffn_down_exps.weight"]),
        "expert_used_count": config.num_experts_per_tok,
        "expert_shared_count": 1 if "ffn_down_shexp.weight" in tensors else None,
        "expert_gating_func": gating or None,
        "expert_weights_norm": first("norm_topk_prob", True),
        "expert_weights_scale": first(f"{factors} moe_router_scaling_factor"),
        "expert_group_count": first("n_group"),
        "expert_group_used_count": first("topk_group"),
        "swiglu_clamp_exp": first("swiglu_limits", limit),
        "swiglu_clamp_shexp": first("swiglu_limits_shared"),
        "moe_latent_size": first("moe_latent_size"),
        "activation.situ_beta": first("mlp_gate_softcap"),
        "activation.situ_linear_beta": first("mlp_up_softcap"),
    }


def test_every_architecture_of_the_table_is_compared():
    table = (ROOT / "src" / "checkpoint" / "architectures" / "table.c").read_text()
    listed = [name for row in re.findall(r'\.gguf = "([^"]+)"', table) for name in row.split()]
    assert sorted(listed) == sorted([*TWINS, *STORED, *ELSEWHERE])


def subject_of(kind, folder, **options):
    if kind not in models.model_types():
        pytest.skip(f"this Transformers has no {kind}")
    return models.Subject(kind, folder, **options)


@pytest.mark.parametrize("architecture", TWINS)
def test_a_block_is_that_of_its_twin(architecture, tmp_path):
    twin = TWINS[architecture]
    subject = subject_of(twin.kind, tmp_path, **twin.options)
    name, modules = subject.compared[-1], models.modules_of(subject.model)
    beside = getattr(modules[name.rpartition(".")[0]], "shared_mlp", None)
    tensors, layer = gguf_tensors(modules[name], beside), models.layer_of(name)
    keys = gguf_keys(subject.model.config.get_text_config(), twin.gating, tensors)
    path = write_model(tmp_path / "model.gguf", architecture, keys, tensors, layer)
    with moejit.Checkpoint(path) as checkpoint:
        block = load_block(checkpoint, layer, "cpu")
    models.compare(block(subject.x), subject.whole_block(name, subject.x), architecture)


@pytest.mark.parametrize("architecture", STORED)
def test_a_block_is_that_of_llama_cpp(architecture):
    folder = ROOT / "tests" / "vectors" / "gguf"
    vector = load_file(folder / f"{architecture}.safetensors")
    routes = [vector[name] for name in ("ids", "weights") if name in vector]
    with moejit.Checkpoint(folder / f"{architecture}.gguf") as checkpoint:
        block = (load_experts if routes else load_block)(checkpoint, 1, "cpu")
    assert error(block(vector["input"], *routes), vector["output"]) <= models.BOUND


def test_gemma4_gives_its_experts_and_says_why_not_its_block(tmp_path):
    subject = subject_of("gemma4_text", tmp_path)
    experts = models.modules_of(subject.model)[subject.compared[0]]
    tensors = {f"ffn_{n}_exps.weight": getattr(experts, f"{n}_proj") for n in ("gate_up", "down")}
    keys = {"block_count": 1, "embedding_length": subject.x.shape[1]}
    keys |= {"expert_count": experts.num_experts, "expert_used_count": 2}
    with moejit.Checkpoint(write_model(tmp_path / "model.gguf", "gemma4", keys, tensors)) as file:
        got = load_experts(file, 0, "cpu")(subject.x, *subject.routes)
        with pytest.raises(ValueError, match="another input"):
            load_block(file, 0, "cpu")
    models.compare(got, experts(subject.x, *subject.routes), "gemma4")
