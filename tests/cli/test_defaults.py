"""The configs that sm_90 runs when nothing is tuned, by the properties that make them fast."""

import math
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "support"))
from command import NO_NVRTC, CommandTest

SMS, STRIP = 132, 32
FORMATS = ["int4-g128", "int2-g64-f16-zp", "q4_k", "q8_0"]


class Defaults(CommandTest):
    def default(self, name, experts, top_k, n, k, tokens):
        shape = ["--experts", experts, "--top-k", top_k, "--n", n, "--k", k, "--tokens", tokens]
        flags = ["--candidates", "--arch", "sm_90", "--format", name, *shape]
        family, *knobs = self.moejit("dump", *flags, env=NO_NVRTC).splitlines()[0].split(",")
        return family, {knob: int(value) for knob, value in (item.split("=") for item in knobs)}

    def test_one_token_takes_one_wave(self):
        for name in [*FORMATS, "fp8-block"]:
            for experts, top_k, n, k in [(64, 8, 2048, 2048), (16, 1, 4608, 6400)]:
                with self.subTest(name=name, n=n):
                    family, knobs = self.default(name, experts, top_k, n, k, 1)
                    strips = knobs["warps"] // knobs["split"]
                    ctas = top_k * math.ceil(n / STRIP / strips) * knobs["cluster"]
                    self.assertEqual(family, "skinny")
                    self.assertLessEqual(ctas, SMS * knobs["blocks"])

    def test_few_tiles_split_k_across_sms(self):
        for name in [*FORMATS, "fp8-block"]:
            with self.subTest(name=name):
                self.assertGreater(self.default(name, 16, 1, 1536, 8192, 1)[1]["cluster"], 1)

    def test_a_third_consumer_needs_full_waves(self):
        for name in FORMATS:
            with self.subTest(name=name):
                self.assertEqual(self.default(name, 128, 4, 6144, 2048, 1024)[1]["consumers"], 3)
                self.assertEqual(self.default(name, 8, 2, 4096, 2048, 128)[1]["consumers"], 2)

    def test_tall_tiles_pad_fewer_than_16_rows(self):
        for name in FORMATS:
            with self.subTest(name=name):
                self.assertLessEqual(self.default(name, 16, 2, 4096, 6400, 2048)[1]["step"], 16)


if __name__ == "__main__":
    unittest.main(verbosity=2)
