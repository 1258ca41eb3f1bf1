"""Small random models of each MoE type in Transformers, and each way of running them on moejit.

The tests and tools/model_table.py share this. Weights are exact in bf16, int4 and FP8, so the
reference for every way is the same: Transformers' own block, in f32.
"""

import dataclasses
import functools
import inspect
import json
import math
import random
import re
import subprocess
import sys
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file
from torch.utils._python_dispatch import TorchDispatchMode
from transformers.models.auto import modeling_auto
from transformers.models.auto.configuration_auto import model_type_to_module_name

import moejit.torch
import moejit.transformers

BOUND = 1e-4  # of a layer in f32
LOGITS_BOUND = 1e-3  # of a whole model in f32, which has about ten such steps
LAYERS = 4  # Several models begin with three dense layers.
TOKENS = 16

# The first head that a type has gives the class that its published checkpoints were saved from.
HEADS = "IMAGE_TEXT_TO_TEXT", "MULTIMODAL_LM", "CAUSAL_LM", "TOKEN_CLASSIFICATION"
# Multimodal types whose language model is of another MoE type.
WRAPPERS = {"kimi_k25", "nemotron_h_omni"}
# What some config classes need beyond the common settings.
SPECIAL = {
    "DbrxAttentionConfig": {"rope_theta": 1e4, "clip_qkv": 8.0, "kv_n_heads": 4},
    "DeepseekOcr2TextConfig": {"mlp_layer_types": ["dense"] + ["sparse"] * (LAYERS - 1)},
    "Dots1Config": {"n_shared_experts": 2},
    "Dots3NoteAudioConfig": {"hidden_size": 64, "adapter_input_size": 64},
    "Dots3NoteTextConfig": {"use_sliding_window": False},
    "Dots3NoteVisionConfig": {
        "mlp_layer_types": ["dense"] * LAYERS,
        "hidden_size": 64,
        "adapter_in_dim": 64,
    },
    "Ernie4_5_VLMoeTextConfig": {"moe_intermediate_size": [256, 128], "head_dim": 128},
    "Glm4vMoeTextConfig": {"num_attention_heads": 1, "num_key_value_heads": 1},
    "InklingVisionConfig": {"patch_size": 8},
    "Lfm2MoeConfig": {"layer_types": ["conv", "full_attention"] * (LAYERS // 2)},
    "MiMoV2FlashConfig": {"num_key_value_heads": 2},
    "MuseSparkAudioConfig": {"hidden_sizes": [64] * 4},
    "RadioConfig": {"video_temporal_patch_size": 2, "max_img_size": 64, "image_size": 64},
    "NemotronHConfig": {"layers_block_type": ["linear_attention", "moe", "full_attention", "moe"]},
    "Step3p7TextConfig": {"sliding_window": 16},
    "Qwen3OmniMoeCode2WavConfig": {"codebook_size": 32, "decoder_dim": 32},
    "Qwen3OmniMoeTalkerConfig": {"spatial_merge_size": 2},
    "Qwen3OmniMoeTalkerTextConfig": {"shared_expert_intermediate_size": 128},
}


def class_name(kind):
    tables = (getattr(modeling_auto, f"MODEL_FOR_{head}_MAPPING_NAMES") for head in HEADS)
    return next((table[kind] for table in tables if kind in table), None)


@functools.cache
def model_types():
    """Those that keep their experts in a module of stacked weights, which is all but a few."""

    def has_experts(kind):
        folder = Path(transformers.__path__[0], "models", model_type_to_module_name(kind))
        sources = (file.read_text() for file in folder.glob("modeling_*.py"))
        return any(re.search(r"\nclass \w+Experts\(", source) for source in sources)

    known = filter(class_name, transformers.CONFIG_MAPPING)
    return sorted(kind for kind in known if kind in WRAPPERS or has_experts(kind))


def by_name(spellings):
    return {name: value for names, value in spellings.items() for name in names.split()}


def draw_sizes(kind, rng, unit, experts):
    """Values for a config's sizes, under each name that some model gives them."""
    hidden, width = rng.choice([(unit, 2 * unit), (2 * unit, unit)])
    return by_name({
        "hidden_size d_model out_hidden_size text_hidden_size adapter_out_dim": hidden,
        "intermediate_size moe_intermediate_size expert_ffn_hidden_size ffn_hidden_size": width,
        "moe_hidden_size": 3 * unit - hidden,
        "num_experts num_local_experts n_routed_experts moe_num_experts": experts,
        "num_experts_per_tok num_experts_per_token moe_k moe_top_k moe_topk top_k_experts": (
            {"phimoe": 2, "zaya": 1}.get(kind) or rng.choice([2, 3])
        ),
        "shared_expert_intermediate_size shared_intermediate_size share_expert_dim "
        "shared_experts_intermediate_size moe_shared_expert_intermediate_size": 3 * unit,
        "num_hidden_layers n_layers num_layers": LAYERS,
        "depth encoder_layers index_num_heads indexer_kv_heads": 1,
        "num_attention_heads n_heads num_heads num_key_value_heads encoder_attention_heads "
        "swa_num_attention_heads swa_num_key_value_heads num_sliding_attention_heads "
        "linear_num_heads linear_num_key_heads linear_num_value_heads index_n_heads "
        "indexer_n_heads indexer_compress_ratio mamba_n_heads mamba_num_heads n_groups o_groups "
        "zero_expert_num": 4,
        "head_dim kv_channels q_lora_rank kv_lora_rank o_lora_rank v_head_dim swa_head_dim "
        "indexer_head_dim indexer_budget": 64,
        "intermediate_size_mlp dense_intermediate_size first_dense_intermediate_size "
        "mlp_only_intermediate_size encoder_ffn_dim mlp_dim projector_hidden_size "
        "projection_intermediate_size projection_hidden_dim projector_input_dim "
        "projector_output_dim vision_output_dim downsample_hidden_size adapter_in_dim "
        "adapter_input_size position_embedding_size num_position_embeddings": 4 * unit,
        "vocab_size vocab_size_per_layer_input unpadded_vocab_size": 128,
        "pad_token_id bos_token_id eos_token_id": 0,
        "enable_moe_block": True,
        "enable_audio_output": False,
    })  # fmt: skip


def draw_options(rng, latent_size):
    """Values for the keys that change what a block computes, and that a config may leave out."""
    groups, top_groups = rng.choice([(2, 1), (4, 2)])
    limit = rng.choice([1.5, 2.0, 3.0])
    return by_name({
        "n_group num_expert_group": groups,
        "topk_group": top_groups,
        "norm_topk_prob moe_renormalize": rng.random() < 0.5,
        "routed_scaling_factor moe_routed_scaling_factor route_scale router_scaling_factor "
        "moe_router_scaling_factor": rng.choice([1.25, 1.75]),
        "n_shared_experts num_shared_experts moe_num_shared_experts": rng.choice([1, 2]),
        "moe_latent_size": latent_size,
        "swiglu_limit": limit,
        "swiglu_limits expert_swiglu_limit_list": [0.0] + [limit] * (LAYERS - 1),
        "swiglu_limits_shared share_expert_swiglu_limit_list": [0.0] + [limit + 1] * (LAYERS - 1),
        "swiglu_alpha": 1.25,
        "first_k_dense_replace num_dense_layers": 1,
    })  # fmt: skip


def settings_for(config_class, settings):
    """The arguments of a config and, within them, of its sub-configs."""
    fields = {field.name for field in dataclasses.fields(config_class)}
    given = {name: value for name, value in settings.items() if name in fields}
    if {"moe_intermediate_size", "intermediate_size"} <= fields:
        given["intermediate_size"] = settings["mlp_dim"]  # This width must not be taken for theirs.
    default = config_class()
    for name in config_class.sub_configs:
        if (own := getattr(default, name, None)) is not None:
            given[name] = settings_for(type(own), settings) | {"model_type": own.model_type}
    return given | SPECIAL.get(config_class.__name__, {})


def random_like(name, like, hidden):
    """Matrices are 4-bit integers times a power of two for each tile, so exact in every format.

    Their size gives gates a deviation of 2 to 3, so clamps bite and activations are still curved.
    """
    if name.endswith("balancing_biases"):  # Loading a Zaya model overwrites the last one.
        return torch.cat([torch.zeros(len(like) - 1), -torch.ones(1)])
    if not like.is_floating_point():
        return torch.randint(0, 4, like.shape).to(like.dtype)
    if like.dim() < 2 or like.shape[-1] % 32 or like.shape[-2] % 32:
        if like.dim() > 1 and not name.endswith("bias"):
            return (torch.randn(like.shape) * 2 / math.sqrt(max(like.shape))).bfloat16()
        return (torch.randn(like.shape) / 4 + (0 if "bias" in name else 1)).bfloat16()
    *stack, rows, columns = like.shape
    codes = torch.randint(-7, 8, (*stack, rows // 32, 32, columns // 32, 32), dtype=torch.int8)
    powers = torch.randint(0, 2, (*stack, rows // 32, 1, columns // 32, 1))
    scales = 2.0 ** (powers + round(math.log2(0.5 / math.sqrt(hidden)) + 0.1))
    return (codes * scales.bfloat16()).reshape(like.shape)


# The quantized matrices are all those of the language model's layers, but for routers.
LINEAR = re.compile(
    r"(?!.*(vis|audio|embed|\.gate\.|router)).*(layers|blocks)\.\d+\.[\w.]+\.weight"
)
NO_STACK = re.compile("shared|attention|attn|conv|embed")  # other tensors of three dimensions
INT4 = {"num_bits": 4, "type": "int", "symmetric": True, "strategy": "group", "group_size": 32}
QUANTIZATION_CONFIGS = {
    "int4": {
        "quant_method": "compressed-tensors",
        "format": "pack-quantized",
        "quantization_status": "compressed",
        "config_groups": {"group_0": {"targets": ["Linear"], "weights": INT4}},
    },
    "fp8": {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]},
}


def scales_for(tiles, dims, largest_code):
    return (tiles.abs().amax(dims, keepdim=True) / largest_code).log2().ceil().exp2()


def as_int4(name, weight):
    groups = weight.float().reshape(len(weight), -1, 32)
    scales = scales_for(groups, (-1,), 7)
    codes = (groups / scales + 8).byte().flatten(1)
    return {
        f"{name}_packed": (codes[:, ::2] | codes[:, 1::2] << 4).view(torch.int32),
        f"{name}_scale": scales[..., 0].bfloat16(),
        f"{name}_shape": torch.tensor(weight.shape),
    }


def as_fp8(name, weight):
    blocks = weight.float().reshape(*weight.shape[:-2], -1, 128, weight.shape[-1] // 128, 128)
    scales = scales_for(blocks, (-1, -3), 448)
    scales *= 2.0 ** torch.randint(0, 4, scales.shape)  # So no two can be swapped unseen.
    codes = (blocks / scales).to(torch.float8_e4m3fn).reshape(weight.shape)
    made = {name: codes, f"{name}_scale_inv": scales.squeeze((-1, -3))}
    if ".k_proj." in name:  # ModelOpt saves this for an FP8 cache of keys.
        made[name.replace(".weight", ".k_scale")] = torch.tensor(1.0)
    return made


def unstack(tensors):
    """Tools that quantize to integers first turn gate_up_proj and down_proj into plain linears."""
    made = dict(tensors)
    for stem in (name.removesuffix("gate_up_proj") for name in tensors):
        if stem.endswith(".experts.") and f"{stem}down_proj_bias" not in tensors:
            both, down = made.pop(f"{stem}gate_up_proj"), made.pop(f"{stem}down_proj")
            if both.shape[1:] != (2 * down.shape[2], down.shape[1]):
                both, down = both.mT, down.mT
            for name, stack in zip(("gate", "up", "down"), (*both.chunk(2, 1), down), strict=True):
                made |= {f"{stem}{e}.{name}_proj.weight": own for e, own in enumerate(stack)}
    return made


def quantize(source, folder, format):
    """Writes the same weights as "int4" or "fp8". In FP8, stacks stay stacks."""
    tensors, made, skipped, has_experts = load_file(source / "model.safetensors"), {}, [], False
    for name, tensor in (unstack(tensors) if format == "int4" else tensors).items():
        is_stack = format == "fp8" and tensor.dim() == 3 and not NO_STACK.search(name)
        is_linear = tensor.dim() == 2 and LINEAR.fullmatch(name)
        tile = 128 if format == "fp8" else 32
        if (is_stack or is_linear) and not any(n % tile for n in tensor.shape[-2:]):
            has_experts |= is_stack or ".experts." in name
            made |= (as_int4 if format == "int4" else as_fp8)(name, tensor.contiguous())
        else:
            made[name] = tensor.contiguous()
            skipped += [name.removesuffix(".weight")] if tensor.dim() > 1 else []
    if not has_experts:
        raise NoReference("no layout is known for these experts in this format")
    config = json.loads((source / "config.json").read_text())
    listed = {"ignore" if format == "int4" else "modules_to_not_convert": skipped}
    config["quantization_config"] = QUANTIZATION_CONFIGS[format] | listed
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    save_file(made, folder / "model.safetensors", {"format": "pt"})


class NoReference(Exception):
    """There is nothing to compare this way of running the model with."""


class Spy(TorchDispatchMode):
    """Notes the ops that ran, and whether any was moejit's."""

    used, ops = False, ()

    def __torch_dispatch__(self, op, _, args=(), kwargs=None):
        self.used |= op.namespace == "moejit"
        self.ops += (op.name(),)
        return op(*args, **(kwargs or {}))


def short_name(name):
    """This is the same for a language model alone as within a multimodal one."""
    return re.sub(r"\b(model|language_model|text_model|thinker)\.", "", name)


def modules_of(model):
    return {short_name(name): own for name, own in model.named_modules(remove_duplicate=False)}


def experts_of(module):
    found = modules_of(module).items()
    return {
        n: own for n, own in found if type(own).__name__.endswith("Experts") and "shared" not in n
    }


def find_blocks(model):
    """The children of decoder layers that hold experts, other than attention."""
    found = (re.match(r".*?\b(layers|blocks)\.\d+\.\w+", name) for name in experts_of(model))
    return list(dict.fromkeys(own[0] for own in found if own and "attention" not in own[0]))


def layer_of(block_name):
    return int(block_name.split(".")[-2])


def run_block(model, name, x, routes):
    """`routes` are for experts that sit directly in a decoder layer, as Gemma 4's do."""
    modules = modules_of(model)
    block = modules[name]
    if name.endswith(".experts"):
        output = block(x, *(own.to(x.device) for own in routes))
    elif getattr(block, "is_hash", False):  # It routes by token id.
        output = block(x[None], input_ids=torch.arange(len(x), device=x.device)[None])
    else:
        output = block(x[None].clone())
    y = (output[0] if isinstance(output, tuple) else output).reshape(x.shape)
    beside = getattr(modules[name.rpartition(".")[0]], "shared_mlp", None)  # as in Granite
    return y if beside is None else y + beside(x)


def run_experts(block, experts, x, ids, weights):
    """The routed experts alone. Llama-4 and JetMoE have no module that takes ids and weights."""
    count = experts.num_experts
    dense = torch.zeros(len(x), count).scatter(1, ids, weights).T[..., None]
    if type(experts).__name__ == "Llama4TextExperts":
        return experts((x * dense).flatten(0, 1)).unflatten(0, (count, -1)).sum(0)
    if type(experts).__name__ == "JetMoeParallelExperts":
        gate, up = (x @ block.input_linear.weight.mT).chunk(2, -1)
        return (block.activation(gate) * up @ block.output_linear.weight.mT * dense).sum(0)
    return experts(x, ids, weights).reshape(x.shape)


def random_rows(size):
    """Some rows are large enough to reach the limits that configs have by default."""
    return (torch.rand(TOKENS, size) * 2 - 1) * torch.linspace(0.5, 4, TOKENS)[:, None]


def compare(got, expected, what, bound=BOUND):
    error = float((got.cpu() - expected).norm() / expected.norm())
    assert error <= bound, f"{what} differs from Transformers' by {error:.1e}"


def keep_only(config, given):
    """A saved config, less the keys that Transformers filled in."""
    kept = {key: config[key] for key in ("model_type", "architectures", "dtype") if key in config}
    for key, value in given.items():
        is_sub_config = isinstance(value, dict) and "model_type" in value
        kept[key] = keep_only(config[key], value) if is_sub_config else value
    return kept


class Subject:
    """One model, saved in bf16. Each check_*() method raises unless moejit gives its results.

    With `defaults`, config.json has the model's sizes and no other key. `unit` divides the sizes,
    and must be 128 for a quantized folder.
    """

    def __init__(self, kind, folder, *, defaults=False, unit=32, **overrides):
        rng = random.Random(kind)
        torch.manual_seed(rng.getrandbits(32))
        sizes = draw_sizes(kind, rng, unit, experts=16 if defaults else 8)
        options = {} if defaults else draw_options(rng, sizes["moe_hidden_size"])
        config_class = transformers.CONFIG_MAPPING[kind]
        given = settings_for(config_class, sizes | options | overrides)
        config = config_class(**json.loads(json.dumps(given)))  # Some edit their arguments.
        config._experts_implementation = "eager"
        self.model_class = getattr(transformers, class_name(kind))
        with torch.device("meta"):
            self.model = self.model_class(config).eval()
        hidden, state = sizes["hidden_size"], self.model.state_dict()
        state = {name: random_like(name, own, hidden) for name, own in state.items()}
        self.model.load_state_dict(state, assign=True)
        self.model.tie_weights()
        self.folder = folder / "bf16"
        self.model.save_pretrained(self.folder)
        self.model.float().requires_grad_(False)
        if defaults:
            file = self.folder / "config.json"
            file.write_text(json.dumps(keep_only(json.loads(file.read_text()), given)))

        self.blocks = find_blocks(self.model)
        self.compared = list(dict.fromkeys([self.blocks[0], self.blocks[-1]]))
        self.x = random_rows(hidden)
        ids = torch.rand(TOKENS, sizes["num_experts"]).argsort()[:, :2]
        self.routes = ids, torch.rand(TOKENS, 2) + 0.25

    def check_layers(self):
        with moejit.Checkpoint(self.folder) as checkpoint:
            found = set(filter(checkpoint.has_experts, range(2 * LAYERS)))
        expected = set(map(layer_of, self.blocks))
        assert found == expected, f"layers {found} have experts; in Transformers, {expected}"

    def check_load_experts(self):
        for name in self.compared:
            block, x = modules_of(self.model)[name], self.x
            experts = next(iter(experts_of(block).values()))
            if hasattr(experts, "is_transposed"):  # Then they may work in a latent size.
                x = random_rows(experts.down_proj.shape[2 if experts.is_transposed else 1])
            with moejit.Checkpoint(self.folder) as checkpoint:
                layer = moejit.torch.load_experts(checkpoint, layer_of(name), "cpu")
            compare(layer(x, *self.routes), run_experts(block, experts, x, *self.routes), name)

    def whole_block(self, name, x):
        if name.endswith(".experts"):
            raise NoReference("Transformers has no module for the block")
        forward = modules_of(self.model)[name].forward
        if "prev_router_hidden_states" in inspect.signature(forward).parameters:
            raise NoReference("the block also takes the state of the layer before")
        return run_block(self.model, name, x, self.routes)

    def routed_by_logits(self):
        modules = modules_of(self.model)
        return [name for name in self.compared if not getattr(modules[name], "is_hash", False)]

    def check_load_block(self):
        for name in self.routed_by_logits():
            with moejit.Checkpoint(self.folder) as checkpoint:
                block = moejit.torch.load_block(checkpoint, layer_of(name), "cpu")
            compare(block(self.x), self.whole_block(name, self.x), name)

    def check_run(self):
        name, saved = self.compared[-1], self.folder.with_name("run.safetensors")
        flags = f"--layer {layer_of(name)} --tokens {TOKENS} --device cpu --dtype f32 --save"
        command = [sys.executable, "-m", "moejit", "run", self.folder, *flags.split(), saved]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode == 1:
            raise moejit.Error(done.stderr.removeprefix("moejit: ").strip())
        done.check_returncode()
        if admitted := re.search(r"^router: *(.*at random.*)", done.stdout, re.M):
            raise moejit.Error(admitted[1])
        tensors = load_file(saved)
        compare(tensors["y"], self.whole_block(name, tensors["x"]), name)

    def check_model(self, model):
        """Its blocks must run on moejit, and all its other weights must be the checkpoint's."""
        for name in self.compared:
            with Spy() as spy, torch.no_grad():
                got = run_block(model, name, self.x.to(model.device), self.routes)
            assert spy.used, f"{name} did not run on moejit"
            compare(got, run_block(self.model, name, self.x, self.routes), name)
        expected = {short_name(name): own for name, own in self.model.state_dict().items()}
        kinds = moejit.torch.Layer, moejit.torch.Linear
        packed = tuple(f"{n}." for n, own in model.named_modules() if isinstance(own, kinds))
        for name, own in model.state_dict().items():
            if not name.startswith(packed):
                assert torch.equal(own.cpu(), expected[short_name(name)]), f"{name} differs"
        return model

    def check_logits(self, model):
        """The whole model on some tokens. Asking for the routers' logits takes another path."""
        ids, load = torch.randint(1, 100, (2, 4)), self.model_class.from_pretrained
        reference = load(self.folder, dtype=torch.float32, experts_implementation="eager")

        def logits(own, **options):
            torch.manual_seed(0)  # A diffusion model draws its decoder's tokens.
            own = getattr(own, "thinker", own)  # Qwen3-Omni has no forward() of its own.
            with torch.no_grad():
                return own(input_ids=ids.to(own.device), use_cache=False, **options).logits

        expected = logits(reference)
        for options in ({}, {"output_router_logits": True}):
            compare(logits(model, **options), expected, "the output", LOGITS_BOUND)

    def check_implementation(self, device="cpu"):
        options = {"dtype": torch.float32, "experts_implementation": "moejit", "device_map": device}
        return self.check_model(self.model_class.from_pretrained(self.folder, **options))

    def folder_in(self, format):
        folder = self.folder.with_name(format)
        if not folder.exists():
            quantize(self.folder, folder, format)
        return folder

    def check_from_pretrained(self, format, device="cpu", **options):
        load = moejit.transformers.from_pretrained
        folder = self.folder_in(format)
        return self.check_model(load(folder, dtype=torch.float32, device_map=device, **options))

    def check_whole_model(self):
        """In the first format that the type's experts can be stored and loaded in."""
        for format in ("int4", "fp8"):
            try:
                model = self.check_from_pretrained(format)
            except (NoReference, NotImplementedError):
                continue
            return self.check_logits(model)
        self.check_logits(self.check_from_pretrained("bf16"))
