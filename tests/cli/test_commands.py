"""The moejit command, as its users call it."""

import csv
import re
import shutil
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "support"))
from command import BUILD, DEMO, FAKE, NO_NVRTC, RECORDING, ROOT, SHAPE, CommandTest


class Usage(CommandTest):
    def test_every_command_has_help(self):
        for name in ("info", "run", "dump", "warm", "cache", "bench"):
            self.assertIn(f"  {name} ", self.moejit("--help"))
            self.assertIn(f"Usage: moejit {name}", self.moejit(name, "--help"))

    def test_mistakes_exit_2_and_are_named(self):
        mistakes = {
            "Usage:": [],
            '"fly"': ["fly"],
            "--fast": ["run", DEMO, "--fast"],
            "name a checkpoint": ["run"],
            '"-1"': ["run", DEMO, "--tokens", -1],
            '"gpu"': ["run", DEMO, "--device=gpu"],
            "--tokens needs a value": ["run", DEMO, "--tokens"],
            "needs --k": ["dump", *SHAPE[:-2], "--tokens", 1],
            "ptx|source|cubin|stats": ["dump", *SHAPE, "--tokens", 1, "--emit", "sass"],
            "many cubins": ["dump", "--plan", "v1 pack", "--emit", "cubin"],
            "sorted|offsets|lists": ["dump", *SHAPE, "--tokens", 1, "--grouping", "ids"],
            "either a checkpoint or a shape": ["warm", DEMO, *SHAPE],
            "mixtral-8x7b": ["bench", "--model", "mixtral"],
            "uniform|zipf": ["bench", "--routing", "skewed"],
            "no --candidates": ["bench", "--candidates", "--config", "skinny"],
        }
        for mention, arguments in mistakes.items():
            self.assertIn(mention, self.moejit(*arguments, status=2))

    def test_what_is_missing_is_named(self):
        self.assertRegex(self.moejit("info", env=NO_NVRTC), "driver +none.*\nNVRTC +none")
        self.assertRegex(self.moejit("bench", status=1), "no NVIDIA driver|no usable GPU")
        self.assertIn("--arch", self.moejit("warm", *SHAPE, status=1))
        self.assertIn("NVRTC", self.moejit("dump", *SHAPE, "--tokens", 1, env=NO_NVRTC, status=1))
        self.assertIn("no device 3", self.moejit("run", DEMO, "--device", 3, env=FAKE, status=1))
        old = FAKE | {"FAKE_CUDA_VERSION": "11080"}
        self.assertIn("CUDA 11.8", self.moejit("bench", env=old, status=1))
        self.assertIn("sm_61", self.moejit("bench", env=FAKE | {"FAKE_CUDA_SM": "61"}, status=1))


class Dump(CommandTest):
    def setUp(self):
        super().setUp()
        if re.search("NVRTC +none", self.moejit("info")):
            self.skipTest("there is no NVRTC")

    def dump(self, *arguments, **options):
        return self.moejit("dump", *SHAPE, "--tokens", 1, *arguments, **options)

    def test_each_output_and_again_by_key_without_nvrtc(self):
        stats = self.dump("--emit", "stats")
        self.assertRegex(stats, r"registers: \d+\n(.|\n)*spill store bytes: \d+\n")
        key = re.search("key: (.*)", stats)[1]
        starts = {"ptx": "//", "source": "#define MJ_KERNEL moejit_skinny", "cubin": "\x7fELF"}
        for emit, start in starts.items():
            by_shape = self.dump("--emit", emit)
            self.assertTrue(by_shape.startswith(start))
            self.assertEqual(
                self.moejit("dump", "--key", key, "--emit", emit, env=NO_NVRTC), by_shape
            )
        self.assertIn("no sound kernel", self.moejit("dump", "--key", "0" * 32, status=1))
        self.assertIn("not a cache key", self.moejit("dump", "--key", "../x", status=1))

    def test_arch_config_and_lineinfo(self):
        self.assertIn(".target sm_90a", self.dump())
        self.assertIn(".target sm_86", self.dump("--arch", "sm_86"))
        self.assertIn("wgmma", self.dump("--config", "hopper"))
        self.assertIn("sm_90a", self.dump("--config", "hopper", "--arch", "sm_80", status=1))
        self.assertRegex(self.dump("--lineinfo"), r'\.file\s+\d+ "[^"]*gemm/families/skinny.cu"')

    def test_an_edited_template_needs_no_rebuild(self):
        templates = shutil.copytree(ROOT / "kernel_templates", self.folder / "templates")
        with open(templates / "gemm/families/skinny.cu", "a") as file:
            file.write('static_assert(Spec::N == 0, "my edit");\n')
        line = (templates / "gemm/families/skinny.cu").read_text().count("\n")
        error = self.dump(env={"MOEJIT_TEMPLATE_DIR": str(templates)}, status=1)
        self.assertRegex(error, rf"gemm/families/skinny.cu\({line}\).*my edit")


class WarmAndRun(CommandTest):
    def test_a_warmed_cache_runs_with_no_nvrtc(self):
        self.moejit("warm", DEMO, "--arch", "sm_80", "--max-tokens", 2, env=FAKE)
        serving = FAKE | NO_NVRTC | {"MOEJIT_MODE": "cache-only", "FAKE_CUDA_SM": "80"}
        output = self.moejit("run", DEMO, "--tokens", 2, env=serving)
        self.assertRegex(output, r"compiled 0 .*cached 7, missed 0, tuned 0 ")

    def test_warm_on_a_gpu_tunes_once_and_dump_shows_the_winner(self):
        arguments = ["warm", *SHAPE, "--max-tokens", 4]
        self.assertIn("tuned 3 buckets", self.moejit(*arguments, env=RECORDING))
        self.assertIn("tuned 0 buckets\ncompiled 0,", self.moejit(*arguments, env=RECORDING))
        dump = ["dump", *SHAPE, "--tokens", 3, "--emit", "stats", "--arch", "sm_90"]
        self.assertIn("choice: stored winner", self.moejit(*dump, env=NO_NVRTC))
        self.assertIn("choice: default", self.moejit(*dump, "--default", env=NO_NVRTC))

    def test_a_second_run_compiles_and_tunes_nothing(self):
        first, second = (self.moejit("run", DEMO, "--tokens", 1, env=FAKE) for _ in range(2))
        self.assertIn("(tuned now)", first)
        self.assertIn("(compiled)", first)
        self.assertEqual(second.count("(stored winner)"), 2)  # up and down
        self.assertRegex(second, r"compiled 0 .*tuned 0 ")
        errors = re.findall(r"error +(\S+) against the reference", second)
        self.assertEqual([0 < float(error) < 1.5e-2 for error in errors], [True])

    def test_without_a_gpu_run_says_what_it_did(self):
        output = self.moejit("run", DEMO, env={"MOEJIT_NVRTC": FAKE["MOEJIT_NVRTC"]})
        self.assertIn("the CPU reference, as there is no GPU", output)
        self.assertIn(f"their PTX is in {self.cache}", output)
        key = re.search(r"moejit dump --key (\w+)", output)[1]
        self.assertIn("PTX", self.moejit("dump", "--key", key))
        self.assertIn(
            "kernels: not compiled", self.moejit("run", DEMO, "--tokens", 99, env=NO_NVRTC)
        )

    def test_bench_checks_and_writes_a_shape_of_ones_own(self):
        path = self.folder / "results.csv"
        shape = ["--experts", 3, "--n", 200, "--k", 64, "--top-k", 2, "--tokens", 2, "--csv", path]
        untuned = FAKE | {"MOEJIT_MODE": "default"}
        self.moejit("bench", "--format", "nvfp4,bf16", "--op", "down", *shape, env=untuned)
        rows = list(csv.DictReader(path.read_text().splitlines()))
        self.assertEqual(
            [(r["format"], r["us"]) for r in rows], [("nvfp4", "10.00"), ("bf16", "10.00")]
        )
        self.assertIn(
            "output is wrong", self.moejit("bench", *shape, env=untuned | RECORDING, status=1)
        )

    def test_bench_times_zipf_routing_and_every_candidate(self):
        path = self.folder / "results.csv"
        shape = ["--experts", 64, "--n", 512, "--k", 64, "--tokens", 32, "--csv", path]
        untuned = FAKE | {"MOEJIT_MODE": "default"}
        tables = [
            self.moejit("bench", *shape, *flags, env=untuned)
            for flags in ([], ["--routing", "zipf", "--candidates"])
        ]
        uniform, zipf = (int(table.splitlines()[2].split()[5]) for table in tables)
        self.assertLess(zipf, 0.9 * uniform)  # in GB/s, as fewer experts are touched
        self.assertIn("the defaults take 1.000 times", tables[1])
        (row,) = csv.DictReader(path.read_text().splitlines())
        self.assertEqual((row["default_us"], row["best_us"]), ("10.00", "10.00"))

    def test_bench_tunes_and_checks_every_grouping(self):
        shape = ["--experts", 3, "--n", 32, "--k", 128, "--tokens", 2]
        for grouping in ("offsets", "lists", "sizes", "batched", "capacity", "blocks"):
            rows = ["--block-rows", 4] if grouping == "blocks" else []
            self.moejit("bench", *shape, "--grouping", grouping, *rows, env=FAKE)
        self.assertEqual(len(list(self.cache.rglob("*.txt"))), 6)

    def example(self, name, *arguments):
        env = FAKE | {"MOEJIT_MODE": "default"}
        # Their $ORIGIN needs /proc.
        env["LD_LIBRARY_PATH"] += f":{BUILD}/src:{BUILD}/src/checkpoint"
        return self.call(BUILD / f"tools/example-{name}", *arguments, env=env)

    def test_the_readme_shows_a_short_example_whole(self):
        source = (ROOT / "tools/examples/block.c").read_text()
        shown = re.search(r"```c\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
        self.assertEqual(shown, source[source.index("#include") :])
        self.assertLess(shown.count("\n"), 25)

    def test_the_examples_run(self):
        self.assertEqual(self.example("host"), "output[0][0] = 2048\n")
        self.assertEqual(self.example("block", DEMO), "output[0] = 0.00772\n")


if __name__ == "__main__":
    unittest.main(verbosity=2)
