"""Lets a whole vLLM engine run on no_gpu.py's platform, with the worker that vLLM has for CPUs.

That worker's compiled ops are missing too, so they are written here, for one new token at a time.
Importing the worker changes PyTorch for the whole process, so only a forked process imports this.
"""

import no_gpu  # isort: skip
import torch
import vllm._cpu_ops
from torch.nn import functional
from vllm.v1.worker.cpu_worker import CPUWorker

no_gpu.kernels.define("init_cpu_memory_env(int[] nodes) -> ()")
no_gpu.kernels.impl("init_cpu_memory_env", lambda _: None, "CompositeExplicitAutograd")
no_gpu.Platform.uses_standalone_cpu_model_runner = lambda _: True
no_gpu.Platform.get_current_memory_usage = lambda *_: 0
torch.accelerator.empty_host_cache = lambda: None


class Worker(CPUWorker):
    def shutdown(self):
        """vLLM's own would load the CUDA driver."""


def op(function):
    setattr(vllm._cpu_ops, function.__name__, function)


def requests(slots, starts):
    """Yields each request's place in the batch, its slot in the worker's state, and its rows."""
    for index, slot in enumerate(slots.tolist()):
        yield index, slot, torch.arange(starts[index], starts[index + 1])


@op
def prepare_prefill_inputs_cpu(inputs, _, slots, starts, tokens, __, computed):
    for _, slot, rows in requests(slots, starts):
        inputs[rows] = tokens[slot, computed[slot] :][: len(rows)]


@op
def prepare_pos_seq_lens_cpu(slots, starts, computed, positions, lengths):
    lengths.zero_()
    for index, slot, rows in requests(slots, starts):
        positions[rows] = rows - rows[0] + computed[slot]
        lengths[index] = computed[slot] + len(rows)


@op
def combine_sampled_and_draft_tokens_cpu(inputs, slots, last, starts, lengths, prompts, *_):
    for index, slot, rows in requests(slots, starts):
        if lengths[index] > prompts[slot]:
            inputs[rows[-1]] = last[slot, 0]
    return starts[1 : len(slots) + 1].long() - 1


@op
def post_update_cpu(slots, computed, last, _, sampled, counts, __, starts, tokens, totals):
    for index, slot, rows in requests(slots, starts):
        computed[slot] += len(rows)
        if counts[index]:
            tokens[slot, totals[slot]] = last[slot] = sampled[index, 0]
            totals[slot] += 1


@op
def get_prompt_logprobs_token_ids_cpu(_, starts, slots, computed, tokens):
    own = [
        tokens[slot, computed[slot] + 1 :][: len(rows)] for _, slot, rows in requests(slots, starts)
    ]
    return torch.cat(own).long()


@op
def gather_block_table_cpu(table, output, slots, *_):
    output[: len(slots)] = table[slots]


@op
def compute_slot_mapping_cpu(table, output, slots, starts, positions, size, _, padding):
    output.fill_(padding)
    for _, slot, rows in requests(slots, starts):
        output[rows] = table[slot, positions[rows] // size] * size + positions[rows] % size


@op
def apply_logit_bias_cpu(logits, slots, _, counts, allowed, *__):
    for row, slot in zip(logits, slots, strict=True):
        row[~torch.isin(torch.arange(len(row)), allowed[slot, : counts[slot]])] = -torch.inf


@op
def gumbel_sample_cpu(logits, *_):
    return logits.argmax(-1)


@op
def cpu_attn_get_scheduler_metadata(**_):
    return None


@op
def cpu_attn_reshape_and_cache(key, value, key_cache, value_cache, slots, *_, **__):
    size = key_cache.shape[2]  # A cache is [blocks, heads, tokens of a block, features].
    key_cache[slots // size, :, slots % size] = key[: len(slots)]
    value_cache[slots // size, :, slots % size] = value[: len(slots)]


@op
def cpu_attention_with_kv_cache(
    query, key_cache, value_cache, output, query_start_loc, seq_lens, block_table, scale, **_
):
    starts = query_start_loc.tolist()
    for start, end, length, blocks in zip(
        starts, starts[1:], seq_lens.tolist(), block_table, strict=False
    ):
        keys, values = (
            cache[blocks].transpose(0, 1).flatten(1, 2)[:, :length]
            for cache in (key_cache, value_cache)
        )
        seen = torch.ones(end - start, length, dtype=torch.bool).tril(length - end + start)
        queries = query[start:end].transpose(0, 1)
        output[start:end] = functional.scaled_dot_product_attention(
            queries, keys, values, seen, scale=scale, enable_gqa=True
        ).transpose(0, 1)
