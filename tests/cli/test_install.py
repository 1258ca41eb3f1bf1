"""What the libraries link and export. tests/package/ builds hosts against the install."""

import os
import re
import subprocess
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "support"))
from command import BUILD, FAKE, ROOT, CommandTest

SANITIZED = os.environ.get("SANITIZE", "none") != "none"


def output(*command, env=None):
    return subprocess.check_output(command, text=True, env=os.environ | (env or {}))


class Libraries(CommandTest):
    def test_the_core_links_the_c_library_alone(self):
        needed = re.findall(r"NEEDED.*\[(\w+)", output("readelf", "-d", BUILD / "src/libmoejit.so"))
        allowed = {"libc", "libm", "libdl", "libpthread", "ld"} | (
            {"libasan", "libubsan"} if SANITIZED else set()
        )
        self.assertIn("libc", needed)
        self.assertLessEqual(set(needed), allowed)

    def test_exports_are_the_declared_functions(self):
        headers = "".join(path.read_text() for path in (ROOT / "include/moejit").iterdir())
        declared = set(re.findall(r"MOEJIT_API [^(#]*?(moejit_\w+)\(", headers))
        libraries = [BUILD / "src/libmoejit.so", BUILD / "src/checkpoint/libmoejit-checkpoint.so"]
        exported = set(
            re.findall(r" [A-Z] (\S+)", output("nm", "-D", "--defined-only", *libraries))
        )
        self.assertEqual(exported, declared | {"moejit_set_last_error"})

    def test_each_header_stands_alone_in_c_and_cpp(self):
        for header in (ROOT / "include/moejit").iterdir():
            for compiler, language in (("cc", "-xc"), ("c++", "-xc++")):
                strict = ["-fsyntax-only", "-Wall", "-Wextra", "-pedantic", "-Werror"]
                self.assertEqual(
                    output(compiler, language, *strict, f"-I{ROOT}/include", header), ""
                )

    def test_the_example_runs(self):
        running = FAKE | {"MOEJIT_MODE": "default", "MOEJIT_CACHE_DIR": str(self.cache)}
        self.assertEqual(output(BUILD / "tools/example-host", env=running), "output[0][0] = 2048\n")


if __name__ == "__main__":
    unittest.main(verbosity=2)
