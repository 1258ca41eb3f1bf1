"""A vLLM plugin that runs routed experts on moejit. docs/vllm.md is the manual.

vLLM imports this module in each of its processes, whether or not the plugin is switched on. So
everything that needs PyTorch or vLLM is imported only by `register()`.
"""

import os

__all__ = ["SETTING", "TESTED_VERSIONS", "register"]

SETTING = "MOEJIT_VLLM"
"""The environment variable that switches the plugin on."""

TESTED_VERSIONS = ("0.36.0",)


def register() -> None:
    """The entry point in `vllm.general_plugins`. It does nothing unless MOEJIT_VLLM is 1."""
    value = os.environ.get(SETTING, "")
    if value not in ("", "0", "1"):
        raise ValueError(f"{SETTING} is {value!r}; expected 1 to run experts on moejit, or 0")
    if value != "1":
        return
    try:
        from ._hook import install

        install()
    except ImportError as error:
        raise RuntimeError(
            f"moejit can't hook into this vLLM: {error}. The plugin was tested with vLLM "
            f"{', '.join(TESTED_VERSIONS)}. Install that, or unset {SETTING}"
        ) from error
