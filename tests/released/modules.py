"""The modules whose states are stored here, with random weights. Release 0.1.0 can make them."""

import torch

import moejit
from moejit.torch import MLP, Layer, Linear, Source, pack


def int4(n=32, k=128, scale_type=torch.bfloat16, **options):
    codes = torch.randint(-(2**31), 2**31, (2, n, k // 8), dtype=torch.int32)
    scales = (torch.rand(2, n, k // 64) / 20).to(scale_type)
    source = Source(moejit.Origin.COMPRESSED_TENSORS, n, k, codes, scales, bits=4, group=64)
    return pack(source, **options)


def fp8(scale_type=torch.float32, recipe=moejit.Recipe.ROW):
    scales = (torch.rand(2, 32) / 3).to(scale_type)
    return Linear(torch.randn(2, 32, 128).to(torch.float8_e4m3fn), recipe=recipe, scales=scales)


def modules():
    narrow = {"input_dtype": torch.float8_e4m3fn, "input_recipe": moejit.Recipe.ROW}
    router = moejit.structs.Router(scoring=moejit.Scoring.SIGMOID, normalize=1)
    return {
        "packed_v1": int4(bias=torch.randn(2, 32)),
        "fp8": fp8(),
        "packed_8bit_v1": Layer(
            MLP(int4(128, interleave=True, **narrow), int4(128, 64, **narrow)),
            router=router,
            top_k=2,
        ),
        "layer": Layer(
            MLP(int4(64), int4(128, 64), gate=int4(64)),
            router=router,
            top_k=1,
            correction=torch.rand(2),
        ),
    }


def run(module, x):
    x = x.bfloat16()
    return module(x, logits=x[..., :2].float()) if isinstance(module, Layer) else module(x)
