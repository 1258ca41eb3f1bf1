#!/usr/bin/env python3
"""Times generate() with and without moejit at Qwen3-30B-A3B's shape, and compares the outputs.

moejit loads a random int4 checkpoint of one layer with from_pretrained(), and Transformers runs the
same weights in bf16. Each repeats that layer, in a process of its own, so they load and compile
side by side. Then they are timed in turns. Needs: pip install ".[transformers]"
"""

import argparse
import contextlib
import copy
import fcntl
import functools
import json
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
import transformers
from random_models import QWEN3_SHAPE
from safetensors.torch import load_file, save_file
from torch import Tensor

GROUP = 128
INT4 = {"num_bits": 4, "type": "int", "symmetric": True, "strategy": "group", "group_size": GROUP}
CONFIG: dict[str, Any] = {
    **QWEN3_SHAPE,
    "model_type": "qwen3_moe",
    "architectures": ["Qwen3MoeForCausalLM"],
    "dtype": "bfloat16",
    "vocab_size": 151936,
    "tie_word_embeddings": True,  # This saves writing a matrix, and changes no step's work.
    "eos_token_id": None,
}
QUANTIZATION = {
    "quant_method": "compressed-tensors",
    "format": "pack-quantized",
    "quantization_status": "compressed",
    "config_groups": {"group_0": {"targets": ["Linear"], "weights": INT4}},
    "ignore": ["lm_head", "re:.*mlp.gate$"],
}
BUILT_IN, OURS, BASELINE = "Transformers", "moejit", "baseline"
BOUND = 5e-2  # of the median token's logits, where both models round every step to bf16
COMPARED_LOGITS, HOST_CALLS = 512, 32
COLUMNS = {
    "compiled": "Compiled, tokens/s",
    "uncompiled": "Uncompiled, tokens/s",
    "prompt": "Prompt, ms",
    "block": "Host time of a block, us",
    "experts": "Of its experts alone, us",
}


def random_int4(name: str, n: int, k: int, gain: float = 1) -> dict[str, Tensor]:
    """Codes from -7 to 7, scaled so that the product has about `gain` times its input's size."""
    nibbles = torch.arange(1, 16, dtype=torch.uint8)
    pairs = (nibbles[:, None] | nibbles << 4).flatten()
    # The rows are windows of one random run, since drawing every byte would take seconds a layer.
    run = pairs[torch.randint(len(pairs), (k // 2 + 7 * n,))]
    words = run.as_strided((n, k // 2), (7, 1)).contiguous().view(torch.int32)
    scales = (torch.rand(n, k // GROUP) + 0.5) * gain / (4.5 * k**0.5)
    return {f"{name}.weight_packed": words, f"{name}.weight_scale": scales.bfloat16()}


def random_layer(config: dict[str, Any]) -> dict[str, Tensor]:
    hidden, width, head = config["hidden_size"], config["moe_intermediate_size"], config["head_dim"]
    queries, keys = (config[f"num_{own}_heads"] * head for own in ("attention", "key_value"))
    norms = {"input_layernorm": hidden, "post_attention_layernorm": hidden}
    norms |= {"self_attn.q_norm": head, "self_attn.k_norm": head}
    made = {f"{name}.weight": torch.ones(size).bfloat16() for name, size in norms.items()}
    # A sharp router gives a token's last expert little weight, so that it matters little if bf16
    # logits choose another one than f32 logits do.
    router = torch.randn(config["num_experts"], hidden) * 3 / hidden**0.5
    made["mlp.gate.weight"] = router.bfloat16()
    # Together, the layers add about as much to the hidden states as the embedding has.
    gain = config["num_hidden_layers"] ** -0.5
    for name, rows in (("q", queries), ("k", keys), ("v", keys)):
        made |= random_int4(f"self_attn.{name}_proj", rows, hidden)
    made |= random_int4("self_attn.o_proj", hidden, queries, gain / 2)
    for expert in range(config["num_experts"]):
        made |= random_int4(f"mlp.experts.{expert}.gate_proj", width, hidden)
        made |= random_int4(f"mlp.experts.{expert}.up_proj", width, hidden)
        made |= random_int4(f"mlp.experts.{expert}.down_proj", hidden, width, gain)
    return made


def write_checkpoint(folder: Path, config: dict[str, Any]) -> None:
    torch.manual_seed(0)
    saved = config | {"num_hidden_layers": 1, "quantization_config": QUANTIZATION}
    (folder / "config.json").write_text(json.dumps(saved))
    tensors = {f"model.layers.0.{name}": own for name, own in random_layer(config).items()}
    embedding = torch.empty(config["vocab_size"], config["hidden_size"], dtype=torch.bfloat16)
    tensors["model.embed_tokens.weight"] = embedding.uniform_(-1, 1)
    # Without these signs, each token would predict itself.
    tensors["model.norm.weight"] = torch.randn(config["hidden_size"]).sign().bfloat16()
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def load_decoded(folder: Path, device: str) -> Any:
    """The checkpoint as a bf16 model, made with no help from moejit."""
    config = transformers.AutoConfig.from_pretrained(folder)
    del config.quantization_config
    with torch.device(device):
        model = transformers.AutoModelForCausalLM.from_config(config)
    stored = load_file(folder / "model.safetensors")

    def decode(name: str) -> Tensor:
        pairs = stored[f"{name}_packed"].to(device).view(torch.uint8)
        scales = stored[f"{name}_scale"].to(device)
        codes = torch.stack([pairs & 15, pairs >> 4], -1).view(*scales.shape, GROUP)
        return ((codes.bfloat16() - 8) * scales[..., None]).flatten(1)

    for name, parameter in model.named_parameters():
        experts, _, stack = name.rpartition(".")
        if experts.endswith(".experts"):
            parts = stack.removesuffix("_proj").split("_")  # These are gate and up, or down.
            for number, own in enumerate(parameter):
                own.copy_(torch.cat([decode(f"{experts}.{number}.{p}_proj.weight") for p in parts]))
        else:
            parameter.copy_(stored[name] if name in stored else decode(name))
    return model.eval()


def repeat_layer(model: Any, count: int) -> None:
    """Each copy has its own memory, so that it finds none of its weights in L2.

    Only unpacked experts are shared, as 48 layers of them would fill the card. That can only make
    Transformers look faster.
    """
    config, layers = model.config, model.model.layers
    shared = config, *layers[0].mlp.experts.parameters()
    for index in range(1, count):
        layers.append(copy.deepcopy(layers[0], {id(own): own for own in shared}))
        layers[index].self_attn.layer_idx = index
    config.num_hidden_layers = count


@contextlib.contextmanager
def sole_use_of_gpu() -> Iterator[None]:
    """Keeps tuning and timing apart, also among several runs of this script."""
    with Path(tempfile.gettempdir(), f"moejit-bench-{os.getuid()}.lock").open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


class Runner:
    """One model, in the process that runs it."""

    def __init__(self, name: str, given: argparse.Namespace) -> None:
        self.name, self.given = name, given
        torch.set_grad_enabled(False)
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.about = f"Transformers {transformers.__version__}, PyTorch {torch.__version__}"
        if name == BUILT_IN:
            self.about += ", " + (
                torch.cuda.get_device_name() if given.device == "cuda" else "the CPU"
            )
            return
        if name == BASELINE:
            sys.path.insert(0, given.baseline)
            # In one cache, each version would replace the other's winners.
            os.environ["MOEJIT_CACHE_DIR"] = os.path.join(given.baseline, "cache")
        import moejit.transformers  # Only now is the path right.

        self.moejit, self.about = moejit, f"{name}: {Path(moejit.__file__).parent}"

    def load(self, folder: Path) -> str:
        device = self.given.device
        if self.name == BUILT_IN:
            self.model = load_decoded(folder, device)
        else:
            self.model = self.moejit.transformers.from_pretrained(folder, device_map=device)
        repeat_layer(self.model, self.given.layers)
        torch.manual_seed(0)
        config, self.block = self.model.config, self.model.model.layers[0].mlp
        self.prompt = torch.randint(config.vocab_size, (1, self.given.prompt)).to(device)
        self.x = torch.randn(1, config.hidden_size).to(device, torch.bfloat16)
        _, weights, ids = self.block.gate(self.x)
        experts = self.block.experts
        if self.name != BUILT_IN:
            experts, weights = self.moejit.torch.Layer(experts.routed), weights.float()
        self.run_experts = functools.partial(experts, self.x, ids, weights)
        # With a new cache in each call, PyTorch would record its CUDA graph anew.
        self.cache = transformers.StaticCache(config, max_cache_len=self.given.new_tokens + 1)
        return self.about

    def select(self, implementation: str | None) -> None:
        if implementation:
            self.model.set_experts_implementation(implementation)

    def generate(self, compiled: bool, **options: Any) -> Any:
        """Starts from one token, so that every step has the same size."""
        options.setdefault("max_new_tokens", self.given.new_tokens)
        if compiled:
            self.cache.reset()
            options["past_key_values"] = self.cache
        if compiled and self.given.device == "cpu":
            options["compile_config"] = transformers.CompileConfig(backend="aot_eager", mode=None)
            options["compile_config"]._compile_all_devices = True
        return self.model.generate(self.prompt[:, :1], do_sample=False, pad_token_id=0, **options)

    def tune(self) -> None:
        """Makes the first call of each size that will be timed."""
        attention = self.model.model.layers[0].self_attn
        linears = [getattr(attention, f"{name}_proj") for name in "qkvo"]
        for tokens in (1, self.given.prompt) if "prompt" in self.given.measure else (1,):
            self.block(self.x.repeat(1, tokens, 1))
            for linear in linears:
                linear(self.x.new_zeros(1, tokens, linear.in_features))
        if "experts" in self.given.measure:
            self.run_experts()

    def warm_up(self, implementation: str | None) -> dict[str, tuple[Tensor, Tensor]]:
        """Runs each way, and returns the tokens that it saw and the logits that it gave."""

        def generated(compiled: bool, **options: Any) -> tuple[Tensor, Tensor]:
            made = self.generate(
                compiled, output_logits=True, return_dict_in_generate=True, **options
            )
            return made.sequences[:, :-1].cpu(), torch.cat(made.logits)[:, :COMPARED_LOGITS].cpu()

        self.select(implementation)
        if self.name != BUILT_IN:
            with sole_use_of_gpu():
                self.tune()
        elif not self.given.peers:
            return {}
        results = {}
        if "prompt" in self.given.measure:
            results["prompt"] = self.prompt.cpu(), self.logits(self.prompt)
        if "uncompiled" in self.given.measure:
            results["uncompiled"] = generated(False, max_new_tokens=min(8, self.given.new_tokens))
        if "compiled" in self.given.measure:
            self.generate(True, max_new_tokens=min(8, self.given.new_tokens))
            results["compiled"] = generated(True)
            counters = torch._dynamo.utils.counters
            graphs, skips = (
                counters["stats"]["unique_graphs"],
                counters["inductor"]["cudagraph_skips"],
            )
            print(f"{self.name}: compiled graphs {graphs}, without CUDA graphs {skips}", flush=True)
        return results

    def logits(self, tokens: Tensor) -> Tensor:
        """Those of the last positions."""
        output = self.model(tokens.to(self.given.device), logits_to_keep=self.given.new_tokens)
        return output.logits[0, :, :COMPARED_LOGITS].cpu()

    def seconds(self, work: Callable[[], Any], waits: bool = True) -> float:
        wait = torch.cuda.synchronize if self.given.device == "cuda" else lambda: None
        wait()
        start = time.perf_counter()
        work()
        if waits:
            wait()
        taken = time.perf_counter() - start
        wait()
        return taken

    def host_microseconds(self, call: Callable[[], Any]) -> float:
        """The calls are too few to fill the GPU's queue, so the host never waits for it."""
        rounds = (
            self.seconds(lambda: [call() for _ in range(HOST_CALLS)], False) for _ in range(5)
        )
        return statistics.median(rounds) / HOST_CALLS * 1e6

    def measure(self, what: str, implementation: str | None) -> float:
        self.select(implementation)
        if what == "prompt":
            options = {"max_new_tokens": 1, "do_sample": False, "pad_token_id": 0}
            return 1e3 * self.seconds(lambda: self.model.generate(self.prompt, **options))
        if what == "block":
            return self.host_microseconds(functools.partial(self.block, self.x[None]))
        if what == "experts":
            return self.host_microseconds(self.run_experts)
        return int(self.given.new_tokens) / self.seconds(lambda: self.generate(what == "compiled"))

    def profile(self) -> str:
        """The kernels of one generate(), by their time."""
        with torch.profiler.profile() as profile:
            self.seconds(lambda: self.generate("compiled" in self.given.measure))
        events = profile.key_averages()
        table = events.table("self_device_time_total", row_limit=20, max_name_column_width=60)
        return f"\n{self.name}\n{table}"


_runner: Runner


def _start_runner(*arguments: Any) -> None:
    global _runner
    _runner = Runner(*arguments)


def _call_runner(method: str, *arguments: Any) -> Any:
    return getattr(_runner, method)(*arguments)


def compare(pools: dict[str, Any], results: dict[str, dict[str, tuple[Tensor, Tensor]]]) -> bool:
    """Gives Transformers the tokens that each of the others saw, and compares the logits."""
    agrees = True
    for name in (own for own in pools if own != BUILT_IN):
        for way, (tokens, got) in results[name].items():
            expected = pools[BUILT_IN].submit(_call_runner, "logits", tokens).result().float()
            error = float(((got - expected).norm(dim=1) / expected.norm(dim=1)).median())
            agrees &= error <= BOUND
            print(f"{name}, {way}: the median token's logits are {error:.1e} from Transformers'")
    return agrees


def time_in_turns(pools: dict[str, Any], given: argparse.Namespace) -> None:
    rows = {f"`{own}`, bf16": (pools[BUILT_IN], own) for own in given.peers}
    rows |= {name: (pool, None) for name, pool in pools.items() if name != BUILT_IN}
    figures: dict[tuple[str, str], list[float]] = {}
    for _ in range(given.rounds):
        for what in given.measure:
            for name, (pool, peer) in rows.items():
                # Only the first peer was compiled, and batched_mm would copy each route's weights.
                if peer in (None, *given.peers[:1]) or what not in ("compiled", "prompt"):
                    figure = pool.submit(_call_runner, "measure", what, peer).result()
                    figures.setdefault((name, what), []).append(figure)

    def cell(name: str, what: str) -> str:
        own = figures.get((name, what))
        return f"{statistics.median(own):.1f} ({min(own):.1f} to {max(own):.1f})" if own else ""

    def ratio(name: str, what: str) -> str:
        if (name, what) not in figures:
            return ""
        ours, theirs = (statistics.median(figures[own, what]) for own in (OURS, name))
        return f"{ours / theirs:.3f}"

    print(f"\n| | {' | '.join(COLUMNS[what] for what in given.measure)} |")
    print("|---" * (1 + len(given.measure)) + "|")
    for name in rows:
        print(f"| {name} | {' | '.join(cell(name, what) for what in given.measure)} |")
    for name in (own for own in rows if own != OURS):
        print(f"| moejit over {name} | {' | '.join(ratio(name, own) for own in given.measure)} |")
    sys.stdout.flush()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--layers", type=int, default=48)
    add("--prompt", type=int, default=2048, help="the tokens of the timed prompt")
    add("--new-tokens", type=int, default=64)
    add("--rounds", type=int, default=5)
    add("--measure", nargs="+", choices=COLUMNS, default=list(COLUMNS))
    add("--peers", nargs="*", default=["grouped_mm", "batched_mm"], help="Transformers' experts")
    add("--baseline", metavar="FOLDER", help="one that holds another moejit package, to time too")
    add("--profile", action="store_true", help="also lists the kernels of moejit's generate()")
    add("--set", nargs="+", default=[], metavar="KEY=NUMBER", help="changes the model's config")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="cpu only tries this script")
    given = parser.parse_args()
    if given.device == "cuda" and not torch.cuda.is_available():
        parser.error("this needs a GPU")
    if min(given.layers, given.prompt, given.rounds) < 1 or given.new_tokens < 2:
        parser.error("--layers, --prompt and --rounds must be at least 1, and --new-tokens 2")
    if given.baseline and not Path(given.baseline, "moejit").is_dir():
        parser.error(f"{given.baseline} has no package moejit")
    given.config = CONFIG | {"num_hidden_layers": given.layers}
    for key, _, value in (own.partition("=") for own in given.set):
        if key not in CONFIG or not value.isdigit():
            parser.error(f"--set {key}={value} is no number for one of {', '.join(CONFIG)}")
        given.config[key] = int(value)
    return given


def main() -> None:
    given, start, spawn = parse_arguments(), time.monotonic(), multiprocessing.get_context("spawn")
    names, peer = [BUILT_IN, OURS, *[BASELINE] * bool(given.baseline)], (*given.peers, None)[0]

    def note(done: str) -> None:
        print(f"{done} after {time.monotonic() - start:.0f} s", file=sys.stderr, flush=True)

    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        pools = {
            name: stack.enter_context(ProcessPoolExecutor(1, spawn, _start_runner, (name, given)))
            for name in names
        }
        for pool in pools.values():  # The processes import while this one writes.
            pool.submit(int)
        write_checkpoint(folder, given.config)
        note("written")
        loading = [pool.submit(_call_runner, "load", folder) for pool in pools.values()]
        warming = {
            name: pool.submit(_call_runner, "warm_up", peer if name == BUILT_IN else None)
            for name, pool in pools.items()
        }
        print(f"{given.layers} layers", *(own.result() for own in loading), sep="\n", flush=True)
        note("loaded")
        results = {name: own.result() for name, own in warming.items()}
        note("tuned and compiled")
        agrees = compare(pools, results)
        with sole_use_of_gpu():
            time_in_turns(pools, given)
            note("timed")
            for name in names[1:] * given.profile:
                print(pools[name].submit(_call_runner, "profile").result(), flush=True)
    if not agrees:
        raise SystemExit(f"the outputs differ by more than {BOUND}")


if __name__ == "__main__":
    main()
