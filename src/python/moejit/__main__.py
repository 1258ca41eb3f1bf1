"""The `moejit` command."""

import os
import sys

from ._library import NATIVE, nvrtc_wheels


def main() -> None:
    # pip's NVRTC folders go on the loader's path. MOEJIT_NVRTC would name only one, whereas this
    # lets the command choose the version that suits the driver.
    folders = [os.environ.get("LD_LIBRARY_PATH"), *(str(found.parent) for found in nvrtc_wheels())]
    path = os.pathsep.join(filter(None, folders))
    arguments = ["moejit", *sys.argv[1:]]
    os.execve(NATIVE / "moejit-command", arguments, os.environ | {"LD_LIBRARY_PATH": path})


if __name__ == "__main__":
    main()
