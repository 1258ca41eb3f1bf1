"""Blocks that load in one call: whole or as ranks' parts, and with experts of two formats."""

import functools
import json
import random
import re
import struct
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "support"))
from checkpoints import DOWN, CheckpointTest, compressed

from command import BUILD, RECORDING, ROOT
from formats import floats, read_safetensors, relative_error

EXPERTS, HIDDEN, WIDTH, GROUP = 4, 64, 128, 32
PROJECTIONS = "gate_proj", "up_proj", "down_proj"
SETTINGS = {
    "qwen3_moe": {},
    "qwen2_moe": {"shared_expert_intermediate_size": WIDTH},
    "glm4_moe": {"n_shared_experts": 1, "first_k_dense_replace": 0},
    "gpt_oss": {"intermediate_size": WIDTH},
    "nemotron_h": {
        "hybrid_override_pattern": "E",
        "moe_latent_size": GROUP,
        "moe_shared_expert_intermediate_size": WIDTH,
    },
}


def tensor(dtype, shape, values):
    if dtype == "BF16":
        return dtype, shape, b"".join(struct.pack("<f", value)[2:] for value in values)
    code = {"F16": "e", "F32": "f", "I8": "b"}[dtype]
    return dtype, shape, struct.pack(f"<{len(values)}{code}", *values)


def small(name, *shape, dtype="BF16"):
    """A tensor of numbers that are exact in any float type."""
    draw = random.Random(name)
    values = [draw.randint(-31, 31) / 128 for _ in range(shape[0] * [*shape, 1][1])]
    return {name: tensor(dtype, list(shape), values)}


@functools.cache
def linear(name, n, k, dtype=None):
    """The same weights as int4, or in a float type that holds them exactly."""
    draw = random.Random(name)
    codes = [draw.randint(-8, 7) for _ in range(n * k)]
    scales = [2 ** -draw.randint(5, 7) for _ in range(n * k // GROUP)]
    if dtype:
        weights = [code * scales[i // GROUP] for i, code in enumerate(codes)]
        return {f"{name}.weight": tensor(dtype, [n, k], weights)}
    packed = bytes(a + 8 | b + 8 << 4 for a, b in zip(codes[::2], codes[1::2], strict=True))
    return {
        f"{name}.weight_packed": ("I32", [n, k // 8], packed),
        f"{name}.weight_scale": tensor("BF16", [n, k // GROUP], scales),
    }


def mlp(prefix, size, left, names=PROJECTIONS):
    """`left` gives the float type of each module that is not quantized, by the end of its name."""
    tensors = {}
    for own in names:
        name = f"{prefix}.{own}"
        dtype = next((dtype for end, dtype in left.items() if name.endswith(end)), None)
        tensors |= linear(name, *((size, WIDTH) if own == "down_proj" else (WIDTH, size)), dtype)
    return tensors


def block_of(model_type, left):
    is_latent = model_type == "nemotron_h"
    names, size = (PROJECTIONS[1:], GROUP) if is_latent else (PROJECTIONS, HIDDEN)
    tensors = small("router.weight" if model_type == "gpt_oss" else "gate.weight", EXPERTS, HIDDEN)
    for expert in range(EXPERTS):
        tensors |= mlp(f"experts.{expert}", size, left, names)
    if model_type == "qwen2_moe":
        tensors |= mlp("shared_expert", HIDDEN, {}) | small("shared_expert_gate.weight", 1, HIDDEN)
    if model_type in ("glm4_moe", "nemotron_h"):
        tensors |= mlp("shared_experts", HIDDEN, {}, names)
        tensors |= small("gate.e_score_correction_bias", EXPERTS)
    if model_type == "gpt_oss":
        tensors |= small("router.bias", EXPERTS) | small("experts.down_proj_bias", EXPERTS, HIDDEN)
        tensors |= small("experts.gate_up_proj_bias", EXPERTS, 2 * WIDTH)
    if is_latent:
        tensors |= linear("fc1_latent_proj", size, HIDDEN) | linear("fc2_latent_proj", HIDDEN, size)
    return tensors


def whole(*experts, dtype="BF16"):
    return {f"{expert}.{name}": dtype for expert in experts for name in PROJECTIONS}


class BlockTest(CheckpointTest):
    def write_block(self, model_type="qwen3_moe", left=None, replaced=None):
        return self.write_tensors(model_type, block_of(model_type, left or {}) | (replaced or {}))

    def write_tensors(self, model_type, tensors):
        """Returns the bytes of the block's tensors."""
        prefix = "backbone.layers.0.mixer" if model_type == "nemotron_h" else "model.layers.0.mlp"
        settings = {"num_hidden_layers": 1, "num_experts_per_tok": 2} | SETTINGS[model_type]
        settings |= dict.fromkeys(("num_experts", "num_local_experts", "n_routed_experts"), EXPERTS)
        named = {f"{prefix}.{name}": own for name, own in tensors.items()}
        config = compressed(num_bits=4, group_size=GROUP)
        self.write(named, HIDDEN, WIDTH, config, model_type=model_type, **settings)
        return sum(len(own[2]) for own in tensors.values())

    def run_block(self, *arguments, status=0):
        return self.call(
            BUILD / "tests/checkpoint/run_block", self.folder, *arguments, status=status
        )

    def output(self, tensor_ranks=1, expert_ranks=1):
        return [*map(float, self.run_block(tensor_ranks, expert_ranks).split()[1:])]

    def output_of_command(self):
        saved = self.cache / "saved"
        self.cache.mkdir(exist_ok=True)
        flags = ["--device", "cpu", "--dtype", "f32", "--tokens", 12, "--save", saved]
        self.moejit("run", self.folder, *flags)
        return floats(read_safetensors(saved)[0]["y"])


class Ranks(BlockTest):
    def test_the_ranks_sum_to_the_block_that_the_command_puts_together_itself(self):
        for model_type in SETTINGS:
            self.write_block(model_type)
            expected = self.output_of_command()
            for left in ({}, whole(0), {"3.up_proj": "F16"}):
                self.write_block(model_type, left)
                for ranks in ((1, 1), (2, 1), (1, 4), (3, 2)):
                    with self.subTest(model_type, left=left, ranks=ranks):
                        self.assertLess(relative_error(self.output(*ranks), expected), 1e-6)

    def test_a_block_that_needs_the_hosts_router_is_refused_with_the_reason(self):
        self.write_block()
        config = self.folder / "config.json"
        config.write_text(config.read_text().replace('"qwen3_moe"', '"new", "hidden_act": "silu"'))
        self.assertIn("does not know the architecture", self.run_block(1, 1, status=1))


class TwoFormats(BlockTest):
    def test_they_give_the_same_output_from_no_more_bytes(self):
        self.write_block()
        expected = self.output()
        for left in (
            whole(2),
            whole(0, 1, 3, dtype="F16"),
            whole(1, 2, dtype="F32"),
            {"1.gate_proj": "BF16", "2.down_proj": "F16"},
        ):
            with self.subTest(left):
                stored = self.write_block(left=left)
                held, *output = map(float, self.run_block(1, 1).split())
                self.assertLess(relative_error(output, expected), 1e-6)
                self.assertLess(relative_error(self.output_of_command(), expected), 1e-6)
                self.assertLess(held, 1.15 * stored)

    def test_their_biases_may_differ_in_type(self):
        def output(*dtypes):
            tensors = block_of("gpt_oss", whole(1))
            del tensors["experts.down_proj_bias"]
            for expert, dtype in enumerate(dtypes):
                tensors |= small(f"experts.{expert}.down_proj.bias", HIDDEN, dtype=dtype)
            self.write_tensors("gpt_oss", tensors)
            return self.output()

        self.assertEqual(output("F16", "BF16", "F16", "F32"), output(*["BF16"] * EXPERTS))

    def test_the_command_names_the_rarer(self):
        self.write_block(left=whole(0))
        output = self.moejit("run", self.folder, "--device", "cpu")
        self.assertIn("down: int4-g32, 64 x 128; bf16 in 1 of the experts", output)
        plans = self.moejit("warm", self.folder, "--ep", 2, "--print").splitlines()
        self.assertEqual(["mixed.down.experts=1" in plan for plan in plans], [True, False])

    def edit_quantization(self, edit):
        path = self.folder / "config.json"
        config = json.loads(path.read_text())
        edit(config["quantization_config"])
        path.write_text(json.dumps(config))

    def test_the_config_alone_gives_the_same_plans(self):
        for left, entry in (
            (whole(0), "model.layers.0.mlp.experts.0"),
            (whole(1, 2, 3), r"re:.*experts\.[1-3]\."),
            (whole(1, 3), r"re:.*layers\.(7|0)\.mlp\.experts\.(1|3)"),
            ({"2.up_proj": "BF16"}, "*.experts.2.up_proj"),
            ({}, "model.layers.1.mlp.experts.0"),
        ):
            self.write_block(left=left)
            self.edit_quantization(lambda own, entry=entry: own.update(ignore=[entry]))
            for flags in (["--print"], ["--print", "--tp", 2], ["--print", "--ep", 2]):
                with self.subTest(entry, flags=flags):
                    implied = self.moejit("warm", self.folder / "config.json", *flags)
                    self.assertEqual(implied, self.moejit("warm", self.folder, *flags))

    def test_ranks_are_cut_where_the_widest_groups_allow(self):
        """The first expert alone would allow three ranks, which would split a group."""
        name = "experts.3.down_proj"
        scales = tensor("BF16", [HIDDEN, 2], [2**-5, 2**-7] * HIDDEN)
        self.write_block(replaced={f"{name}.weight_scale": scales})
        groups = {
            "usual": {"targets": ["Linear"], "weights": {"num_bits": 4, "group_size": GROUP}},
            "wide": {"targets": [f"re:.*{name}"], "weights": {"num_bits": 4, "group_size": 64}},
        }
        self.edit_quantization(lambda own: own.update(config_groups=groups))
        self.assertLess(relative_error(self.output(2), self.output()), 1e-6)
        self.assertIn("int4-g64 has 2 pieces of 64, too few", self.run_block(3, 1, status=1))

    def test_what_can_have_only_one_or_two_is_refused(self):
        self.write_block(left=whole(1))
        self.assertIn("is bf16, but expert 0 is int4-g32", self.read(DOWN, fails=True))
        self.write_block(left=whole(1) | whole(3, dtype="F16"))
        error = self.run_block(1, 1, status=1)
        self.assertRegex(error, "experts.3.* is f16, but other experts are int4-g32 and bf16")


class Routers(BlockTest):
    def router_type(self, *flags):
        plan = self.moejit("warm", self.folder, "--print", *flags)
        return re.search(r"router_linear.weights.format=(\w+)", plan)[1]

    def test_a_router_takes_16_bits_only_if_they_hold_it(self):
        self.write_block(replaced=small("gate.weight", EXPERTS, HIDDEN, dtype="F32"))
        types = [self.router_type("--dtype", dtype) for dtype in ("bf16", "f16", "f32")]
        self.assertEqual(types, ["bf16", "f16", "bf16"])
        finer = tensor("F16", [1, HIDDEN], [1 + 2**-10] * HIDDEN)
        self.write_block("qwen2_moe", replaced={"shared_expert_gate.weight": finer})
        types = [self.router_type("--dtype", dtype) for dtype in ("bf16", "f16")]
        self.assertEqual(types, ["f32", "f16"])

    def test_a_cache_for_the_block_also_serves_a_host_that_passes_logits(self):
        self.write_block("qwen2_moe", whole(1))
        warm = ["warm", self.folder, "--arch", "sm_90", "--max-tokens", 4]
        self.moejit(*warm, env=RECORDING)
        self.moejit(*warm, "--logits", "f32", "--check", env=RECORDING)


class ShorterDescriptors(BlockTest):
    """Those of programs that were built with earlier headers."""

    def offset(self, field):
        listed = (ROOT / "tests/package/abi.txt").read_text()
        return re.search(rf"moejit_layer_desc\.{field} .* at (\d+)", listed)[1]

    def test_only_a_layer_that_needs_a_later_field_is_refused(self):
        self.write_block()
        self.run_block(self.offset("latent"))
        self.write_block("nemotron_h")
        self.run_block(self.offset("compute_type"))
        self.assertIn("latent projections", self.run_block(self.offset("latent"), status=1))
        self.write_block(left=whole(1))
        self.assertIn("two formats", self.run_block(self.offset("mixed"), status=1))


if __name__ == "__main__":
    unittest.main(verbosity=2)
