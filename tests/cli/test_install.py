"""What `meson install` gives, and what the libraries link and export."""

import os
import re
import subprocess
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "support"))
from command import BUILD, FAKE, ROOT, CommandTest

SANITIZE = os.environ.get("SANITIZE", "none")
FLAGS = [] if SANITIZE == "none" else [f"-fsanitize={SANITIZE}"]


def output(*command, env=None):
    return subprocess.check_output(command, text=True, env=os.environ | (env or {}))


class Libraries(CommandTest):
    def test_the_core_links_the_c_library_alone(self):
        needed = re.findall(r"NEEDED.*\[(\w+)", output("readelf", "-d", BUILD / "src/libmoejit.so"))
        allowed = {"libc", "libm", "libdl", "libpthread", "ld"} | (
            {"libasan", "libubsan"} if FLAGS else set()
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

    def test_a_host_builds_against_the_install(self):
        output("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", self.folder)
        library = next(self.folder.rglob("libmoejit.so")).parent
        for name in ("libmoejit.a", "libmoejit-checkpoint.so", "pkgconfig/moejit-checkpoint.pc"):
            self.assertTrue((library / name).exists(), name)
        self.assertIn("moejit 0.", output(next(self.folder.rglob("bin/moejit")), "--version"))

        where = {
            "PKG_CONFIG_PATH": str(library / "pkgconfig"),
            "PKG_CONFIG_SYSROOT_DIR": str(self.folder),
        }
        running = FAKE | {"MOEJIT_MODE": "default", "MOEJIT_CACHE_DIR": str(self.cache)}
        running["LD_LIBRARY_PATH"] += f":{library}"
        host = self.folder / "host"
        for static in ([], ["--static"]):
            flags = output("pkg-config", *static, "--cflags", "--libs", "moejit", env=where)
            flags = flags.replace("-lmoejit", "-l:libmoejit.a") if static else flags
            output("cc", ROOT / "tools/examples/host.c", *FLAGS, *flags.split(), "-o", host)
            self.assertEqual(output(host, env=running), "output[0][0] = 2048\n")


if __name__ == "__main__":
    unittest.main(verbosity=2)
