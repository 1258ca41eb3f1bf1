import gc
import io
import logging
import os
import tempfile

# vLLM finds the plugin by its entry point, as it does for a user.
os.environ["MOEJIT_VLLM"] = "1"
os.environ["VLLM_CACHE_ROOT"] = (cache := tempfile.TemporaryDirectory()).name

import pytest

import folders
from engine import configure, serve


@pytest.fixture(autouse=True, scope="session")
def imported(tmp_path_factory):
    """vLLM imports much on first use. Doing that once here spares the ranks that tests fork."""
    for name in ("int4", "gpt-oss-mxfp4"):
        with serve(configure(folders.write(tmp_path_factory.mktemp(name) / "model", name).path)):
            pass


@pytest.fixture(autouse=True)
def quick_collections():
    """vLLM collects garbage whenever it loads a model, and would scan all its modules each time."""
    gc.freeze()


@pytest.fixture
def name():
    return "int4"


@pytest.fixture
def folder(name, tmp_path):
    return folders.write(tmp_path / "model", name)


@pytest.fixture
def log(monkeypatch):
    """Holds what the plugin writes to vLLM's log."""
    text = io.StringIO()
    monkeypatch.setattr(logging.getLogger("vllm.moejit"), "handlers", [logging.StreamHandler(text)])
    return text
