"""Each tensor of a block is used or refused by name, and each that is called for must be there."""

import math
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "support"))
from checkpoints import CheckpointTest

from formats import write_gguf

SIZE = 32  # the hidden size, and every width
PROJECTIONS = "gate", "up", "down"


def ones(*shape):
    return "BF16", list(shape), b"\x80\x3f" * math.prod(shape)


def zeros(*shape):
    return "BF16", list(shape), bytes(2 * math.prod(shape))


def mlp(prefix):
    return {f"{prefix}.{name}_proj.weight": ones(SIZE, SIZE) for name in PROJECTIONS}


def without(tensors, part):
    return {name: own for name, own in tensors.items() if part not in name}


ROUTED = mlp("mlp.experts.0") | mlp("mlp.experts.1")
QWEN3 = ROUTED | {"mlp.gate.weight": ones(2, SIZE)}
QWEN2 = QWEN3 | mlp("mlp.shared_expert") | {"mlp.shared_expert_gate.weight": ones(1, SIZE)}
GLM = QWEN3 | mlp("mlp.shared_experts") | {"mlp.gate.e_score_correction_bias": ones(2)}
STACKS = {"mlp.experts.gate_up_proj": ones(2, 2 * SIZE, SIZE)}
STACKS |= {"mlp.experts.down_proj": ones(2, SIZE, SIZE)}
BIASES = {"mlp.experts.gate_up_proj_bias": ones(2, 2 * SIZE)}
BIASES |= {"mlp.experts.down_proj_bias": ones(2, SIZE)}
GPT_OSS = ROUTED | BIASES | {"mlp.router.weight": ones(2, SIZE), "mlp.router.bias": ones(2)}
SETTINGS = {"qwen2_moe": {"shared_expert_intermediate_size": SIZE}, "new": {"hidden_act": "silu"}}


class Folders(CheckpointTest):
    def run_block(self, model_type, tensors, status=0, **settings):
        named = {n if "layers" in n else f"model.layers.0.{n}": t for n, t in tensors.items()}
        settings = SETTINGS.get(model_type, {}) | settings
        self.write(named, SIZE, SIZE, model_type=model_type, **settings)
        return self.moejit("run", self.folder, "--device", "cpu", "--tokens", 1, status=status)

    def test_a_tensor_that_nothing_uses_is_refused_by_name(self):
        for model_type, block, name, tensor in [
            ("qwen3_moe", QWEN3, "mlp.experts.2.up_proj.weight", ones(SIZE, SIZE)),
            ("qwen3_moe", QWEN3, "mlp.experts.01.up_proj.weight", ones(SIZE, SIZE)),
            ("qwen3_moe", QWEN3, "mlp.experts.1.norm.weight", ones(SIZE)),
            ("qwen3_moe", QWEN3, "mlp.experts.1.up_proj.bias", ones(SIZE)),
            ("qwen3_moe", QWEN3, "mlp.experts.1.up_proj.expert_bias", ones(SIZE)),
            ("qwen3_moe", QWEN3, "mlp.experts.down_proj", ones(2, SIZE, SIZE)),
            ("qwen3_moe", QWEN3, "mlp.experts.down_proj_bias", ones(2, SIZE)),
            ("qwen3_moe", QWEN3, "mlp.gate.bias", ones(2)),
            ("qwen3_moe", QWEN3, "mlp.gate.e_score_correction_bias", ones(2)),
            ("qwen3_moe", QWEN3, "mlp.gate.temperature", ones(1)),
            ("qwen3_moe", QWEN3, "mlp.shared_expert.up_proj.weight", ones(SIZE, SIZE)),
            ("qwen3_moe", QWEN3, "shared_mlp.up_proj.weight", ones(SIZE, SIZE)),
            ("qwen3_moe", QWEN3, "block_sparse_moe.experts.0.w1.weight", ones(SIZE, SIZE)),
            ("qwen2_moe", QWEN2, "mlp.shared_expert_gate.bias", ones(1)),
            ("qwen2_moe", QWEN2, "mlp.shared_expert.down_proj.bias", ones(SIZE)),
            ("glm4_moe", GLM, "mlp.shared_expert_gate.weight", ones(1, SIZE)),
            ("glm4_moe", GLM, "mlp.expert_bias", ones(2)),
            ("glm4_moe", GLM, "mlp.fc1_latent_proj.weight", ones(SIZE, SIZE)),
            ("gpt_oss", GPT_OSS, "mlp.experts.0.down_proj.bias", ones(SIZE)),
            ("new", STACKS, "mlp.experts.down_proj_scale_inv", ones(2, 1, 1)),
            ("new", ROUTED, "mlp.expert_output_norm.weight", ones(SIZE)),
        ]:
            with self.subTest(name):
                self.run_block(model_type, block)
                message = self.run_block(model_type, block | {name: tensor}, status=1)
                self.assertIn(f"model.layers.0.{name} ", message)

    def test_a_tensor_that_is_called_for_must_be_there(self):
        for model_type, block, part, mention in [
            ("qwen3_moe", QWEN3, "mlp.gate.", "calls for a router"),
            ("qwen3_moe", QWEN3, "experts.0.", "experts.0.gate_proj are missing"),
            ("qwen3_moe", QWEN3, "1.down", "experts.1.down_proj are missing"),
            ("qwen3_moe", QWEN3, "gate_proj", "experts.0.gate_proj are missing"),
            ("qwen2_moe", QWEN2, "shared_expert_gate", "a gate on its shared expert"),
            ("qwen2_moe", QWEN2, "shared_expert.up", "shared_expert.up_proj are missing"),
            ("glm4_moe", GLM, "shared", "call for a shared expert"),
            ("glm4_moe", GLM, "correction", "calls for a correction"),
            ("gpt_oss", GPT_OSS, "router.bias", "a bias in its router"),
            ("gpt_oss", GPT_OSS, "down_proj_bias", "down_proj is missing"),
            ("new", STACKS, "gate_up", "gate_proj is missing"),
        ]:
            with self.subTest(part):
                self.assertIn(mention, self.run_block(model_type, without(block, part), status=1))
        self.assertIn("bias of", self.run_block("glm4_moe", GLM, status=1, mlp_bias=True))

    def test_a_router_of_the_wrong_shape_is_refused_before_it_is_read(self):
        for name, tensor in [
            ("mlp.gate.weight", ones(SIZE, 2)),
            ("mlp.gate.weight", ones(3, SIZE)),
            ("mlp.gate.e_score_correction_bias", ones(3)),
        ]:
            self.run_block("glm4_moe", GLM | {name: tensor}, status=1)
            self.assertIn(name, self.moejit("warm", self.folder, "--print", status=1))

    def test_tensors_that_change_nothing_are_let_through(self):
        harmless = {"mlp.experts.1.up_proj.bias": zeros(SIZE), "mlp.gate.bias": zeros(2)}
        harmless |= {"mlp.shared_experts.up_proj.weight": zeros(0, SIZE)}
        harmless |= {"post_attention_layernorm.weight": ones(SIZE)}
        outputs = (self.run_block("qwen3_moe", QWEN3 | own).split()[-1] for own in ({}, harmless))
        self.assertEqual(*outputs)

    def test_a_setting_that_would_be_ignored_is_refused(self):
        for model_type, block, settings, mention in [
            ("qwen3_moe", QWEN3, {"swiglu_limit": 10}, '"swiglu_limit" is set'),
            ("qwen3_moe", QWEN3, {"hidden_act": "xielu"}, '"xielu" is not supported'),
            ("glm5_next", GLM, {"hidden_act": "gelu"}, '"gelu" is not supported'),
            ("glm4_moe", GLM, {"n_group": 2, "topk_group": 3}, "keep 3 of 2"),
            (
                "bailing_hybrid",
                GLM,
                {"n_group": 1, "swiglu_limits": ["x"]},
                "no number for layer 0",
            ),
            ("new", ROUTED, {"expert_swiglu_limit_list": [0, 7]}, "expert_swiglu_limit_list"),
            ("new", ROUTED, {"moe_apply_router_weight_on_input": True}, "on_input"),
            ("new", ROUTED, {"hidden_act": None}, "does not name its activation"),
            ("new", ROUTED, {"n_shared_experts": 1}, "call for a shared expert"),
            ("new", STACKS | BIASES, {}, "whether the rows of gate and up alternate"),
        ]:
            with self.subTest(mention):
                self.assertIn(mention, self.run_block(model_type, block, status=1, **settings))
        self.run_block("new", ROUTED, swiglu_limit=None, expert_swiglu_limit_list=[0, 0])

    def test_a_scoring_that_is_not_the_architectures_leaves_the_routing_to_the_host(self):
        output = self.run_block("glm4_moe", without(GLM, "correction"), scoring_func="softmax")
        self.assertRegex(output, 'at random.*names the scoring "softmax"')

    def test_square_stacks_of_an_unknown_architecture_are_ambiguous(self):
        stacks = {f"mlp.experts.{name}_proj": ones(2, SIZE, SIZE) for name in PROJECTIONS}
        self.assertIn("is square", self.run_block("new", stacks, status=1))

    def test_experts_under_two_roots_are_ambiguous(self):
        again = {f"model.language_model.layers.0.{name}": own for name, own in QWEN3.items()}
        self.assertIn("under both", self.run_block("qwen3_moe", QWEN3 | again, status=1))


def gguf(*names):
    shapes = {"_exps": [SIZE, SIZE, 2], "_inp_shexp": [SIZE], "_inp": [SIZE, 2], "exp_probs": [2]}
    found = {n: next((s for part, s in shapes.items() if part in n), [SIZE, SIZE]) for n in names}
    return {f"blk.0.{name}": (30, dims, ones(*dims)[2]) for name, dims in found.items()}


GGUF = gguf("ffn_gate_inp.weight", *(f"ffn_{name}_exps.weight" for name in PROJECTIONS))


class Gguf(CheckpointTest):
    def run_block(self, name, tensors, keys=(), status=1):
        sizes = {"block_count": 1, "embedding_length": SIZE, "expert_count": 2}
        sizes["expert_used_count"] = 1
        settings = {"general.architecture": name} | {f"{name}.{k}": v for k, v in sizes.items()}
        write_gguf(self.folder / "m.gguf", settings | dict(keys), tensors)
        return self.moejit("run", self.folder / "m.gguf", "--device", "cpu", status=status)

    def test_a_tensor_that_nothing_uses_is_refused_by_name(self):
        self.run_block("grok", GGUF | gguf("ffn_norm.weight"), {"someone.notes": "hi"}, status=0)
        for name in ["ffn_up.weight", "ffn_up_shexp.weight", "exp_probs_b.bias"]:
            self.assertIn(f"blk.0.{name} ", self.run_block("grok", GGUF | gguf(name)))
        for name in ["ffn_up_exps.lora_a", "ffn_up_exps_b.weight", "ffn_gate_inp.other"]:
            self.assertIn(f"blk.0.{name} ", self.run_block("grok", GGUF | gguf(name)))

    def test_a_tensor_that_is_called_for_must_be_there(self):
        self.assertIn("calls for a correction", self.run_block("glm4moe", GGUF))
        self.assertIn("call for a shared expert", self.run_block("llama4", GGUF))
        shared = {"deepseek2.expert_shared_count": 1}
        self.assertIn("call for a shared expert", self.run_block("deepseek2", GGUF, shared))
        ungated = without(GGUF, "gate_exps")
        self.assertIn("ffn_gate_exps.weight is missing", self.run_block("llama", ungated))

    def test_a_key_that_would_be_ignored_is_refused(self):
        for key, value in {
            "prism.hadamard.version": 1,
            "llama.swiglu_clamp_exp": [7.0],
            "llama.expert_output_scale": 0.5,
        }.items():
            self.assertIn(key.removeprefix("llama."), self.run_block("llama", GGUF, {key: value}))
        self.assertIn('architecture "unheard"', self.run_block("unheard", GGUF))

    def test_a_router_that_the_keys_leave_open_is_left_to_the_host(self):
        corrected = GGUF | gguf("exp_probs_b.bias")
        for name in ("deepseek2", "minimax-m2"):
            self.assertRegex(
                self.run_block(name, corrected, status=0), "random.*expert_gating_func"
            )


if __name__ == "__main__":
    unittest.main(verbosity=2)
