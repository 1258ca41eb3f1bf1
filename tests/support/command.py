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


class CommandTest(unittest.TestCase):
    """Each test has a folder and a cache of its own, and sees no real GPU."""

    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.cache = self.folder / "cache"

    def moejit(self, *arguments, env=None, status=0):
        """Returns standard output, or with a failing `status` standard error."""
        done = subprocess.run(
            [BUILD / "tools/moejit", *map(str, arguments)],
            env=os.environ | NO_GPU | {"MOEJIT_CACHE_DIR": str(self.cache)} | (env or {}),
            capture_output=True,
            encoding="latin-1",
            check=False,
        )
        self.assertEqual(done.returncode, status, done.stderr)
        self.assertNotIn("Sanitizer", done.stderr)
        self.assertNotIn("runtime error", done.stderr)
        return done.stderr if status else done.stdout
