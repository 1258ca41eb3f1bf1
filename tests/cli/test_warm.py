"""moejit warm: where its plans come from, and what it promises of the cache afterwards."""

import json
import os
import re
import resource
import shlex
import shutil
import signal
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "support"))
from command import BUILD, DEMO, NO_NVRTC, RECORDING, ROOT, SERVING, SHAPE, CommandTest, gpu_model


class WarmTest(CommandTest):
    def warm(self, *arguments, env=None):
        """Returns how many kernels were compiled, and how many cached."""
        last = self.moejit("warm", *arguments, env=RECORDING | (env or {})).splitlines()[-1]
        return tuple(map(int, re.fullmatch(r"compiled (\d+), cached (\d+)", last).groups()))

    def serve(self, tokens=40, env=None, status=0):
        program = BUILD / "tests/serve"
        env = SERVING | (env or {})
        return self.call(program, DEMO, tokens, "unchecked", env=env, status=status)

    def kernels(self):
        return sorted(self.cache.rglob("*.kernel"))


class Promises(WarmTest):
    def test_it_counts_what_was_sound_on_disk_and_check_lists_the_rest(self):
        arguments = [DEMO, "--arch", "sm_80,sm_90", "--arch", "sm_90a", "--max-tokens", 4]
        # `warm` ignores this mode.
        total = self.warm(*arguments, env={"MOEJIT_MODE": "cache-only"})[0]
        self.assertEqual(len(self.kernels()), total)
        self.assertEqual(self.warm(*arguments, "--check", env=NO_NVRTC), (0, total))
        damaged = self.kernels()[0]
        damaged.write_bytes(damaged.read_bytes()[:-9])
        listed = self.moejit("warm", *arguments, "--check", env=RECORDING, status=1, stdout=True)
        self.assertEqual(re.findall(r"missing (\w+) moejit_", listed), [damaged.name[:32]])
        self.assertEqual(self.warm(*arguments, "--jobs", 1), (1, total - 1))

    def test_it_fails_if_it_cannot_write(self):
        command = ["warm", *SHAPE, "--arch", "sm_90"]
        error = self.moejit(*command, "--cache", "/dev/null/cache", env=RECORDING, status=1)
        self.assertIn("could not be written", error)
        homeless = RECORDING | {"MOEJIT_CACHE_DIR": "", "XDG_CACHE_HOME": "", "HOME": ""}
        self.assertIn("--cache", self.moejit(*command, env=homeless, status=1))

    def test_it_fails_if_the_disk_fills_or_a_process_dies(self):
        for action, mention in ((signal.SIG_IGN, "File too large"), (signal.SIG_DFL, "died")):

            def limit_files(action=action):
                signal.signal(signal.SIGXFSZ, action)
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                resource.setrlimit(resource.RLIMIT_FSIZE, (9999, 9999))

            command = ["warm", *SHAPE, "--arch", "sm_90"]
            error = self.moejit(*command, env=RECORDING, status=1, preexec_fn=limit_files)
            self.assertIn(mention, error)
            self.assertEqual(self.kernels(), [])

    def test_it_fails_if_it_cannot_tune(self):
        full = RECORDING | gpu_model("full")
        error = self.moejit("warm", *SHAPE, "--max-tokens", 1, env=full, status=1)
        self.assertRegex(error, "out of memory(.|\n)*could not be tuned")
        untuned = full | {"MOEJIT_MODE": "default"}
        self.assertEqual(self.warm(*SHAPE, "--max-tokens", 1, env=untuned)[0], 0)

    def test_the_limit_spares_what_it_warmed(self):
        arguments = [*SHAPE, "--max-tokens", 1, "--arch"]
        count = self.warm(*arguments, "sm_80")[0]
        limit = {"MOEJIT_CACHE_LIMIT": str(sum(k.stat().st_size for k in self.kernels()) + 9999)}
        for kernel in self.kernels():  # these would otherwise be the last to go
            os.utime(kernel, (2**32, 2**32))
        self.warm(*arguments, "sm_86", env=limit)
        self.assertEqual(self.warm(*arguments, "sm_86", "--check"), (0, count))
        self.assertEqual(len(self.kernels()), count)
        error = self.moejit("warm", *arguments, "sm_80,sm_86", env=RECORDING | limit, status=1)
        self.assertIn("raise MOEJIT_CACHE_LIMIT", error)
        self.assertEqual(len(self.kernels()), 2 * count)

    def test_cuda_picks_the_compiler_for_the_fleets_driver(self):
        arguments = [DEMO, "--arch", "sm_90", "--max-tokens", 2]
        old_driver = {"FAKE_CUDA_VERSION": "12040"}
        count = self.warm(*arguments)[0]
        self.assertIn("--cuda 12", self.serve(2, old_driver, status=1))
        error = self.moejit("warm", *arguments, "--cuda", 12, env=RECORDING, status=1)
        self.assertIn("too new for a CUDA 12 driver", error)
        old_nvrtc = {"FAKE_NVRTC_VERSION": "12080"}
        self.assertEqual(self.warm(*arguments, "--cuda", 12, env=old_nvrtc), (count, 0))
        self.assertIn("misses=0", self.serve(2, old_driver))

    def test_each_gpus_winners_are_compiled(self):
        winners = {}
        for name in ("A", "B"):
            self.warm(DEMO, "--max-tokens", 2, env=gpu_model(name))
        shutil.rmtree(self.cache / "kernels")
        self.warm(DEMO, "--max-tokens", 2, "--arch", "sm_90")
        for name in ("A", "B"):
            *winners[name], counters = self.serve(2, gpu_model(name)).splitlines()
            self.assertRegex(counters, "misses=0 .*winners=4")
        self.assertNotEqual(winners["A"], winners["B"])

    def test_with_candidates_any_gpu_can_tune_without_nvrtc(self):
        # Model A's winners must not count for model B.
        self.warm(DEMO, "--max-tokens", 1, env=gpu_model("A"))
        shutil.rmtree(self.cache / "kernels")
        self.warm(DEMO, "--max-tokens", 1, "--arch", "sm_90", "--candidates")
        served = self.serve(1, gpu_model("B") | {"MOEJIT_MODE": "tune"})
        self.assertIn("misses=0 compiles=0 tunings=2", served)


class Plans(WarmTest):
    def test_the_error_of_a_miss_is_a_command_that_cures_it(self):
        unusual = {"MOEJIT_DISABLE": "hopper", "FAKE_CUDA_VERSION": "12040"}
        for op in ("pack", "layer"):
            cure = self.serve(env=unusual, status=1).partition("NVRTC: moejit warm ")[2]
            self.assertIn(f"--arch sm_90a --cuda 12 --plan 'v1 {op}", cure)
            self.warm(*shlex.split(cure), env={"FAKE_NVRTC_VERSION": "12080"})
        self.assertIn("misses=0", self.serve(2000, unusual))

    def test_a_hosts_record_is_replayed(self):
        record = self.folder / "plans"
        self.serve(env={"MOEJIT_RECORD": str(record)}, status=1)  # it stops at its first miss
        self.assertEqual(
            record.read_text(),
            self.moejit("warm", DEMO, "--print", "--logits=f32").replace(
                " router.logits_type=f32", ""
            ),
        )
        self.warm("--plans", record, "--arch", "sm_90", "--max-tokens", 40)
        self.assertIn("misses=0", self.serve())

        record.write_text(self.moejit("warm", DEMO, "--print"))
        self.warm("--plans", record, "--arch", "sm_90", "--max-tokens", 3)
        dump = ["dump", "--plans", "-", "--tokens", 3, "--emit", "stats"]
        stats = self.moejit(*dump, env=NO_NVRTC, input=record.read_text().replace("\n", "\r\n"))
        ran = self.moejit("run", DEMO, "--tokens", 3, env=SERVING, status=1, stdout=True)
        self.assertEqual(re.findall(r"key: (\w+)", stats), re.findall(r"--key (\w+)", ran))
        self.assertEqual(stats.count("key: "), 5)

    def plans(self, *flags):
        lines = self.moejit("warm", DEMO / "config.json", "--print", *flags).splitlines()
        return [dict(field.split("=", 1) for field in line.split()[2:]) for line in lines]

    def test_flags_give_the_hosts_options(self):
        widths = [plan["routed.down.weights.k"] for plan in self.plans("--tp", 2)]
        self.assertEqual(widths, ["64", "128"])
        experts = [(plan["experts"], plan["global_experts"]) for plan in self.plans("--ep", 3)]
        self.assertEqual(experts, [("1", "4"), ("2", "4")])
        flags = ["--dtype", "f16", "--ids", "i64", "--quantize", "e4m3,row", "--scales", "f32"]
        flags += ["--set", "batch_invariant=1 alignment=8", "--set", "top_k=3"]
        expected = {"type": "f16", "id_type": "i64", "routed.down.input_recipe": "row"}
        expected |= {"batch_invariant": "1", "alignment": "8", "top_k": "3", "router.scoring": None}
        expected |= {"routed.up.weights.format": "int4-g64-f32"}
        (plan,) = self.plans(*flags)
        self.assertEqual({name: plan.get(name) for name in expected}, expected)
        self.assertGreater(self.warm(DEMO / "config.json", *flags, "--arch", "sm_89")[0], 0)
        self.assertEqual(self.plans("--logits", "bf16")[0]["router.logits_type"], "bf16")

    def test_vllms_kernels_are_added_unless_the_flags_name_another_host(self):
        config = {"model_type": "qwen3_moe", "num_hidden_layers": 1}
        config["quantization_config"] = {"quant_method": "fp8", "weight_block_size": [128, 128]}
        (self.folder / "config.json").write_text(json.dumps(config))

        def kernels(*flags):
            command = ["warm", self.folder, "--arch=sm_90", "--max-tokens=1", "--check", *flags]
            listed = self.moejit(*command, env=NO_NVRTC, status=1, stdout=True)
            return set(re.findall(r"missing (\w+) moejit_", listed))

        own = kernels("--logits=f32")
        vllms = kernels("--ids=i32", "--quantize=e4m3,1x128", "--scales=f32")
        self.assertTrue(vllms - own)
        both = kernels()
        self.assertLessEqual(own | vllms, both)
        self.assertEqual(len(both - own - vllms), 1)  # the fused router
        self.assertLessEqual(vllms, kernels("--scales=bf16"))  # vLLM widens FP8's scales.

    def test_a_host_that_runs_the_shared_expert_itself_is_covered(self):
        def kernels(shared_experts):
            config = {"model_type": "glm4_moe", "num_hidden_layers": 2}
            config["n_shared_experts"] = shared_experts
            (self.folder / "config.json").write_text(json.dumps(config))
            command = ["warm", self.folder, "--arch=sm_90", "--max-tokens=1", "--ids=i32"]
            listed = self.moejit(*command, "--check", env=NO_NVRTC, status=1, stdout=True)
            return set(re.findall(r"missing (\w+) moejit_", listed))

        self.assertLess(kernels(0), kernels(1))

    def test_mistakes_are_named_before_anything_is_compiled(self):
        (self.folder / "empty").write_text("# nothing\n")
        (self.folder / "bad").write_text("v1 swizzle\nv1 sort experts=many\n")
        mistakes = {
            "holds no plans": (1, "--plans", self.folder / "empty"),
            "bad: line 2: experts=many": (1, "--plans", self.folder / "bad"),
            "No such file": (1, "--plans", self.folder / "none"),
            "in the plan: v1 sort": (1, "--plan", "v1 sort"),
            '"sm_99"': (1, DEMO, "--arch", "sm_99"),
            "too few for 4 ranks": (1, DEMO, "--tp", 4),
            "only 4 experts": (1, DEMO, "--ep", 5),
            "12|13": (2, DEMO, "--cuda", 11),
            'no field "colour"': (2, DEMO, "--set", "colour=1"),
            "e4m3,1x128": (2, DEMO, "--quantize", "e4m3"),
            "config.json alone": (2, DEMO, "--scales", "f16"),
            "need a checkpoint": (2, *SHAPE, "--tp", 2),
            "take no --set": (2, "--plan", "v1 swizzle", "--dtype", "f16"),
        }
        for mention, (status, *flags) in mistakes.items():
            error = self.moejit("warm", "--arch", "sm_90", *flags, env=RECORDING, status=status)
            self.assertIn(mention, error)
        self.assertFalse(self.cache.exists())


class Manual(WarmTest):
    """The commands of docs/deploy.md, on the demo and the fake driver."""

    def run_shell(self, script, env):
        path = {"PATH": f"{BUILD}/tools:{os.environ['PATH']}"}
        script = script.replace("8192", "2")
        self.call("bash", "-ec", script, env=RECORDING | path | env, cwd=self.folder)

    def test_the_script_and_the_images_stage_make_a_cache_that_serves_winners(self):
        manual = (ROOT / "docs/deploy.md").read_text()
        script = re.search(r"```sh\n(#!.*?)```", manual, re.DOTALL)[1]
        stage = re.search(r"^RUN (moejit .*?[^\\])$", manual, re.DOTALL | re.MULTILINE)[1]
        docker = 'docker() { [ "$1" != build ] || { ' + stage + "; }; }\n"
        docker = docker.replace("/opt/moejit-cache", "image")
        self.run_shell(f"{docker}set -- {DEMO} tag\n{script}", {"FAKE_NVRTC_VERSION": "12080"})
        self.assertFalse(self.cache.exists())
        served = self.serve(2, {"MOEJIT_CACHE_PATH": str(self.folder / "image")})
        self.assertRegex(served, "misses=0 .*winners=4")


if __name__ == "__main__":
    unittest.main(verbosity=2)
