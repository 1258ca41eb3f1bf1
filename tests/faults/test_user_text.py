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
    def test_no_output_changes_a_checkpoint(self):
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
        for name in ("model/model.safetensors", "model/config.json", "other.gguf"):
            path = self.folder / name
            self.assertIn("checkpoint", self.moejit("cache", "export", path, status=1))
            refusal = self.moejit("bench", *SHAPE, "--csv", path, env=RECORDING, status=1)
            self.assertIn(f"writing {path} would", refusal)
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


class Spellings(CommandTest):
    def plans(self, *arguments):
        return self.moejit("warm", "--print", *arguments)

    def test_types(self):
        for name, spellings in {
            "bf16": ["bfloat16", "BF16", "torch.bfloat16"],
            "f16": ["float16", "FP16", "half"],
            "f32": ["float32", "fp32", "float"],
        }.items():
            for spelling in spellings:
                for source in ([DEMO], SHAPE):
                    self.assertEqual(
                        self.plans(*source, "--dtype", spelling),
                        self.plans(*source, "--dtype", name),
                    )
        self.assertEqual(
            self.plans(DEMO, "--ids", "int64", "--quantize", "float8_e4m3fn,ROW"),
            self.plans(DEMO, "--ids", "i64", "--quantize", "e4m3,row"),
        )
        for spelling, name in {"INT4-G128": "int4-g128", "bfloat16": "bf16"}.items():
            self.assertEqual(
                self.plans(*SHAPE, "--format", spelling), self.plans(*SHAPE, "--format", name)
            )
        self.assertIn('"float64"', self.moejit("warm", DEMO, "--dtype", "float64", status=2))

    def test_sizes(self):
        sizes = {"1.5G": 1536, "1.5 GiB": 1536, ".5gb": 512, "4Gi": 4096, "1048576": 1, "512K": 0.5}
        self.cache.mkdir()
        for size, mebibytes in sizes.items():
            info = self.moejit("info", env={"MOEJIT_CACHE_LIMIT": size})
            self.assertRegex(info, f"limit +{mebibytes} MiB")
            self.moejit("cache", "prune", "--max-size", size)
        self.assertNotIn("limit", self.moejit("info", env={"MOEJIT_CACHE_LIMIT": "None"}))
        for size in ("1,5G", "1.5", "G", ".", "1.G", "-1G", "1.5.5G", "1G 2", "99999999999T"):
            self.assertIn(size, self.moejit("info", env={"MOEJIT_CACHE_LIMIT": size}, status=1))
            self.assertIn(size, self.moejit("cache", "prune", "--max-size", size, status=2))

    def test_modes_and_levels(self):
        info = self.moejit("info", env={"MOEJIT_MODE": "CACHE_ONLY", "MOEJIT_LOG": "WARN"})
        self.assertRegex(info, "mode +cache-only")


class Home(CommandTest):
    def warm(self, *arguments, **env):
        env = {"HOME": str(self.folder), "MOEJIT_CACHE_DIR": "", "XDG_CACHE_HOME": ""} | env
        flags = [*SHAPE, "--max-tokens=1", "--arch=sm_80", *arguments]
        self.moejit("warm", *flags, env=RECORDING | env, cwd=self.folder)

    def mode(self, name):
        return (self.folder / name).stat().st_mode & 0o777

    def test_the_users_cache_folder_is_private(self):
        self.warm()
        self.assertEqual((self.mode(".cache"), self.mode(".cache/moejit")), (0o700, 0o755))
        self.warm(XDG_CACHE_HOME=f"{self.folder}/xdg/")
        self.assertEqual(self.mode("xdg"), 0o700)
        (self.folder / "xdg").chmod(0o750)
        self.warm("--arch=sm_86", XDG_CACHE_HOME=f"{self.folder}/xdg")
        self.assertEqual(self.mode("xdg"), 0o750)

    def test_a_tilde_is_the_home(self):
        self.warm("--cache=~/flag")
        self.warm(MOEJIT_CACHE_DIR="~/.cache/own")
        self.warm("--check", MOEJIT_CACHE_PATH="/nonexistent:~/flag")
        self.warm(XDG_CACHE_HOME="relative")
        self.assertEqual({path.name for path in self.folder.iterdir()}, {"flag", ".cache"})
        self.assertEqual(self.mode(".cache"), 0o700)


if __name__ == "__main__":
    unittest.main(verbosity=2)
