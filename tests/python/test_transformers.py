"""Small models, block by block: their logits would hide errors."""

import copy
import json

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from torch.nn.functional import gelu, silu
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.activations import ACT2FN

import moejit.transformers
from moejit import Function
from moejit.torch import Layer
from moejit.transformers._activation import Activation
from moejit.transformers._experts import activation_of

from common import BACKEND, DEVICE, LAYER_BOUNDS, compile_whole, error, random

BOUND = LAYER_BOUNDS[torch.bfloat16]
SIZES = {
    "vocab_size": 96,
    "hidden_size": 128,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "num_experts_per_tok": 2,
    "eos_token_id": None,
}
MODELS = {
    "mixtral": {"num_local_experts": 8},
    "qwen3_moe": {"num_experts": 8, "moe_intermediate_size": 64, "norm_topk_prob": True},
    "gpt_oss": {"num_local_experts": 8},
}


def make(name, implementation="eager", **settings):
    config = AutoConfig.for_model(name, **SIZES | MODELS.get(name, {}) | settings)
    model = AutoModelForCausalLM.from_config(
        config, dtype=torch.bfloat16, experts_implementation=implementation
    )
    for key, parameter in model.named_parameters():
        if ".mlp." in key:  # large enough for gpt-oss's biases and clamps to matter
            parameter.data.normal_(std=0.3)
    return model.to(DEVICE).eval()


def prompt(tokens=9):
    return torch.randint(SIZES["vocab_size"], (2, tokens), device=DEVICE)


def check_generate(model, original):
    """Checks each block at each step of generate() against `original`'s, on the same input.

    Transformers runs in f32 all that moejit does, so that the error is moejit's alone.
    """
    errors = []
    for ours, theirs in zip(model.model.layers, original.model.layers, strict=True):
        block, is_whole = copy.deepcopy(theirs.mlp), isinstance(ours.mlp.experts, Layer)
        (block if is_whole else block.experts).float().register_forward_pre_hook(
            lambda _, given: (given[0].float(), *given[1:])
        )

        def forward(x, run=ours.mlp.forward, block=block):
            output = run(x)
            got, wanted = (y[0] if isinstance(y, tuple) else y for y in (output, block(x)))
            errors.append(error(got, wanted))
            return output

        ours.mlp.forward = forward  # A hook could keep the block from running whole.
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        generated = model.generate(prompt(), max_new_tokens=4, do_sample=False)
    calls = sum(event.name == "moejit::layer" for event in profile.events())
    print(f"largest error of {len(errors)} blocks: {max(errors):.2e}")
    assert generated.shape == (2, 13) and calls == len(errors) == 4 * SIZES["num_hidden_layers"]
    assert all(each <= BOUND for each in errors)


@pytest.mark.parametrize("name", MODELS)
def test_experts_implementation(name, tmp_path):
    original = make(name)
    original.save_pretrained(tmp_path)
    model = AutoModelForCausalLM.from_pretrained(tmp_path, experts_implementation="moejit")
    check_generate(model.to(DEVICE), original)


@pytest.mark.parametrize("name", ["qwen3_moe", "gpt_oss"])
def test_blocks_compile_whole(name):
    block = make(name, "moejit").model.layers[0].mlp
    compiled = compile_whole(block)
    for tokens in (5, 11):
        x = random(1, tokens, SIZES["hidden_size"])
        with torch.compiler.set_stance("default" if tokens == 5 else "fail_on_recompile"):
            got, wanted = compiled(x), block(x)
        assert error(got[0], wanted[0]) <= BOUND


def test_compiles_a_block_that_has_no_model():
    config = AutoConfig.for_model("qwen3_moe", **SIZES | MODELS["qwen3_moe"])
    eager = make("qwen3_moe").model.layers[0].mlp
    config._experts_implementation = "moejit"
    block = type(eager)(config).to(DEVICE, torch.bfloat16)
    block.load_state_dict(eager.state_dict())
    x = random(1, 5, SIZES["hidden_size"])
    assert error(compile_whole(block)(x), eager(x)) <= BOUND


def test_refuses_an_unknown_activation():
    model = make("mixtral", "moejit", hidden_act="mish")
    with pytest.raises(NotImplementedError, match="MishActivation"):
        model(prompt())


def experts_with(gate_function):
    experts = make("mixtral", num_hidden_layers=1).model.layers[0].mlp.experts
    experts._apply_gate = lambda both: gate_function(*both.chunk(2, -1))
    return experts


GATE_FUNCTIONS = {
    Activation(Function.SILU): lambda g, u: (silu(g.float()) * u.float()).to(g.dtype),
    Activation(Function.GELU): lambda g, u: gelu(g.float()) * u,
    Activation(Function.GELU_TANH): lambda g, u: ACT2FN["gelu_fast"](g) * u,
    Activation(Function.CLAMPED_SWIGLU, 1.702): lambda g, u: ACT2FN["quick_gelu"](g) * u,
    Activation(Function.CLAMPED_SWIGLU, 1, 0, 5000): (
        lambda g, u: silu(g.clamp(max=5000)) * u.clamp(-5000, 5000)
    ),
    Activation(Function.CLAMPED_SWIGLU, 1.23456, 1, 7.5): lambda g, u: (
        g.clamp(max=7.5) * (1.23456 * g.clamp(max=7.5)).sigmoid() * (u.clamp(-7.5, 7.5) + 1)
    ),
    Activation(Function.SILU_THEN_CLAMP, limit=10): (
        lambda g, u: silu(g.float()).clamp(max=10) * u.float().clamp(-10, 10)
    ),
    Activation(Function.SOFTCAPPED_SWIGLU, 4, 25): lambda g, u: (
        4 * (g.float() / 4).tanh() * g.float().sigmoid() * 25 * (u.float() / 25).tanh()
    ),
    Activation(Function.SOFTCAPPED_SWIGLU, 0, 3): lambda g, u: silu(g) * 3 * (u / 3).tanh(),
}


@pytest.mark.parametrize("expected", GATE_FUNCTIONS, ids=lambda own: own.function.name)
def test_finds_the_activation_of_a_gate_function(expected):
    assert activation_of(experts_with(GATE_FUNCTIONS[expected])) == expected


@pytest.mark.parametrize(
    "gate_function",
    [
        lambda g, u: silu(u) * g,
        lambda g, u: silu(g) * u * 1.001,
        lambda g, u: silu(g) * u.clamp(-1e6, 1e6),
        lambda g, u: silu(g.clamp(max=7)) * u.clamp(-8, 8),
        lambda g, u: silu(g.clamp(-7, 7)) * u.clamp(-7, 7),
        lambda g, u: (silu(g) * u).clamp(-1000, 1000),
        lambda g, u: silu(g) * u.roll(1, -1),
        lambda g, u: silu(g - g.mean(-1, keepdim=True)) * u,
        lambda g, u: silu(g) * u * torch.ones(1, device="meta"),
        lambda g, u: g * 0,
    ],
)
def test_takes_no_other_gate_function_for_one_of_ours(gate_function):
    with pytest.raises(NotImplementedError, match="MixtralExperts, whose gate function"):
        activation_of(experts_with(gate_function))


def test_says_that_it_does_not_run_a_model():
    with pytest.raises(NotImplementedError, match="DogeCDMoE, which does not use ExpertsInterface"):
        make("doge", "moejit", is_moe=True, num_experts=16)
    model = make("doge", is_moe=True, num_experts=16)
    with pytest.raises(NotImplementedError, match="DogeCDMoE"):
        model.set_experts_implementation("moejit")


# Each takes a matrix's name and shape, and returns random tensors of its format and their values.
def gptq(name, n, k):
    codes, scales = torch.randint(16, (n, k)), 2.0 ** torch.randint(-6, -3, (n, k // 32))
    words = (codes.view(n, -1, 8) << torch.arange(0, 32, 4)).sum(-1).int()
    zeros = torch.full((k // 32, n // 8), 0x77777777, dtype=torch.int32)
    tensors = {"qweight": words.T, "qzeros": zeros, "scales": scales.T.half()}
    decoded = (codes - 8) * scales.repeat_interleave(32, 1)
    return {name.replace("weight", key): tensor for key, tensor in tensors.items()}, decoded


def gptq_but_one(name, n, k):
    """Calibration never reached expert 0, which therefore stayed as it was."""
    tensors, decoded = gptq(name, n, k)
    return {name: decoded.bfloat16()} if ".experts.0." in name else tensors, decoded


def fp8(name, n, k):
    codes, scales = torch.randn(n, k).to(torch.float8_e4m3fn), torch.tensor([[0.25]])
    return {name: codes, f"{name}_scale_inv": scales}, codes.float() * scales


def mxfp4(name, experts, k, n):
    values = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    codes = torch.randint(16, (experts, n, k // 32, 32))
    scales = torch.randint(122, 125, (experts, n, k // 32))
    decoded = torch.cat([values, -values])[codes] * 2.0 ** (scales[..., None] - 127)
    blocks = (codes[..., ::2] + 16 * codes[..., 1::2]).byte()
    return {f"{name}_blocks": blocks, f"{name}_scales": scales.byte()}, decoded.flatten(2).mT


def stacked_nvfp4(name, experts, k, n):
    """ModelOpt's layout of the experts that have their inputs first."""
    values = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    codes = torch.randint(16, (experts, k, n))
    scales = 2.0 ** torch.randint(2, 5, (experts, k // 16, n))
    tensors = {
        name: (codes[:, ::2] + 16 * codes[:, 1::2]).byte(),
        f"{name}_weight_scale": scales.to(torch.float8_e4m3fn),
        f"{name}_weight_scale_2": torch.tensor(2.0**-7),
        f"{name}_input_scale": torch.tensor(3.0),
    }
    return tensors, torch.cat([values, -values])[codes] * scales.repeat_interleave(16, 1) / 2**7


def mixed_widths(name, n, k):
    """compressed-tensors, with another width for each projection."""
    bits = WIDTHS[name.split(".")[-2]]
    codes, scales = (
        torch.randint(2**bits, (n, k)),
        2.0 ** (torch.randint(-2, 1, (n, k // 32)) - bits),
    )
    stream = (codes[..., None] >> torch.arange(bits) & 1).view(n, -1, 32)
    tensors = {
        f"{name}_packed": (stream << torch.arange(32)).sum(-1).int(),
        f"{name}_scale": scales,
    }
    return tensors, (codes - 2 ** (bits - 1)) * scales.repeat_interleave(32, 1)


WIDTHS = {"gate_proj": 3, "up_proj": 5, "down_proj": 6}
GROUPS = {
    name: {"targets": [f"re:.*{name}"], "weights": {"num_bits": bits, "group_size": 32}}
    for name, bits in WIDTHS.items()
}
FORMATS = {
    stacked_nvfp4: {"quant_method": "modelopt", "quant_algo": "NVFP4"},
    mixed_widths: {"quant_method": "compressed-tensors", "config_groups": GROUPS},
    gptq: {"quant_method": "gptq", "bits": 4, "group_size": 32, "sym": True, "desc_act": False},
    fp8: {"quant_method": "fp8", "weight_block_size": [128, 128]},
    mxfp4: {"quant_method": "mxfp4"},
}
FORMATS[gptq_but_one] = FORMATS[gptq]


def write_quantized(model, folder, quantize, modules=(".experts.",)):
    """Returns the model that Transformers loads from the same values, unquantized."""
    model.save_pretrained(folder)
    file, stored = folder / "model.safetensors", {}
    plain = {name: tensor.clone() for name, tensor in load_file(file).items()}
    for name, tensor in plain.items():
        if any(module in name for module in modules) and not name.endswith("bias"):
            tensors, decoded = quantize(name, *tensor.shape)
            stored |= tensors
            tensor.copy_(decoded)
        else:
            stored[name] = tensor
    save_file(plain, file)
    original = AutoModelForCausalLM.from_pretrained(folder, experts_implementation="eager")
    original = copy.deepcopy(original).to(DEVICE)  # else it may still map the file
    save_file({name: tensor.contiguous() for name, tensor in stored.items()}, file)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(
        json.dumps(config | {"quantization_config": FORMATS[quantize]})
    )
    return original


@pytest.mark.parametrize(
    ("name", "quantize"),
    [
        ("mixtral", fp8),
        ("qwen3_moe", gptq),
        ("qwen3_moe", gptq_but_one),
        ("qwen3_moe", mixed_widths),
        ("gpt_oss", mxfp4),
        ("gpt_oss", stacked_nvfp4),
    ],
)
def test_loads_quantized_checkpoints(name, quantize, tmp_path):
    original = write_quantized(make(name), tmp_path, quantize)
    model, info = moejit.transformers.from_pretrained(
        tmp_path, device_map="auto", output_loading_info=True
    )
    assert not any(info.values()) and model.device.type == DEVICE
    for layer in model.model.layers:
        assert isinstance(layer.mlp.experts, Layer)
        assert layer.mlp.experts.routed.up.weight.dtype == torch.uint8
    check_generate(model, original)


def test_f32_experts_take_the_models_dtype_but_load_block_keeps_them(tmp_path):
    original = make("qwen3_moe").float().cpu()
    original.save_pretrained(tmp_path)
    model = moejit.transformers.from_pretrained(tmp_path, dtype=torch.bfloat16, device_map=DEVICE)
    assert model.model.layers[0].mlp.experts.down_proj.dtype == torch.bfloat16
    with moejit.Checkpoint(tmp_path) as checkpoint, torch.no_grad():
        x = torch.randn(1, 5, checkpoint.info().hidden)
        got = moejit.torch.load_block(checkpoint, 0, DEVICE)(x.to(DEVICE))
        assert error(got.cpu(), original.model.layers[0].mlp(x)) < 1e-5


def test_loads_a_name_from_the_hubs_cache(tmp_path):
    write_quantized(make("qwen3_moe", num_hidden_layers=1), tmp_path / "blobs", gptq)
    repository, commit = tmp_path / "models--some--model", "0" * 40
    (repository / "snapshots" / commit).mkdir(parents=True)
    for file in (tmp_path / "blobs").iterdir():
        (repository / "snapshots" / commit / file.name).symlink_to(file)
    hub = {"revision": commit, "cache_dir": tmp_path, "local_files_only": True}
    options = {"device_map": DEVICE, "dtype": torch.float16, "attn_implementation": "eager"}
    model = moejit.transformers.from_pretrained("some/model", **hub, **options)
    assert isinstance(model.model.layers[0].mlp.experts, Layer)
    assert model.config._attn_implementation == "eager"
    assert model(prompt()).logits.dtype == torch.float16
    with pytest.raises(TypeError, match="takes no quantization_config"):
        moejit.transformers.from_pretrained("some/model", **hub, quantization_config={})


def test_generates_compiled_with_a_static_cache(tmp_path):
    write_quantized(make("qwen3_moe", num_hidden_layers=1), tmp_path, gptq, (".experts.", "_proj."))
    model, given = moejit.transformers.from_pretrained(tmp_path, device_map=DEVICE), prompt()
    options = {"max_new_tokens": 4, "do_sample": False, "cache_implementation": "static"}
    options |= {"output_logits": True, "return_dict_in_generate": True}
    eager = model.generate(given, disable_compile=True, **options)
    mode = "reduce-overhead" if DEVICE == "cuda" else None
    config = transformers.CompileConfig(fullgraph=True, backend=BACKEND, mode=mode)
    config._compile_all_devices = True
    graphs = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    compiled = model.generate(given, compile_config=config, **options)
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] > graphs
    assert error(compiled.logits[1], eager.logits[1]) <= BOUND


@pytest.mark.parametrize("quantize", [gptq, fp8])
def test_decodes_other_quantized_linears_if_asked(quantize, tmp_path):
    model = make("qwen3_moe", attention_bias=True, num_hidden_layers=1)
    model.model.layers[0].self_attn.q_proj.bias.data.normal_()
    original = write_quantized(model, tmp_path, quantize, (".experts.", "_proj."))
    model = moejit.transformers.from_pretrained(tmp_path, device_map=DEVICE, pack_linears=False)
    ours, theirs = (dict(own.named_parameters()) for own in (model, original))
    assert ours.keys() == {key for key in theirs if ".experts." not in key}
    assert all(torch.equal(ours[key], theirs[key]) for key in ours)


def test_decodes_a_quantized_embedding_and_router(tmp_path):
    model = make("qwen3_moe", num_hidden_layers=1, tie_word_embeddings=True)
    original = write_quantized(model, tmp_path, fp8, (".experts.", "embed_tokens", "mlp.gate."))
    model = moejit.transformers.from_pretrained(tmp_path, device_map=DEVICE)
    for name in ("model.embed_tokens.weight", "lm_head.weight", "model.layers.0.mlp.gate.weight"):
        assert torch.equal(model.get_parameter(name), original.get_parameter(name))


def write_edited(folder, edits, quantize=None):
    """A folder with these tensors added or replaced, or removed where they are None."""
    model = make("qwen3_moe", num_hidden_layers=1)
    write_quantized(model, folder, quantize) if quantize else model.save_pretrained(folder)
    file = folder / "model.safetensors"
    tensors = load_file(file) | edits
    save_file({name: own.clone() for name, own in tensors.items() if own is not None}, file)


@pytest.mark.parametrize("quantize", [None, gptq])
@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        ("model.layers.0.self_attn.q_proj.weight", None, "lacks the tensor .*q_proj"),
        ("model.layers.0.mlp.gate.weight", None, r"mlp\.gate|calls for a router"),
        ("model.layers.0.self_attn.q_proj.lora_A.weight", torch.ones(4, 128), "no use .*lora_A"),
        ("model.layers.0.mlp.experts.3.up_proj.bias", torch.ones(64), "up_proj.bias"),
        ("lm_head.bias", torch.ones(96), "no use for the tensor lm_head.bias"),
        ("model.norm.weight", torch.ones(128, dtype=torch.int8), "model.norm.weight is quantized"),
    ],
)
def test_refuses_a_tensor_that_is_missing_or_unused(name, tensor, message, quantize, tmp_path):
    write_edited(tmp_path, {name: tensor}, quantize)
    with pytest.raises((ValueError, RuntimeError), match=message):
        moejit.transformers.from_pretrained(tmp_path, device_map=DEVICE)


def test_refuses_a_tensor_of_another_shape(tmp_path):
    write_edited(tmp_path, {"model.norm.weight": torch.ones(1)})
    with pytest.raises(ValueError, match=r"model.norm.weight is \[1\]; config.json gives \[128\]"):
        moejit.transformers.from_pretrained(
            tmp_path, device_map=DEVICE, ignore_mismatched_sizes=True
        )


def test_leaves_out_cache_scales_and_whole_parts_that_the_model_lacks(tmp_path):
    attention, extra = "model.layers.0.self_attn", "model.layers.1.eh_proj.weight"
    names = f"{attention}.k_scale", f"{attention}.v_proj.v_scale", extra
    write_edited(tmp_path, {name: torch.ones(1) for name in names}, fp8)
    load = moejit.transformers.from_pretrained
    _, info = load(tmp_path, device_map=DEVICE, output_loading_info=True)
    assert set(info["unexpected_keys"]) == {extra}


def test_refuses_an_adapter(tmp_path):
    write_edited(tmp_path, {})
    (tmp_path / "adapter_config.json").write_text("{}")
    with pytest.raises(NotImplementedError, match="adapter_config.json; merge the adapter"):
        moejit.transformers.from_pretrained(tmp_path, device_map=DEVICE)


def test_reads_shards_and_the_generation_config(tmp_path):
    original = make("mixtral", num_hidden_layers=1)
    original.generation_config.max_new_tokens = 3
    original.save_pretrained(tmp_path, max_shard_size="100KB")
    save_file({"model.norm.weight": torch.zeros(128)}, tmp_path / "model-stale.safetensors")
    model = moejit.transformers.from_pretrained(tmp_path, device_map=DEVICE, dtype=torch.float16)
    assert model.model.norm.weight.all() and model.name_or_path == str(tmp_path)
    assert {own.dtype for own in model.parameters()} == {torch.float16}
    assert model.generate(prompt()).shape == (2, 12)


def test_offloads_all_but_packed_weights(tmp_path):
    write_quantized(make("qwen3_moe", num_hidden_layers=1), tmp_path, gptq, (".experts.", "_proj."))
    places = dict.fromkeys(
        ["model.embed_tokens", "model.norm", "model.rotary_emb", "lm_head"], DEVICE
    )
    options = {"device_map": places | {"model.layers": "disk"}, "offload_folder": tmp_path / "disk"}
    load, given = moejit.transformers.from_pretrained, prompt()
    expected = load(tmp_path, device_map=DEVICE)(given).logits
    assert error(load(tmp_path, **options)(given).logits, expected) <= BOUND
    with pytest.raises(ValueError, match="device_map offloads model.layers.0.mlp.experts"):
        load(tmp_path, offload_buffers=True, **options)


def test_refuses_a_model_without_experts(tmp_path):
    make("llama").save_pretrained(tmp_path)
    with pytest.raises(moejit.Error, match="experts"):
        moejit.transformers.from_pretrained(tmp_path, device_map=DEVICE)
