"""Compares a patched llama.cpp with a stock one on a GPU, and fails if it misses a bar.

tests/llama/on_gpu builds both and runs this. It prints a line for each figure.
"""

import argparse
import collections
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import models

# The types of gate, up and down in each layer. Q4_K_M has half of its downs in Q6_K.
MIXES = {
    "Q4_K_M": [("Q4_K", "Q4_K", "Q6_K"), ("Q4_K", "Q4_K", "Q4_K")],
    "Q2_K": [("Q2_K", "Q2_K", "Q3_K")],
    "IQ2_XXS": [("IQ2_XXS", "IQ2_XXS", "Q2_K")],
    "mixed": [
        ("IQ2_XXS", "IQ2_XXS", "Q2_K"),
        ("IQ2_XS", "IQ3_XXS", "Q3_K"),
        ("Q2_K", "Q2_K", "IQ3_S"),
        ("IQ2_S", "IQ2_S", "IQ3_XXS"),
    ],
}
SMALL = {"hidden": 512, "width": 256, "experts": 32, "vocabulary": 1024}


class Comparison:
    def __init__(self, options, folder):
        self.options, self.folder, self.missed = options, folder, []

    def report(self, line, holds=None):
        print("    " if holds is None else "ok  " if holds else "MISS", line, flush=True)
        if holds is not None and not holds:
            self.missed.append(line)

    def start(self, build, program, *arguments, env=None, **streams):
        """Each build must load its own libraries, whatever path it was linked with."""
        folder = getattr(self.options, build).resolve()
        path = os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))
        env = os.environ | {"LD_LIBRARY_PATH": path, "GGML_MOEJIT": "1"} | (env or {})
        command = ["stdbuf", "-oL", folder / program, *map(str, arguments)]
        return subprocess.Popen(command, env=env, text=True, errors="replace", **streams)

    def output_of(self, build, program, *arguments, env=None):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        process = self.start(build, program, *arguments, env=env, **streams)
        return process.communicate()[0], process.returncode

    def ops(self):
        """Counts the cases of MUL_MAT_ID that pass, and those that moejit served."""
        arguments = ["-b", self.options.device, "-o", "MUL_MAT_ID", "-p", self.options.cases]
        env = {"GGML_MOEJIT": "all", "MOEJIT_MODE": "default"}
        log, status = self.output_of("patched", "test-backend-ops", *arguments, env=env)
        counts, unserved, end = collections.Counter(), collections.Counter(), 0
        for case in re.finditer(r"MUL_MAT_ID\((type_a=(\w+),type_b=(\w+).*)\): (.*)", log):
            is_served = "runs in a lone MUL_MAT_ID" in log[end : case.start()]
            end = case.end()
            result = next((word for word in ("OK", "not supported") if word in case[4]), "failed")
            counts[result] += 1
            counts["served"] += is_served and result == "OK"
            if result == "OK" and not is_served:
                unserved[f"{case[2]} by {case[3]}"] += 1
            if result == "failed":
                self.report(f"failed: {case[1]}")
        passes = not status and counts["OK"] > 0 and not counts["failed"]
        self.report(f"test-backend-ops: {dict(counts)}", passes)
        # moejit has every weight type, but takes only f32 input.
        is_whole = not any(types.endswith("by f32") for types in unserved)
        self.report(f"passed, but not served: {dict(unserved)}", is_whole)
        if status:
            print(log[-3000:])

    def logits_of(self, build, model, *choices, env=None):
        output, batch = self.folder / "logits", self.options.batch
        log, status = self.output_of(build, "logits", model, output, batch, 8, *choices, env=env)
        if status:
            sys.exit(log[-3000:])
        return np.fromfile(output, np.float32).reshape(batch + 8, -1), log

    def logits(self):
        """The f32 run has the same weights, dequantized, and runs on the CPU."""
        paths = [self.folder / f"{name}.gguf" for name in ("small", "f32", "adapter")]
        for mix, has_adapter in (("Q4_K_M", False), ("mixed", False), ("Q4_K_M", True)):
            qwen = models.RandomQwen(self.options.stock, 4, **SMALL)
            architecture, settings, tensors = qwen.make(MIXES[mix])
            models.write(paths[0], architecture, settings, tensors)
            models.write(paths[1], architecture, settings, models.dequantized(tensors))
            models.write_adapter(paths[2], architecture, tensors)
            choices = [f"lora={paths[2]}"] * has_adapter
            exact = self.logits_of("stock", paths[1], "cpu", *choices)[0]
            errors = {}
            for build in ("stock", "patched"):
                logits, log = self.logits_of(build, paths[0], *choices)
                errors[build] = np.linalg.norm(logits - exact, axis=1) / np.linalg.norm(
                    exact, axis=1
                )
            name = mix + " with LoRA" * has_adapter
            lone = log.count("runs in a lone")
            is_served = log.count("took the block") == 4 and lone == 12 * has_adapter
            self.report(f"{name}: moejit ran all 4 blocks, {lone} tensors alone", is_served)
            # Any rounding flips a few of the router's choices, so the median token is compared.
            for part, rows in (("batch", slice(-8)), ("single tokens", slice(-8, None))):
                stock, patched = (np.median(errors[build][rows]) for build in errors)
                line = f"{name}, {part}: error against f32 {stock:.2e} stock, {patched:.2e} patched"
                self.report(line, patched <= stock)

    def time(self, build, model):
        """Gives the tokens a second of each test, the most MiB in use on the GPU, and the log."""
        prompt, steps = self.options.prompt, self.options.steps
        arguments = ["-m", model, "-p", prompt, "-n", steps, "-ub", f"{prompt // 4},{prompt}"]
        query = [
            "nvidia-smi",
            "--query-gpu=memory.used",
            "--format=csv,noheader,nounits",
            "-i",
            "0",
        ]
        with tempfile.TemporaryFile("w+") as results, tempfile.TemporaryFile("w+") as log:
            streams = {"stdout": results, "stderr": log}
            process = self.start(build, "llama-bench", *arguments, "-v", "-o", "json", **streams)
            most = 0
            while process.poll() is None:
                if self.options.device.startswith("CUDA"):
                    most = max(most, int(subprocess.check_output(query)))
                time.sleep(0.02)
            results.seek(0)
            log.seek(0)
            if process.returncode:
                sys.exit(log.read()[-3000:])
            rows = json.load(results)
            name = "pp{n_prompt} tg{n_gen} ub{n_ubatch}".format_map
            return {name(row): row["avg_ts"] for row in rows}, most, log.read()

    def speed(self):
        """Only Q4_K_M has bars."""
        options, model = self.options, self.folder / "large.gguf"
        for mix in options.mixes:
            sizes = SMALL if options.small else {}
            qwen = models.RandomQwen(options.stock, options.layers, **sizes)
            models.write(model, *qwen.make(MIXES[mix]))
            self.time("patched", model)  # this tunes, which takes memory of its own
            stock, stock_memory, _ = self.time("stock", model)
            patched, memory, log = self.time("patched", model)
            is_served = log.count("took the block") >= options.layers and "a lone" not in log
            self.report(f"{mix}: moejit ran all {options.layers} blocks as layers", is_served)
            for test, before in stock.items():
                ratio, bar = patched[test] / before, 1 if test.startswith("pp0 ") else 1.4
                line = f"{mix} {test}: {before:.0f} t/s stock, {patched[test]:.0f} patched"
                self.report(f"{line}, {ratio:.2f}x", ratio >= bar if mix == "Q4_K_M" else None)
            line = f"{mix} GPU memory: {stock_memory} MiB stock, {memory} patched"
            is_within = memory <= 1.05 * stock_memory
            self.report(
                line if memory else f"{mix} GPU memory was not measured",
                is_within if memory and mix == "Q4_K_M" else None,
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for build in ("stock", "patched"):
        parser.add_argument(build, type=Path, help="the folder of its programs and libraries")
    checks = ["logits", "speed", "ops"]
    parser.add_argument("--checks", nargs="+", choices=checks, default=checks)
    parser.add_argument("--device", default="CUDA0")
    parser.add_argument("--cases", default=".", help="a pattern of test-backend-ops' parameters")
    parser.add_argument("--batch", type=int, default=200, help="tokens, for the logits")
    parser.add_argument("--mixes", nargs="+", choices=MIXES, default=["Q4_K_M", "Q2_K"])
    parser.add_argument("--layers", type=int, default=12, help="of the 48 in Qwen3-30B-A3B")
    parser.add_argument("--prompt", type=int, default=2048)
    parser.add_argument("--steps", type=int, default=128)
    parser.add_argument("--small", action="store_true", help="time a small model, as a dry run")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        comparison = Comparison(options, Path(folder))
        for check in options.checks:
            getattr(comparison, check)()
    sys.exit(bool(comparison.missed))


if __name__ == "__main__":
    main()
