"""Random operands in each format, and the numbers that they stand for."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

# The 4-bit formats, and how many of a row's codes share a scale.
GROUPS = {"int4-g128": 128, "mxfp4": 32, "nvfp4": 16}
FP8_BLOCK = 128
E2M1 = [sign * size for sign in (1, -1) for size in (0, 0.5, 1, 1.5, 2, 3, 4, 6)]


@dataclass
class Operand:
    """Numbers [..., k]. 4-bit codes are two to a byte, the low one first."""

    format: str
    codes: Tensor
    scales: Tensor
    divisors: Tensor | None = None  # NVFP4's second scale, one for each expert

    @classmethod
    def draw(cls, format: str, *shape: int) -> "Operand":
        """Every number is drawn on its own, so no two experts are alike."""
        *rows, k = shape
        if format not in GROUPS:
            numbers = torch.randn(shape, dtype=torch.bfloat16)
            if format == "bf16":
                return cls(format, numbers.div_(32), torch.ones(rows))
            if format == "fp8-block":
                rows[-1:] = [math.ceil(size / FP8_BLOCK) for size in shape[-2:]]
            return cls(format, numbers.to(torch.float8_e4m3fn), (torch.rand(rows) + 0.5) / 32)
        codes = torch.randint(256, (*rows, k // 2), dtype=torch.uint8)
        groups = (*rows, math.ceil(k / GROUPS[format]))
        if format == "mxfp4":
            return cls(format, codes, torch.randint(120, 124, groups, dtype=torch.uint8))
        scales = torch.rand(groups, dtype=torch.bfloat16) + 0.5
        if format == "nvfp4":
            divisors = 64 * (torch.rand(shape[0], 1) + 0.5)
            return cls(format, codes, scales.to(torch.float8_e4m3fn), divisors)
        return cls(format, codes, scales / 64)

    @property
    def shape(self) -> tuple[int, ...]:
        *rows, k = self.codes.shape
        return (*rows, 2 * k if self.format in GROUPS else k)

    @property
    def expert_bytes(self) -> int:
        return int(self.codes[0].nbytes + (self.format != "bf16") * self.scales[0].nbytes)

    def decode(self, index: int) -> Tensor:
        """One expert of weights, or one row of an input, in f32."""
        codes, scales, k = self.codes[index], self.scales[index].float(), self.shape[-1]
        if self.format == "fp8-block":
            scales = scales.repeat_interleave(FP8_BLOCK, 0).repeat_interleave(FP8_BLOCK, 1)
            return codes.float() * scales[: len(codes), :k]
        if self.format not in GROUPS:
            return codes.float() * scales[..., None]
        nibbles = torch.stack((codes & 15, codes >> 4), -1).flatten(-2).int()
        values = nibbles - 8 if self.format == "int4-g128" else torch.tensor(E2M1)[nibbles]
        if self.format == "mxfp4":
            scales = (scales - 127).exp2()
        if self.divisors is not None:
            scales = scales / self.divisors[index]
        return values * scales.repeat_interleave(GROUPS[self.format], -1)[..., :k]
