"""grouped_mm and scaled_grouped_mm, against float64 and PyTorch's own."""

import inspect
import itertools

import pytest
import torch
from torch.nn import functional
from torch.nn.functional import ScalingType, SwizzleType

import moejit
from moejit.torch import grouped_mm, scaled_grouped_mm

from common import DEVICE, GEMM_BOUNDS, compile_whole, error, needs_gpu, random, vector

MODES = ["2d3d", "2d2d", "3d2d", "3d3d"]
ENDS, M, N, K = [16, 16, 64], 24, 32, 48
G, BOUND, E4M3 = len(ENDS), GEMM_BOUNDS[torch.bfloat16], torch.float8_e4m3fn


def operands(mode, dtype=torch.bfloat16, length=ENDS[-1], ends=ENDS):
    """A row-major a and a column-major b. `length` is that of the side that is cut."""
    shape_a = {"2d3d": (length, K), "2d2d": (M, length)}.get(mode, (G, M, K))
    shape_b = {"3d2d": (length, K), "2d2d": (N, length)}.get(mode, (G, N, K))
    offs = None if mode == "3d3d" else torch.tensor(ends, dtype=torch.int32, device=DEVICE)
    return random(*shape_a, dtype=dtype), random(*shape_b, dtype=dtype).mT, offs


def expected(a, b, offs):
    a, b = a.double(), b.double()
    if offs is None:
        return a @ b
    cuts = [slice(*ends) for ends in itertools.pairwise([0, *offs.tolist()])]
    if b.dim() == 3:
        return torch.cat([a[cut] @ b[i] for i, cut in enumerate(cuts)])
    if a.dim() == 3:
        return torch.cat([a[i] @ b[:, cut] for i, cut in enumerate(cuts)], 1)
    return torch.stack([a[:, cut] @ b[cut] for cut in cuts])


@pytest.mark.parametrize("ours", [grouped_mm, scaled_grouped_mm])
def test_signatures_are_those_of_pytorch(ours):
    def parameters(function):
        return [
            (p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()
        ]

    assert parameters(ours) == parameters(getattr(functional, ours.__name__))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", GEMM_BOUNDS)
def test_forward_and_backward(mode, dtype):
    a, b, offs = operands(mode, dtype)
    exact = [matrix.double().requires_grad_() for matrix in (a, b)]
    got, wanted = (
        grouped_mm(a.requires_grad_(), b.requires_grad_(), offs=offs),
        expected(*exact, offs),
    )
    assert got.dtype == dtype and error(got, wanted) <= GEMM_BOUNDS[dtype]
    gradient = random(*got.shape, dtype=dtype)
    got.backward(gradient)
    wanted.backward(gradient.double())
    for ours, theirs in zip((a, b), exact, strict=True):
        assert error(ours.grad, theirs.grad) <= GEMM_BOUNDS[dtype]


def test_bias_and_rows_past_the_last_offset():
    a, b, offs = operands("2d3d", length=70, ends=[5, 5, 61])
    leaves = [given.requires_grad_() for given in (a, b, random(G, N))]
    exact = [leaf.detach().double().requires_grad_() for leaf in leaves]
    got = grouped_mm(a, b, offs=offs, bias=leaves[2], out_dtype=torch.float32)[:61]
    wanted = expected(*exact[:2], offs) + exact[2][[0] * 5 + [2] * 56]
    assert got.dtype == torch.float32 and error(got, wanted) <= BOUND
    got.sum().backward()
    wanted.sum().backward()
    assert not a.grad[61:].any()
    for ours, theirs in zip(leaves, exact, strict=True):
        assert error(ours.grad, theirs.grad) <= BOUND


@pytest.mark.parametrize(
    "view",
    [
        lambda m: m.mT.contiguous().mT if m.is_contiguous() else m.contiguous(),
        lambda m: functional.pad(m, (1, 2))[..., 1:-2],
        lambda m: m.repeat_interleave(2, -1)[..., ::2],
        lambda m: m[:1].expand(m.shape),
    ],
    ids=["transposed", "misaligned", "strided", "expanded"],
)
def test_any_strides(view):
    a, b, offs = operands("2d3d")
    a, b = view(a), view(b)
    assert error(grouped_mm(a, b, offs=offs), expected(a, b, offs)) <= BOUND


def test_no_rows():
    a, b, offs = operands("2d3d", length=0, ends=[0] * G)
    got = grouped_mm(a, b.requires_grad_(), offs=offs)
    got.sum().backward()
    assert got.shape == (0, N) and not b.grad.any()


def row_scales(mode, a, b):
    """PyTorch's RowWise scales, and the product that they give."""
    scale_a, scale_b = (
        torch.rand((G, rows) if matrix.dim() == 3 or mode == "2d2d" else (rows,), device=DEVICE)
        + 0.5
        for matrix, rows in ((a, a.shape[-2]), (b, b.shape[-1]))
    )
    if mode == "2d2d":
        factors = scale_a[:, :, None] * scale_b[:, None]
        return scale_a.flatten(), scale_b.flatten(), lambda offs: expected(a, b, offs) * factors
    scaled = a.double() * scale_a[..., None], b.double() * scale_b[..., None, :]
    return scale_a, scale_b, lambda offs: expected(*scaled, offs)


@pytest.mark.parametrize("mode", MODES)
def test_row_wise(mode):
    a, b, offs = operands(mode, E4M3)
    scale_a, scale_b, product = row_scales(mode, a, b)
    given = a, b, scale_a, ScalingType.RowWise, scale_b, ScalingType.RowWise
    assert error(scaled_grouped_mm(*given, offs=offs), product(offs)) <= BOUND


@needs_gpu
@pytest.mark.parametrize("mode", MODES)
def test_agrees_with_pytorch(mode):
    if torch.cuda.get_device_capability()[0] not in (9, 10):
        pytest.skip("PyTorch's grouped GEMMs need a GPU of capability 9 or 10")
    a, b, offs = operands(mode, ends=[16, 32, 64])
    assert error(grouped_mm(a, b, offs=offs), functional.grouped_mm(a, b, offs=offs)) <= BOUND
    a, b = a.to(E4M3), b.to(E4M3)
    scale_a, scale_b, _ = row_scales(mode, a, b)
    given = a, b, scale_a, ScalingType.RowWise, scale_b, ScalingType.RowWise
    theirs = functional.scaled_grouped_mm(*given, offs=offs)
    assert error(scaled_grouped_mm(*given, offs=offs), theirs) <= BOUND


@pytest.mark.parametrize("name", ["2d3d_ragged", "2d2d"])
@pytest.mark.parametrize("swizzled", [True, False])
def test_mxfp8(name, swizzled):
    t, _ = vector(f"mxfp8_grouped_{name}")
    a, b = (t[f"scale_{side}{'' if swizzled else '_plain'}"] for side in "ab")
    recipe, swizzle = ScalingType.BlockWise1x32, SwizzleType(int(swizzled))
    matrices = t["mat_a"], t["mat_b_t"].mT
    got = scaled_grouped_mm(*matrices, a, recipe, b, recipe, swizzle, swizzle, offs=t["offs"])
    assert error(got, t["y"]) <= BOUND


def test_deepseek_blocks_and_tensor_scales():
    a, b = random(64, 256, dtype=E4M3), random(G, 160, 256, dtype=E4M3)
    offs = operands("2d3d")[2]
    rows, blocks = torch.rand(64, 2, device=DEVICE), torch.rand(G, 2, 2, device=DEVICE)
    recipes = ScalingType.BlockWise1x128, ScalingType.BlockWise128x128
    got = scaled_grouped_mm(a, b.mT, rows, recipes[0], blocks, recipes[1], offs=offs)
    spread = blocks.repeat_interleave(128, 1)[:, :160].repeat_interleave(128, 2)
    decoded = a.double() * rows.repeat_interleave(128, 1), (b.double() * spread).mT
    assert error(got, expected(*decoded, offs)) <= BOUND

    one, each, recipe = rows[0, 0], blocks[:, :1, :1], ScalingType.TensorWise
    got = scaled_grouped_mm(a, b.mT, one, recipe, each, recipe, offs=offs)
    assert error(got, expected(a.double() * one, b.mT.double() * each, offs)) <= BOUND


def test_nvfp4():
    values = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], device=DEVICE)

    def operand(*rows):
        codes = torch.randint(16, (*rows, 64), device=DEVICE)
        scales = (torch.rand(*rows, 4, device=DEVICE) + 0.5).to(E4M3)
        decoded = torch.cat([values, -values])[codes] * scales.float().repeat_interleave(16, -1)
        packed = (codes[..., ::2] + 16 * codes[..., 1::2]).byte().view(torch.float4_e2m1fn_x2)
        return packed, [scales, torch.rand(G, device=DEVICE) + 0.5], decoded

    (a, scale_a, exact_a), (b, scale_b, exact_b) = operand(64), operand(G, N)
    offs, recipe = operands("2d3d")[2], [ScalingType.BlockWise1x16, ScalingType.TensorWise]
    got = scaled_grouped_mm(a, b.mT, scale_a, recipe, scale_b, recipe, offs=offs)
    factors = (scale_a[1] * scale_b[1])[:, None, None]
    assert error(got, expected(exact_a, exact_b.mT * factors, offs)) <= BOUND


def test_compiles_once_for_all_token_counts():
    def both(a, b, offs, scale_a, scale_b):
        codes, recipe = (a.detach().to(E4M3), b.detach().to(E4M3)), ScalingType.RowWise
        scaled = scaled_grouped_mm(*codes, scale_a, recipe, scale_b, recipe, offs=offs)
        return grouped_mm(a, b, offs=offs), scaled

    compiled = compile_whole(both)
    for length in (64, 57):
        a, b, offs = operands("2d3d", length=length, ends=[16, 16, length])
        given = a.requires_grad_(), b.requires_grad_(), offs, *row_scales("2d3d", a, b)[:2]
        with torch.compiler.set_stance("default" if length == 64 else "fail_on_recompile"):
            results = compiled(*given), both(*given)
        gradient = random(length, N)
        ours, eager = ([*r, *torch.autograd.grad(r[0], (a, b), gradient)] for r in results)
        assert all(map(torch.equal, ours, eager))


def test_scaled_refuses_a_backward():
    a, b, offs = operands("2d3d", E4M3)
    scale_a, scale_b, _ = row_scales("2d3d", a, b)
    recipe = ScalingType.RowWise
    got = scaled_grouped_mm(a, b, scale_a.requires_grad_(), recipe, scale_b, recipe, offs=offs)
    with pytest.raises(NotImplementedError, match="scaled_grouped_mm has no backward"):
        got.sum().backward()


def scaled(a, b, offs, scale_a=None, recipe=ScalingType.RowWise, **options):
    scale_a = torch.ones(len(a), device=DEVICE) if scale_a is None else scale_a.to(DEVICE)
    scale_b = torch.ones(G, N, device=DEVICE), ScalingType.RowWise
    return scaled_grouped_mm(
        a.to(E4M3), b.to(E4M3), scale_a, recipe, *scale_b, offs=offs, **options
    )


REFUSALS = {
    "offs is needed": lambda a, b, offs: grouped_mm(a, b),
    r"expected \[M, K\]": lambda a, b, offs: grouped_mm(a[:, 1:], b, offs=offs),
    "there are 2 groups": lambda a, b, offs: grouped_mm(a, b, offs=offs[1:]),
    "torch.float16": lambda a, b, offs: grouped_mm(a, b.half(), offs=offs),
    "float64": lambda a, b, offs: grouped_mm(a.double(), b.double(), offs=offs),
    "index_type is f32": lambda a, b, offs: grouped_mm(a, b, offs=offs.float()),
    "bias has the shape": lambda a, b, offs: grouped_mm(a, b, offs=offs, bias=a),
    "scale_a has the shape": lambda *given: scaled(*given, torch.ones(3)),
    "ROW takes torch.float32": lambda *given: scaled(*given, torch.ones(64).half()),
    "recipe": lambda *given: scaled(*given, recipe=ScalingType.BlockWise1x16),
    "swizzled": lambda *given: scaled(*given, swizzle_a=SwizzleType.SWIZZLE_32_4_4),
    "contraction_dim": lambda *given: scaled(*given, contraction_dim=(0, 0)),
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_refusals(reason):
    with pytest.raises((ValueError, TypeError, moejit.Error), match=reason):
        REFUSALS[reason](*operands("2d3d"))
