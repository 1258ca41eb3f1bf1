"""Each MoE type of Transformers against its own block, through each way into moejit."""

import contextlib
import re

import pytest
import torch
import transformers
from packaging.version import Version

import moejit.transformers
from moejit.torch import Layer
from moejit.transformers._linears import PackedLinear

import models
from common import DEVICE, ROOT, compile_whole, error
from models import Spy, Subject

TABLE = ROOT / "src" / "checkpoint" / "architectures" / "table.c"

# The types that moejit refuses, with a word of its reason. All others must match Transformers.
NO_EXPERTS = {"ergo": "norm", "muse_spark": "norm"}
NO_BLOCK = NO_EXPERTS | {
    "axk1": "norm",
    "diffusion_gemma": "another input",
    "ernie4_5_vl_moe": "image tokens",
    "gemma4": "another input",
    "gemma4_text": "another input",
    "inkling_mm_model": "shared experts",
    "inkling_text": "shared experts",
    "jetmoe": "bias",
    "longcat_flash": "pass their input through",
    "phimoe": "SparseMixer",
    "zaya": "MLP",
}
# Before 5.27, Transformers may lack the interface for these types, or need more of their configs.
RECENT = {"aria_text", "diffusion_gemma", "step3p7"}
IS_RECENT = Version(transformers.__version__) >= Version("5.27")


def subject_of(kind, folder, **options):
    if not IS_RECENT and (kind in RECENT or kind not in models.model_types()):
        pytest.skip(f"{kind} needs a later Transformers than {transformers.__version__}")
    return Subject(kind, folder, **options)


needs_recent = pytest.mark.skipif(not IS_RECENT, reason="the table follows Transformers 5.27")


@needs_recent
def test_every_type_of_the_table_is_compared():
    rows = re.findall(r'^ *\{(?:\.types = )?"([^"]+)"', TABLE.read_text(), re.M)
    listed = {kind for row in rows for kind in row.split()} & set(transformers.CONFIG_MAPPING)
    compared = set(models.model_types())
    for kind in models.model_types():
        parts = transformers.CONFIG_MAPPING[kind].sub_configs.values()
        compared |= {getattr(part, "model_type", None) for part in parts}
    assert "mixtral" in listed and not listed - compared


def refusal(kind, gaps):
    if kind not in gaps:
        return contextlib.nullcontext()
    return pytest.raises((moejit.Error, ValueError), match=gaps[kind])


@needs_recent
@pytest.mark.parametrize("defaults", [False, True], ids=["options", "defaults"])
@pytest.mark.parametrize("kind", models.model_types())
def test_checkpoints_give_the_blocks_of_transformers(kind, defaults, tmp_path):
    subject = Subject(kind, tmp_path, defaults=defaults)
    with refusal(kind, NO_EXPERTS):
        subject.check_layers()
        subject.check_load_experts()
    with refusal(kind, NO_BLOCK | ({} if defaults else {"axk2": "outside the groups"})):
        subject.check_load_block()


# Each of these has a gate function, a layout or a block that none of the others has.
@pytest.mark.parametrize(
    "kind",
    ["aria_text", "beam", "dbrx", "deepseek_v4", "ergo", "gemma4_text", "inkling2_text", "jetmoe"]
    + ["lfm2_moe", "llama4", "minimax_m3_vl_text", "muse_spark", "nemotron_h"]
    + ["openai_privacy_filter", "step3p7"],
)
def test_experts_implementation(kind, tmp_path):
    subject_of(kind, tmp_path).check_implementation(DEVICE)


@pytest.mark.parametrize("kind", ["llama4", "dbrx", "jetmoe", "qwen3_vl_moe"])
def test_set_experts_implementation_switches_both_ways(kind, tmp_path):
    subject = subject_of(kind, tmp_path)
    model = subject.model_class.from_pretrained(subject.folder, dtype=torch.float32).to(DEVICE)
    model.set_experts_implementation("moejit")
    subject.check_model(model)
    model.set_experts_implementation("eager")
    with Spy() as spy:
        models.run_block(model, subject.blocks[0], subject.x.to(DEVICE), subject.routes)
    assert not spy.used


@pytest.mark.parametrize("kind", ["bailing_hybrid", "llama4_text", "muse_spark"])
def test_compiled_layers_keep_their_own_activations(kind, tmp_path):
    subject = subject_of(kind, tmp_path, first_k_dense_replace=0)
    blocks, x = models.modules_of(subject.check_implementation(DEVICE)), subject.x.to(DEVICE)[None]
    for name in subject.compared:  # Only the later layers of the first type have a clamp.
        with torch.no_grad():
            got, expected = compile_whole(blocks[name])(x), blocks[name](x)
        assert error(got[0], expected[0]) <= models.BOUND


@pytest.mark.parametrize(
    ("kind", "format"),
    [
        ("deepseek_v4", "fp8"),  # Its names on disk are not Transformers'.
        ("diffusion_gemma", "int4"),  # Its encoder is tied to its decoder.
        ("gpt_oss", "fp8"),  # Its stacks have the inputs first.
        ("granitemoe", "fp8"),  # Its stacks are named as linears.
        ("jamba", "int4"),  # It reads the weight of one of its linears.
        ("kimi_linear", "fp8"),  # Its shared experts are renamed.
        ("llama4", "int4"),  # Its blocks are never dispatched.
        ("minimax_m3_vl", "int4"),  # Its shared experts' gate and up are concatenated.
        ("mistral_large4", "fp8"),  # Its keys' rows are permuted.
        ("nemotron_h", "fp8"),  # Its experts have no gate, and a latent size.
        ("qwen3_omni_moe_thinker", "int4"),  # Its blocks initialize their experts.
    ],
)
def test_from_pretrained_packs_the_experts(kind, format, tmp_path):
    subject = subject_of(kind, tmp_path, unit=128)
    model = subject.check_from_pretrained(format, DEVICE)
    assert type(model) is subject.model_class
    assert any(isinstance(own, PackedLinear) for own in model.modules()) == (kind not in NO_BLOCK)
    if kind not in NO_BLOCK:
        if kind != "kimi_linear":  # Its attention takes seconds on a CPU.
            subject.check_logits(model)
        x = subject.x.to(DEVICE)[None]
        with Spy() as spy:
            models.modules_of(model)[subject.blocks[-1]](x)
        assert [op for op in spy.ops if op != "aten::view"] == ["moejit::layer"]
    listed = {models.short_name(name) for name, _ in model.named_modules()}
    assert set(subject.blocks) <= listed  # Tied blocks too must be modules of their own.
    assert any(isinstance(own, Layer) for own in model.modules()) and not models.experts_of(model)


@pytest.mark.parametrize("kind", ["dbrx", "ergo", "jetmoe"])
def test_from_pretrained_runs_other_experts_in_place(kind, tmp_path):
    subject_of(kind, tmp_path).check_from_pretrained("bf16", DEVICE)


def test_from_pretrained_keeps_the_experts_of_vision_and_text_apart(tmp_path):
    subject = subject_of("ernie4_5_vl_moe", tmp_path, unit=128)
    with pytest.warns(UserWarning, match="can't pack Ernie4_5_VLMoeMoeExperts"):
        model = subject.check_from_pretrained("int4", DEVICE)
    assert any("vision_moe" in name for name in models.experts_of(model))


def test_from_pretrained_keeps_the_experts_of_thinker_and_talker_apart(tmp_path):
    subject = subject_of("qwen3_omni_moe", tmp_path, enable_audio_output=True)
    assert [name.startswith("talker") for name in subject.compared] == [False, True]
    model = subject.check_from_pretrained("bf16", DEVICE)
    assert {name.split(".")[0] for name in models.experts_of(model)} == {"talker"}


def test_from_pretrained_takes_a_class(tmp_path):
    subject = subject_of("qwen3_5_moe", tmp_path, unit=128)
    assert type(subject.check_from_pretrained("fp8", DEVICE)).__name__ == "Qwen3_5MoeForCausalLM"
    chosen = transformers.AutoModelForImageTextToText
    model = subject.check_from_pretrained("fp8", DEVICE, model_class=chosen)
    assert type(model) is subject.model_class
    with pytest.raises(ValueError, match="MixtralModel is no class for a qwen3_5_moe model"):
        moejit.transformers.from_pretrained(subject.folder, model_class=transformers.MixtralModel)


@pytest.mark.parametrize("kind", ["ergo", "jetmoe"])
def test_from_pretrained_decodes_the_stacks_that_it_cannot_pack(kind, tmp_path):
    with pytest.warns(UserWarning, match="so it decodes their weights"):
        subject_of(kind, tmp_path, unit=128).check_from_pretrained("fp8", DEVICE)


def test_from_pretrained_names_the_experts_that_it_cannot_read(tmp_path):
    folder = subject_of("muse_spark", tmp_path, unit=128).folder_in("int4")
    with pytest.raises(NotImplementedError, match="norm after each expert"):
        moejit.transformers.from_pretrained(folder, device_map=DEVICE)
