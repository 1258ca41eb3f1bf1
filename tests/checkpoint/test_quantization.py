"""Quantization configs, on checkpoints built around the quantization tools' own vectors."""

import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "support"))
from checkpoints import (
    EXPERTS,
    GATE,
    GATE_UP,
    UP,
    CheckpointTest,
    compressed,
    gptq,
    halves,
)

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


class Methods(CheckpointTest):
    def test_each_method_decodes_as_its_tool_does(self):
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


if __name__ == "__main__":
    unittest.main(verbosity=2)
