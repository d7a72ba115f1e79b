"""SFT on a user's conversations, under other models' chat templates."""

import json
from pathlib import Path

import pytest

import configs
import stagent_jax
from stagent_jax.agent import load_tokenizer
from stagent_jax.storage import workdir
from tests.agent.conftest import shipped

SHAPES = {"vocab_size": 1024, "width": 16, "num_layers": 1, "mlp_width": 16, "max_positions": 256}
SHAPES |= {"num_heads": 1, "num_kv_heads": 1, "head_dim": 16, "rope_theta": 1e4}
MESSAGES = [
    {"role": "user", "content": "Where?"},
    {"role": "assistant", "content": "Here.", "reasoning_content": "Hm."},
    {"role": "user", "content": "Where?"},
    {"role": "assistant", "content": "Oslo."},
]


def config_for(folder, template, *conversations):
    tokenizer = load_tokenizer(str(Path(configs.__file__).parent / "seed"))
    tokenizer.chat_template = shipped("trl", f"trl/chat_templates/{template}.jinja").read_text("utf-8")
    tokenizer.save_pretrained(folder / "tokenizer")
    (folder / "chats.jsonl").write_text("\n".join(map(json.dumps, conversations)))
    config = stagent_jax.default_config()
    config.steps, config.data.conversations = 1, str(folder / "chats.jsonl")
    config.model.update(architecture=SHAPES, tokenizer=str(folder / "tokenizer"), scan=False, remat=False)
    config.agent.max_tokens = 256
    config.batch.update(conversations=2, length_step=256)
    return config


@pytest.mark.parametrize(
    ("template", "digest"), [("qwen3_thinking_2507", "b0c187e9ffb4f6ca"), ("smollm2", "179165415b28541d")]
)
def test_a_run_of_the_first_release_resumes_though_its_turns_were_laid_out_otherwise(
    tmp_path, template, digest
):
    """`digest` is what 4cd38c3 stores for `MESSAGES`."""
    stagent_jax.train_sft(config_for(tmp_path, template, {"messages": MESSAGES}), run := tmp_path / "run")
    assert (
        load_tokenizer(str(run / "model")).chat_template
        == load_tokenizer(str(tmp_path / "tokenizer")).chat_template
    )
    stored = workdir.read_config(run)
    assert stored[workdir.DATA_DIGEST] != digest
    workdir.write_config(run, stored | {workdir.DATA_DIGEST: digest})

    with pytest.raises(stagent_jax.InputError, match="on other data"):
        stagent_jax.train_sft(config_for(tmp_path, template, {"messages": MESSAGES[:2]}), run)
    config = config_for(tmp_path, template, {"messages": MESSAGES})
    config.steps = 2
    stagent_jax.train_sft(config, run)
    assert (run / "checkpoints/2").is_dir()


def test_a_file_with_nothing_in_the_loss_is_refused(tmp_path):
    with pytest.raises(stagent_jax.InputError, match=r"chats\.jsonl:1: every assistant turn"):
        stagent_jax.train_sft(
            config_for(tmp_path, "qwen3", {"messages": MESSAGES, "loss": False}), tmp_path / "run"
        )
