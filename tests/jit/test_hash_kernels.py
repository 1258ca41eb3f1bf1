"""tools/hash_kernels.py ignores a rename, and notices a change of the machine code."""

import shutil
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "support"))
from command import BUILD, ROOT, CommandTest


class HashKernels(CommandTest):
    def hash(self, *arguments, **options):
        tool = [ROOT / "tools/hash_kernels.py", "--moejit", BUILD / "tools/moejit"]
        return self.call(sys.executable, *tool, "--only", "swizzle", *arguments, **options)

    def test_only_a_change_of_code_shows(self):
        if "no usable NVRTC" in self.moejit("info"):
            self.skipTest("there is no NVRTC")
        listing, templates = self.folder / "listing", self.folder / "templates"
        listing.write_text(self.hash())
        shutil.copytree(ROOT / "kernel_templates", templates)
        kernel, env = templates / "moe/swizzle.cu", {"MOEJIT_TEMPLATE_DIR": str(templates)}
        source = kernel.read_text()

        kernel.write_text(source.replace("padded", "renamed"))
        self.assertIn("1 of 1", self.hash("--compare", listing, env=env))

        kernel.write_text(source.replace("threadIdx.x", "threadIdx.y"))
        report = self.hash("--compare", listing, env=env, status=1, stdout=True)
        self.assertIn("changed: sm_90 tokens=1 swizzle", report)


if __name__ == "__main__":
    unittest.main()
