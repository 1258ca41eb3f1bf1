"""Writes small checkpoints in each format, and keeps the float weights that they stand for."""

import json
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import save_file

# Each half of the width has several groups, since a single one would be packed as a row's scale.
EXPERTS, TOP_K, HIDDEN, WIDTH = 4, 2, 256, 512
BLOCK = "model.layers.0.mlp"
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0, -0.5, -1, -1.5, -2, -3, -4, -6])

# vLLM's dense kernels can't be set up without a GPU, so only the routed experts are quantized.
DENSE = ["lm_head", f"{BLOCK}.gate"]
DENSE += [f"model.layers.0.self_attn.{name}_proj" for name in "qkvo"]


def random(*shape, scale=1.0, dtype=torch.bfloat16):
    return (torch.randn(shape) * scale).to(dtype)


def scales(*shape, size, dtype=torch.bfloat16):
    return ((0.5 + torch.rand(shape)) * size).to(dtype)


def spread(scale, n, k):
    """Repeats each scale over the block of an [n, k] matrix that it covers."""
    rows, columns = scale.shape
    return scale.double().repeat_interleave(n // rows, 0).repeat_interleave(k // columns, 1)


def words(codes, bits, order=None):
    """Packs the last dimension into int32, lowest bits first."""
    fields = codes.unflatten(-1, (-1, 32 // bits))[..., order or slice(None)]
    return (fields << torch.arange(0, 32, bits)).sum(-1).int()


# Each function below makes one random [n, k] matrix. It returns the tensors and their exact value.


def unquantized(n, k):
    weight = random(n, k, scale=k**-0.5)
    return {"weight": weight}, weight.double()


def integers(n, k, bits, group, has_zeros, dtype):
    codes = torch.randint(1 << bits, (n, k))
    scale = scales(n, k // (group or k), size=3 * k**-0.5 / (1 << bits), dtype=dtype)
    zeros = (1 << bits - 1) + torch.randint(-3, 4, scale.shape) * has_zeros
    return codes, scale, zeros, (codes - spread(zeros, n, k)) * spread(scale, n, k)


def gptq(n, k, bits=4, group=128):
    codes, scale, zeros, exact = integers(n, k, bits, group, False, torch.float16)
    tensors = {"qweight": words(codes, bits).T, "qzeros": words(zeros.T - 1, bits)}
    return tensors | {"scales": scale.T, "g_idx": (torch.arange(k) // (group or k)).int()}, exact


def awq(n, k):
    codes, scale, zeros, exact = integers(n, k, 4, 64, True, torch.float16)
    order = [0, 2, 4, 6, 1, 3, 5, 7]
    tensors = {"qweight": words(codes.T, 4, order), "qzeros": words(zeros.T, 4, order)}
    return tensors | {"scales": scale.T}, exact


def compressed_integers(n, k, bits, group, has_zeros=False):
    codes, scale, zeros, exact = integers(n, k, bits, group, has_zeros, torch.bfloat16)
    tensors = {"weight_packed": words(codes, bits), "weight_scale": scale}
    if has_zeros:
        tensors["weight_zero_point"] = words(zeros.T, bits).T
    return tensors | {"weight_shape": torch.tensor([n, k])}, exact


def fp8(n, k, name, block=None, static=False):
    codes = random(n, k, scale=64).to(torch.float8_e4m3fn)
    rows, columns = block or (n, k)
    dtype = torch.bfloat16 if block else torch.float32  # vLLM widens the first.
    scale = scales(n // rows, k // (columns or k), size=k**-0.5 / 64, dtype=dtype)
    tensors = {"weight": codes, name: scale if block else scale.reshape(())}
    if static:
        tensors["input_scale"] = torch.tensor(0.02)
    return tensors, codes.double() * spread(scale, n, k)


def fp4_codes(n, k):
    codes = torch.randint(16, (n, k))
    return (codes[:, ::2] | codes[:, 1::2] << 4).to(torch.uint8), E2M1[codes].double()


def mxfp4(n, k, name="weight_packed"):
    codes, values = fp4_codes(n, k)
    exponents = torch.randint(-7, -4, (n, k // 32))
    tensors = {name: codes, "weight_scale": (exponents + 127).to(torch.uint8)}
    return tensors, values * spread(2.0**exponents, n, k)


def nvfp4(n, k, modelopt):
    codes, values = fp4_codes(n, k)
    scale = scales(n, k // 16, size=64, dtype=torch.float8_e4m3fn)
    factor = scales(1, size=k**-0.5 / 192, dtype=torch.float32)  # Gate's and up's differ.
    tensors = (
        {"weight": codes, "weight_scale_2": factor[0], "input_scale": torch.tensor(0.002)}
        if modelopt
        else {"weight_packed": codes, "weight_global_scale": 1 / factor}
        | {"input_global_scale": torch.tensor([500.0])}
    )
    return tensors | {"weight_scale": scale}, values * spread(scale, n, k) * factor


def compressed(format, inputs=None, **weights):
    group = {"targets": ["Linear"], "weights": weights, "input_activations": inputs}
    return {"quant_method": "compressed-tensors", "format": format, "ignore": DENSE} | {
        "config_groups": {"group_0": group},
        "quantization_status": "compressed",
    }


def gptq_config(**options):
    return {"quant_method": "gptq", "desc_act": False, "sym": True, **options}


def packed(**weights):
    return compressed("pack-quantized", type="int", **weights)


def fp8_config(**options):
    return {"quant_method": "fp8", "ignored_layers": DENSE, **options}


def compressed_fp8(inputs, **weights):
    return compressed("float-quantized", E4M3 | inputs, **E4M3, **weights)


def modelopt(algorithm, **options):
    return {"quant_method": "modelopt", "quant_algo": algorithm, "ignore": DENSE, **options}


E4M3 = {"type": "float", "num_bits": 8}
MX = {"type": "float", "num_bits": 4, "strategy": "group", "group_size": 32}
MX |= {"scale_dtype": "torch.uint8"}
NV = {"type": "float", "num_bits": 4, "strategy": "tensor_group", "group_size": 16}
BLOCKS = (128, 128)

# Each format's quantization_config, the function that makes its matrices, and that one's arguments.
FORMATS = {
    "bf16": (None, unquantized),
    "gptq": (gptq_config(bits=4, group_size=128), gptq),
    "gptq-8bit-row": (gptq_config(bits=8, group_size=-1), gptq, 8, 0),
    "awq": (
        {"quant_method": "awq", "bits": 4, "group_size": 64, "zero_point": True}
        | {"version": "gemm", "modules_to_not_convert": DENSE},
        awq,
    ),
    "int4": (packed(num_bits=4, strategy="group", group_size=128), compressed_integers, 4, 128),
    "int4-zeros": (
        packed(num_bits=4, strategy="group", group_size=32, symmetric=False),
        *(compressed_integers, 4, 32, True),
    ),
    "int8": (packed(num_bits=8, strategy="group", group_size=64), compressed_integers, 8, 64),
    "fp8-block": (
        fp8_config(activation_scheme="dynamic", weight_block_size=BLOCKS),
        *(fp8, "weight_scale_inv", BLOCKS),
    ),
    "fp8-tensor": (fp8_config(activation_scheme="static"), fp8, "weight_scale", None, True),
    "fp8-modelopt": (modelopt("FP8"), fp8, "weight_scale", None, True),
    "fp8-compressed-row": (
        compressed_fp8({"strategy": "token", "dynamic": True}, strategy="channel"),
        *(fp8, "weight_scale", (1, 0)),
    ),
    "fp8-compressed-block": (
        compressed_fp8(
            {"strategy": "group", "group_size": 128, "dynamic": True},
            strategy="block",
            block_structure=BLOCKS,
        ),
        *(fp8, "weight_scale", BLOCKS),
    ),
    "mxfp4": (compressed("mxfp4-pack-quantized", **MX), mxfp4),
    "mxfp4-w4a4": (compressed("mxfp4-pack-quantized", MX | {"dynamic": True}, **MX), mxfp4),
    "mxfp4-in-fp8": (
        fp8_config(activation_scheme="dynamic", weight_block_size=BLOCKS, store_dtype="mxfp4"),
        *(mxfp4, "weight"),
    ),
    "nvfp4-modelopt": (modelopt("NVFP4", group_size=16), nvfp4, True),
    "nvfp4-compressed": (
        compressed("nvfp4-pack-quantized", NV | {"dynamic": "local"}, **NV),
        *(nvfp4, False),
    ),
}
NAMES = [*FORMATS, "gpt-oss-mxfp4", "gpt-oss-bf16", "shared-expert"]

# Only vLLM knows these: a Qwen3 with a shared expert, and the key `store_dtype`.
UNWARMED = ["shared-expert", "mxfp4-in-fp8"]


@dataclass
class Folder:
    path: Path
    tensors: dict
    experts: list  # Each is a function from rows to rows, in float64.
    dtype: torch.dtype = torch.bfloat16

    def routed(self, x, ids, weights):
        terms = [
            expert(x.double()) * (weights.double() * (ids == index)).sum(-1, keepdim=True)
            for index, expert in enumerate(self.experts)
        ]
        return sum(terms)

    def block(self, x):
        """The whole MoE block. Its router rounds as vLLM's does, to choose the same experts."""
        own = {name.removeprefix(f"{BLOCK}."): tensor for name, tensor in self.tensors.items()}
        router = own.get("gate.weight", own.get("router.weight")).to(x.dtype)
        logits, ids = torch.nn.functional.linear(x, router, own.get("router.bias")).topk(TOP_K)
        output = self.routed(x, ids, logits.double().softmax(-1))
        if "shared_expert_gate.weight" in own:
            names = [f"shared_expert.{name}_proj" for name in ("gate", "up", "down")]
            shared = swiglu(*(own[f"{name}.weight"].double() for name in names))(x.double())
            output += shared * (x.double() @ own["shared_expert_gate.weight"].double().T).sigmoid()
        return output


def swiglu(gate, up, down):
    return lambda x: (torch.nn.functional.silu(x @ gate.T) * (x @ up.T)) @ down.T


def gpt_oss_expert(gate_up, up_bias, down, down_bias):
    def expert(x):
        both = x @ gate_up.T + up_bias
        gate, up = both[:, ::2].clamp(max=7), both[:, 1::2].clamp(-7, 7)
        return (gate * (1.702 * gate).sigmoid() * (up + 1)) @ down.T + down_bias

    return expert


def dense_tensors(model_type):
    layer = {f"self_attn.{name}_proj.weight": (HIDDEN, HIDDEN) for name in "qkvo"}
    layer |= {f"{name}_layernorm.weight": (HIDDEN,) for name in ("input", "post_attention")}
    if model_type == "gpt_oss":
        layer |= {f"self_attn.{name}_proj.bias": (HIDDEN,) for name in "qkvo"}
        layer["self_attn.sinks"] = (4,)
        layer |= {"mlp.router.weight": (EXPERTS, HIDDEN), "mlp.router.bias": (EXPERTS,)}
    else:
        layer["mlp.gate.weight"] = EXPERTS, HIDDEN
    if model_type == "qwen2_moe":
        layer |= {f"self_attn.{name}_proj.bias": (HIDDEN,) for name in "qkv"}
    if model_type == "qwen3_moe":
        layer |= {f"self_attn.{name}_norm.weight": (64,) for name in "qk"}
    shapes = {f"model.layers.0.{name}": shape for name, shape in layer.items()}
    shapes |= {"model.embed_tokens.weight": (64, HIDDEN), "lm_head.weight": (64, HIDDEN)}
    shapes["model.norm.weight"] = (HIDDEN,)
    return {name: random(*shape, scale=HIDDEN**-0.5) for name, shape in shapes.items()}


def save(path, tensors, **config):
    sizes = {"hidden_size": HIDDEN, "num_hidden_layers": 1, "num_experts_per_tok": TOP_K}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 4, "head_dim": 64}
    sizes |= {"vocab_size": 64, "max_position_embeddings": 64, "tie_word_embeddings": False}
    path.mkdir()
    config = {key: value for key, value in config.items() if value is not None}
    (path / "config.json").write_text(json.dumps(sizes | config))
    save_file(
        {key: value.contiguous() for key, value in tensors.items()}, path / "model.safetensors"
    )


def write_qwen(path, name):
    has_shared = name in ("shared-expert", "qwen2")
    quantization, make, *arguments = FORMATS["bf16" if has_shared else name]
    version = 2 if name == "qwen2" else 3
    tensors, experts = dense_tensors(f"qwen{version}_moe"), []
    shapes = {"gate": (WIDTH, HIDDEN), "up": (WIDTH, HIDDEN), "down": (HIDDEN, WIDTH)}
    for expert in range(EXPERTS):
        matrices = []
        for projection, shape in shapes.items():
            own, exact = make(*shape, *arguments)
            module = f"{BLOCK}.experts.{expert}.{projection}_proj"
            tensors |= {f"{module}.{key}": tensor for key, tensor in own.items()}
            matrices.append(exact)
        experts.append(swiglu(*matrices))
    if has_shared:
        for projection, shape in shapes.items():
            weight = random(*shape, scale=shape[1] ** -0.5)
            tensors[f"{BLOCK}.shared_expert.{projection}_proj.weight"] = weight
        tensors[f"{BLOCK}.shared_expert_gate.weight"] = random(1, HIDDEN, scale=0.1)
    dtype = "float16" if make in (gptq, awq) else "bfloat16"
    save(
        path,
        tensors,
        model_type=f"qwen{version}_moe",
        architectures=[f"Qwen{version}MoeForCausalLM"],
        dtype=dtype,
        num_experts=EXPERTS,
        moe_intermediate_size=WIDTH,
        shared_expert_intermediate_size=WIDTH if has_shared else None,
        norm_topk_prob=True,
        quantization_config=quantization,
    )
    return Folder(path, tensors, experts, getattr(torch, dtype))


def write_gpt_oss(path, is_mxfp4):
    width = 160  # This is five groups, so that two ranks get unequal parts.
    tensors, matrices = dense_tensors("gpt_oss"), []
    for projection, (n, k) in {"gate_up": (2 * width, HIDDEN), "down": (HIDDEN, width)}.items():
        module = f"{BLOCK}.experts.{projection}_proj"
        made = [(mxfp4 if is_mxfp4 else unquantized)(n, k) for _ in range(EXPERTS)]
        own = {key: torch.stack([one[key] for one, _ in made]) for key in made[0][0]}
        if is_mxfp4:
            tensors[f"{module}_blocks"] = own["weight_packed"].unflatten(-1, (-1, 16))
            tensors[f"{module}_scales"] = own["weight_scale"]
        else:
            tensors[module] = own["weight"].mT
        tensors[f"{module}_bias"] = random(EXPERTS, n, scale=4)  # Some sums then reach the clamps.
        matrices += [[exact for _, exact in made], tensors[f"{module}_bias"]]
    save(
        path,
        tensors,
        model_type="gpt_oss",
        architectures=["GptOssForCausalLM"],
        dtype="bfloat16",
        num_local_experts=EXPERTS,
        intermediate_size=width,
        swiglu_limit=7.0,
        quantization_config={"quant_method": "mxfp4"} if is_mxfp4 else None,
    )
    return Folder(path, tensors, [gpt_oss_expert(*own) for own in zip(*matrices, strict=True)])


def write(path, name, seed=0):
    torch.manual_seed(seed)
    if name.startswith("gpt-oss"):
        return write_gpt_oss(path, name.endswith("mxfp4"))
    return write_qwen(path, name)


def routed_input(tokens, dtype=torch.bfloat16):
    """Rows, with the ids and weights that a router might give them."""
    weights, ids = torch.rand(tokens, EXPERTS).topk(TOP_K)
    return random(tokens, HIDDEN, dtype=dtype), ids.int(), weights
