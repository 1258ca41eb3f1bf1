"""moejit cache."""

import json
import os
import re
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "support"))
import stored
from command import RECORDING, SHAPE, CommandTest


class CacheTest(CommandTest):
    def setUp(self):
        super().setUp()
        self.file = self.folder / "export"

    def fill(self):
        self.moejit("warm", *SHAPE, "--max-tokens", 2, env=RECORDING)
        self.kernels = sorted(self.cache.rglob("*.kernel"))
        self.winners = sorted(self.cache.rglob("*.txt"))

    def report(self, *arguments, status=0):
        return json.loads(self.moejit("cache", *arguments, "--json", status=status, stdout=True))

    def put(self, *items):
        self.file.write_bytes(stored.export(*items))
        return self.report("import", self.file)

    def files(self, folder):
        paths = (path for path in folder.rglob("*") if path.is_file() and path.name != "lock")
        return {path.relative_to(folder): path.read_bytes() for path in paths}


class Contents(CacheTest):
    def test_list_shows_keys_that_dump_takes(self):
        self.assertEqual(self.moejit("cache", "list"), "0 kernels and 0 winners in 0.0 MiB\n")
        self.fill()
        listed = self.report("list")
        self.assertEqual([Path(kernel["path"]) for kernel in listed["kernels"]], self.kernels)
        self.assertEqual(listed["bytes"], sum(map(len, self.files(self.cache).values())))
        self.assertEqual(sorted(winner["tokens"] for winner in listed["winners"]), [1, 2])
        first = listed["kernels"][0]
        self.assertEqual(
            (first["target"], first["nvrtc"], first["stale"]), ("sm_90a", "13.0", False)
        )
        self.assertIn(first["name"], self.moejit("dump", "--key", first["key"], "--emit", "stats"))
        elsewhere = {"MOEJIT_CACHE_PATH": str(self.cache), "MOEJIT_CACHE_DIR": "/nonexistent"}
        self.assertIn(f"kernel {first['key']} sm_90a", self.moejit("cache", "list", env=elsewhere))

    def test_verify_finds_damage_and_prune_removes_it(self):
        self.fill()
        self.assertEqual(self.report("verify")["sound"], len(self.kernels) + 2)
        empty, halved, flipped, misplaced, *sound = self.kernels
        empty.write_bytes(b"")
        halved.write_bytes(halved.read_bytes()[:9999])
        flipped.write_bytes(flipped.read_bytes().replace(b"MJ_THREADS", b"MJ_THREADs"))
        misplaced.write_bytes(sound[0].read_bytes())
        self.winners[0].write_bytes(self.winners[0].read_bytes().replace(b"rows=", b"rows=1"))
        odd = Path(os.fsdecode(bytes(empty.parent) + b"/\xff.kernel"))
        odd.write_bytes(stored.entry(version=3))
        spelled = odd.with_name(r"\xff.kernel")
        damaged = [empty, halved, flipped, misplaced, self.winners[0], spelled]
        reasons = {row["path"]: row["reason"] for row in self.report("verify", status=1)["damaged"]}
        self.assertCountEqual(reasons, map(str, damaged))
        self.assertIn("version 3", reasons[str(damaged[-1])])

        self.assertCountEqual(self.report("prune", "--dry-run")["removed"], reasons)
        self.assertCountEqual(self.report("prune")["removed"], reasons)
        self.assertEqual(self.moejit("cache", "verify"), f"{len(sound) + 1} sound, 0 damaged\n")
        sound[0].chmod(0o666)
        self.assertIn(f"chmod -R go-w {sound[0]}", self.moejit("cache", "verify", status=1))
        self.cache.chmod(0o777)
        self.assertIn(f"chmod -R go-w {self.cache}`", self.moejit("cache", "list", status=1))

    def test_prune_by_age_templates_and_size(self):
        self.fill()
        self.put(stored.entry(), stored.winner())
        foreign = self.kernels[0].with_name("notes")
        foreign.write_text("mine")
        for path in (self.kernels[1], foreign, *self.winners):
            os.utime(path, (1, 1))
        # Reading files to prune them must not count as using them.
        self.assertEqual(self.report("prune")["removed"], [])
        self.assertEqual(self.report("prune", "--older-than", 9)["removed"], [str(self.kernels[1])])
        (stale,) = self.report("prune", "--stale")["removed"]
        self.assertIn(stored.HASH, stale)
        sizes = [path.stat().st_size for path in self.cache.rglob("*.kernel")]
        limit_kib = sum(sizes) // 2 >> 10
        self.moejit("cache", "prune", "--max-size", f"{limit_kib}K")
        left = sum(path.stat().st_size for path in self.cache.rglob("*.kernel"))
        self.assertTrue(0 < left <= limit_kib << 10)
        self.moejit("cache", "prune", "--max-size", 0)
        self.assertEqual(sorted(p.suffix for p in self.files(self.cache)), ["", *[".txt"] * 3])

    def test_mistakes_are_named(self):
        self.assertIn("  verify ", self.moejit("cache", "--help"))
        self.assertIn("--older-than", self.moejit("cache", "prune", "--help"))
        mistakes = {
            "name an action": (2, "clear"),
            "name the file": (2, "import"),
            "no flag --stale": (2, "list", "--stale"),
            '"1,5G"': (2, "prune", "--max-size", "1,5G"),
            "no --json": (2, "export", "-", "--json"),
            "/nonexistent: No such file": (1, "verify", "--cache", "/nonexistent"),
            "no winners": (1, "export", self.file),
            "not a regular file": (1, "export", self.folder),
        }
        for mention, (status, *arguments) in mistakes.items():
            self.assertIn(mention, self.moejit("cache", *arguments, status=status))


class Transfer(CacheTest):
    def test_winners_go_through_a_pipe_and_kernels_on_request(self):
        self.fill()
        other = ["--cache", self.folder / "other"]
        self.moejit("cache", "import", "-", *other, input=self.moejit("cache", "export", "-"))
        self.assertEqual([path.suffix for path in self.files(other[1])], [".txt", ".txt"])
        self.assertEqual(self.report("export", self.file, "--kernels")["winners"], 2)
        counts = self.report("import", self.file, *other)
        self.assertEqual((counts["present"], counts["kernels"]), (2, len(self.kernels)))
        self.assertEqual(self.files(other[1]), self.files(self.cache))

    def test_a_winner_is_replaced_unless_the_newcomer_is_outdated(self):
        self.fill()
        lines = self.winners[0].read_bytes().partition(b"checksum")[0]
        outdated = stored.sealed(re.sub(rb"templates: \w+", b"templates: old", lines))
        self.assertEqual(self.put(outdated)["outdated"], 1)
        self.assertEqual(self.winners[0].read_bytes(), stored.sealed(lines))
        retuned = stored.sealed(lines.replace(b"nanoseconds: ", b"nanoseconds: 1"))
        self.assertEqual(self.put(retuned)["winners"], 1)
        self.assertEqual(self.winners[0].read_bytes(), retuned)

    def test_a_bad_export_changes_nothing(self):
        first = stored.winner()
        good = stored.export(first, stored.entry())
        bad = {
            "does not begin with": b"",
            "version 2, not 1": good.replace(b"export 1", b"export 2"),
            "CRLF": good.replace(b"\n", b"\r\n"),
            "truncated": good[:-9],
            'last line "end"': good[:-4],
            "expected a winner": good + b"more",
            "checksum is wrong": good.replace(b"ptx", b"PTX"),
            "version 7, not 1": stored.export(first, stored.winner(version=7)),
            "over 4096 bytes": stored.export(first, stored.winner(config="x" * 5000)),
            "header is damaged": stored.export(first, stored.entry(key="../" * 10 + "xx")),
        }
        for mention, contents in bad.items():
            self.file.write_bytes(contents)
            self.assertIn(mention, self.moejit("cache", "import", self.file, status=1))
        self.assertEqual(list(self.folder.iterdir()), [self.file])

    def test_import_and_prune_stay_inside_the_cache(self):
        outside = self.folder / "outside"
        outside.mkdir()
        self.put(stored.winner(gpu="../../../outside/x", descriptor="../..", target="/"))
        (winner,) = self.cache.rglob("*.txt")
        self.assertEqual(winner.parent.parent, self.cache / "winners")

        (outside / "x.kernel").write_text("mine")
        winner.unlink()
        winner.symlink_to(outside / "x.kernel")
        self.moejit("cache", "import", self.file)
        self.assertFalse(winner.is_symlink())
        (self.cache / "kernels").mkdir()
        (self.cache / "kernels/01").symlink_to(outside)
        self.file.write_bytes(stored.export(stored.entry()))
        self.assertIn("is a link", self.moejit("cache", "import", self.file, status=1))
        self.assertIn("is a link", self.moejit("cache", "prune", status=1))
        self.assertEqual(self.files(outside), {Path("x.kernel"): b"mine"})


if __name__ == "__main__":
    unittest.main(verbosity=2)
