"""Each family from a checkpoint through SFT and RL to an export, on a task that needs one typed call."""

import json

import pytest

import stagent_jax
from stagent_jax import InputError
from stagent_jax.agent import load_tokenizer
from stagent_jax.model import ModelConfig, Transformer, init_params
from stagent_jax.model.pretrained import load_config
from tests.agent.family_tokenizers import EOM, EOT, family_tokenizer
from tests.agent.test_chat import assistant, result, user
from tests.library.support import SHAPES, metrics, small_config

STRETCH = {"factor": 32, "original_max_positions": 64, "low_freq_factor": 1, "high_freq_factor": 4}
LLAMA = {"qk_norm": False, "llama3_rope": STRETCH}
FAMILIES = {
    "qwen2_5": {"qk_norm": False, "qkv_bias": True},
    "qwen3_coder": {"num_experts": 2, "top_k": 1},
    "llama3_2": LLAMA,
    "llama_base": LLAMA,
}
SCHEMA = {"type": "object", "properties": {"q": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "find", "parameters": SCHEMA}}]
TALK = [user("Go"), assistant("", {"q": "42"}), result("x"), assistant("Done")]


class Find(stagent_jax.Env):
    def __init__(self, row):
        pass

    def reset(self):
        return stagent_jax.Observation([user("Go")], TOOLS)

    def step(self, message):
        if not message["tool_calls"]:
            return stagent_jax.Observation([], reward=0.5 * (message["content"] == "Done"), done=True)
        right = message["tool_calls"][0]["function"]["arguments"] == {"q": "42"}
        return stagent_jax.Observation([result("x")], reward=0.5 * right)


def task(folder, name, talk=TALK):
    sizes = {"vocab_size": 320, "width": 32, "head_dim": 16, "mlp_width": 64, "max_positions": 2048}
    model = Transformer(ModelConfig(**SHAPES.model_dump() | sizes | FAMILIES[name]))
    tokenizer = family_tokenizer(name)
    stagent_jax.save_pretrained(model, init_params(model, 0), folder / "start", tokenizer=tokenizer)
    (folder / "rows.jsonl").write_text("".join(json.dumps({"n": n}) + "\n" for n in range(8)))
    (folder / "talks.jsonl").write_text(json.dumps({"messages": talk, "tools": TOOLS}))
    config = small_config(folder, Find, **{"agent.max_tokens": 1536, "agent.max_turn_tokens": 96})
    config.update(checkpoint_every=1000)
    config.data.conversations = str(folder / "talks.jsonl")
    config.batch.conversations, config.eval.queries = 1, 2
    config.mesh.update(data=-1, tensor=2)
    return config


@pytest.mark.parametrize("name", FAMILIES)
def test_sft_teaches_the_call_that_rl_then_runs(tmp_path, name):
    config = task(tmp_path, name)
    config.steps = 120
    stagent_jax.train_sft(config, tmp_path / "sft")

    config.steps, config.model.path, config.model.lora.rank = 1, str(tmp_path / "sft/model"), 2
    config.optimizer.learning_rate, config.rollout.replace_flat = 1e-6, 0
    assert stagent_jax.train(config, tmp_path / "rl")["eval/reward"] > 0.7
    assert metrics(tmp_path / "rl")[-1]["logprob_gap"] < 1e-4

    tokenizer, exported = load_tokenizer(str(tmp_path / "rl/model")), load_config(tmp_path / "rl/model")
    assert tokenizer.chat_template == family_tokenizer(name).chat_template
    ends = [EOT, EOM] if name == "llama3_2" else [tokenizer.eos_token]
    assert tokenizer.convert_ids_to_tokens(list(exported.stop_ids)) == ends


def test_parallel_calls_in_llamas_data_are_refused_by_line(tmp_path):
    config = task(tmp_path, "llama3_2", [user("Go"), assistant("", {}, {})])
    with pytest.raises(InputError, match=r"talks\.jsonl.*1.*single tool-calls"):
        stagent_jax.train_sft(config, tmp_path / "sft")
