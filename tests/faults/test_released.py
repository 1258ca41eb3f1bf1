"""Plans and caches that release 0.1.0 wrote still open, and mean the same."""

import json
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "support"))
from command import NO_NVRTC, RECORDING, ROOT, SHAPE, CommandTest

RELEASED = ROOT / "tests/released"


class Released(CommandTest):
    def test_plans_keep_every_field_and_can_be_warmed(self):
        plans = ["warm", "--plans", RELEASED / "plans.txt"]
        self.assertEqual(
            [set(line.split()) for line in self.moejit(*plans, "--print").splitlines()],
            [set(line.split()) for line in plans[2].read_text().splitlines()],
        )
        warmed = self.moejit(*plans, "--arch=sm_90", "--max-tokens=1", env=RECORDING)
        self.assertRegex(warmed, "compiled [1-9]")

    def test_an_export_gives_the_same_cache(self):
        export = RELEASED / "cache.moejit"
        self.assertIn("imported 2 winners and 1 kernels", self.moejit("cache", "import", export))
        self.assertIn("3 sound, 0 damaged", self.moejit("cache", "verify"))
        then = json.loads((RELEASED / "cache.json").read_text())
        now = json.loads(self.moejit("cache", "list", "--json").replace(f"{self.cache}/", ""))
        for kind in ("kernels", "winners"):
            for old, new in zip(then[kind], now[kind], strict=True):
                del old["stale"]  # The templates have changed since.
                self.assertEqual({key: new[key] for key in old}, old)

        kernel = then["kernels"][0]
        ptx = self.moejit("dump", "--key", kernel["key"], env=NO_NVRTC)
        self.assertIn(f".entry {kernel['name']}", ptx)
        for winner in then["winners"]:
            flags = [*SHAPE, "--tokens", winner["tokens"], "--emit=stats"]
            stats = self.moejit("dump", *flags, env=RECORDING)
            self.assertIn(f"config: {winner['config']}\nchoice: stored winner", stats)


if __name__ == "__main__":
    unittest.main(verbosity=2)
