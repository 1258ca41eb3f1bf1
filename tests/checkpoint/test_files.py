"""A checkpoint's files: JSON, shards and their index, and GGUF."""

import json
import os
import random
import shutil
import subprocess
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "support"))
from checkpoints import (
    DOWN,
    EXPERTS,
    GATE,
    GATE_UP,
    UP,
    CheckpointTest,
    halves,
    vector,
)

from command import BUILD, ROOT
from formats import floats, read_safetensors, write_gguf, write_safetensors


class Folder(CheckpointTest):
    def setUp(self):
        super().setUp()
        shutil.copytree(ROOT / "tools/demo", self.folder, dirs_exist_ok=True)
        self.config, self.weights = self.folder / "config.json", self.folder / "model.safetensors"
        self.expected = self.read(DOWN)

    def test_config_as_people_save_it(self):
        text, config = self.config.read_text(), json.loads(self.config.read_text())
        nested = {"quantization_config": config.pop("quantization_config"), "text_config": config}
        forms = [
            text.replace("\n", "\r\n").encode("utf-8-sig"),
            text.encode("utf-16"),
            text.replace("{", '{"模型": "😀 é",', 1).encode("utf-16"),
            b"\xfe\xff" + text.encode("utf-16-be"),
            text.replace("128", "128.0")
            .replace(": 64", ': "64"')
            .replace("true", '"True"')
            .encode(),
            text.replace(
                "{", '{"limit": [NaN, -Infinity, 99999999999999999999], "é": "NaN",', 1
            ).encode(),
            json.dumps(nested).encode(),
        ]
        for form in forms:
            self.config.write_bytes(form)
            self.assertEqual(self.read(DOWN), self.expected)

    def test_shards(self):
        tensors = read_safetensors(self.weights)[0]
        self.weights.unlink()
        where = {name: f"model-{i % 3}.safetensors" for i, name in enumerate(tensors)}
        for shard in set(where.values()):
            write_safetensors(
                self.folder / shard, {n: t for n, t in tensors.items() if where[n] == shard}
            )
        self.assertEqual(self.read(DOWN), self.expected)
        write_safetensors(self.folder / "consolidated.safetensors", tensors)
        self.assertIn("stands twice", self.read(DOWN, fails=True))
        (self.folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": where}))
        self.assertEqual(self.read(DOWN), self.expected)
        (self.folder / "model-1.safetensors").unlink()
        self.assertIn("model-1.safetensors: No such file", self.read(DOWN, fails=True))

    def write_shards(self, where, **shards):
        self.weights.unlink(missing_ok=True)
        for shard, tensors in shards.items():
            write_safetensors(self.folder / f"{shard}.safetensors", tensors)
        index = {"weight_map": {name: f"{shard}.safetensors" for name, shard in where.items()}}
        (self.folder / "model.safetensors.index.json").write_text(json.dumps(index))

    def test_the_index_decides_which_tensors_count(self):
        tensors = read_safetensors(self.weights)[0]
        where = dict.fromkeys(tensors, "base")
        name = next(name for name in tensors if name.endswith("1.w2.weight_packed"))
        dtype, shape, data = tensors[name]
        stale = {name: (dtype, shape, bytes(len(data)))}
        leftovers = {name.replace("1.w2.weight_packed", "gate_up_proj"): halves([2, 2, 2])}
        leftovers[name.replace("weight_packed", "pre_quant_scale")] = halves([2])

        self.write_shards(where, base=tensors | leftovers)
        self.assertEqual(self.read(DOWN), self.expected)
        overlay = {name: tensors[name]}
        self.write_shards(where | {name: "overlay"}, base=tensors | stale, overlay=overlay)
        self.assertEqual(self.read(DOWN), self.expected)
        self.write_shards(where | {name: "overlay"}, base=tensors, overlay=leftovers)
        self.assertIn(f"overlay.safetensors lacks tensor {name}", self.read(DOWN, fails=True))
        self.write_shards({name: "overlay"})
        self.assertIn(f"overlay.safetensors lacks tensor {name}", self.read(DOWN, fails=True))

    def test_an_adapter_is_refused_by_name(self):
        for name in ("adapter_config.json", "adapter_model.safetensors", "adapter_model.bin"):
            (self.folder / name).write_text("{}")
            self.assertIn(f"{name} belongs to an adapter", self.read(DOWN, fails=True))
            (self.folder / name).unlink()

    def test_pickled_weights_and_broken_utf16_are_named(self):
        self.weights.rename(self.folder / "pytorch_model.bin")
        self.assertIn("convert its pytorch_model .bin", self.read(DOWN, fails=True))
        self.config.write_bytes(self.config.read_text().encode("utf-16")[:-1])
        self.assertIn("config.json is not valid UTF-16", self.read(DOWN, fails=True))

    def test_damaged_weights_are_named(self):
        data = self.weights.read_bytes()
        for size in (0, 7, 100, len(data) // 2, len(data) - 1):
            self.weights.write_bytes(data[:size])
            self.assertRegex(self.read(DOWN, fails=True), "model.safetensors.*truncated")
        self.weights.write_bytes(data.replace(b"[128,24]", b"[128,25]"))
        self.assertIn("its shape and dtype need", self.read(DOWN, fails=True))
        self.weights.write_text("version https://git-lfs.github.com/spec/v1\n")
        self.assertIn("git lfs pull", self.read(DOWN, fails=True))

    @unittest.skipIf(os.environ.get("SANITIZE", "none") != "none", "sanitizers hold on to memory")
    def test_loading_holds_a_few_experts_and_not_the_model(self):
        one = ("BF16", [512, 512], b"\x80\x3c" * 512 * 512)
        names = [
            f"{EXPERTS}.{e}.{p}_proj.weight" for e in range(64) for p in ("gate", "up", "down")
        ]
        self.write(
            dict.fromkeys(names, one),
            512,
            512,
            num_experts=64,
            num_experts_per_tok=64,
            hidden_act="silu",
        )
        # A small parent, since a child's peak starts at the size of the process that forked it.
        peak = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        peak += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
        run = [BUILD / "tools/moejit", "run", self.folder, "--device", "cpu", "--tokens", "1"]
        kib = int(subprocess.check_output([sys.executable, "-c", peak, *run]).split()[-1])
        print(f"peak memory: {kib} KiB for a checkpoint of 98304 KiB")
        self.assertLess(kib, 24 << 10)


class Gguf(CheckpointTest):
    def contents(self, gate, up):
        settings = {"general.architecture": "llama", "tokenizer.ggml.tokens": ["a", "bc"]}
        settings |= {"llama.block_count": 1, "llama.expert_count": 2, "llama.expert_used_count": 1}
        tensors = {}
        for projection, name in (("gate", gate), ("up", up)):
            own, metadata = vector(name)
            n, k, data = int(metadata["n"]), int(metadata["k"]), own["weight"][2]
            entry = (int(metadata["ggml_type_id"]), [k, n, 2], bytes(len(data)) + data)
            tensors[f"blk.0.ffn_{projection}_exps.weight"] = entry
        tensors["blk.0.ffn_down_exps.weight"] = (1, [n, k, 2], b"\x00\x2c" * (n * k * 2))
        tensors["blk.0.ffn_gate_inp.weight"] = (0, [k, 2], bytes(8 * k))
        return settings | {"llama.embedding_length": k}, tensors, floats(own["w_dequant"])

    def test_whole_and_split(self):
        settings, tensors, expected = self.contents("gguf_q4_k", "gguf_q4_k")
        write_gguf(self.folder / "m.gguf", settings, tensors)
        self.assert_both_halves(self.read(GATE_UP, self.folder / "m.gguf"), "q4_k", expected)
        paths = [self.folder / f"m-0000{i}-of-00004.gguf" for i in (1, 2, 3, 4)]
        for path, name in zip(paths, tensors, strict=True):
            write_gguf(
                path,
                (settings if path == paths[0] else {}) | {"split.count": 4},
                {name: tensors[name]},
            )
        for path in paths[:2]:
            self.assert_both_halves(self.read(GATE_UP, path), "q4_k", expected)
        paths[2].unlink()
        self.assertIn(paths[2].name, self.read(GATE, paths[0], fails=True))

    def test_a_header_is_read_however_long(self):
        settings, tensors, expected = self.contents("gguf_q4_k", "gguf_q4_k")
        vocabulary = {"tokenizer.ggml.merges": ["a" * 1000] * 3000}
        write_gguf(self.folder / "m.gguf", vocabulary | settings, tensors)
        self.assert_both_halves(self.read(GATE_UP, self.folder / "m.gguf"), "q4_k", expected)

    def test_an_adapter_is_refused_by_name(self):
        settings, tensors, _ = self.contents("gguf_q4_k", "gguf_q4_k")
        write_gguf(self.folder / "m.gguf", settings | {"general.type": "adapter"}, tensors)
        self.assertIn("m.gguf is an adapter", self.read(GATE, self.folder / "m.gguf", fails=True))

    def test_gate_and_up_of_different_types_run_apart(self):
        write_gguf(self.folder / "m.gguf", *self.contents("gguf_q4_0", "gguf_q8_0")[:2])
        output = self.moejit("run", self.folder / "m.gguf", "--device", "cpu")
        self.assertRegex(output, "gate: int4-g32-f16(.|\n)*up: int8-g32-f16(.|\n)*down: f16")

    def test_damage_is_an_error_and_never_a_crash(self):
        path = self.folder / "m.gguf"
        settings, tensors, _ = self.contents("gguf_q6_k", "gguf_q6_k")
        write_gguf(
            path,
            settings,
            tensors | {"blk.0.ffn_gate_exps.weight": (15, [768, 40, 2], bytes(70080))},
        )
        self.assertIn("GGUF type Q8_K", self.read(GATE, path, fails=True))
        data = path.read_bytes()
        for size in [*range(0, 480, 23), len(data) - 33]:
            path.write_bytes(data[:size])
            self.assertIn("truncated", self.read(UP, path, fails=True))
        draw = random.Random(1)
        for _ in range(60):
            at = draw.randrange(480)
            path.write_bytes(data[:at] + bytes([draw.choice([0, 9, 127, 255])]) + data[at + 1 :])
            done = subprocess.run(
                [BUILD / "tests/read_expert", path, "0", "3", "1"], capture_output=True, check=False
            )
            self.assertEqual(done.stderr.count(b"\n"), done.returncode, done.stderr)


if __name__ == "__main__":
    unittest.main(verbosity=2)
