"""What the checkpoint library makes of a config, and of a block's tensor names."""

import json
import re
import shutil
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "support"))
from checkpoints import (
    DOWN,
    EXPERTS,
    GATE,
    GATE_UP,
    NOT_WEIGHTS,
    CheckpointTest,
    compressed,
    gptq,
    halves,
    vector,
)

from command import FAKE, ROOT

SILU = {"hidden_act": "silu"}


class Folders(CheckpointTest):
    def test_a_config_alone_says_which_modules_are_left_unquantized(self):
        def formats(quantization, **settings):
            self.write({}, 256, 256, quantization, n_shared_experts=1, **SILU, **settings)
            (self.folder / "model.safetensors").unlink()
            plans = self.moejit("warm", self.folder, "--print", "--scales", "f16").splitlines()
            return [" ".join(re.findall(r"format=(\w+)", plan)) for plan in plans]

        usual, awq = compressed(num_bits=4, group_size=32), {"quant_method": "awq"}
        routed_only = ["int4 int4 bf16 bf16"]
        self.assertEqual(formats(usual | {"ignore": ["lm_head", "re:.*shared_e"]}), routed_only)
        self.assertEqual(formats(gptq(dynamic={"-:.*shared": {}})), routed_only)
        self.assertEqual(
            formats(awq | {"modules_to_not_convert": ["gate", "shared*"]}), routed_only
        )
        for target in (r"re:.*\.experts\.", "re:(?!.*shared)"):
            usual["config_groups"]["group_0"]["targets"] = [target]
            self.assertEqual(formats(usual), routed_only)
        apart = awq | {"modules_to_not_convert": ["layers.0.mlp.experts.0.gate_proj"]}
        self.assertEqual(formats(apart), ["bf16 int4 int4 int4 int4 int4", "int4 int4 int4 int4"])
        self.assertIn(" mixed.gate.experts=1\n", self.moejit("warm", self.folder, "--print"))
        for dense in (
            {"first_k_dense_replace": 1},
            {"mlp_only_layers": [0]},
            {"decoder_sparse_step": 2},
        ):
            self.assertEqual(formats(apart, **dense), ["int4 int4 int4 int4"])

    def test_stacked_experts_in_either_order(self):
        def stacked(gate_up, down):
            tensors = {
                f"{EXPERTS}.gate_up_proj": halves(gate_up),
                f"{EXPERTS}.down_proj": halves(down),
            }
            self.write(tensors, 2, 1)
            return self.read(GATE_UP)[1]

        self.assertEqual(stacked([2, 2, 2], [2, 2, 1]), [4, 5, 6, 7])
        self.assertEqual(stacked([2, 2, 2], [2, 1, 2]), [4, 6, 5, 7])
        self.assertIn("one tensor", self.read(GATE, fails=True))

    def test_gpt_oss_runs_with_its_biases(self):
        own = vector("mxfp4_gptoss")[0]
        tensors = {f"{EXPERTS}.{key}": own[key] for key in own.keys() - NOT_WEIGHTS}
        tensors[f"{EXPERTS}.down_proj"] = ("BF16", [3, 224, 40], b"\x80\x3c" * 3 * 224 * 40)
        tensors[f"{EXPERTS}.down_proj_bias"] = halves([3, 224])
        tensors["model.layers.0.mlp.router.weight"] = ("BF16", [3, 224], bytes(2 * 3 * 224))
        tensors["model.layers.0.mlp.router.bias"] = halves([3])
        self.write(tensors, 224, 40, {"quant_method": "mxfp4"}, model_type="gpt_oss", num_experts=3)
        output = self.moejit(
            "run", self.folder, "--tokens", 2, env=FAKE | {"MOEJIT_MODE": "default"}
        )
        self.assertIn("gate+up: mxfp4, 80 x 224", output)
        self.assertEqual(output.count("against the reference"), 1)


class Blocks(CheckpointTest):
    def test_run_takes_each_architectures_whole_block(self):
        """The vectors hold the blocks' own tensors, and their settings."""
        blocks = {
            "mixtral": ("mixtral", {}, "softmax, normalized\nactivation: SiLU"),
            "qwen3_moe": ("qwen3_unnormalized", {"norm_topk_prob": False}, "softmax\n"),
            "deepseek_v3": (
                "deepseek_v3",
                {"n_shared_experts": 1, "first_k_dense_replace": 0},
                "sigmoid, corrected, normalized, in 2 of 3 groups, times 2.5(.|\n)*shared down",
            ),
            "gpt_oss": ("gptoss", {}, "normalized\nactivation: clamped SwiGLU"),
            "llama4_text": ("llama4", {}, "sigmoid, on the input(.|\n)*shared down"),
        }
        for model_type, (name, settings, expected) in blocks.items():
            with self.subTest(model_type):
                own, given = vector(f"moe_{name}")
                tensors = {f"model.layers.0.{key}": own[key] for key in own if "." in key}
                keys = given.keys() & {"n_group", "topk_group", "routed_scaling_factor"}
                config = settings | {key: given[key] for key in keys}
                config |= {"num_experts": given["experts"], "num_experts_per_tok": given["top_k"]}
                self.write(tensors, given["k"], given["n"], model_type=model_type, **config)
                self.assertRegex(self.moejit("run", self.folder, "--device", "cpu"), expected)
                by_weights, by_config = (
                    self.moejit("warm", path, "--print", "--tp", 2)
                    for path in (self.folder, self.folder / "config.json")
                )
                self.assertEqual(by_config, by_weights)


class Configs(CheckpointTest):
    """`moejit warm` with config.json alone, in the forms that models are published in."""

    def plans(self, model_type, quantization=None, **settings):
        config = {"model_type": model_type, "quantization_config": quantization} | settings
        (self.folder / "config.json").write_text(json.dumps(config))
        lines = self.moejit("warm", self.folder, "--print", "--scales", "f32").splitlines()
        return [dict(re.findall(r"(\S+?)=(\S+)", line)) for line in lines]

    def assert_fields(self, plan, expected):
        self.assertEqual({key: plan.get(key) for key in expected}, expected)

    def test_deepseek_v4_has_layers_that_the_host_routes(self):
        by_token, by_logits = self.plans("deepseek_v4", num_hash_layers=3, swiglu_limit=8.0)
        self.assertNotIn("router.scoring", by_token)
        self.assertIn("softplus", by_logits["router.scoring"])
        self.assert_fields(by_logits, {"router.factor": "1.5", "router.correction": "1"})
        for plan in (by_token, by_logits):
            self.assert_fields(plan, {"activation.limit": "8", "shared.down.weights.k": "2048"})

    def test_each_layers_clamps_make_a_plan(self):
        limits = {"swiglu_limits": [0, 0, 7, 7], "swiglu_limits_shared": [0, 0, 0, 16]}
        settings = {"num_hidden_layers": 4, "moe_layers_enum": "1,2,3"} | limits
        plans = self.plans("step3p7", text_config=settings)
        found = [(plan.get("activation.limit"), plan.get("shared_limit")) for plan in plans]
        self.assertEqual(found, [(None, None), ("7", "inf"), ("7", "16")])

    def test_nemotron_counts_its_layers_by_their_mixers(self):
        sizes = {"moe_latent_size": 1024, "moe_intermediate_size": 2688}
        awq = {"quant_method": "awq", "modules_to_not_convert": ["backbone.layers.3.mixer"]}
        for mixers in (
            {"hybrid_override_pattern": "ME*E"},
            {"layers_block_type": ["mamba", "moe", "attention", "moe"]},
        ):
            plans = self.plans("nemotron_h", awq, **sizes, **mixers)
            formats = [plan["routed.up.weights.format"][:4] for plan in plans]
            self.assertEqual(formats, ["int4", "bf16"])
            shapes = {"routed.up.weights.n": "2688", "routed.up.weights.k": "1024"}
            shapes |= {"latent.in.weights.k": "4096", "shared.up.weights.k": "4096"}
            self.assert_fields(plans[0], shapes | {"routed.gating": "none"})

    def test_modules_are_named_as_the_lists_of_a_multimodal_model_name_them(self):
        for root in ("model.language_model.", "language_model.model.", "model."):
            escaped = re.escape(f"{root}layers.")
            int4 = compressed(num_bits=4, group_size=32)
            int4["ignore"] = [
                "vision_model.model.layers.0",
                rf"re:{escaped}\d+\.mlp\.shared_expert\.",
            ]
            (plan,) = self.plans("qwen3_5_moe", int4, text_config={"num_hidden_layers": 2})
            self.assertEqual(plan["shared.down.weights.format"], "bf16")
            self.assertRegex(plan["routed.down.weights.format"], "^int4")

    def test_a_wrapper_takes_its_language_models_row(self):
        for key in ("text_config", "llm_config"):
            (plan,) = self.plans("new_vlm", **{key: {"model_type": "minimax_m2"}})
            self.assert_fields(plan, {"router.scoring": "sigmoid", "experts": "256"})

    def test_a_name_on_the_hub_says_how_to_download_it(self):
        for command in ("run", "warm"):
            message = self.moejit(command, "Qwen/Qwen3-30B-A3B", status=1)
            self.assertIn("hf download Qwen/Qwen3-30B-A3B", message)
        self.assertNotIn("download", self.moejit("run", self.folder / "absent", status=1))


class Demo(CheckpointTest):
    def setUp(self):
        super().setUp()
        shutil.copytree(ROOT / "tools/demo", self.folder, dirs_exist_ok=True)
        self.config, self.weights = self.folder / "config.json", self.folder / "model.safetensors"
        self.expected = self.read(DOWN)

    def test_a_bad_config_says_where(self):
        text = self.config.read_text()
        forms = {
            "line 1": "",
            "line 3": text.replace('",\n', '"\n', 1),
            '"hidden_size" is 12.5': text.replace("128", "12.5"),
            "Mixture-of-Experts": text.replace('experts": 4', 'experts": 0'),
            "config.json gives [128, 256]": text.replace("192", "256"),
            "experts.4.w2 are missing": text.replace('experts": 4', 'experts": 5'),
        }
        for mention, form in forms.items():
            self.config.write_text(form)
            self.assertIn(mention, self.read(DOWN, fails=True))
        self.config.unlink()
        self.assertIn("config.json: No such file", self.read(DOWN, fails=True))

    def test_a_device_may_be_spelled_as_in_pytorch(self):
        self.assertIn("CPU reference, as asked", self.moejit("run", self.folder, "--device", "CPU"))
        self.assertIn(
            "99", self.moejit("run", self.folder, "--device", "cuda:99", env=FAKE, status=1)
        )

    def test_a_layer_without_experts_is_named(self):
        self.assertIn("no layer 1", self.moejit("run", self.folder, "--layer", 1, status=1))
        self.config.write_text(self.config.read_text().replace('layers": 1', 'layers": 2'))
        self.assertIn(
            "layer 1 has no experts", self.moejit("run", self.folder, "--layer", 1, status=1)
        )


if __name__ == "__main__":
    unittest.main(verbosity=2)
