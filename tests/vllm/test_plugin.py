"""Switching the plugin on, and what it does in a vLLM that has changed."""

import os
import subprocess
import sys

import pytest
import vllm
from vllm import envs
from vllm.model_executor.layers.fused_moe import FusedMoEMethodBase, RoutedExperts

import moejit.vllm

OFF = """
import sys
from importlib.metadata import entry_points

(plugin,) = entry_points(group="vllm.general_plugins", name="moejit")
plugin.load()()
assert not {"torch", "vllm"} & sys.modules.keys()
"""


@pytest.mark.parametrize("setting", [{}, {"MOEJIT_VLLM": "0"}])
def test_switched_off_it_touches_neither_vllm_nor_pytorch(setting):
    environment = {key: value for key, value in os.environ.items() if key != "MOEJIT_VLLM"}
    subprocess.run([sys.executable, "-c", OFF], env=environment | setting, check=True)


def test_a_misspelt_setting_is_refused(monkeypatch):
    monkeypatch.setenv("MOEJIT_VLLM", "yes")
    with pytest.raises(ValueError, match="MOEJIT_VLLM is 'yes'; expected 1"):
        moejit.vllm.register()


def test_registering_again_changes_nothing():
    hook = RoutedExperts._get_quant_method
    moejit.vllm.register()
    assert RoutedExperts._get_quant_method is hook


def test_compiled_graphs_are_not_shared_with_other_back_ends():
    assert envs.compile_factors()["MOEJIT_VLLM"] == moejit.__version__


def test_this_version_is_a_tested_one():
    assert vllm.__version__ in moejit.vllm.TESTED_VERSIONS


def test_another_version_gets_a_warning(monkeypatch, log):
    monkeypatch.setattr(vllm, "__version__", "0.99.0")
    monkeypatch.setattr(RoutedExperts, "_get_quant_method", RoutedExperts._get_quant_method)
    monkeypatch.delitem(envs.environment_variables, "MOEJIT_VLLM")
    moejit.vllm.register()
    assert "tested with vLLM 0.36.0, and this is 0.99.0" in log.getvalue()


def test_a_missing_hook_is_an_error(monkeypatch):
    monkeypatch.delattr(RoutedExperts, "_get_quant_method")
    with pytest.raises(RuntimeError, match=r"no RoutedExperts._get_quant_method\(.*tested with"):
        moejit.vllm.register()


def test_a_changed_hook_is_an_error(monkeypatch):
    monkeypatch.setattr(FusedMoEMethodBase, "apply", lambda self, layer, x, router_logits: x)
    with pytest.raises(RuntimeError, match=r"no FusedMoEMethodBase.apply\(.*unset MOEJIT_VLLM"):
        moejit.vllm.register()
