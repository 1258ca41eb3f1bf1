"""Casting a module changes its activations' type, and never rounds what is quantized."""

import pytest
import torch

import moejit
from moejit.torch import MLP, Layer, Linear, Source, pack

from common import DEVICE, random

CASTS = {
    "to": lambda module: module.to(torch.bfloat16),
    "to a device too": lambda module: module.to(DEVICE, torch.float16),
    "half": lambda module: module.half(),
    "float": lambda module: module.float(),
    "type": lambda module: module.type(torch.float16),
}


def random_bytes(*shape):
    return torch.randint(0, 120, shape, dtype=torch.uint8, device=DEVICE)


def quantized_linears():
    fp8, scales = random_bytes(2, 128, 128).view(torch.float8_e4m3fn), random(2, 1, 1).float() / 3
    yield Linear(
        fp8,
        recipe=moejit.Recipe.BLOCK_128X128,
        scales=scales,
        input_dtype=torch.float8_e4m3fn,
        input_recipe=moejit.Recipe.TENSOR,
        input_scale=scales[0],
    )
    yield Linear(
        random_bytes(2, 128, 64).view(torch.float4_e2m1fn_x2),
        recipe=moejit.Recipe.BLOCK_1X16,
        scales=fp8[:, :, :8],
        global_scales=scales.flatten(),
    )
    yield pack(Source(moejit.Origin.GGUF, 128, 128, random_bytes(2, 128, 72), ggml_type=2))


@pytest.mark.parametrize("cast", CASTS.values(), ids=CASTS)
def test_a_cast_leaves_quantized_weights_and_scales_alone(cast):
    for linear in quantized_linears():
        before = linear.tensors()
        cast(Layer(MLP(linear, linear)))
        for name, tensor in linear.tensors().items():
            assert (tensor.dtype, tensor.data_ptr()) == (
                before[name].dtype,
                before[name].data_ptr(),
            )


def test_a_cast_converts_the_bias_and_unquantized_weights():
    linear = Linear(random(2, 8, 16), random(2, 8)).half()
    assert (linear.weight.dtype, linear.bias.dtype) == (torch.float16, torch.float16)


def test_exact_buffers_still_move():
    for linear in quantized_linears():
        dtypes = {name: tensor.dtype for name, tensor in linear.tensors().items()}
        for move, device in [
            (lambda module: module.to("meta", torch.float16), "meta"),
            (lambda module: module.to_empty(device="cpu"), "cpu"),
        ]:
            moved = move(linear).tensors()
            assert {name: tensor.dtype for name, tensor in moved.items()} == dtypes
            assert {tensor.device.type for tensor in moved.values()} == {device}
