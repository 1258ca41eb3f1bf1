"""No include in src/ points up the table of folders in docs/architecture.md."""

import re
import unittest
from pathlib import Path

ROOT = Path(__file__).parents[2]
SRC, TEMPLATES = ROOT / "src", ROOT / "kernel_templates"
FOLDERS = re.findall(r"^\| `src/(\w+)/` \|", (ROOT / "docs/architecture.md").read_text(), re.M)


def rank(path):
    return FOLDERS.index(path.resolve().relative_to(SRC.resolve()).parts[0])


class Includes(unittest.TestCase):
    def test_the_table_has_every_folder_once(self):
        folders = {path.relative_to(SRC).parts[0] for path in SRC.glob("*/**/*.[ch]")}
        self.assertCountEqual(FOLDERS, folders)

    def test_includes_point_down(self):
        includes = [
            (source, header)
            for source in SRC.rglob("*.[ch]")
            for name in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', source.read_text(), re.M)
            for header in (source.parent / name, SRC / name)
            if header.is_file()
        ]
        self.assertTrue(includes)
        upward = [f"{by} includes {header}" for by, header in includes if rank(header) < rank(by)]
        self.assertEqual(upward, [])

    def test_no_header_hides_one_of_the_templates(self):
        """Both trees are on the include path, and they have folders of the same names."""
        headers = [path.relative_to(TEMPLATES) for path in TEMPLATES.rglob("*.h")]
        self.assertEqual([header for header in headers if (SRC / header).exists()], [])


if __name__ == "__main__":
    unittest.main()
