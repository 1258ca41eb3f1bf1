"""One cached kernel."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "support"))
from stored import entry

Path(sys.argv[1], "kernel").write_bytes(entry())
