"""Runs the moejit command in tests."""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("BUILD", ROOT / "build"))
FAKE = {"LD_LIBRARY_PATH": str(BUILD / "tests/fake"), "MOEJIT_NVRTC": str(BUILD / "tests/fake")}
FAKE["FAKE_CUDA_REPLAY"] = "0"  # the command replays graphs only to time them
RECORDING = FAKE | {"FAKE_CUDA_EXECUTE": "0"}
NO_GPU = {"CUDA_VISIBLE_DEVICES": "", "LD_LIBRARY_PATH": ""}
NO_NVRTC = {"MOEJIT_NVRTC": "/nonexistent"}
SERVING = RECORDING | NO_NVRTC | {"MOEJIT_MODE": "cache-only"}
SHAPE = ["--format", "int4-g128", "--experts", 4, "--n", 64, "--k", 256]
DEMO = ROOT / "tools/demo"


def gpu_model(name):
    """Makes the fake driver a model of GPU with winners of its own."""
    preload = {"LD_PRELOAD": str(BUILD / "tests/libfake-model.so"), "FAKE_CUDA_MODEL": name}
    return preload | {"ASAN_OPTIONS": "verify_asan_link_order=0"}


class CommandTest(unittest.TestCase):
    """Each test has a folder and a cache of its own, and sees no real GPU."""

    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.cache = self.folder / "cache"

    def moejit(self, *arguments, **options):
        return self.call(BUILD / "tools/moejit", *arguments, **options)

    def call(self, *command, env=None, status=0, stdout=False, **options):
        """Returns standard output; or with a failing `status`, by default, standard error."""
        done = subprocess.run(
            [*map(str, command)],
            env=os.environ | NO_GPU | {"MOEJIT_CACHE_DIR": str(self.cache)} | (env or {}),
            capture_output=True,
            encoding="latin-1",
            check=False,
            **options,
        )
        self.assertEqual(done.returncode, status, done.stderr)
        self.assertNotIn("Sanitizer", done.stderr)
        self.assertNotIn("runtime error", done.stderr)
        return done.stderr if status and not stdout else done.stdout
