"""Quantization configs, on checkpoints built around the quantization tools' own vectors."""

import json
import struct
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "support"))
from checkpoints import (
    EXPERTS,
    GATE,
    GATE_UP,
    NOT_WEIGHTS,
    UP,
    CheckpointTest,
    compressed,
    gptq,
    halves,
    vector,
)

from command import BUILD
from formats import floats, relative_error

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


# What the tools write besides the options that matter. Transformers 5.27, GPTQModel 7.7 and
# AutoRound 0.16 were the models for these.
TRANSFORMERS_GPTQ = {"damp_percent": 0.1, "desc_act": False, "act_group_aware": True, "sym": True}
TRANSFORMERS_GPTQ |= {"true_sequential": True, "backend": "auto", "batch_size": 1, "dataset": None}
GPTQMODEL = {"lm_head": False, "pack_dtype": "int32", "meta": {"offload_to_disk": True}}
AUTO_ROUND = {"autoround_version": "0.16.1", "data_type": "int", "iters": 0, "nsamples": 512}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 32, "version": "gemm", "format": "gemm"}
FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
DIVIDED_FP8 = GPTQMODEL | {"quant_method": "fp8", "method": "fp8", "bits": 8, "group_size": -1}
DIVIDED_FP8 |= {"format": "float8_e4m3fn", "weight_scale_semantics": "inverse"}


def auto_round(packing, **options):
    return AUTO_ROUND | {"quant_method": "auto-round", "packing_format": packing} | options


def modelopt(algorithm, **options):
    return {"quant_method": "modelopt", "quant_algo": algorithm} | options


def overridden(key):
    """AutoRound's config of the vector gptq8_v1_asym, whose options only `key` gives."""
    own = {"bits": 8, "group_size": 64, "sym": False}
    return auto_round("auto_round:auto_gptq", extra_config={"mlp.gate": {"bits": 16}, key: own})


MX = {"data_type": "mx_fp", "group_size": 32, "act_bits": 4, "act_data_type": "mx_fp"}
NV = {"data_type": "nv_fp", "group_size": 16}
# (vector, a quantization_config as a tool writes it, the format that it must load as)
TOOLS = [
    ("awq4_g32", AWQ | TRANSFORMERS_GPTQ, "int4-g32-f16-zp"),
    ("awq4_g32", AWQ | GPTQMODEL | {"zero_point": False}, "int4-g32-f16-zp"),
    ("awq4_g32", AWQ | AUTO_ROUND | {"zero_point": False, "sym": True}, "int4-g32-f16-zp"),
    ("awq4_g32", AWQ | {"group_size": 8, "dynamic": {".*": {"group_size": 32}}}, "int4-g32-f16-zp"),
    ("awq4_g32", auto_round("auto_round:auto_awq", group_size=32), "int4-g32-f16-zp"),
    ("gptq4_v1_sym", gptq(**AUTO_ROUND, provider="auto-round"), "int4-g128-f16"),
    ("gptq4_v1_sym", auto_round("auto_round:auto_gptq", model_free=True), "int4-g128-f16"),
    ("gptq4_v1_sym", auto_round("auto_round", act_bits=8), "int4-g128-f16"),
    ("gptq4_v2_sym", auto_round("auto_round"), "int4-g128-f16"),
    ("gptq8_v1_asym", overridden(EXPERTS), "int8-g64-f16-zp"),
    ("gptq8_v1_asym", overridden("mlp.experts"), "int8-g64-f16-zp"),
    ("gptq8_v1_asym", overridden(r"experts\.\d+\..*"), "int8-g64-f16-zp"),
    ("mxfp8_1x32_ct", auto_round("auto_round:llm_compressor", bits=8, **MX), "mxfp8"),
    ("nvfp4_ct", auto_round("auto_round:llm_compressor", **NV), "nvfp4"),
    ("fp8_row_ct", auto_round(None, data_type="fp", bits=8, group_size=-1), "e4m3-row"),
    ("fp8_row_ct", {"quant_method": "fbgemm_fp8", "activation_scale_ub": 1200.0}, "e4m3-row"),
    ("fp8_row_ct", {"quant_method": "fp8"}, "e4m3-row"),
    ("fp8_tensor_ct", {"quant_method": "fp8"}, "e4m3-row"),
    ("fp8_tensor_ct", compressed(type="float"), "e4m3-row"),
    ("fp8_block128_ragged", FP8 | {"expert_dtype": "fp8", "scale_fmt": "float"}, "e4m3-g128-f32"),
    ("fp8_block128_ragged", FP8 | {"fmt": "float8_e4m3fn"}, "e4m3-g128-f32"),
    ("mxfp8_1x32_ct", {"quant_method": "mxfp8"}, "mxfp8"),
    ("nvfp4_modelopt", {"quant_algo": "NVFP4", "quant_library": "modelopt"}, "nvfp4"),
    (
        "nvfp4_modelopt",
        FP8 | {"quantized_layers": {"layers.0.mlp.experts": {"quant_algo": "NVFP4"}}},
        "nvfp4",
    ),
]
EVERY_METHOD = [(name, *rest) for name, rest in METHODS.items()] + TOOLS


class Methods(CheckpointTest):
    def test_each_method_decodes_as_its_tool_does(self):
        for name, quantization, format_name in EVERY_METHOD:
            with self.subTest(name, config=quantization):
                expected = self.write_vector(name, quantization)
                self.assert_both_halves(self.read(GATE_UP), format_name, expected)

    def test_each_methods_config_alone_implies_that_format(self):
        hqq = {"quant_config": {"weight_quant_params": {"nbits": 4, "group_size": 64}}}
        for name, quantization, format_name in EVERY_METHOD:
            with self.subTest(name, config=quantization):
                self.write_vector(name, quantization | (hqq if "hqq" in name else {}))
                path = self.folder / "config.json"
                path.write_text(json.dumps(json.loads(path.read_text()) | {"hidden_act": "silu"}))
                plans = self.moejit("warm", path, "--print")
                self.assertIn(f" routed.up.weights.format={format_name} ", plans)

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

    def test_what_is_unknown_is_refused_by_name(self):
        usual = compressed(num_bits=4, group_size=32)
        refusals = {
            '"bitsandbytes"': {"quant_method": "bitsandbytes"},
            '"quant_method"': {"bits": 4},
            '"marlin-24"': usual | {"format": "marlin-24"},
            '"transform_config"': usual | {"transform_config": {"u": 1}},
            '"sparse-24-bitmask"': usual | {"sparsity_config": {"format": "sparse-24-bitmask"}},
            '"codebook"': compressed(num_bits=4, group_size=32, codebook=[1]),
            "9-bit": compressed(num_bits=9, group_size=32),
            '"gemv"': {"quant_method": "awq", "version": "gemv"},
            '"marlin"': gptq(checkpoint_format="marlin"),
            '"W4A8_AWQ"': {"quant_method": "modelopt", "quant_algo": "W4A8_AWQ"},
            "12-bit integers": auto_round("auto_round", bits=12),
            "6-bit floats": usual | {"format": "mxfp6-pack-quantized"},
            "in groups of 32 is not supported": modelopt("W4A8_NVFP4_FP8", group_size=32),
            '"rotation"': gptq(**GPTQMODEL, rotation="hadamard"),
            '"rotation_config"': auto_round("auto_round", rotation_config={"size": 32}),
            '"super_bits"': auto_round("auto_round", extra_config={EXPERTS: {"super_bits": 6}}),
            '"auto_round:mlx"': auto_round("auto_round:mlx"),
            '"int_asym_dq"': auto_round("auto_round", data_type="int_asym_dq"),
            '"data_type" of gptq': gptq(data_type="int"),
            '"fp6"': FP8 | {"expert_dtype": "fp6"},
            '"bits" of fp8': FP8 | {"bits": 8},
            '"float8_e5m2"': DIVIDED_FP8 | {"format": "float8_e5m2"},
            '"rotate"': {"quant_method": "modelopt", "quantization": {"rotate": True}},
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


def f32(shape, values):
    return "F32", shape, struct.pack(f"<{len(values)}f", *values)


def i8(shape, values):
    return "I8", shape, struct.pack(f"<{len(values)}b", *values)


class Modules(CheckpointTest):
    """Tensors that no vector has, written out by each format's definition."""

    def module(self, tensors, quantization, n, k, name=f"{EXPERTS}.0.up_proj", status=0, **model):
        """Returns the format and the weights; or with a failing `status`, the message."""
        self.write({f"{name}.{key}": t for key, t in tensors.items()}, k, n, quantization, **model)
        command = BUILD / "tests/read_expert", self.folder, "--module", name, n, k
        output = self.call(*command, status=status)
        return output if status else (output.split()[0], [*map(float, output.split()[1:])])

    def assert_weights(self, got, format_name, expected):
        self.assertEqual(got[0], format_name)
        self.assertLess(relative_error(got[1], expected), 1e-6)

    def test_gptqmodels_fp8_scales_divide(self):
        twos = {"weight": ("F8_E4M3", [2, 64], b"\x40" * 128)}
        for options, shape, scales, format_name, expected in (
            ({"weight_scale_method": "tensor"}, [], [8], "e4m3-row", [0.25] * 128),
            ({"weight_scale_method": "row"}, [2], [8, 5], "e4m3-row", [0.25] * 64 + [0.4] * 64),
            (
                {"weight_block_size": [2, 32]},
                [1, 2],
                [8, 5],
                "e4m3-g32-f32",
                ([0.25] * 32 + [0.4] * 32) * 2,
            ),
        ):
            tensors = twos | {"weight_scale_inv": f32(shape, scales)}
            got = self.module(tensors, DIVIDED_FP8 | options, 2, 64)
            self.assert_weights(got, format_name, expected)

    def test_fp8_blocks_that_the_config_leaves_out(self):
        own, given = vector("fp8_block128_ragged")
        tensors = {key: own[key] for key in own.keys() - NOT_WEIGHTS}
        got = self.module(tensors, {"quant_method": "fp8"}, int(given["n"]), int(given["k"]))
        expected = floats(own["w_dequant"])  # of the first rows
        self.assert_weights((got[0], got[1][: len(expected)]), "e4m3-g128-f32", expected)

    def test_mxfp4_as_each_tool_names_it(self):
        codes, powers = b"\xf2" * 32, bytes([127, 129])
        expected = [1, -6] * 16 + [4, -24] * 16
        as_bytes = {"weight": ("U8", [1, 32], codes), "weight_scale": ("U8", [1, 2], powers)}
        for config in (
            modelopt("MXFP4", group_size=32),
            modelopt("W4A16_MXFP4"),
            modelopt("W4A8_MXFP4_FP8"),
            auto_round("auto_round:llm_compressor", **MX),
        ):
            self.assert_weights(self.module(as_bytes, config, 1, 64), "mxfp4", expected)
        signed = {"weight": ("I8", [1, 32], codes), "scale": ("F8_E8M0", [1, 2], powers)}
        fp4 = {"expert_dtype": "fp4"}
        self.assert_weights(self.module(signed, FP8 | fp4, 1, 64), "mxfp4", expected)
        self.assert_weights(self.module(signed, FP8, 1, 64, **fp4), "mxfp4", expected)
        with_floats = signed | {"scale": f32([1, 2], [1, 4])}
        self.assert_weights(self.module(with_floats, FP8 | fp4, 1, 64), "e2m1-g32-f32", expected)
        self.assertIn("is i8 [1, 32]; expected e4m3", self.module(signed, FP8, 1, 64, status=1))

    def test_fp4_experts_leave_other_modules_in_fp8(self):
        tensors = {"weight": ("F8_E4M3", [1, 32], b"\x40" * 32), "scale": f32([1, 1], [3])}
        for name in ("model.layers.0.mlp.shared_experts.up_proj", f"{EXPERTS}.0.up_proj"):
            got = self.module(tensors, FP8, 1, 32, name, expert_dtype="fp4")
            self.assert_weights(got, "e4m3-row", [6] * 32)

    def test_integers_that_take_a_byte_each(self):
        codes = [*range(-8, 8)] * 4
        tensors = {"weight": i8([1, 64], codes), "weight_scale": f32([1, 2], [1, 2])}
        w4afp8 = compressed(num_bits=4, group_size=32) | {"format": "naive-quantized"}
        expected = [code * (1 + k // 32) for k, code in enumerate(codes)]
        self.assert_weights(self.module(tensors, w4afp8, 1, 64), "int4-g32-f32", expected)

        zeros = {"weight_zero_point": i8([1, 2], [-8, 3])}
        got = self.module(
            tensors | zeros, compressed(num_bits=4, group_size=32, symmetric=False), 1, 64
        )
        expected = [code + 8 for code in codes[:32]] + [2 * (code - 3) for code in codes[32:]]
        self.assert_weights(got, "int4-g32-f32-zp", expected)

        wide = {"weight": i8([1, 64], [-100] * 64)}
        self.assertIn("holds -100", self.module(tensors | wide, w4afp8, 1, 64, status=1))
        got = self.module(wide | {"weight_scale": f32([1], [2])}, modelopt("W8A16"), 1, 64)
        self.assert_weights(got, "int8-row", [-200] * 64)

    def test_gptq_modules_of_few_rows(self):
        """Tools drop or pad the word of zero points that such a module does not fill."""
        for n, words in (
            (1, b""),
            (1, b"\x07\0\0\0"),
            (4, b"\x77\x77\0\0"),
            (4, b"\x77\x77\xef\xee"),
        ):
            tensors = {
                "qweight": ("I32", [8, n], b"\x9a" * 32 * n),
                "qzeros": ("I32", [2, len(words) // 4], words * 2),
                "scales": ("F16", [2, n], struct.pack("<e", 0.5) * 2 * n),
            }
            got = self.module(tensors, gptq(group_size=32), n, 64)
            self.assert_weights(got, "int4-g32-f16", [1, 0.5] * 32 * n)
        tensors["qzeros"] = ("I32", [2, 1], b"\x77\x87\0\0" * 2)
        self.assertIn(
            "qzeros disagrees", self.module(tensors, gptq(group_size=32), 4, 64, status=1)
        )

    def test_scales_of_the_kv_cache_are_ignored(self):
        tensors = {"weight": ("F8_E4M3", [1, 32], b"\x40" * 32), "weight_scale": f32([], [3])}
        tensors |= dict.fromkeys(("input_scale", "k_scale", "v_scale", "k_bias"), f32([], [9]))
        config = modelopt("FP8", kv_cache_scheme={"num_bits": 8})
        got = self.module(tensors, config, 1, 32, "model.layers.0.self_attn.k_proj")
        self.assert_weights(got, "e4m3-row", [6] * 32)

    def test_tensors_that_would_be_misread_are_named(self):
        own, given = vector("nvfp4_ct")
        tensors = {key: own[key] for key in own.keys() - NOT_WEIGHTS}
        message = self.module(tensors, modelopt("NVFP4"), given["n"], given["k"], status=1)
        self.assertIn("weight_global_scale is named as by another tool", message)
        tensors = {"weight": ("F8_E5M2", [1, 32], bytes(32)), "weight_scale": f32([], [1])}
        self.assertIn("weight has the dtype F8_E5M2", self.module(tensors, FP8, 1, 32, status=1))


if __name__ == "__main__":
    unittest.main(verbosity=2)
