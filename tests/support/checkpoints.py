"""Writes small checkpoints in tests, and reads their experts back."""

import json
import math
import struct
import subprocess

from command import BUILD, ROOT, CommandTest
from formats import floats, read_safetensors, relative_error, write_safetensors

GATE_UP, DOWN, GATE, UP = range(4)
EXPERTS = "model.layers.0.mlp.experts"
NOT_WEIGHTS = {"x", "y", "y_act", "w_dequant", "weight_scale_plain"}


def compressed(**weights):
    group = {"targets": ["Linear"], "weights": weights}
    return {"quant_method": "compressed-tensors", "config_groups": {"group_0": group}}


def gptq(**options):
    return {"quant_method": "gptq", "bits": 4, "damp_percent": 0.01, "desc_act": False} | options


def vector(name):
    return read_safetensors(ROOT / f"tests/vectors/{name}.safetensors")


def halves(shape):
    """An f16 tensor that counts up from 0."""
    count = math.prod(shape)
    return "F16", shape, struct.pack(f"<{count}e", *range(count))


class CheckpointTest(CommandTest):
    def write(self, tensors, hidden, width, quantization=None, **settings):
        config = {"num_hidden_layers": 2, "num_experts": 2, "num_experts_per_tok": 1}
        config |= {"hidden_size": hidden, "moe_intermediate_size": width}
        config |= {"quantization_config": quantization} | settings
        (self.folder / "config.json").write_text(json.dumps(config))
        write_safetensors(self.folder / "model.safetensors", tensors)

    def write_vector(self, name, quantization, edit=None):
        """Gate and up of both experts are the vector's matrix."""
        own, metadata = vector(name)
        modules = [f"{EXPERTS}.{e}.{p}_proj" for e in range(2) for p in ("gate", "up")]
        tensors = {f"{m}.{key}": own[key] for m in modules for key in own.keys() - NOT_WEIGHTS}
        if edit:
            edit(tensors)
        self.write(tensors, int(metadata["k"]), int(metadata["n"]), quantization)
        return floats(own["w_dequant"])

    def read(self, projection, path=None, layer=0, fails=False):
        """Returns the format and expert 1's weights; or if it `fails`, the message."""
        command = [
            BUILD / "tests/read_expert",
            path or self.folder,
            str(layer),
            str(projection),
            "1",
        ]
        done = subprocess.run(command, capture_output=True, encoding="latin-1", check=False)
        self.assertEqual((done.returncode, done.stderr.count("\n")), (fails, fails), done.stderr)
        lines = done.stdout.split()
        return done.stderr if fails else (lines[0], [float(line) for line in lines[1:]])

    def assert_both_halves(self, got, format_name, expected):
        self.assertEqual(got[0], format_name)
        for start in (0, len(got[1]) // 2):
            self.assertLess(relative_error(got[1][start : start + len(expected)], expected), 1e-6)
