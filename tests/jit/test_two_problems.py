"""A family's code knows a GEMM only through its template parameters.

Two different GEMMs are compiled in one translation unit, and each must come out as the same
machine code as when it is compiled alone.
"""

import re
import shutil
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "support"))
from command import BUILD, ROOT, CommandTest

sys.path.insert(0, str(ROOT / "tools"))
from hash_kernels import text_sections

SPEC = '#include "gemm/spec.cuh"\n'
WGMMA = "DEFINE_WGMMA(MJ_WGMMA_TYPE)"
INT4 = "--format int4-g128 --experts 8 --n 256 --k 512 --top-k 2"
FP8 = "--format fp8-block --experts 4 --n 512 --k 256 --grouping offsets"


class TwoProblems(CommandTest):
    def setUp(self):
        super().setUp()
        if "no usable NVRTC" in self.moejit("info"):
            self.skipTest("there is no NVRTC")

    def defines(self, gemm):
        source = self.moejit("dump", *gemm.split(), "--arch", "sm_90", "--emit", "source")
        return dict(re.findall(r"^#define (\w+) (.*)", source.split("#line")[0], re.M))

    def machine_code(self, gemm, **options):
        # The cubin goes through a file, since reading it as text would change its newlines.
        cubin = self.folder / "cubin"
        command = [BUILD / "tools/moejit", "dump", *gemm.split(), "--arch", "sm_90"]
        self.call("sh", "-c", '"$@" --emit cubin >"$0"', cubin, *command, **options)
        return sorted(text_sections(cubin.read_bytes()))

    def check(self, family, *gemms):
        # dynamic_smem() checks every size against that of the first kernel's launch.
        first, second = sorted(gemms, key=lambda gemm: -int(self.defines(gemm)["MJ_SHARED_BYTES"]))
        templates = shutil.copytree(ROOT / "kernel_templates", self.folder / "templates")
        kernel = templates / f"gemm/families/{family}.cu"
        text = kernel.read_text()
        entry = text.split(SPEC)[1]  # the knobs and the entry point, with none of the family's code
        lines = [
            text,
            *(f"#undef {name}" for name in self.defines(first)),
            *(f"#define {name} {value}" for name, value in self.defines(second).items()),
            WGMMA if WGMMA in entry else "",
            "namespace second {",
            (templates / "gemm/spec.cuh").read_text(),
            entry.replace(WGMMA, ""),
            "}",
        ]
        kernel.write_text("\n".join(lines))

        together = self.machine_code(first, env={"MOEJIT_TEMPLATE_DIR": str(templates)})
        alone = sorted(self.machine_code(first) + self.machine_code(second))
        self.assertEqual(len(set(alone)), 2)
        self.assertEqual([*map(len, together)], [*map(len, alone)])
        self.assertTrue(together == alone, "the machine code differs")

    def test_both_hopper_policies_and_both_weight_sources(self):
        self.check(
            "hopper",
            f"{INT4} --tokens 64 --config hopper,rows=16,step=16",
            f"{FP8} --tokens 64 --config flipped,rows=64",
        )

    def test_skinny(self):
        self.check(
            "skinny", f"{INT4} --tokens 1 --config skinny", f"{FP8} --tokens 1 --config skinny"
        )


if __name__ == "__main__":
    unittest.main()
