"""Paths, names and sizes that the command reads from a user, or prints for one."""

import json
import os
import shutil
import struct
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "support"))
from command import BUILD, DEMO, RECORDING, SHAPE, CommandTest

HOSTILE = "\x1b[2J\n\x9bé"
ESCAPED = r"\x1b[2J\x0a\xc2\x9b" + "é".encode().decode("latin-1")


class WithModel(CommandTest):
    def setUp(self):
        super().setUp()
        self.model = shutil.copytree(DEMO, self.folder / "model")

    def run_model(self, *arguments, **options):
        return self.moejit("run", self.model, "--device=cpu", "--tokens=1", *arguments, **options)


class Outputs(WithModel):
    def test_save_never_changes_a_checkpoint(self):
        (self.folder / "soft").symlink_to(self.model / "config.json")
        os.link(self.model / "config.json", self.folder / "hard")
        (self.folder / "alias").symlink_to(self.model)
        shutil.copy(DEMO / "model.safetensors", self.folder / "other.safetensors")
        (self.folder / "other.gguf").write_bytes(b"GGUF\3\0\0\0" + bytes(16))
        files = {path: path.read_bytes() for path in self.folder.rglob("*") if path.is_file()}
        for name in (
            "model/model.safetensors",
            "model/config.json",
            "model/model.safetensors.index.json",
            "alias/config.json",
            "soft",
            "hard",
            "other.safetensors",
            "other.gguf",
        ):
            self.assertIn("checkpoint", self.run_model("--save", self.folder / name, status=1))
        weights = self.model / "model.safetensors"
        self.assertIn("checkpoint", self.moejit("cache", "export", weights, status=1))
        self.assertEqual({p: p.read_bytes() for p in self.folder.rglob("*") if p.is_file()}, files)

    def test_save_replaces_its_own_output_and_other_files(self):
        (self.folder / "notes").write_text("nothing of value")
        for path in (self.folder / "notes", self.model / "run.out", self.model / "run.out"):
            self.run_model("--save", path)
            self.assertEqual(path.read_bytes()[8:13], b'{"x":')


class Escapes(WithModel):
    def assert_escaped(self, *arguments, **options):
        text = self.moejit(*arguments, **options)
        self.assertIn(ESCAPED, text)
        self.assertNotRegex(text, "[\x1b\x9b]")

    def test_a_tensors_name(self):
        header = json.dumps({HOSTILE: {"dtype": "F32", "shape": [9], "data_offsets": [0, 4]}})
        data = struct.pack("<Q", len(header)) + header.encode() + bytes(4)
        (self.model / "model.safetensors").write_bytes(data)
        self.assert_escaped("run", self.model, status=1)

    def test_a_shards_name(self):
        index = {"weight_map": {"a": HOSTILE + ".safetensors"}}
        (self.model / "model.safetensors").unlink()
        (self.model / "model.safetensors.index.json").write_text(json.dumps(index))
        self.assert_escaped("run", self.model, status=1)

    def test_the_model_type(self):
        config = json.loads((self.model / "config.json").read_text()) | {"model_type": HOSTILE}
        (self.model / "config.json").write_text(json.dumps(config))
        # Whether it runs or is refused, the name is shown.
        merged = '"$@" 2>&1; true'
        text = self.call(
            "sh", "-c", merged, "sh", BUILD / "tools/moejit", "run", self.model, "--device=cpu"
        )
        self.assertIn(ESCAPED, text)

    def test_plans_arguments_and_the_cache(self):
        (self.folder / "plans").write_bytes(b"v1 \x1b\x9b")
        error = self.moejit("warm", "--plans", self.folder / "plans", status=1)
        self.assertIn(r'"\x1b\x9b"', error)
        self.assert_escaped("run", self.model, HOSTILE, status=2)
        self.cache = self.folder / HOSTILE
        self.assert_escaped("info")
        self.assert_escaped("warm", *SHAPE, "--max-tokens=1", "--arch=sm_80", env=RECORDING)
        self.assert_escaped("cache", "prune", "--dry-run", "--max-size=0")
        next(self.cache.rglob("*.kernel")).write_text("damaged")
        self.assert_escaped("cache", "verify", status=1)
        self.assertTrue(self.moejit("cache", "list", "--json").isascii())


if __name__ == "__main__":
    unittest.main(verbosity=2)
