"""Exports with nothing, with one winner twice, and with both kinds of item."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "support"))
from stored import entry, export, winner

Path(sys.argv[1], "empty").write_bytes(export())
Path(sys.argv[1], "twice").write_bytes(export(winner(), winner(), winner(templates="old")))
Path(sys.argv[1], "both").write_bytes(export(winner(gpu="../../x"), entry()))
