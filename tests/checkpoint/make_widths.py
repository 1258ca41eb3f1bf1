"""Writes widths.safetensors: integers of 3, 5, 6 and 7 bits, packed by each tool's own code.

The codes are random, and the scales are such that every weight is exact in f16. The metadata has
each case's quantization config and format. The versions were AutoRound 0.16.1, compressed-tensors
0.21.0, GPTQModel 7.7.0 and hqq 0.2.8.post1.

Usage: make_widths.py     Needs: pip install torch auto-round compressed-tensors gptqmodel hqq
"""

import importlib.util
import json
import runpy
from pathlib import Path

import torch
from auto_round.export.export_to_awq.utils import WQLinear_GEMM
from auto_round_extension.torch import qlinear_torch, qlinear_torch_zp
from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32
from hqq.core.quantize import Quantizer
from safetensors.torch import save_file

N, K, GROUP = 32, 96, 32
# Importing GPTQModel itself would need its compiled kernels.
GPTQMODEL = Path(importlib.util.find_spec("gptqmodel").origin).parent
PLANES = runpy.run_path(GPTQMODEL / "utils/planar_packing.py")
tensors, cases = {}, {}


class Matrix:
    """Unsigned codes [N, K], and scales and zero points [N, groups]."""

    def __init__(self, bits, symmetric=False, act_order=False, least_zero=0):
        self.bits, self.symmetric, self.act_order = bits, symmetric, act_order
        self.codes = torch.randint(2**bits, (N, K))
        self.scales = torch.randint(1, 16, (N, K // GROUP)).half() / 64
        self.zeros = torch.randint(least_zero, 2**bits, self.scales.shape)
        self.zeros[1, 0] = least_zero
        if symmetric:
            self.zeros[:] = 2 ** (bits - 1)
        self.index = (torch.randperm(K) if act_order else torch.arange(K)).int() // GROUP
        self.weight = (self.codes - self.zeros[:, self.index]) * self.scales[:, self.index].float()
        self.format = f"int{bits}-g32-f16" + "-zp" * (not symmetric) + "-actorder" * act_order

    def linear(self):
        linear = torch.nn.Linear(K, N, bias=False)
        linear.weight.data = self.weight.clone()
        return linear


def add(tool, matrix, config, own):
    name = f"{tool}_{matrix.format}"
    cases[name] = json.dumps({"config": config, "format": matrix.format})
    assert torch.equal(matrix.weight.half().float(), matrix.weight)
    for key, tensor in (own | {"expected": matrix.weight.half()}).items():
        tensors[f"{name}.{key}"] = tensor.contiguous()


def compressed_tensors(m):
    weights = {"num_bits": m.bits, "group_size": GROUP, "symmetric": m.symmetric}
    group = {"targets": ["Linear"], "weights": weights | {"actorder": m.act_order}}
    codes, zeros = ((own - 2 ** (m.bits - 1)).to(torch.int8) for own in (m.codes, m.zeros))
    own = {"weight_packed": pack_to_int32(codes, m.bits), "weight_scale": m.scales}
    own |= {} if m.symmetric else {"weight_zero_point": pack_to_int32(zeros, m.bits, 0)}
    own |= {"weight_g_idx": m.index} if m.act_order else {}
    add("ct", m, {"quant_method": "compressed-tensors", "config_groups": {"a": group}}, own)


def gptqmodel(m):
    config = {"quant_method": "gptq", "checkpoint_format": "gptq_p", "pack_dtype": "int32"}
    config |= {"bits": m.bits, "group_size": GROUP, "sym": m.symmetric, "desc_act": m.act_order}
    own = {
        "qweight": PLANES["planar_pack_rows"](m.codes.T, m.bits),
        "qzeros": PLANES["planar_pack_cols"](m.zeros.T, m.bits),
    }
    add("planes", m, config, own | {"scales": m.scales.T, "g_idx": m.index})


def auto_round(m, packing):
    if packing == "auto_round:auto_awq":
        packed = WQLinear_GEMM.from_linear(
            m.linear(), m.bits, GROUP, scales=m.scales.T.float(), zeros=m.zeros.T, device="cpu"
        )
    else:
        kind = qlinear_torch if packing == "auto_round" else qlinear_torch_zp
        packed = kind.QuantLinear(m.bits, GROUP, K, N, False)
        packed.device = "cpu"
        zeros = 2 ** (m.bits - 1) if m.symmetric else m.zeros
        packed.pack(m.linear(), m.scales.float(), zeros, device="cpu")
    config = {"quant_method": "auto-round", "packing_format": packing}
    config |= {"bits": m.bits, "group_size": GROUP, "sym": m.symmetric}
    own = {key: getattr(packed, key) for key in ("qweight", "qzeros", "scales")}
    add(packing.rpartition(":")[2], m, config, own)


def hqq(m):
    """With 96 groups, the ten slabs of 3-bit codes end within the rows of the matrix."""
    m.format = f"int{m.bits}-g32-f16-fzp"
    own = {"W_q": Quantizer.pack[Quantizer.bit_to_packing[m.bits]](m.codes.reshape(-1, GROUP))}
    own |= {"scale": m.scales.reshape(-1, 1), "zero": m.zeros.half().reshape(-1, 1)}
    settings = {"nbits": m.bits, "group_size": GROUP}
    own |= {key: torch.tensor(value, dtype=torch.int32) for key, value in settings.items()}
    add("hqq", m, {"quant_method": "hqq", "quant_config": {"weight_quant_params": settings}}, own)


torch.manual_seed(0)
for bits in (3, 5, 6, 7):
    for tool in (compressed_tensors, gptqmodel):
        tool(Matrix(bits, symmetric=True))
        tool(Matrix(bits, act_order=bits in (3, 7)))
    # At 3 bits, AutoRound can't store a zero point of 0 in GPTQ's first version.
    auto_round(Matrix(bits, least_zero=int(bits == 3)), "auto_round:auto_gptq")
    if bits != 7:
        hqq(Matrix(bits))
for bits in (3, 5):
    auto_round(Matrix(bits, symmetric=True), "auto_round:auto_gptq")
    auto_round(Matrix(bits, symmetric=bits == 3), "auto_round")
    auto_round(Matrix(bits + 2), "auto_round:auto_awq")
save_file(tensors, Path(__file__).with_name("widths.safetensors"), cases)
