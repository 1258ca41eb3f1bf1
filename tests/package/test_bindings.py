"""The headers keep to what bindgen and cgo can translate. bindings/run.py uses the real tools."""

import re
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "tools"))
from headers import HEADERS, read_api

API = read_api()
TEXT = "".join(header.read_text() for header in HEADERS)
CODE = re.sub(r"/\*.*?\*/", "", TEXT, flags=re.DOTALL)


class Bindings(unittest.TestCase):
    def test_each_call_that_can_fail_has_a_twin(self):
        """A new one needs one in reentrant.h or checkpoint_reentrant.h, and its reentrant.c."""
        for name, function in API.functions.items():
            if function.result == "moejit_status" and not name.endswith("_r"):
                self.assertIn(f"{name}_r", API.functions.keys(), "it has no twin")
                *same, error = API.functions[f"{name}_r"].parameters
                self.assertEqual(same, function.parameters)
                self.assertEqual(error.type, "moejit_error_message *")

    def test_no_host_needs_a_macro_with_arguments(self):
        """Both tools drop those. MOEJIT_FIRST_DEVICE does the job of MOEJIT_DEVICE()."""
        found = re.findall(r"#define (\w+)\(", CODE)
        self.assertCountEqual(found, ["MOEJIT_DEVICE"])

    def test_a_macro_is_a_plain_integer(self):
        """bindgen drops one with a cast or a sizeof."""
        values = dict(re.findall(r"#define (?!MOEJIT_API )(\w+) +(\S.*?) *$", CODE, re.MULTILINE))
        self.assertEqual(values.keys(), API.macros.keys())
        for value in values.values():
            self.assertRegex(value, r"^([-()<\d ]+|UINT32_MAX)$")

    def test_there_is_nothing_else_that_a_tool_drops(self):
        """cgo can't reach unions, bit fields or variadic calls, nor bindgen inline functions."""
        declarations = re.sub(r"#define(.*\\\n)*.*", "", CODE)
        self.assertEqual(re.findall(r"\bunion\b|\binline\b|\.\.\.|: *\d+ *[;,]", declarations), [])


if __name__ == "__main__":
    unittest.main()
