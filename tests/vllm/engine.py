"""Loads a folder with vLLM's own loader, and runs its MoE block."""

import contextlib
import datetime
import multiprocessing
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import no_gpu  # noqa: F401  # isort: skip
import torch
from vllm.config import set_current_vllm_config
from vllm.distributed import (
    destroy_distributed_environment,
    destroy_model_parallel,
    init_distributed_environment,
    initialize_model_parallel,
)
from vllm.engine.arg_utils import EngineArgs
from vllm.forward_context import set_forward_context
from vllm.model_executor.model_loader import get_model
from vllm.model_executor.model_loader.utils import initialize_model
from vllm.utils.torch_utils import set_default_torch_dtype

import moejit

BOUNDS = {torch.bfloat16: 1.5e-2, torch.float16: 3e-3}  # These are docs/layer.md's.
FP8_BOUND = 6e-2
TIMEOUT = datetime.timedelta(seconds=120)

# With these options, a whole vllm.LLM runs in a forked process.
WHOLE_ENGINE = {
    "worker_cls": "no_gpu_worker.Worker",
    "async_scheduling": False,
    "kv_cache_memory_bytes": 8 << 20,
    "enforce_eager": True,
    "compilation_config": {"custom_ops": ["none"]},
    "kernel_config": {
        "enable_jit_warmup": False,
        "ir_op_priority": {
            name: ["native"] for name in ("rms_norm", "fused_add_rms_norm", "rotary_embedding")
        },
    },
}


def configure(path, **options):
    options = {"enforce_eager": True, "max_num_batched_tokens": 64, "max_num_seqs": 8} | options
    return EngineArgs(str(path), **options | {"skip_tokenizer_init": True}).create_engine_config()


@contextlib.contextmanager
def rank_of(config, rank=0, meeting=None):
    """Makes this process one of the server's ranks. `meeting` is a folder that they all know."""
    parallel = config.parallel_config
    with tempfile.TemporaryDirectory() as own, set_current_vllm_config(config):
        address = f"file://{meeting or own}/ranks"
        size = parallel.world_size_across_dp
        torch.distributed.init_process_group("gloo", address, TIMEOUT, size, rank)
        init_distributed_environment(
            parallel.world_size, rank % parallel.world_size, address, 0, "gloo"
        )
        initialize_model_parallel(parallel.tensor_parallel_size)
        try:
            yield
        finally:
            destroy_model_parallel()
            destroy_distributed_environment()


@dataclass
class Server:
    config: object
    model: torch.nn.Module

    @property
    def block(self):
        return self.model.model.layers[0].mlp

    @property
    def layer(self):
        return self.block.experts.routed_experts

    def __call__(self, x, block=None, sizes=None):
        """Runs the MoE block. `sizes` has the tokens of each data-parallel rank."""
        across = sizes and torch.tensor(sizes)
        with torch.inference_mode(), set_forward_context(None, self.config, len(x), across):
            return (block or self.block)(x.clone())


@contextlib.contextmanager
def serve(config, rank=0, meeting=None, load=True):
    """Without `load`, the model is only built, since vLLM's own kernels can't be set up here."""
    with rank_of(config, rank, meeting):
        with set_default_torch_dtype(config.model_config.dtype):
            model = (get_model if load else initialize_model)(vllm_config=config)
        yield Server(config, model)


def forked(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        return process.submit(function, *arguments).result()


def on_ranks(function, path, load=True, **options):
    """Returns `function(server)` from each rank of a server, which runs in a process of its own."""
    tensor_ranks = options.get("tensor_parallel_size", 1)
    ranks = tensor_ranks * options.get("data_parallel_size", 1)

    def run(rank, meeting):
        config = configure(path, **options)
        config.parallel_config.data_parallel_rank = rank // tensor_ranks
        with serve(config, rank, meeting, load) as server:
            torch.save(function(server), f"{meeting}/{rank}")
            torch.distributed.barrier()

    with tempfile.TemporaryDirectory() as meeting:
        start = multiprocessing.get_context("fork").Process  # A new Python would import for long.
        processes = [start(target=run, args=(rank, meeting)) for rank in range(ranks)]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
        assert [process.exitcode for process in processes] == [0] * ranks
        return [torch.load(f"{meeting}/{rank}") for rank in range(ranks)]


@contextlib.contextmanager
def moejit_calls():
    """Yields a list that gets the descriptor of each layer that the C library runs."""
    calls, run = [], moejit.lib.moejit_reference_layer

    def record(desc, args):
        calls.append(type(desc).from_buffer_copy(desc))
        return run(desc, args)

    with mock.patch.object(moejit.lib, "moejit_reference_layer", record):
        yield calls


def error(got, expected):
    assert got.shape == expected.shape
    return float((got.double() - expected).norm() / expected.norm())


def bound(name, folder):
    return FP8_BOUND if name.startswith("fp8") else BOUNDS[folder.dtype]


def plan_lines(calls):
    """The lines that MOEJIT_RECORD gets on a GPU from these descriptors."""
    with tempfile.TemporaryDirectory() as own:
        record = Path(own, "plans")
        with moejit.Context(None, arch="sm_90", record_path=record) as context:
            for desc in calls:
                context.plan(desc)
        return set(record.read_text().splitlines())


def kernels(*arguments, input=None):
    """The keys of the kernels that `moejit warm` would compile into an empty cache."""
    with tempfile.TemporaryDirectory() as cache:
        options = ["--arch", "sm_90", "--check", "--cache", cache]
        command = [sys.executable, "-m", "moejit", "warm", *map(str, arguments), *options]
        done = subprocess.run(command, input=input, capture_output=True, text=True)
    keys = set(re.findall(r"^missing (\w+) ", done.stdout, re.MULTILINE))
    assert keys, done.stderr
    return keys


def assert_warmed(lines, *arguments):
    """Asserts that `moejit warm` with these arguments compiles all that these plans can run."""
    assert kernels("--plans", "-", input="\n".join(lines)) <= kernels(*arguments)
