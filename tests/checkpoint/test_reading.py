"""What an open checkpoint takes from its process, and what happens when its files change."""

import json
import os
import resource
import shutil
import struct
import subprocess
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "support"))
from checkpoints import (
    DOWN,
    CheckpointTest,
    halves,
)

from command import BUILD, DEMO
from formats import read_safetensors, write_safetensors

MODULE = "model.layers.0.self_attn.q_proj"
READ_EXPERT = BUILD / "tests/read_expert"


class Reading(CheckpointTest):
    def setUp(self):
        super().setUp()
        shutil.copytree(DEMO, self.folder, dirs_exist_ok=True)
        self.weights = self.folder / "model.safetensors"
        self.tensors = read_safetensors(self.weights)[0]
        # Large enough to be mapped, and at an offset that is no multiple of the page size.
        self.tensors[f"{MODULE}.weight"] = ("F16", [64, 2048], halves([2048])[2] * 64)
        write_safetensors(self.weights, self.tensors)

    def read_after(self, change, *arguments):
        """The exit status, output and message of a read that follows a change to the open files."""
        with subprocess.Popen(
            [READ_EXPERT, self.folder.name, *map(str, arguments)],
            cwd=self.folder.parent,
            env=os.environ | {"READ_EXPERT_PAUSE": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        ) as reader:
            self.assertEqual(reader.stdout.readline(), "open\n")
            change()
            output, message = reader.communicate("\n", timeout=60)
        return reader.returncode, output, message

    def test_a_file_that_changes_while_open_is_named(self):
        def replace():
            shutil.copy2(self.weights, self.folder / "new")
            (self.folder / "new").replace(self.weights)

        changes = [
            ("model.safetensors was truncated", lambda: os.truncate(self.weights, 100)),
            ("model.safetensors was changed or replaced", replace),
            ("model.safetensors was changed or replaced", lambda: self.weights.write_bytes(data)),
            ("model.safetensors: No such file", self.weights.unlink),
        ]
        data = self.weights.read_bytes()
        for mention, change in changes:
            for arguments in ((0, DOWN, 1), ("--module", MODULE, 64, 2048)):
                self.weights.write_bytes(data)
                os.utime(self.weights, (1, 1))
                status, _, message = self.read_after(change, *arguments)
                self.assertEqual(status, 1, message)
                self.assertIn(mention, message)

    def test_a_relative_path_outlives_the_working_directory(self):
        status, output, message = self.read_after(lambda: None, "--module", MODULE, 64, 2048)
        self.assertEqual(status, 0, message)
        self.assertEqual(output.split(), ["f16", *[str(k) for k in range(2048)] * 64])

    def read_under(self, limit, value):
        def lower():
            resource.setrlimit(limit, (value, value))

        return self.call(READ_EXPERT, self.folder, 0, DOWN, 1, preexec_fn=lower)

    @unittest.skipIf(os.environ.get("SANITIZE", "none") != "none", "sanitizers reserve addresses")
    def test_a_shard_may_be_larger_than_the_address_space(self):
        expected = self.call(READ_EXPERT, self.folder, 0, DOWN, 1)
        self.weights.rename(self.folder / "experts.safetensors")
        entry = {"dtype": "U8", "shape": [4 << 30], "data_offsets": [0, 4 << 30]}
        header = json.dumps({"model.embed_tokens.weight": entry}).encode()
        (self.folder / "large.safetensors").write_bytes(struct.pack("<Q", len(header)) + header)
        os.truncate(self.folder / "large.safetensors", 8 + len(header) + (4 << 30))
        self.assertEqual(self.read_under(resource.RLIMIT_AS, 256 << 20), expected)

    def test_shards_may_outnumber_file_descriptors(self):
        expected = self.call(READ_EXPERT, self.folder, 0, DOWN, 1)
        self.weights.unlink()
        tensors = self.tensors | {f"other.{i}": halves([1]) for i in range(100)}
        for i, name in enumerate(tensors):
            write_safetensors(self.folder / f"{i}.safetensors", {name: tensors[name]})
        self.assertEqual(self.read_under(resource.RLIMIT_NOFILE, 16), expected)


if __name__ == "__main__":
    unittest.main(verbosity=2)
