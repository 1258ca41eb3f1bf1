"""Small models, block by block: their logits would hide errors."""

import copy
import json

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM

import moejit.transformers
from moejit.torch import Layer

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

    Transformers' experts run in f32, so that the error is moejit's alone.
    """
    errors = []
    for ours, theirs in zip(model.model.layers, original.model.layers, strict=True):
        block = copy.deepcopy(theirs.mlp)
        block.experts.float().register_forward_pre_hook(
            lambda _, given: (given[0].float(), *given[1:])
        )

        def compare(_, given, output, block=block):
            got, wanted = (y[0] if isinstance(y, tuple) else y for y in (output, block(*given)))
            errors.append(error(got, wanted))

        ours.mlp.register_forward_hook(compare)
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


def test_refuses_an_unknown_activation():
    model = make("mixtral", "moejit", hidden_act="mish")
    with pytest.raises(NotImplementedError, match="MishActivation"):
        model(prompt())


# Each takes a matrix's name and shape, and returns random tensors of its format and their values.
def gptq(name, n, k):
    codes, scales = torch.randint(16, (n, k)), 2.0 ** torch.randint(-6, -3, (n, k // 32))
    words = (codes.view(n, -1, 8) << torch.arange(0, 32, 4)).sum(-1).int()
    zeros = torch.full((k // 32, n // 8), 0x77777777, dtype=torch.int32)
    tensors = {"qweight": words.T, "qzeros": zeros, "scales": scales.T.half()}
    decoded = (codes - 8) * scales.repeat_interleave(32, 1)
    return {name.replace("weight", key): tensor for key, tensor in tensors.items()}, decoded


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


FORMATS = {
    gptq: {"quant_method": "gptq", "bits": 4, "group_size": 32, "sym": True, "desc_act": False},
    fp8: {"quant_method": "fp8", "weight_block_size": [128, 128]},
    mxfp4: {"quant_method": "mxfp4"},
}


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
    ("name", "quantize"), [("mixtral", fp8), ("qwen3_moe", gptq), ("gpt_oss", mxfp4)]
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
    write_quantized(make("qwen3_moe", num_hidden_layers=1), tmp_path, gptq)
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
def test_decodes_other_quantized_linears(quantize, tmp_path):
    model = make("qwen3_moe", attention_bias=True, num_hidden_layers=1)
    model.model.layers[0].self_attn.q_proj.bias.data.normal_()
    original = write_quantized(model, tmp_path, quantize, (".experts.", "_proj."))
    model = moejit.transformers.from_pretrained(tmp_path, device_map=DEVICE)
    ours, theirs = (dict(own.named_parameters()) for own in (model, original))
    assert ours.keys() == {key for key in theirs if ".experts." not in key}
    assert all(torch.equal(ours[key], theirs[key]) for key in ours)


def test_refuses_a_model_without_experts(tmp_path):
    make("llama").save_pretrained(tmp_path)
    with pytest.raises(moejit.Error, match="experts"):
        moejit.transformers.from_pretrained(tmp_path, device_map=DEVICE)
