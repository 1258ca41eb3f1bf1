"""Runs test_graphs in each environment that the llama.cpp integration must cope with.

.ci/llama builds it and runs this.
"""

import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "support"))
from command import BUILD, FAKE, NO_NVRTC, RECORDING, ROOT, CommandTest
from formats import write_gguf

WORK = BUILD / "llama-tests"
Q4_0, Q8_0 = 2, 8


class Integration(CommandTest):
    def log_of(self, group, env):
        """Runs a group of tests, which must pass, and returns ggml's log."""
        env = {"GGML_MOEJIT": "", "MOEJIT_MODE": "default", "GGML_NO_BACKTRACE": "1"} | env
        script = '"$0" "$1" >"$2" 2>&1 || { cat "$2" >&2; exit 1; }'
        log = self.folder / "log"
        self.call("sh", "-c", script, WORK / "tests/test_graphs", group, log, env=env)
        return log.read_text()

    def warm(self, *flags):
        """Warms a file that has the shape of the tests' default block."""
        sizes = {"block_count": 1, "embedding_length": 64, "expert_count": 8}
        sizes |= {"expert_used_count": 2, "expert_feed_forward_length": 32}
        settings = {f"qwen3moe.{key}": value for key, value in sizes.items()}
        tensors = {
            "blk.0.ffn_gate_inp.weight": (0, [64, 8], bytes(64 * 8 * 4)),
            "blk.0.ffn_gate_exps.weight": (Q4_0, [64, 32, 8], bytes(512 * 18)),
            "blk.0.ffn_up_exps.weight": (Q4_0, [64, 32, 8], bytes(512 * 18)),
            "blk.0.ffn_down_exps.weight": (Q8_0, [32, 64, 8], bytes(512 * 34)),
        }
        model = self.folder / "model.gguf"
        write_gguf(model, {"general.architecture": "qwen3moe"} | settings, tensors)
        self.moejit("warm", model, "--arch", "sm_90", "--jobs", 1, *flags, env=RECORDING)

    def test_blocks_near_misses_and_types(self):
        log = self.log_of("graphs", RECORDING)
        self.assertIn("took the block of blk.0.ffn_down_exps.weight: q4_0 up, q8_0 down\n", log)
        self.assertIn("q8_0 down, and a separate gate\n", log)
        self.assertIn("blk.0.ffn_up_exps.weight stays with ggml: it is in no block", log)

    def test_a_lone_mul_mat_id(self):
        self.log_of("lone", RECORDING | {"GGML_MOEJIT": "all"})

    def test_the_kernels_on_the_fake_driver(self):
        self.log_of("served", FAKE)

    def test_it_says_why_it_leaves_the_work_to_ggml(self):
        for env, mention in (
            ({"GGML_MOEJIT": "0"}, "off, as GGML_MOEJIT is 0"),
            ({"GGML_MOEJIT": "yes"}, '"yes" and not 0, 1 or all'),
            ({"FAKE_CUDA_SM": "75"}, "older than sm_80"),
            ({"MOEJIT_MODE": "fast"}, "MOEJIT_MODE"),
            (NO_NVRTC, "NVRTC"),
            ({"MOEJIT_MODE": "cache-only"}, "cache-only"),
        ):
            with self.subTest(env):
                self.assertIn(mention, self.log_of("declined", RECORDING | env))

    def test_warm_covers_it_and_half_a_cache_does_not(self):
        self.warm("--ids", "i32", "--max-tokens", 1)
        self.assertIn("stays with ggml", self.log_of("declined", RECORDING | NO_NVRTC))
        self.warm()
        for mode in ("cache-only", "tune"):
            self.log_of("served", RECORDING | NO_NVRTC | {"MOEJIT_MODE": mode})


class Patching(CommandTest):
    BUILD_COMMAND = ROOT / "integrations/llama.cpp/build"

    def test_patching_twice_changes_nothing(self):
        backend = WORK / "source/ggml/src/ggml-cuda/ggml-cuda.cu"
        before = backend.read_text()
        self.assertIn("ggml_moejit::run_block", before)
        self.call(self.BUILD_COMMAND, "--patch-only", "--work", WORK)
        self.assertEqual(backend.read_text(), before)

    def test_another_version_is_refused(self):
        backend = self.folder / "ggml/src/ggml-cuda/ggml-cuda.cu"
        backend.parent.mkdir(parents=True)
        backend.write_text("another version")
        command = [self.BUILD_COMMAND, "--source", self.folder, "--work", self.folder]
        self.assertIn("check that commit out", self.call(*command, status=1))

    def test_the_patch_for_test_backend_ops_applies(self):
        with (ROOT / "tests/llama/backend-ops.patch").open() as patch:
            command = ["patch", "-d", WORK / "source", "-p1", "-F0", "--dry-run", "--force"]
            self.call(*command, stdin=patch)


if __name__ == "__main__":
    unittest.main()
