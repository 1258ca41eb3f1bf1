"""Experts that are stacked in one tensor, written out by each format's definition."""

import random
import struct
import sys
import unittest
from itertools import product
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "support"))
from checkpoints import DOWN, EXPERTS, GATE_UP, CheckpointTest, compressed, gptq

from formats import relative_error

E2M1 = [sign * value for sign in (1, -1) for value in (0, 0.5, 1, 1.5, 2, 3, 4, 6)]
FP8 = {"quant_method": "fp8"}
NVFP4 = {"quant_method": "modelopt", "quant_algo": "NVFP4"}
draw = random.Random(0)


def e4m3(byte):
    """Of a positive, normal code."""
    return (1 + byte % 8 / 8) * 2.0 ** (byte // 8 - 7)


def matrices(rows, columns, values):
    """One for each of the two experts."""
    return [[draw.choices(values, k=columns) for _ in range(rows)] for _ in range(2)]


def stack(dtype, experts, transposed=False, shape=None):
    experts = [list(zip(*own, strict=True)) for own in experts] if transposed else experts
    values = [value for own in experts for row in own for value in row]
    code = {"F32": "f", "I32": "I"}.get(dtype, "B")
    shape = [2, *(shape or (len(experts[0]), len(experts[0][0])))]
    return dtype, shape, struct.pack(f"<{len(values)}{code}", *values)


def scalar(value):
    return "F32", [], struct.pack("<f", value)


def fp8(n, k, transposed, block, suffix="_scale_inv", shape=None, weight=""):
    """Returns the tensors by suffix, and the weights of expert 1."""
    rows, columns = block(n, k)
    codes = matrices(n, k, range(0x28, 0x48))
    scales = matrices(-(-n // rows), -(-k // columns), range(1, 99))
    tensors = {
        weight: stack("F8_E4M3", codes, transposed),
        suffix: stack("F32", scales, transposed, shape and shape(n)),
    }
    cells = product(range(n), range(k))
    return tensors, [e4m3(codes[1][r][c]) * scales[1][r // rows][c // columns] for r, c in cells]


def fp4(n, k, transposed, group):
    codes, scales = matrices(n, k // 2, range(256)), matrices(n, k // group, range(120, 127))
    value = e4m3 if group == 16 else lambda byte: 2.0 ** (byte - 127)
    tensors = {
        "": stack("U8", codes, transposed),
        "_weight_scale": stack("F8_E4M3" if group == 16 else "U8", scales, transposed),
    }
    return tensors, [
        E2M1[codes[1][r][c // 2] >> c % 2 * 4 & 15] * value(scales[1][r][c // group])
        for r, c in product(range(n), range(k))
    ]


def nvfp4(n, k, transposed, global_scale):
    """The global scale of expert 1 must be 3."""
    tensors, weights = fp4(n, k, transposed, 16)
    tensors |= {"_weight_scale_2": global_scale, "_input_scale": scalar(9)}
    return tensors, [3 * weight for weight in weights]


def int4(n, k, transposed):
    words, scales = matrices(n, k // 8, range(2**32)), matrices(n, k // 32, range(1, 99))
    tensors = {
        ".weight_packed": stack("I32", words, transposed),
        ".weight_scale": stack("F32", scales, transposed),
        ".weight_shape": ("I64", [3], struct.pack("<3q", 2, n, k)),
    }
    return tensors, [
        ((words[1][r][c // 8] >> c % 8 * 4 & 15) - 8) * scales[1][r][c // 32]
        for r, c in product(range(n), range(k))
    ]


class Stacks(CheckpointTest):
    def write_stacks(self, make, config, hidden, width, transposed, **settings):
        tensors, expected = {}, {}
        for projection, name, n, k in (
            (GATE_UP, "gate_up_proj", 2 * width, hidden),
            (DOWN, "down_proj", hidden, width),
        ):
            own, expected[projection] = make(n, k, transposed)
            tensors |= {f"{EXPERTS}.{name}{suffix}": tensor for suffix, tensor in own.items()}
        self.write(tensors, hidden, width, config, intermediate_size=width, **settings)
        return expected

    def check(self, make, config, format_name, orders=(False, True), sizes=((64, 64),)):
        for (hidden, width), transposed in product(sizes, orders):
            with self.subTest(config=config, hidden=hidden, width=width, transposed=transposed):
                expected = self.write_stacks(make, config, hidden, width, transposed)
                for projection, weights in expected.items():
                    got = self.read(projection)
                    self.assertEqual(got[0], format_name)
                    self.assertLess(relative_error(got[1], weights), 1e-6)

    def test_fp8_in_blocks(self):
        """In the first two sizes, one of the projections is square."""
        config, sizes = FP8 | {"weight_block_size": [32, 32]}, ((96, 48), (64, 64), (80, 48))
        self.check(lambda *a: fp8(*a, lambda n, k: (32, 32)), config, "e4m3-g32-f32", sizes=sizes)

        def as_module(*size):
            return fp8(*size, lambda n, k: (32, 32), ".weight_scale_inv", weight=".weight")

        self.check(as_module, config, "e4m3-g32-f32")

    def test_fp8_by_expert_and_by_half(self):
        def by_half(n, k, transposed):
            return fp8(n, k, transposed, lambda n, k: (64, k))

        self.check(lambda *a: fp8(*a, lambda n, k: (n, k)), FP8, "e4m3-row")
        self.check(by_half, FP8, "e4m3-row")
        self.check(by_half, NVFP4 | {"quant_algo": "FP8"}, "e4m3-row")

    def test_fp8_as_modelopt_scales_a_stack(self):
        def by_expert(*size):
            return fp8(*size, lambda n, k: (n, k), "_weight_scale")

        def by_block(*size):
            tensors, weights = fp8(*size, lambda n, k: (128, 128), "_weight_scale")
            dtype, (experts, rows, columns), data = tensors["_weight_scale"]
            tensors["_weight_scale"] = dtype, [experts, rows, 1, columns, 1], data
            return tensors, weights

        self.check(by_expert, NVFP4 | {"quant_algo": "FP8_PER_CHANNEL_PER_TOKEN"}, "e4m3-row")
        config = NVFP4 | {"quant_algo": "FP8_PB_WO"}
        self.check(by_block, config, "e4m3-g128-f32", orders=[True], sizes=[(144, 136)])

    def test_fp8_with_one_scale_for_the_stack(self):
        def make(n, k, transposed):
            codes = matrices(n, k, range(0x28, 0x48))
            tensors = {"": stack("F8_E4M3", codes, transposed), "_weight_scale": scalar(5)}
            tensors["_input_scale"] = scalar(9)
            return tensors, [5 * e4m3(code) for row in codes[1] for code in row]

        self.check(make, {"quant_method": "modelopt", "quant_algo": "FP8"}, "e4m3-row")

    def test_fp8_by_row(self):
        for shape in (lambda n: [n], lambda n: [1, n], lambda n: [n, 1]):

            def make(*size, shape=shape):
                return fp8(*size, lambda n, k: (1, k), "_scale", shape)

            self.check(make, {"quant_method": "fbgemm_fp8"}, "e4m3-row")

    def test_nvfp4(self):
        """Here the packed codes are square where their matrix is not, and the reverse."""
        sizes = (64, 64), (128, 32), (32, 64)
        for scale in (scalar(3), ("F32", [2], struct.pack("<2f", 7, 3))):
            self.check(lambda *a, scale=scale: nvfp4(*a, scale), NVFP4, "nvfp4", sizes=sizes)

    def test_nvfp4_with_a_global_scale_for_gate_and_one_for_up(self):
        def make(n, k, transposed):
            tensors, weights = fp4(n, k, transposed, 16)
            own = [3, 5] if n == 64 else [7]
            tensors["_weight_scale_2"] = stack("F32", [[[1] * len(own)], [own]], shape=[len(own)])
            return tensors, [w * own[i * len(own) // (n * k)] for i, w in enumerate(weights)]

        self.check(make, NVFP4, "nvfp4", sizes=[(96, 32)])

    def test_mxfp4(self):
        self.check(lambda *a: fp4(*a, 32), FP8 | {"expert_dtype": "fp4"}, "mxfp4")

    def test_f32(self):
        def make(n, k, transposed):
            weights = matrices(n, k, range(2**23, 2**24))  # These need every bit of an f32.
            return {"": stack("F32", weights, transposed)}, [w for row in weights[1] for w in row]

        for transposed in (False, True):
            for projection, weights in self.write_stacks(make, None, 48, 48, transposed).items():
                self.assertEqual(self.read(projection), ("f32", weights))

    def test_integers(self):
        config = compressed(num_bits=4, group_size=32)
        self.check(int4, config, "int4-g32-f32", orders=[False])
        self.write_stacks(int4, gptq(), 64, 64, False)
        self.assertIn("stacked integers must be", self.read(GATE_UP, fails=True))

    def test_groups_along_the_outputs_are_refused(self):
        """A tool that takes [inputs, outputs] for a linear's weight writes these."""
        channel = compressed(type="float", strategy="channel")
        for make, config, mention in (
            (lambda n, k, _: fp8(k, n, False, lambda n, k: (1, k)), channel, "for each input"),
            (lambda n, k, _: fp4(k, n, False, 32), FP8 | {"expert_dtype": "fp4"}, "expected"),
            (lambda n, k, _: int4(k, n, False), compressed(num_bits=4), "outputs first"),
        ):
            self.write_stacks(make, config, 64, 64, None)
            for projection in (GATE_UP, DOWN):
                self.assertIn(mention, self.read(projection, fails=True))

    def test_tensors_that_do_not_fit_are_named(self):
        for mention, change in {
            "down_proj_pre_quant_scale is not supported": {"_pre_quant_scale": scalar(1)},
            "down_proj_expert_bias is not supported": {"_expert_bias": scalar(1)},
            "can't both be there": {"_scale_inv": scalar(1)},
            "a part for each of 2 experts": {"_weight_scale_2": ("F32", [3], bytes(12))},
            "global_scale is missing": {"_weight_scale_2": None},
            "the scales of": {"_weight_scale": None},
            "a dimension for the experts": {"": ("U8", [128, 16], bytes(2048))},
        }.items():

            def make(*size, change=change):
                tensors = nvfp4(*size, scalar(3))[0] | change
                return {suffix: own for suffix, own in tensors.items() if own}, None

            self.write_stacks(make, NVFP4, 64, 32, False)
            self.assertIn(mention, self.read(DOWN, fails=True))


if __name__ == "__main__":
    unittest.main(verbosity=2)
