"""Integers of every width, and the ways that their zero points are stored."""

import json
import struct
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "support"))
from checkpoints import EXPERTS, GATE, GATE_UP, UP, CheckpointTest, compressed, gptq

from formats import read_safetensors

N, K = 32, 96
ALIASES = {"int5-g32-f16": "q5_0"}
# make_widths.py wrote these with the quantization tools' own packers.
TENSORS, CASES = read_safetensors(Path(__file__).with_name("widths.safetensors"))


def case(name):
    """Returns a module's tensors, its config, its format and its weights."""
    own = {key.partition(".")[2]: t for key, t in TENSORS.items() if key.startswith(f"{name}.")}
    weights = list(struct.unpack(f"<{N * K}e", own.pop("expected")[2]))
    given = json.loads(CASES[name])
    return own, given["config"], ALIASES.get(given["format"], given["format"]), weights


def numbers(dtype, shape, values):
    code = {"I8": "b", "I32": "i", "I64": "q", "F16": "e", "F32": "f"}[dtype]
    return dtype, shape, struct.pack(f"<{len(values)}{code}", *values)


class Integers(CheckpointTest):
    def write_experts(self, config, gate, up=None, n=N, k=K):
        tensors = {
            f"{EXPERTS}.{expert}.{name}_proj.{key}": tensor
            for expert in range(2)
            for name, own in (("gate", gate), ("up", up or gate))
            for key, tensor in own.items()
        }
        self.write(tensors, k, n, config, hidden_act="silu")

    def test_each_tools_packing(self):
        self.assertGreater(len(CASES), 24)
        for name in CASES:
            with self.subTest(name):
                tensors, config, format_name, weights = case(name)
                self.write_experts(config, tensors)
                self.assertEqual(self.read(GATE_UP), (format_name, 2 * weights))
                scales = ["--scales", "f16"] if name.startswith("ct") else []
                plans = self.moejit("warm", self.folder / "config.json", "--print", *scales)
                self.assertIn(f" routed.up.weights.format={format_name} ", plans)

    def test_gptqs_own_config_means_a_stream(self):
        for name, bits, version in (
            ("auto_gptq_int3-g32-f16-zp", 3, "gptq"),
            ("auto_gptq_int6-g32-f16-zp", 6, "gptq"),
            ("auto_round_int5-g32-f16-zp", 5, "gptq_v2"),
        ):
            tensors, _, format_name, weights = case(name)
            config = gptq(bits=bits, group_size=32, sym=False, checkpoint_format=version)
            self.write_experts(config, tensors)
            self.assertEqual(self.read(UP), (format_name, weights))
        self.write_experts(config | {"pack_dtype": "int32"}, tensors)
        self.assertIn("whether these codes are in bit planes", self.read(UP, fails=True))

    def test_symmetric_zero_points_show_a_wrong_layout(self):
        for name, version in (
            ("planes_int3-g32-f16", "gptq_v2"),
            ("auto_round_int3-g32-f16", "gptq_p"),
            ("auto_round_int3-g32-f16", "gptq"),
            ("auto_gptq_int3-g32-f16", "gptq_v2"),
        ):
            config = gptq(bits=3, group_size=32, checkpoint_format=version)
            self.write_experts(config, case(name)[0])
            self.assertIn("qzeros disagrees", self.read(UP, fails=True))

    def test_older_compressed_tensors_keeps_each_value_within_a_word(self):
        def packed(values):
            runs = (values[first : first + 10] for first in range(0, len(values), 10))
            return [sum(value << 3 * i for i, value in enumerate(run)) for run in runs]

        codes = [[(row * 5 + column * column // 7) % 8 for column in range(K)] for row in range(N)]
        zeros = [row * 3 % 8 for row in range(N)]
        tensors = {
            "weight_packed": numbers("I32", [N, 10], [w for row in codes for w in packed(row)]),
            "weight_zero_point": numbers("I32", [4, 1], packed(zeros)),
            "weight_scale": numbers("F32", [N, 1], [1] * N),
        }
        self.write_experts(compressed(num_bits=3, strategy="channel", symmetric=False), tensors)
        expected = [code - zero for row, zero in zip(codes, zeros, strict=True) for code in row]
        self.assertEqual(self.read(UP), ("int3-zp-row", expected))

    def test_gate_and_up_of_different_widths(self):
        gate, config, *gate_result = case("planes_int3-g32-f16")
        up, _, *up_result = case("planes_int6-g32-f16-zp")
        self.write_experts(config | {"dynamic": {".*up_proj": {"bits": 6, "sym": False}}}, gate, up)
        self.assertEqual([*self.read(GATE)], gate_result)
        self.assertEqual([*self.read(UP)], up_result)
        self.assertIn("one is int3-g32-f16", self.read(GATE_UP, fails=True))

    def test_hqqs_ternary_codes_take_two_bits(self):
        """Rows 0 to 3 share each byte, from its highest bits down."""
        tensors = {
            "W_q": ("U8", [1, 32], bytes([0b10_00_01_10] * 32)),
            "scale": numbers("F16", [4, 1], [1, 2, 4, 8]),
            "zero": numbers("F16", [4, 1], [0.5] * 4),
            "nbits": numbers("F32", [], [1.58]),
        }
        settings = {"weight_quant_params": {"nbits": 1.58}}
        self.write_experts({"quant_method": "hqq", "quant_config": settings}, tensors, n=4, k=32)
        format_name, weights = self.read(UP)
        self.assertEqual(weights, [weight for weight in (1.5, -1, 2, 12) for _ in range(32)])
        plans = self.moejit("warm", self.folder / "config.json", "--print")
        self.assertIn(f" routed.up.weights.format={format_name} ", plans)

    def write_unpacked(self, dtype, zeros, symmetric=False):
        """Every code is 3, which is -5 as a signed value."""
        tensors = {
            "weight_packed": numbers("I32", [2, 8], [0x33333333] * 16),
            "weight_scale": numbers("F16", [2, 2], [1, 2, 4, 8]),
            "weight_zero_point": numbers(dtype, [2, 2], zeros),
        }
        config = compressed(num_bits=4, group_size=32, symmetric=symmetric)
        self.write_experts(config, tensors, n=2, k=64)

    def test_unpacked_zero_points(self):
        for dtype in ("I8", "I32", "I64", "F16", "F32"):
            with self.subTest(dtype):
                self.write_unpacked(dtype, [-8, -1, 0, 7])
                expected = [weight for weight in (3, -8, -20, -96) for _ in range(32)]
                self.assertEqual(self.read(UP), ("int4-g32-f16-zp", expected))
                self.write_unpacked(dtype, [0] * 4, symmetric=True)
                expected = [weight for weight in (-5, -10, -20, -40) for _ in range(32)]
                self.assertEqual(self.read(UP), ("int4-g32-f16", expected))

    def test_unpacked_zero_points_that_are_no_codes_are_refused(self):
        for dtype, value in (("F16", 0.5), ("F32", float("nan")), ("I32", 8), ("I8", -9)):
            self.write_unpacked(dtype, [0, 0, 0, value])
            self.assertIn(f"weight_zero_point holds {value}, but", self.read(UP, fails=True))
        self.write_unpacked("F32", [0, 0, 1, 0], symmetric=True)
        self.assertIn("weight_zero_point disagrees", self.read(UP, fails=True))


if __name__ == "__main__":
    unittest.main(verbosity=2)
