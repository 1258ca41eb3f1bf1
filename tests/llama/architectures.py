"""Runs the graphs that llama.cpp itself builds, for a tiny model of each of its MoE architectures.

tests/llama/architectures builds the programs and runs this. It needs no GPU.
"""

import os
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import gguf
import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent / "support"))
import models
from command import BUILD, NO_NVRTC, RECORDING

TESTS = Path(os.environ.get("LLAMA_TESTS", BUILD / "llama-tests/tests"))
FIXTURES = Path(os.environ.get("LLAMA_FIXTURES", BUILD / "llama-tests/models"))
STANDIN = RECORDING | {"GGML_BACKEND_PATH": str(TESTS / "libstandin.so"), "MOEJIT_MODE": "default"}
# The fixtures have every optional key and tensor, of which a real model has few.
GROVE_KEYS = r"expert_group_scale|experts_per_group|expert_chunk"
SCALES, FOR_IMAGES = r"ffn_.*\.(input_)?scale", r"_vl\.bias"

ONLY_MERGED = {"inkling2", "metis16", "zaya1"}
RESCALES = "it rescales the rows before down"
LEFT_TO_GGML = {
    "flint": RESCALES,
    "laguna": RESCALES,
    "mellum": RESCALES,
    "mistral4": RESCALES,
    "muse-spark": "it norms each expert's output",
    "inkling2": "the fixture's down is too narrow to quantize",
    "refact": "its graph never uses the fixture's experts",
}


def error(got, expected):
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)


class Architectures(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.env = os.environ | {"MOEJIT_CACHE_DIR": f"{folder.name}/cache", "OMP_NUM_THREADS": "1"}
        self.env |= {"GGML_MOEJIT": "1", "GGML_NO_BACKTRACE": "1"}

    def prepare(self, fixture, keeps_scales=False, merged=False):
        """Writes the model with its experts in Q8_0, and its twin with their values in f32."""
        architecture, settings, stored = models.read(FIXTURES / fixture)
        if architecture != "grovemoe":
            settings = {k: v for k, v in settings.items() if not re.search(GROVE_KEYS, k)}
        tensors = {}
        for name, (array, kind) in stored.items():
            if re.search(r"(gate|up|down)_(ch)?exps\.weight", name) and array.shape[-1] % 32 == 0:
                array, kind = gguf.quantize(array, models.Type.Q8_0), models.Type.Q8_0
            if architecture == "zaya1" and "exp_probs_b" in name:
                array = -array  # or every token would skip the experts
            if "gate_up_exps.weight" in name and not merged:
                for half, role in zip(np.split(array, 2, axis=1), ("gate", "up"), strict=True):
                    tensors[name.replace("gate_up", role)] = np.ascontiguousarray(half), kind
            elif keeps_scales or not re.search(f"{SCALES}|{FOR_IMAGES}", name):
                tensors[name] = array, kind
        models.write(self.folder / "q8.gguf", architecture, settings, tensors)
        models.write(self.folder / "f32.gguf", architecture, settings, models.dequantized(tensors))
        return architecture, tensors

    def logits(self, model, *options, env=None):
        """Returns the logits, and the log."""
        output = self.folder / "logits"
        command = [TESTS / "logits", self.folder / f"{model}.gguf", output, "5", "2", *options]
        done = subprocess.run(command, env=self.env | (env or {}), capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, done.stderr[-3000:])
        return np.fromfile(output, np.float32), done.stderr

    def served(self, *options, env=None):
        """Returns the logits, and how many blocks were taken, layers run and lone GEMMs run."""
        logits, log = self.logits("q8", *options, env=STANDIN | (env or {}))
        layers, lone = map(int, re.findall(r"standin: (\d+) layers, (\d+) lone", log)[-1])
        return logits, log.count("moejit: took the block"), layers, lone

    def check_untouched(self, *options):
        logits, *counts = self.served(*options)
        self.assertEqual(counts, [0, 0, 0])
        np.testing.assert_array_equal(logits, self.served(*options, env={"GGML_MOEJIT": "0"})[0])

    def check_near(self, logits, share, *options):
        """The error may be this share of ggml's own, which comes from its 8-bit activations."""
        exact = self.logits("f32", "cpu", *options)[0]
        own = error(self.logits("q8", "cpu", *options)[0], exact)
        self.assertLess(error(logits, exact), share * own)

    def check_warming(self, blocks):
        """Where `moejit warm` refuses the file, the recorded plans must do instead."""
        env = NO_NVRTC | {"MOEJIT_CACHE_DIR": str(self.folder / "warmed")}
        for source in ([self.folder / "q8.gguf"], ["--plans", self.folder / "plans"]):
            warm = [BUILD / "tools/moejit", "warm", *source, "--arch", "sm_90", "--jobs", "1"]
            done = subprocess.run(warm, env=self.env | env | RECORDING, capture_output=True)
            if done.returncode == 0:
                break
            print("(warmed by its plans) ", end="", file=sys.stderr)
        self.assertEqual(self.served(env=env)[1], blocks)

    def check(self, fixture, merged):
        architecture, tensors = self.prepare(fixture, merged=merged)
        if architecture in LEFT_TO_GGML:
            return self.check_untouched()
        blocks = sum(bool(re.search(r"down_(ch)?exps.weight", name)) for name in tensors)
        logits, taken, layers, lone = self.served(env={"MOEJIT_RECORD": f"{self.folder}/plans"})
        self.assertEqual((taken, lone), (blocks, 0))
        self.assertGreaterEqual(layers, 3 * blocks)  # a batch and two tokens; some models loop
        self.check_near(logits, 0.05)  # ggml's CPU backend looks GELU up in f16
        self.check_warming(blocks)

    def test_a_lora_adapter_runs_beside_the_packed_experts(self):
        for fixture, merged, linears in (("qwen3moe", False, 3), ("qwen35moe", True, 2)):
            adapter = self.folder / "adapter.gguf"
            models.write_adapter(adapter, *self.prepare(f"{fixture}-moe.gguf", merged=merged))
            logits, *counts = self.served(f"lora={adapter}")
            self.assertEqual(counts, [2, 0, 3 * 2 * linears])
            self.check_near(logits, 1, f"lora={adapter}")
            self.assertGreater(error(logits, self.served()[0]), 1e-3)

    def test_experts_on_the_cpu_stay_with_ggml(self):
        self.prepare("qwen3moe-moe.gguf")
        self.check_untouched("on-cpu=exps")
        self.check_untouched("on-cpu=down_exps")
        self.assertEqual(self.served("on-cpu=blk.0.ffn_up_exps")[1:], (1, 3, 0))

    def test_experts_with_scales_stay_with_ggml_unless_all_are_asked_for(self):
        self.prepare("qwen3moe-moe.gguf", keeps_scales=True)
        self.check_untouched()
        logits, *counts = self.served(env={"GGML_MOEJIT": "all"})
        self.assertEqual(counts, [0, 0, 3 * 2 * 3])
        self.check_near(logits, 1)


def add_tests(fixture):
    names = " ".join(tensor.name for tensor in gguf.GGUFReader(fixture).tensors)
    architecture = fixture.stem.rpartition("-")[0]
    for merged, suffix, is_possible in (
        (False, "", "_exps.weight" in names and architecture not in ONLY_MERGED),
        (True, "_merged", "gate_up_exps.weight" in names),
    ):
        if is_possible:
            name = "test_" + re.sub(r"\W", "_", architecture) + suffix
            setattr(Architectures, name, lambda self, m=merged: self.check(fixture.name, m))


for fixture in sorted(FIXTURES.glob("*.gguf")):
    add_tests(fixture)

if __name__ == "__main__":
    unittest.main()
