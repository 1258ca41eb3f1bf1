"""The formats that a config alone implies, for configs in the style of published models'."""

import json
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "support"))
from checkpoints import (
    compressed,
    gptq,
)

from command import BUILD, CommandTest

FP8 = {"quant_method": "fp8", "weight_block_size": [128, 128]}
NVFP4 = {"quant_method": "modelopt", "quant_algo": "NVFP4"}
AUTO_ROUND = {"quant_method": "auto-round", "packing_format": "auto_round:auto_gptq", "bits": 4}
E4M3, INT4, INT8 = "e4m3-g128-f32", "int4-g128-f16", "int8-g128-f16"


class Implied(CommandTest):
    def formats(self, quantization, root="model.", **model):
        """Of a routed and a shared expert in layer 1, and a routed expert in layer 10."""
        config = {"quantization_config": quantization} | model
        (self.folder / "config.json").write_text(json.dumps(config))
        modules = ["1.mlp.experts.0", "1.mlp.shared_experts", "10.mlp.experts.0"]
        names = [f"{root}layers.{module}.up_proj" for module in modules]
        return self.call(BUILD / "tests/checkpoint/imply_format", self.folder, *names).split()

    def test_ways_to_leave_the_shared_expert_out(self):
        for entry in (
            "shared_experts",
            ".shared_experts.",
            "*.mlp.shared_experts.*",
            "model.layers.1.mlp.shared_experts*",
            "model.layers.*.mlp.shared_experts",
            "model.layers.1.mlp.shared_experts.up_proj.weight",
            "model.language_model.layers.1.mlp.shared_experts.up_proj",
            r"model\.layers\.\d+\.mlp\.shared_experts",
            ".*shared_experts",
            "re:.*shared_e",
        ):
            with self.subTest(entry):
                skipped = {"modules_to_not_convert": ["lm_head", "gate", "mlp.up_proj", entry]}
                self.assertEqual(self.formats(FP8 | skipped), [E4M3, "bf16", E4M3])

    def test_a_layer_is_not_taken_for_one_whose_number_is_longer(self):
        for entry in ("model.layers.1", "model.layers.1.", "model.layers.1.*"):
            for root in ("model.", "language_model.model.", "model.language_model.", ""):
                got = self.formats(NVFP4 | {"ignore": [entry, "mtp.layers.10*"]}, root)
                self.assertEqual(got, ["bf16", "bf16", "nvfp4"])

    def test_fp4_experts(self):
        powers, e8m0 = FP8 | {"scale_fmt": "ue8m0"}, "e4m3-g128-e8m0"
        self.assertEqual(self.formats(powers), [E4M3] * 3)
        self.assertEqual(self.formats(powers, expert_dtype="fp4"), ["mxfp4", e8m0, "mxfp4"])
        self.assertEqual(self.formats(powers | {"expert_dtype": "fp4"}), ["mxfp4", e8m0, "mxfp4"])
        self.assertEqual(self.formats(FP8 | {"expert_dtype": "fp4"})[0], "e2m1-g32-f32")
        requantized = powers | {"quant_algo": "MIXED_PRECISION", "ignore": ["*.shared_experts.*"]}
        requantized["quantized_layers"] = {"layers.1.mlp.experts": {"quant_algo": "NVFP4"}}
        self.assertEqual(self.formats(requantized, expert_dtype="fp4"), ["nvfp4", e8m0, "mxfp4"])

    def test_blocks_of_32_have_e8m0_scales_only_if_those_are_powers(self):
        small = FP8 | {"weight_block_size": [32, 32]}
        self.assertEqual(self.formats(small)[0], "e4m3-g32-f32")
        self.assertEqual(self.formats(small | {"scale_fmt": "ue8m0"})[0], "mxfp8")

    def test_modelopt(self):
        layers = {
            "model.language_model.layers.1.mlp.experts": {"quant_algo": "W4A16_NVFP4"},
            "model.language_model.layers.1.mlp.shared_experts.up_proj": {"quant_algo": "FP8"},
        }
        mixed = {"quant_algo": "MIXED_PRECISION", "quantized_layers": layers}
        self.assertEqual(self.formats(NVFP4 | mixed), ["nvfp4", "e4m3-row", "bf16"])
        by_class = {"config_groups": {"group_0": {"targets": ["Qwen3MoeExperts"]}}}
        self.assertEqual(self.formats(NVFP4 | by_class), ["nvfp4"] * 3)
        side_file = self.folder / "hf_quant_config.json"
        side_file.write_text(json.dumps({"quantization": mixed}))
        self.assertEqual(self.formats(None), ["nvfp4", "e4m3-row", "bf16"])
        side_file.write_text(json.dumps({"quantization": {"kv_cache_quant_algo": "FP8"}}))
        self.assertEqual(self.formats(None), ["bf16"] * 3)

    def test_gptq_takes_the_first_rule_that_matches(self):
        rules = {r"+:.*\.1\.mlp\.experts": {"bits": 8}, r"-:.*layers\.1\.": {}}
        self.assertEqual(self.formats(gptq(dynamic=rules)), [INT8, "bf16", INT4])
        chosen = [["self_attn.q_proj"], ["mlp.experts.0.up_proj"]]
        got = self.formats(gptq(modules_in_block_to_quantize=chosen))
        self.assertEqual(got, [INT4, "bf16", INT4])

    def test_auto_round(self):
        extra = {
            ".*shared_experts.*": {"bits": 16},
            "model.layers.1.mlp.experts.0.up_proj": {"bits": 8},
        }
        for blocks in ("model.layers", "model.visual.blocks,model.layers", ["model.layers"], None):
            config = AUTO_ROUND | {"extra_config": extra, "block_name_to_quantize": blocks}
            self.assertEqual(self.formats(config), [INT8, "bf16", INT4])
        config = AUTO_ROUND | {"block_name_to_quantize": "model.layers.10"}
        self.assertEqual(self.formats(config), ["bf16", "bf16", INT4])

    def test_config_groups_rank_as_in_compressed_tensors(self):
        def groups(*targets):
            sizes = {f"group_{i}": (own, 32 << i) for i, own in enumerate(targets)}
            return compressed() | {
                "config_groups": {
                    name: {"targets": [own], "weights": {"num_bits": 4, "group_size": size}}
                    for name, (own, size) in sizes.items()
                }
            }

        first, second, third = "int4-g32", "int4-g64", "int4-g128"
        by_rank = groups("Linear", r"re:.*\.experts\..*\Z", "model.layers.1.mlp.experts.0.up_proj")
        self.assertEqual(self.formats(by_rank), [third, first, second])
        self.assertEqual(
            self.formats(groups("re:.*up_proj", "re:.*shared")), [first, second, first]
        )
        only_kv = {"quant_method": "compressed-tensors", "kv_cache_scheme": {"num_bits": 8}}
        self.assertEqual(self.formats(only_kv), ["bf16"] * 3)


if __name__ == "__main__":
    unittest.main(verbosity=2)
