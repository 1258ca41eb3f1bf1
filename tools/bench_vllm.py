#!/usr/bin/env python3
"""Times vLLM end to end with and without moejit, on one GPU, and checks that the outputs agree.

Each back end has an engine in a process of its own, with the same random weights. They have the
shape of Qwen3-30B-A3B, or of gpt-oss-20b for that format. docs/vllm.md describes the method.
"""

import argparse
import contextlib
import json
import math
import multiprocessing
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from random_models import FORMATS, RandomCheckpoint, model_config

# Each case has a number of sequences, and the tokens of each one's prompt and of its output.
CASES = {"1 sequence": (1, 16, 256), "32 sequences": (32, 16, 256), "8192 prompt": (1, 8192, 1)}
MAX_TOKENS = 8192
SCORED_SEQUENCES = 32

# This bounds disagreement(). It is loose because rounding changes some of the routers' choices, so
# that right kernels differ too. tests/vllm/test_bench.py shows that wrong experts exceed it.
TOLERANCE = 0.35
LOADER = "moejit_bench"
STDOUT, STDERR = 1, 2

# An engine stays in the process that registered the loader, and contacts no other host.
ENVIRONMENT = {
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
    "HF_HUB_OFFLINE": "1",
}

llm: Any = None  # In an engine's process, this is its vllm.LLM.


def register_loader(args: argparse.Namespace) -> None:
    from vllm.model_executor.model_loader import BaseModelLoader, register_model_loader

    class Loader(BaseModelLoader):  # type: ignore[misc]
        def download_model(self, model_config: Any) -> None:
            pass

        def load_weights(self, model: Any, model_config: Any) -> None:
            config = json.loads(Path(model_config.model, "config.json").read_text())
            device = next(model.parameters()).device
            model.load_weights(iter(RandomCheckpoint(config, args.format, args.dense_bf16, device)))

    register_model_loader(LOADER)(Loader)


def engine_options(args: argparse.Namespace, back_end: str) -> dict[str, Any]:
    return {
        "load_format": LOADER,
        "skip_tokenizer_init": True,
        "enable_prefix_caching": False,
        "max_model_len": MAX_TOKENS + 256,
        "max_num_batched_tokens": MAX_TOKENS,
        "max_num_seqs": 32,
        # The engines share the GPU, so none may size its cache by the memory that it finds free.
        "kv_cache_memory_bytes": 2 << 30,
        "gpu_memory_utilization": 0.05,
        "moe_backend": "auto" if back_end == "moejit" else back_end,
        **args.engine,
    }


def warm_command(folder: str) -> list[str]:
    flags = ["--max-tokens", str(MAX_TOKENS), "--scales", "bf16"]
    return [sys.executable, "-m", "moejit", "warm", folder, *flags]


def prepare(args: argparse.Namespace, folder: str, back_end: str) -> None:
    """Does the part of an engine's start that runs nothing on the GPU."""
    os.dup2(STDERR, STDOUT)  # vLLM logs to stdout, which is for the results.
    os.environ["MOEJIT_VLLM"] = str(int(back_end == "moejit"))
    from vllm import LLM, EngineArgs  # noqa: F401  LLM takes seconds to import.

    import moejit.vllm

    moejit.vllm.register()  # A checkout on PYTHONPATH has no entry point.
    register_loader(args)
    EngineArgs(folder, skip_tokenizer_init=True).create_model_config()


def expert_kernels(model: Any) -> list[str]:
    """Names what runs the experts of the model's layers."""

    def name(method: Any) -> str:
        if type(method).__module__.startswith("moejit"):
            return "moejit"
        return str((getattr(method, "experts_cls", None) or type(method)).__name__)

    layers = [own for own in model.modules() if hasattr(own, "forward_modular")]
    return sorted({name(own.quant_method) for own in layers})


def start(args: argparse.Namespace, folder: str, back_end: str) -> str:
    global llm
    from vllm import LLM

    llm = LLM(folder, **engine_options(args, back_end))
    (kernels,) = llm.apply_model(expert_kernels)
    if (kernels == ["moejit"]) != (back_end == "moejit"):
        raise RuntimeError(f"{kernels} run the experts; the log says why")
    return ", ".join(kernels)


def tokens(generator: random.Random, count: int) -> list[int]:
    return generator.choices(range(llm.model_config.get_vocab_size()), k=count)


def sampling(length: int, **options: Any) -> Any:
    from vllm import SamplingParams

    return SamplingParams(max_tokens=length, ignore_eos=True, detokenize=False, **options)


def speed(case: tuple[int, int, int], seed: int) -> float:
    """Runs a case once, and returns its prompt or output tokens a second, whichever are more."""
    (count, prompt, output), generator = case, random.Random(seed)
    batch = [{"prompt_token_ids": tokens(generator, prompt)} for _ in range(count)]
    began = time.perf_counter()
    # Tokens are sampled, since greedy sequences would meet in cycles and then share their experts.
    llm.generate(batch, sampling(output, temperature=1), use_tqdm=False)
    return count * max(prompt, output) / (time.perf_counter() - began)


def scores(case: tuple[int, int, int]) -> list[float]:
    """Log-probabilities of fixed tokens, from the kernels and CUDA graphs that a case runs."""
    (count, prompt, output), generator = case, random.Random(0)
    if output == 1:
        given = {"prompt_token_ids": tokens(generator, prompt)}
        # The logits of a whole long prompt take gigabytes, so vLLM makes them in chunks.
        (result,) = llm.generate([given], sampling(1, prompt_logprobs=0), use_tqdm=False)
        steps = zip(result.prompt_token_ids[1:], result.prompt_logprobs[1:], strict=True)
        return [step[token].logprob for token, step in steps]
    # Each sequence may only repeat one token, so that every back end scores the same text.
    found = []
    for _ in range(-(-SCORED_SEQUENCES // count)):
        batch = [{"prompt_token_ids": tokens(generator, prompt)} for _ in range(count)]
        forced = tokens(generator, count)
        options = [sampling(min(output, 8), allowed_token_ids=[own], logprobs=0) for own in forced]
        results = llm.generate(batch, options, use_tqdm=False)
        for token, result in zip(forced, results, strict=True):
            found += [step[token].logprob for step in result.outputs[0].logprobs]
    return found


def profile(case: tuple[int, int, int]) -> str:
    """Lists the kernels that take the most of a step's time on the GPU."""
    import torch

    count, prompt, output = case
    steps = min(output, 32)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        speed((count, prompt, steps), 0)
    times = {own.key: own.self_device_time_total / steps for own in profiler.key_averages()}
    times["all kernels"] = sum(times.values())
    longest = sorted(times, key=times.__getitem__, reverse=True)[:13]
    return "\n".join(f"{times[name]:10.1f} us  {name[:100]}" for name in longest)


def disagreement(got: list[float], expected: list[float]) -> float:
    """The RMS difference of log-probabilities, as a share of how much they vary among tokens."""
    if not all(map(math.isfinite, got + expected)):
        return math.inf
    return math.dist(got, expected) / math.sqrt(len(got)) / statistics.pstdev(expected)


def compare_speeds(engines: dict[str, Executor], rounds: int) -> None:
    """The engines take turns, so that a drift of the GPU's clocks reaches them all alike."""
    print("\n| Rival | Case | Its tokens/s | moejit's | Ratio |\n" + "|---" * 5 + "|")
    for title, case in CASES.items():
        runs: dict[str, list[float]] = {name: [] for name in engines}
        for seed in range(1 + rounds):
            for name, engine in engines.items():
                runs[name].append(engine.submit(speed, case, seed).result())
        medians = {name: statistics.median(own[1:]) for name, own in runs.items()}
        ours = medians.pop("moejit")
        for name, theirs in medians.items():
            print(f"| {name} | {title} | {theirs:.0f} | {ours:.0f} | {ours / theirs:.3f} |")


def compare_outputs(engines: dict[str, Executor]) -> bool:
    print("\n| Rival | Case | Disagreement |\n" + "|---" * 3 + "|")
    agreed = True
    for title, case in CASES.items():
        found = {name: engine.submit(scores, case).result() for name, engine in engines.items()}
        ours = found.pop("moejit")
        for name, theirs in found.items():
            apart = disagreement(ours, theirs)
            agreed &= apart < TOLERANCE
            print(f"| {name} | {title} | {apart:.3f} |")
    return agreed


def start_engines(
    args: argparse.Namespace, folder: str, stack: contextlib.ExitStack
) -> dict[str, Executor]:
    """Returns the engines that started, which they do side by side, once moejit has tuned alone."""
    began, context = time.monotonic(), multiprocessing.get_context("spawn")
    engines: dict[str, Executor] = {
        name: stack.enter_context(ProcessPoolExecutor(1, context))
        for name in ["moejit", *args.rivals]
    }
    prepared = {name: own.submit(prepare, args, folder, name) for name, own in engines.items()}
    if subprocess.run(warm_command(folder), stdout=STDERR).returncode:
        sys.exit("moejit warm failed; see its message above")
    print(f"moejit is tuned after {time.monotonic() - began:.0f} s")

    def finish(name: str) -> None:
        prepared[name].result()
        kernels = engines[name].submit(start, args, folder, name).result()
        print(f"{name} runs {kernels}, and is ready after {time.monotonic() - began:.0f} s")

    with ThreadPoolExecutor(len(engines)) as threads:
        finished = {name: threads.submit(finish, name) for name in engines}
        finished.pop("moejit").result()
        for name, own in finished.items():
            if error := own.exception():
                print(f"{name} failed to start: {error.__cause__ or error}")  # A cause has a trace.
                engines.pop(name).shutdown()
    return engines


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--format", choices=FORMATS, default="int4")
    add("--rivals", nargs="+", default=["auto"], help="values of vLLM's --moe-backend")
    add("--layers", type=int, help="fewer layers than the model has")
    add("--dense-bf16", action="store_true", help="leave attention's weights unquantized")
    add("--rounds", type=int, default=5, help="timed runs of each case, after one to warm up")
    add("--profile", action="store_true", help="also list each engine's longest kernels")
    add("--engine", type=json.loads, default={}, help="further options of vllm.LLM, as JSON")
    args = parser.parse_args(arguments)
    if args.rounds < 1 or (args.layers is not None and args.layers < 1):
        parser.error("--rounds and --layers must be at least 1")
    if "moejit" in args.rivals or len(set(args.rivals)) < len(args.rivals):
        parser.error("--rivals takes vLLM's own back ends, each once")
    if not isinstance(args.engine, dict):
        parser.error("--engine takes a JSON object")
    return args


def main(arguments: list[str]) -> None:
    args = parse(arguments)
    os.environ.update(ENVIRONMENT)
    config = model_config(args.format, args.layers, args.dense_bf16)
    print(f"{args.format}, {config['num_hidden_layers']} layers")
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        Path(folder, "config.json").write_text(json.dumps(config))
        engines = start_engines(args, folder, stack)
        if len(engines) == 1:
            sys.exit("no rival started")
        compare_speeds(engines, args.rounds)
        agreed = compare_outputs(engines)
        for title, case in CASES.items() if args.profile else ():
            for name, engine in engines.items():
                print(
                    f"\n{name}, {title}, each step:",
                    engine.submit(profile, case).result(),
                    sep="\n",
                )
    if not agreed:
        sys.exit(f"the outputs disagree by {TOLERANCE} or more")
    if failed := [name for name in args.rivals if name not in engines]:
        sys.exit(f"these rivals failed to start: {', '.join(failed)}")


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    main(sys.argv[1:])
