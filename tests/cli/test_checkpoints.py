"""The checkpoint library, on checkpoints built around the makers' own vectors."""

import json
import math
import os
import random
import re
import shutil
import struct
import subprocess
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "support"))
from command import BUILD, FAKE, ROOT, CommandTest
from formats import floats, read_safetensors, relative_error, write_gguf, write_safetensors

GATE_UP, DOWN, GATE, UP = range(4)
EXPERTS = "model.layers.0.mlp.experts"
NOT_WEIGHTS = {"x", "y", "y_act", "w_dequant", "weight_scale_plain"}


def compressed(**weights):
    group = {"targets": ["Linear"], "weights": weights}
    return {"quant_method": "compressed-tensors", "config_groups": {"group_0": group}}


def gptq(**options):
    return {"quant_method": "gptq", "bits": 4, "damp_percent": 0.01, "desc_act": False} | options


# vector: (its quantization_config, the format that it must load as)
METHODS = {
    "ct_int4_sym_g32": (compressed(num_bits=4, group_size=32), "int4-g32"),
    "ct_int4_asym": (compressed(num_bits=4, group_size=128, symmetric=False), "int4-g128-zp"),
    "ct_int4_actorder": (
        compressed(num_bits=4, group_size=64, actorder="group"),
        "int4-g64-actorder",
    ),
    "ct_int8_channelwise": (compressed(num_bits=8, strategy="channel"), "int8-row"),
    "fp8_row_ct": (compressed(type="float", strategy="channel"), "e4m3-row"),
    "fp8_tensor_ct": (compressed(type="float", strategy="tensor"), "e4m3-row"),
    "mxfp8_1x32_ct": (compressed(type="float", strategy="group", group_size=32), "mxfp8"),
    "nvfp4_ct": (
        compressed(type="float", num_bits=4, strategy="tensor_group", group_size=16),
        "nvfp4",
    ),
    "gptq4_v1_sym": (gptq(sym=True), "int4-g128-f16"),
    "gptq4_v2_sym": (gptq(checkpoint_format="gptq_v2"), "int4-g128-f16"),
    "gptq4_v1_actorder": (
        gptq(sym=False, desc_act=True, group_size=64),
        "int4-g64-f16-zp-actorder",
    ),
    "gptq8_v1_asym": (
        gptq(sym=False, dynamic={r"+:.*experts\.\d+\.": {"bits": 8, "group_size": 64}}),
        "int8-g64-f16-zp",
    ),
    "awq4_g32": ({"quant_method": "awq", "group_size": 32, "version": "GEMM"}, "int4-g32-f16-zp"),
    "hqq4_axis1": ({"quant_method": "hqq"}, "int4-g64-f16-fzp"),
    "fp8_block128_ragged": (
        {"quant_method": "fp8", "weight_block_size": [128, 128]},
        "e4m3-g128-f32",
    ),
    "mxfp8_32x32_ragged": (
        {"quant_method": "fp8", "weight_block_size": [32, 32], "scale_fmt": "ue8m0"},
        "mxfp8",
    ),
    "fp8_tensor_modelopt": ({"quant_method": "modelopt", "quant_algo": "FP8"}, "e4m3-row"),
    "nvfp4_modelopt": (
        {
            "quant_method": "modelopt",
            "quant_algo": "MIXED_PRECISION",
            "quantized_layers": {EXPERTS: {"quant_algo": "NVFP4"}},
        },
        "nvfp4",
    ),
}


def vector(name):
    return read_safetensors(ROOT / f"tests/vectors/{name}.safetensors")


def halves(shape):
    """An f16 tensor that counts up from 0."""
    count = math.prod(shape)
    return "F16", shape, struct.pack(f"<{count}e", *range(count))


class CheckpointTest(CommandTest):
    def write(self, tensors, hidden, width, quantization=None, **settings):
        config = {"num_hidden_layers": 2, "num_experts": 2, "num_experts_per_tok": 1}
        config |= {"hidden_size": hidden, "moe_intermediate_size": width}
        config |= {"quantization_config": quantization} | settings
        (self.folder / "config.json").write_text(json.dumps(config))
        write_safetensors(self.folder / "model.safetensors", tensors)

    def write_vector(self, name, quantization, edit=None):
        """Gate and up of both experts are the vector's matrix."""
        own, metadata = vector(name)
        modules = [f"{EXPERTS}.{e}.{p}_proj" for e in range(2) for p in ("gate", "up")]
        tensors = {f"{m}.{key}": own[key] for m in modules for key in own.keys() - NOT_WEIGHTS}
        if edit:
            edit(tensors)
        self.write(tensors, int(metadata["k"]), int(metadata["n"]), quantization)
        return floats(own["w_dequant"])

    def read(self, projection, path=None, layer=0, fails=False):
        """Returns the format and expert 1's weights; or if it `fails`, the message."""
        command = [
            BUILD / "tests/read_expert",
            path or self.folder,
            str(layer),
            str(projection),
            "1",
        ]
        done = subprocess.run(command, capture_output=True, encoding="latin-1", check=False)
        self.assertEqual((done.returncode, done.stderr.count("\n")), (fails, fails), done.stderr)
        lines = done.stdout.split()
        return done.stderr if fails else (lines[0], [float(line) for line in lines[1:]])

    def assert_both_halves(self, got, format_name, expected):
        self.assertEqual(got[0], format_name)
        for start in (0, len(got[1]) // 2):
            self.assertLess(relative_error(got[1][start : start + len(expected)], expected), 1e-6)


class Folders(CheckpointTest):
    def test_each_method_decodes_as_its_maker_does(self):
        for name, (quantization, format_name) in METHODS.items():
            with self.subTest(name):
                expected = self.write_vector(name, quantization)
                self.assert_both_halves(self.read(GATE_UP), format_name, expected)

    def test_each_methods_config_alone_implies_that_format(self):
        hqq = {"quant_config": {"weight_quant_params": {"nbits": 4, "group_size": 64}}}
        for name, (quantization, format_name) in METHODS.items():
            with self.subTest(name):
                self.write_vector(name, quantization | (hqq if "hqq" in name else {}))
                plans = self.moejit("warm", self.folder / "config.json", "--print")
                self.assertIn(f" routed.up.weights.format={format_name} ", plans)

    def test_a_clamp_of_an_unknown_kind_is_refused(self):
        self.write({}, 256, 256, swiglu_limit=10)
        (self.folder / "model.safetensors").unlink()
        self.assertIn("swiglu_limit is 10", self.moejit("warm", self.folder, "--print", status=1))

    def test_a_config_alone_says_which_modules_are_left_unquantized(self):
        def formats(quantization, **settings):
            self.write({}, 256, 256, quantization, n_shared_experts=1, **settings)
            (self.folder / "model.safetensors").unlink()
            plans = self.moejit("warm", self.folder, "--print", "--scales", "f16").splitlines()
            return [" ".join(re.findall(r"format=(\w+)", plan)) for plan in plans]

        usual, awq = compressed(num_bits=4, group_size=32), {"quant_method": "awq"}
        routed_only = ["int4 int4 bf16 bf16"]
        self.assertEqual(formats(usual | {"ignore": ["lm_head", "re:.*shared_e"]}), routed_only)
        self.assertEqual(formats(gptq(dynamic={"-:.*shared": {}})), routed_only)
        self.assertEqual(
            formats(awq | {"modules_to_not_convert": ["gate", "shared*"]}), routed_only
        )
        for target in (r"re:.*\.experts\.", "re:(?!.*shared)"):
            usual["config_groups"]["group_0"]["targets"] = [target]
            self.assertEqual(formats(usual), routed_only)
        apart = awq | {"modules_to_not_convert": ["layers.0.mlp.experts.0.gate_proj"]}
        self.assertEqual(formats(apart), ["bf16 int4 int4 int4 int4", "int4 int4 int4 int4"])
        for dense in (
            {"first_k_dense_replace": 1},
            {"mlp_only_layers": [0]},
            {"decoder_sparse_step": 2},
        ):
            self.assertEqual(formats(apart, **dense), ["int4 int4 int4 int4"])

    def test_a_quantizers_own_file_stands_in(self):
        expected = self.write_vector("gptq4_v1_sym", None)
        self.assertIn("no quantization_config", self.read(GATE, fails=True))
        (self.folder / "quantize_config.json").write_text('{"bits": 4, "group_size": 128}')
        self.assert_both_halves(self.read(GATE_UP), "int4-g128-f16", expected)

    def test_layers_differ_and_some_are_left_unquantized(self):
        def add_layer(tensors):
            for e in range(2):
                tensors[f"model.layers.1.mlp.experts.{e}.up_proj.weight"] = (
                    "F16",
                    [72, 224],
                    bytes(72 * 448),
                )

        config = compressed(num_bits=8, strategy="channel")
        weights = {"num_bits": 4, "group_size": 32}
        config["config_groups"]["low"] = {
            "targets": [r"re:.*layers\.(?:0|2)\..*?_proj$"],
            "weights": weights,
        }
        self.write_vector("ct_int4_sym_g32", config, add_layer)
        self.assertEqual([self.read(UP, layer=layer)[0] for layer in (0, 1)], ["int4-g32", "f16"])

    def test_stacked_experts_in_either_order(self):
        def stacked(gate_up, down):
            tensors = {
                f"{EXPERTS}.gate_up_proj": halves(gate_up),
                f"{EXPERTS}.down_proj": halves(down),
            }
            self.write(tensors, 2, 1)
            return self.read(GATE_UP)[1]

        self.assertEqual(stacked([2, 2, 2], [2, 2, 1]), [4, 5, 6, 7])
        self.assertEqual(stacked([2, 2, 2], [2, 1, 2]), [4, 6, 5, 7])
        self.assertIn("one tensor", self.read(GATE, fails=True))

    def test_gpt_oss_runs_with_its_biases(self):
        own = vector("mxfp4_gptoss")[0]
        tensors = {f"{EXPERTS}.{key}": own[key] for key in own.keys() - NOT_WEIGHTS}
        tensors[f"{EXPERTS}.down_proj"] = ("BF16", [3, 224, 40], b"\x80\x3c" * 3 * 224 * 40)
        self.write(tensors, 224, 40, {"quant_method": "mxfp4"}, model_type="gpt_oss", num_experts=3)
        output = self.moejit(
            "run", self.folder, "--tokens", 2, env=FAKE | {"MOEJIT_MODE": "default"}
        )
        self.assertIn("gate+up: mxfp4, 80 x 224", output)
        self.assertEqual(output.count("against the reference"), 1)

    @unittest.skipIf(os.environ.get("SANITIZE", "none") != "none", "sanitizers hold on to memory")
    def test_loading_holds_a_few_experts_and_not_the_model(self):
        one = ("BF16", [512, 512], b"\x80\x3c" * 512 * 512)
        names = [
            f"{EXPERTS}.{e}.{p}_proj.weight" for e in range(64) for p in ("gate", "up", "down")
        ]
        self.write(dict.fromkeys(names, one), 512, 512, num_experts=64, num_experts_per_tok=64)
        # A small parent, since a child's peak starts at the size of the process that forked it.
        peak = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        peak += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
        run = [BUILD / "tools/moejit", "run", self.folder, "--device", "cpu", "--tokens", "1"]
        kib = int(subprocess.check_output([sys.executable, "-c", peak, *run]).split()[-1])
        print(f"peak memory: {kib} KiB for a checkpoint of 98304 KiB")
        self.assertLess(kib, 24 << 10)

    def test_what_is_unknown_is_refused_by_name(self):
        usual = compressed(num_bits=4, group_size=32)
        refusals = {
            '"bitsandbytes"': {"quant_method": "bitsandbytes"},
            '"quant_method"': {"bits": 4},
            '"marlin-24"': usual | {"format": "marlin-24"},
            '"transform_config"': usual | {"transform_config": {"u": 1}},
            '"sparse-24-bitmask"': usual | {"sparsity_config": {"format": "sparse-24-bitmask"}},
            '"codebook"': compressed(num_bits=4, group_size=32, codebook=[1]),
            "3-bit": compressed(num_bits=3, group_size=32),
            '"gemv"': {"quant_method": "awq", "version": "gemv"},
            '"marlin"': gptq(checkpoint_format="marlin"),
            '"W4A8_AWQ"': {"quant_method": "modelopt", "quant_algo": "W4A8_AWQ"},
            "calls for zero points": compressed(num_bits=4, group_size=32, symmetric=False),
            "weight_scale is bf16 [72, 7]; expected bf16 or f16 or f32 [72, 4]": compressed(
                num_bits=4, group_size=64
            ),
        }
        for mention, quantization in refusals.items():
            self.write_vector("ct_int4_sym_g32", quantization)
            self.assertIn(mention, self.read(GATE, fails=True))

    def test_tensors_that_disagree_are_named(self):
        module = f"{EXPERTS}.1.up_proj"
        edits = {
            f"scales of {module}": lambda t: t.pop(f"{module}.scales"),
            f"weights of {module}": lambda t: t.pop(f"{module}.qweight"),
            f"{module}.pre_quant_scale": lambda t: t.update(
                {f"{module}.pre_quant_scale": halves([4])}
            ),
            f"{module}.bias": lambda t: t.update({f"{module}.bias": halves([4])}),
            f"{module}.qzeros disagrees": lambda t: t.update(
                {f"{module}.qzeros": ("I32", [3, 8], bytes(96))}
            ),
            f"{module}.g_idx disagrees": lambda t: t.update(
                {f"{module}.g_idx": ("I32", [384], bytes(1536))}
            ),
        }
        for mention, edit in edits.items():
            self.write_vector("gptq4_v1_sym", gptq(), edit)
            self.assertIn(mention, self.read(GATE_UP, fails=True))


class Blocks(CheckpointTest):
    def test_run_takes_each_architectures_whole_block(self):
        """The vectors hold the blocks' own tensors, and their settings."""
        blocks = {
            "mixtral": ("mixtral", {}, "softmax, normalized\nactivation: SiLU"),
            "qwen3_moe": ("qwen3_unnormalized", {"norm_topk_prob": False}, "softmax\n"),
            "deepseek_v3": (
                "deepseek_v3",
                {"n_shared_experts": 1},
                "sigmoid, normalized(.|\n)*shared down",
            ),
            "gpt_oss": ("gptoss", {}, "normalized\nactivation: clamped SwiGLU"),
            "llama4_text": ("llama4", {}, "sigmoid, on the input(.|\n)*shared down"),
        }
        for model_type, (name, settings, expected) in blocks.items():
            with self.subTest(model_type):
                own, given = vector(f"moe_{name}")
                tensors = {f"model.layers.0.{key}": own[key] for key in own if "." in key}
                keys = given.keys() & {"n_group", "topk_group", "routed_scaling_factor"}
                config = settings | {key: given[key] for key in keys}
                config |= {"num_experts": given["experts"], "num_experts_per_tok": given["top_k"]}
                self.write(tensors, given["k"], given["n"], model_type=model_type, **config)
                self.assertRegex(self.moejit("run", self.folder, "--device", "cpu"), expected)
                by_weights, by_config = (
                    self.moejit("warm", path, "--print", "--tp", 2)
                    for path in (self.folder, self.folder / "config.json")
                )
                self.assertEqual(by_config, by_weights)


class Demo(CheckpointTest):
    def setUp(self):
        super().setUp()
        shutil.copytree(ROOT / "tools/demo", self.folder, dirs_exist_ok=True)
        self.config, self.weights = self.folder / "config.json", self.folder / "model.safetensors"
        self.expected = self.read(DOWN)

    def test_config_as_people_save_it(self):
        text, config = self.config.read_text(), json.loads(self.config.read_text())
        nested = {"quantization_config": config.pop("quantization_config"), "text_config": config}
        forms = [
            text.replace("\n", "\r\n").encode("utf-8-sig"),
            text.encode("utf-16"),
            b"\xfe\xff" + text.encode("utf-16-be"),
            text.replace("128", "128.0")
            .replace(": 64", ': "64"')
            .replace("true", '"True"')
            .encode(),
            text.replace(
                "{", '{"limit": [NaN, -Infinity, 99999999999999999999], "é": "NaN",', 1
            ).encode(),
            json.dumps(nested).encode(),
        ]
        for form in forms:
            self.config.write_bytes(form)
            self.assertEqual(self.read(DOWN), self.expected)

    def test_a_bad_config_says_where(self):
        text = self.config.read_text()
        forms = {
            "line 1": "",
            "line 3": text.replace('",\n', '"\n', 1),
            '"hidden_size" is 12.5': text.replace("128", "12.5"),
            "Mixture-of-Experts": text.replace("num_local_experts", "other"),
            "config.json gives [128, 256]": text.replace("192", "256"),
            "experts.4.w2 are missing": text.replace('experts": 4', 'experts": 5'),
        }
        for mention, form in forms.items():
            self.config.write_text(form)
            self.assertIn(mention, self.read(DOWN, fails=True))
        self.config.unlink()
        self.assertIn("config.json: No such file", self.read(DOWN, fails=True))

    def test_shards(self):
        tensors = read_safetensors(self.weights)[0]
        self.weights.unlink()
        where = {name: f"model-{i % 3}.safetensors" for i, name in enumerate(tensors)}
        for shard in set(where.values()):
            write_safetensors(
                self.folder / shard, {n: t for n, t in tensors.items() if where[n] == shard}
            )
        self.assertEqual(self.read(DOWN), self.expected)
        write_safetensors(self.folder / "consolidated.safetensors", tensors)
        self.assertIn("stands twice", self.read(DOWN, fails=True))
        (self.folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": where}))
        self.assertEqual(self.read(DOWN), self.expected)
        (self.folder / "model-1.safetensors").unlink()
        self.assertIn("model-1.safetensors: No such file", self.read(DOWN, fails=True))

    def test_damaged_weights_are_named(self):
        data = self.weights.read_bytes()
        for size in (0, 7, 100, len(data) // 2, len(data) - 1):
            self.weights.write_bytes(data[:size])
            self.assertRegex(self.read(DOWN, fails=True), "model.safetensors.*truncated")
        self.weights.write_bytes(data.replace(b"[128,24]", b"[128,25]"))
        self.assertIn("its shape and dtype need", self.read(DOWN, fails=True))
        self.weights.write_text("version https://git-lfs.github.com/spec/v1\n")
        self.assertIn("git lfs pull", self.read(DOWN, fails=True))

    def test_a_layer_without_experts_is_named(self):
        self.assertIn("no layer 1", self.moejit("run", self.folder, "--layer", 1, status=1))
        self.config.write_text(self.config.read_text().replace('layers": 1', 'layers": 2'))
        self.assertIn(
            "layer 1 has no experts", self.moejit("run", self.folder, "--layer", 1, status=1)
        )


class Gguf(CheckpointTest):
    def contents(self, gate, up):
        settings = {"general.architecture": "llama", "tokenizer.ggml.tokens": ["a", "bc"]}
        settings |= {"llama.block_count": 1, "llama.expert_count": 2, "llama.expert_used_count": 1}
        tensors = {}
        for projection, name in (("gate", gate), ("up", up)):
            own, metadata = vector(name)
            n, k, data = int(metadata["n"]), int(metadata["k"]), own["weight"][2]
            entry = (int(metadata["ggml_type_id"]), [k, n, 2], bytes(len(data)) + data)
            tensors[f"blk.0.ffn_{projection}_exps.weight"] = entry
        tensors["blk.0.ffn_down_exps.weight"] = (1, [n, k, 2], b"\x00\x2c" * (n * k * 2))
        return settings | {"llama.embedding_length": k}, tensors, floats(own["w_dequant"])

    def test_whole_and_split(self):
        settings, tensors, expected = self.contents("gguf_q4_k", "gguf_q4_k")
        write_gguf(self.folder / "m.gguf", settings, tensors)
        self.assert_both_halves(self.read(GATE_UP, self.folder / "m.gguf"), "q4_k", expected)
        paths = [self.folder / f"m-0000{i}-of-00003.gguf" for i in (1, 2, 3)]
        for path, name in zip(paths, tensors, strict=True):
            write_gguf(
                path,
                (settings if path == paths[0] else {}) | {"split.count": 3},
                {name: tensors[name]},
            )
        for path in paths[:2]:
            self.assert_both_halves(self.read(GATE_UP, path), "q4_k", expected)
        paths[2].unlink()
        self.assertIn(paths[2].name, self.read(GATE, paths[0], fails=True))

    def test_gate_and_up_of_different_types_run_apart(self):
        write_gguf(self.folder / "m.gguf", *self.contents("gguf_q4_0", "gguf_q8_0")[:2])
        output = self.moejit("run", self.folder / "m.gguf", "--device", "cpu")
        self.assertRegex(output, "gate: int4-g32-f16(.|\n)*up: int8-g32-f16(.|\n)*down: f16")

    def test_damage_is_an_error_and_never_a_crash(self):
        path = self.folder / "m.gguf"
        settings, tensors, _ = self.contents("gguf_q6_k", "gguf_q6_k")
        write_gguf(
            path,
            settings,
            tensors | {"blk.0.ffn_gate_exps.weight": (10, [768, 40, 2], bytes(20160))},
        )
        self.assertIn("GGUF type Q2_K", self.read(GATE, path, fails=True))
        data = path.read_bytes()
        for size in [*range(0, 480, 23), len(data) - 33]:
            path.write_bytes(data[:size])
            self.assertIn("truncated", self.read(UP, path, fails=True))
        draw = random.Random(1)
        for _ in range(60):
            at = draw.randrange(480)
            path.write_bytes(data[:at] + bytes([draw.choice([0, 9, 127, 255])]) + data[at + 1 :])
            done = subprocess.run(
                [BUILD / "tests/read_expert", path, "0", "3", "1"], capture_output=True, check=False
            )
            self.assertEqual(done.stderr.count(b"\n"), done.returncode, done.stderr)


if __name__ == "__main__":
    unittest.main(verbosity=2)
