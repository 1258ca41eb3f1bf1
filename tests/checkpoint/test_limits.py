"""Checkpoints at and past the limits that docs/checkpoints.md states."""

import json
import os
import shutil
import struct
import subprocess
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "support"))
from command import BUILD, ROOT, CommandTest
from formats import read_safetensors, write_safetensors


class Limits(CommandTest):
    def setUp(self):
        super().setUp()
        shutil.copytree(ROOT / "tools/demo", self.folder, dirs_exist_ok=True)
        self.config, self.weights = self.folder / "config.json", self.folder / "model.safetensors"

    def message(self, path=None):
        """Why the checkpoint is refused; empty if it loads."""
        command = [BUILD / "tests/read_expert", path or self.folder, "0", "1", "0"]
        done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=20)
        self.assertEqual(done.stderr.count("\n"), done.returncode, done.stderr)
        return done.stderr

    def test_nesting_in_json(self):
        text = self.config.read_text()
        for depth, expected in ((63, "^$"), (64, "config.json nests deeper than the limit of 64")):
            extra = '{"quoted": "\\"' + "[" * 99 + '", "a": ' + "[" * depth + "]" * depth + ","
            self.config.write_text(text.replace("{", extra, 1))
            self.assertRegex(self.message(), expected)

    def test_values_and_bytes_in_json(self):
        header = b'{"a":[' + b"{}," * 2_000_000 + b"0]}"
        self.weights.write_bytes(struct.pack("<Q", len(header)) + header)
        self.assertRegex(self.message(), "header of .*model.safetensors has more values.* 4000000")
        self.weights.write_bytes(struct.pack("<Q", 100_000_001))
        os.truncate(self.weights, 1 << 30)
        self.assertIn("the limit is 100000000", self.message())
        os.truncate(self.config, 100_000_001)
        self.assertIn("over the limit of 100000000", self.message())

    def test_names(self):
        tensors = read_safetensors(self.weights)[0]
        for length, expected in ((500, "^$"), (501, "tensor n+... is over the limit of 500")):
            write_safetensors(self.weights, tensors | {"n" * length: ("U8", [0], b"")})
            self.assertRegex(self.message(), expected)

    def test_files(self):
        self.weights.unlink()
        write_safetensors(self.folder / "empty", {})
        names = {
            f"{a}.{b}": f".{'/' * a}.{'/' * b}empty" for a in range(1, 102) for b in range(1, 101)
        }
        (self.folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": names}))
        self.assertIn("more files than the limit of 10000", self.message())

    def test_gguf(self):
        path = self.folder / "m.gguf"
        setting = b"GGUF" + struct.pack("<IQQQsI", 3, 0, 1, 1, b"a", 9)
        for depth, expected in ((4, "holds no tensors"), (5, "deeper than the limit of 4")):
            path.write_bytes(setting + struct.pack("<IQ", 9, 1) * (depth - 1) + bytes(12))
            self.assertIn(expected, self.message(path))
        arrays = b"".join(
            struct.pack("<Q3sIIQ", 3, b"%03d" % i, 9, 0, 4096) + bytes(4096) for i in range(250)
        )
        path.write_bytes(b"GGUF" + struct.pack("<IQQ", 3, 0, 250) + arrays)
        self.assertIn("more values than the limit of 1000000", self.message(path))
        path.write_bytes(setting + struct.pack("<IQ", 8, 1 << 60))  # endless empty strings
        os.truncate(path, 1 << 36)
        self.assertIn("header is over the limit of 100000000", self.message(path))


if __name__ == "__main__":
    unittest.main(verbosity=2)
