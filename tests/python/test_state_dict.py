"""A state loads only where it means what it meant when it was saved."""

import contextlib
import sys
from unittest import mock

import pytest
import torch
from safetensors.torch import load, load_file, save

import moejit
from moejit.enums import Layout
from moejit.torch import Linear, Source, pack

from common import DEVICE, LAYER_BOUNDS, ROOT, error

sys.path.insert(0, str(ROOT / "tests/released"))
from modules import fp8, int4, modules, run

NAMES = ["packed_v1", "fp8", "packed_8bit_v1", "layer"]
NARROW = {"input_dtype": torch.float8_e4m3fn, "input_recipe": moejit.Recipe.ROW}


@pytest.mark.parametrize("name", NAMES)
def test_a_state_of_release_0_1_0_gives_the_same_output(name):
    stored = load_file(ROOT / "tests/released/states.safetensors")
    state = {key.split("/")[1]: own for key, own in stored.items() if key.startswith(name + "/")}
    x, y = state.pop("x"), state.pop("y")
    torch.manual_seed(1)
    module = modules()[name].to(DEVICE)
    assert error(run(module, x.to(DEVICE)), y) > 0.5
    with contextlib.nullcontext() if name == "fp8" else pytest.warns(match="does not record"):
        module.load_state_dict(state)
    bound = 6e-2 if name == "packed_8bit_v1" else LAYER_BOUNDS[torch.bfloat16]
    assert error(run(module, x.to(DEVICE)), y) <= (bound if DEVICE == "cuda" else 1e-6)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", NAMES)
def test_a_state_survives_safetensors(name):
    saved, loaded = modules()[name], modules()[name]
    loaded.load_state_dict(load(save(saved.state_dict())))
    x = torch.randn(2, 3, 128)
    assert torch.equal(run(loaded, x), run(saved, x))


def mxfp4(layout):
    """The same weights in either layout. 224 columns leave the last unit partly empty."""
    generator = torch.Generator().manual_seed(0)
    codes = torch.randint(256, (2, 40, 112), dtype=torch.uint8, generator=generator)
    scales = torch.randint(120, 128, (2, 40, 7), dtype=torch.uint8, generator=generator)
    with mock.patch("moejit.torch.packing.Layout", mock.Mock(PACKED_8BIT_V2=layout)):
        return pack(Source(moejit.Origin.MXFP4, 40, 224, codes, scales), **NARROW)


@pytest.mark.parametrize("records_format", [True, False])
def test_mxfp4_in_the_earlier_8bit_layout_is_migrated(records_format):
    earlier, wanted = mxfp4(Layout.PACKED_8BIT_V1), mxfp4(Layout.PACKED_8BIT_V2)
    assert not torch.equal(earlier.weight, wanted.weight)
    state, module = earlier.state_dict(), mxfp4(Layout.PACKED_8BIT_V2)
    before = earlier.weight.clone()
    module.weight.zero_()
    if not records_format:
        del state["_extra_state"]
    with contextlib.nullcontext() if records_format else pytest.warns(match="does not record"):
        module.load_state_dict(state)
    assert torch.equal(module.weight, wanted.weight)
    assert torch.equal(earlier.weight, before)


MISMATCHES = {
    "int4-g64 in .* module int4-g64-f16": lambda: (int4(), int4(scale_type=torch.float16)),
    "PACKED_V1 .* module .*PACKED_8BIT_V1": lambda: (int4(), int4(**NARROW)),
    "interleaved": lambda: (int4(interleave=True), int4()),
    "64 x 128.*32 x 256": lambda: (int4(64, 128), int4(32, 256)),
    "recipe ROW": lambda: (fp8(), fp8(recipe=moejit.Recipe.BLOCK_1X128)),
    "scales is torch.float32": lambda: (fp8(), fp8(torch.bfloat16)),
    "recipe NONE": lambda: (fp8(), Linear(torch.zeros(2, 32, 128))),
}


@pytest.mark.parametrize("reason", MISMATCHES)
def test_another_format_is_refused_and_changes_nothing(reason):
    saved, module = MISMATCHES[reason]()
    before = save(module.state_dict())
    with pytest.raises(RuntimeError, match=reason):
        module.load_state_dict(saved.state_dict(), strict=False)
    assert save(module.state_dict()) == before


def test_a_later_version_is_refused():
    state = int4().state_dict()
    state["_extra_state"] = torch.tensor(list(b'{"version": 2}'), dtype=torch.uint8)
    with pytest.raises(RuntimeError, match="version 2"):
        int4().load_state_dict(state)
