"""The `moejit` command."""

import os
import sys

from ._library import NATIVE, nvrtc_wheels


def main() -> None:
    # The command looks for NVIDIA's wheels under PYTHONPATH, and takes one that suits the driver.
    roots = [str(library.parents[3]) for library in nvrtc_wheels()]
    path = os.pathsep.join(filter(None, [*roots, os.environ.get("PYTHONPATH")]))
    arguments = ["moejit", *sys.argv[1:]]
    os.execve(NATIVE / "moejit-command", arguments, os.environ | {"PYTHONPATH": path})


if __name__ == "__main__":
    main()
