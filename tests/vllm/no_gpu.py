"""Makes the real vLLM believe that it has an H100, while its tensors stay on the CPU.

Import this before vLLM. vLLM then chooses, builds and loads its layers as it does on that GPU. Only
its compiled kernels are missing, and the few that an MoE block needs are written here in PyTorch.
"""

import os
import sys
import types

os.environ.update(VLLM_HOST_IP="127.0.0.1", VLLM_NO_USAGE_STATS="1", HF_HUB_OFFLINE="1")
os.environ.update(GLOO_SOCKET_IFNAME="lo", VLLM_DISABLE_SHARED_EXPERTS_STREAM="1")

import torch

for name in ("_C_stable_libtorch", "_moe_C_stable_libtorch", "vllm_flash_attn._vllm_fa3_C"):
    sys.modules[f"vllm.{name}"] = types.ModuleType(name)
torch._C._accelerator_isAllocatorInitialized = lambda: False

kernels = torch.library.Library("_C", "FRAGMENT")
for name in ("cutlass_scaled_mm_supports_fp8", "cutlass_scaled_mm_supports_block_fp8"):
    kernels.define(f"{name}(int capability) -> bool")
    kernels.impl(name, lambda _: False, "CompositeExplicitAutograd")

# vLLM's compiler passes look these up when they are imported, but a test's graph has none of them.
UNUSED = """dynamic_per_token_scaled_fp8_quant dynamic_scaled_fp8_quant fused_add_rms_norm
    fused_qk_norm_rope per_token_group_fp8_quant rms_norm_per_block_quant rotary_embedding
    silu_and_mul_per_block_quant silu_and_mul_quant static_scaled_fp8_quant
    rms_norm_static_fp8_quant fused_add_rms_norm_static_fp8_quant
    rms_norm_dynamic_per_token_quant"""
for name in UNUSED.split():
    kernels.define(f"{name}(Tensor input) -> ()")

kernels.define("silu_and_mul(Tensor(a!) output, Tensor input) -> ()")


@torch.library.impl(kernels, "silu_and_mul", "CPU")
def silu_and_mul(output, input):
    gate, up = input.chunk(2, -1)
    output[:] = torch.nn.functional.silu(gate) * up


import vllm.platforms
from vllm.platforms.cuda import NonNvmlCudaPlatform
from vllm.platforms.interface import DeviceCapability


class Platform(NonNvmlCudaPlatform):
    device_type = "cpu"
    dispatch_key = "CPU"
    dist_backend = "gloo"
    capability = DeviceCapability(9, 0)

    @classmethod
    def get_device_capability(cls, device_id=0):
        return cls.capability

    @classmethod
    def get_device_name(cls, device_id=0):
        return "NVIDIA H100 80GB HBM3"

    @classmethod
    def get_device_total_memory(cls, device_id=0):
        return 80 << 30

    @classmethod
    def num_compute_units(cls, device_id=0):
        return 132

    @classmethod
    def device_count(cls):
        return 8

    @classmethod
    def get_attn_backend_cls(cls, *_, **__):
        return "vllm.v1.attention.backends.cpu_attn.CPUAttentionBackend"

    @classmethod
    def get_device_communicator_cls(cls):
        return "no_gpu.Communicator"


vllm.platforms.current_platform = Platform()

import vllm._custom_ops
import vllm.model_executor.models.registry
from vllm.distributed.device_communicators.cpu_communicator import CpuCommunicator


class Communicator(CpuCommunicator):
    """vLLM's collectives over gloo, with the two for unequal sizes that it has only for NCCL."""

    def all_gatherv(self, tensors, dim=0, sizes=None):
        everyone = [None] * self.world_size
        torch.distributed.all_gather_object(everyone, tensors, self.cpu_group)
        return [torch.cat(parts, dim) for parts in zip(*everyone, strict=True)]

    def reduce_scatterv(self, tensor, dim=0, sizes=None):
        return self.all_reduce(tensor.clone()).split(sizes, dim)[self.rank_in_group]


def topk_softmax(weights, ids, _, logits, renormalize=False, is_padding=None):
    chosen, ids[:] = logits.topk(ids.shape[1])
    total = (chosen if renormalize else logits).float().logsumexp(-1, keepdim=True)
    weights[:] = (chosen - total).exp()
    if is_padding is not None:
        ids[is_padding] = -1


vllm._custom_ops.topk_softmax = topk_softmax

# vLLM inspects each model in a new process to keep CUDA out of this one, which takes ten seconds.
vllm.model_executor.models.registry._run_in_subprocess = lambda function: function()
