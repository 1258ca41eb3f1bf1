"""Configs' patterns mean what they mean to Python's re."""

import random
import re
import subprocess
import sys
import unittest
import warnings
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "support"))
from command import BUILD

MODULE = "model.layers.12.mlp.experts.107.gate_proj"


class Patterns(unittest.TestCase):
    def answers(self, cases):
        lines = "".join(f"{pattern}\t{text}\n" for pattern, text in cases)
        command = [BUILD / "tests/checkpoint/match_patterns"]
        return subprocess.check_output(command, input=lines, text=True, timeout=60).splitlines()

    def test_patterns_of_real_configs(self):
        patterns = [
            r".*mlp\.experts\.\d+\.(gate|up)_proj$",
            r".*mlp\.gate$",
            r"model\.layers\.([0-9]|[1-5][0-9])\.mlp\..*?\w+",
            r"model[.]layers[.]\d{1,2}[.](?!self_attn)[^.]+",
            r"^(?!.*experts).*_proj",
            "|".join(rf"model\.layers\.{layer}\.mlp" for layer in range(1000)),
            r"^model\.layers\.(?:1|12)\.mlp\.experts\.107\.gate_proj\Z",
            r"^model\.layers\.12\.mlp\.experts\.107\.gate\Z",
            r"(?i).*(?<!shared_)\bEXPERTS\b",
        ]
        self.assertEqual(self.answers((p, MODULE) for p in patterns), list("101101101"))

    def test_random_patterns_agree_with_python(self):
        parts = [*"aab1..|*+?^$-]{,}()()", "(?:", "(?!", "(?=", "[", "[^", "[a-c]", r"\d", r"\W"]
        parts += [r"\.", "{2}", "{1,2}", "{,1}", "{2,}", "*?", "(a|b1)", "(a*)"]
        parts += [r"\Z", r"\b", "{ 1}", "[:a:]", "[[:alpha:]]", ":", "=", "(?<!a)", "(?<=b)"]
        draw, expected = random.Random(1), {}
        warnings.simplefilter("ignore")
        while len(expected) < 20000:
            pattern = "".join(draw.choices(parts, k=draw.randrange(1, 8)))
            text = "".join(draw.choices("aab1.-:", k=draw.randrange(6)))
            if not re.search(r"[*+?}]\+", pattern):  # possessive
                try:
                    expected[pattern, text] = "1" if re.match(pattern, text) else "0"
                except re.error:
                    continue
        self.assertGreater(list(expected.values()).count("1"), 1500)
        self.assertEqual(dict(zip(expected, self.answers(expected), strict=True)), expected)

    def test_costly_and_invalid_patterns_are_refused_by_name(self):
        refusals = {
            "(" * 100000: "too deeply nested",
            "((.?){1000}){1000}": "too large",
            r"(.*)*\1[xy]{9}": "match limit",
            "[z-a]": "range out of order",
            "[a": "missing terminating ]",
            "a)": "unmatched closing parenthesis",
        }
        answers = self.answers((pattern, MODULE) for pattern in refusals)
        for mention, answer in zip(refusals.values(), answers, strict=True):
            self.assertIn(mention, answer)


if __name__ == "__main__":
    unittest.main(verbosity=2)
