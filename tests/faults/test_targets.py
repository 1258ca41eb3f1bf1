"""Naming an architecture, and which GPUs and compilers go with it."""

import re
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "support"))
from command import BUILD, DEMO, RECORDING, SERVING, SHAPE, CommandTest


class Targets(CommandTest):
    def dump(self, arch, env=None, **options):
        flags = [*SHAPE, "--tokens=1", "--emit=stats", "--arch", arch]
        return self.moejit("dump", *flags, env=RECORDING | (env or {}), **options)

    def warm(self, *flags, **env):
        return self.moejit("warm", DEMO, "--max-tokens=1", *flags, env=RECORDING | env)

    def test_spellings(self):
        for target, spellings in {
            "sm_90a": ["90", "sm90", "SM_90", "9.0", "9.0a", "9.0+PTX", "h100", "NVIDIA H200"],
            "sm_80": ["8.0", "80-real", "A100"],
            "sm_89": ["L40S", "rtx-4090", "ada"],
            "sm_100": ["10.0", "b200"],
            "sm_100a": ["sm_100a"],
            "sm_100f": ["10.0f"],
            "sm_107": ["sm_107"],
            "compute_80": ["compute80"],
        }.items():
            for spelling in spellings:
                self.assertIn(f"--gpu-architecture={target} ", self.dump(spelling), spelling)
        for wrong in ("9", "", "sm_80a", "sm_90f", "h1000", "blackwell", "compute_100a"):
            self.assertIn(wrong, self.dump(wrong, status=1))
        warmed = self.warm("--arch", "8.0;9.0", "--cuda", "13.1")
        self.assertEqual(re.findall(r" for (sm_\w+)", warmed), ["sm_80", "sm_90a"])

    def test_nvrtc_12_0_serves_only_what_it_can_compile(self):
        old = {"FAKE_NVRTC_VERSION": "12000"}
        self.assertIn("NVRTC 12.0", self.dump("sm_86", old))
        for arch in ("sm_89", "sm_90"):
            self.assertIn("needs 12.1 or later", self.dump(arch, old, status=1))
            self.assertIn("NVRTC 12.1", self.dump(arch, {"FAKE_NVRTC_VERSION": "12010"}))

    def test_a_gpu_with_no_compiler_takes_kernels_of_its_family(self):
        for arch, served, unserved in [
            ("sm_100", [100, 103, 107], [101, 120]),
            ("sm_100f", [100, 103], [110]),
            ("sm_100a", [100], [103]),
            ("sm_103", [103, 107], [100]),
            ("sm_86", [89], [80, 87]),
        ]:
            self.cache = self.folder / arch
            self.warm("--arch", arch)
            for sm in served + unserved:
                serving = SERVING | {"FAKE_CUDA_SM": str(sm)}
                output = self.call(
                    BUILD / "tests/serve",
                    DEMO,
                    1,
                    "unchecked",
                    env=serving,
                    status=int(sm in unserved),
                )
                self.assertEqual(f"warmed only for {arch}" in output, sm in unserved)

    def test_a_gpu_with_a_compiler_makes_its_own(self):
        self.warm("--arch", "sm_100f")
        self.assertIn("compiled 0,", self.warm(FAKE_CUDA_SM="100", MOEJIT_MODE="default"))
        self.assertIn("cached 0", self.warm(FAKE_CUDA_SM="103", MOEJIT_MODE="default"))


if __name__ == "__main__":
    unittest.main(verbosity=2)
