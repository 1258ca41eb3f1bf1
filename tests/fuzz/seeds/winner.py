"""Winners, one with a GPU whose name is no file's."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "support"))
from stored import winner

Path(sys.argv[1], "plain").write_bytes(winner())
Path(sys.argv[1], "odd").write_bytes(winner(gpu="../../é", config=""))
