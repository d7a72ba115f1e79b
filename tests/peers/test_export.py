"""What `experiments.export` writes from an unfinished run, in transformers' hands."""

import asyncio
import os
import shutil
import subprocess
import sys

import peft
import pytest
import torch
import transformers

from experiments.bench.synthetic import SEED
from experiments.load import load
from stagent_jax.sampling import Engine, EngineConfig

MESSAGES = [{"role": "user", "content": "Give the distance and time from Sofinah to Presto by bike."}]
CHATS = '{"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Ok"}]}\n' * 4


def command(name, *flags):
    env = os.environ | {"JAX_NUM_CPU_DEVICES": "1"}
    subprocess.run([sys.executable, "-m", f"experiments.{name}", *flags], check=True, env=env)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    (folder / "chats.jsonl").write_text(CHATS)
    fields = {"steps": 2, "checkpoint_every": 1, "model.lora.rank": 2, "batch.conversations": 2}
    fields |= {"data.conversations": folder / "chats.jsonl", "optimizer.learning_rate": 3e-3}
    flags = (f"--config.{field}={value}" for field, value in fields.items())
    command("sft", "--config=demo", f"--workdir={folder / 'run'}", *flags)
    shutil.rmtree(folder / "run/model")
    return folder / "run"


@pytest.mark.parametrize("form", ["merged", "adapter"])
def test_transformers_says_what_our_sampler_does_and_stops_there(run, form, tmp_path):
    command("export", f"--model={run}", "--step=2", f"--folder={tmp_path}", f"--format={form}")
    loaded = load(run)
    prompt = loaded.chat.prompt(MESSAGES)

    async def ours():
        async with Engine(loaded.model, loaded.params, EngineConfig(slots=1), capacity=256) as engine:
            with engine.session(0, temperature=0) as session:
                return await session.generate(prompt, 100)

    drawn = asyncio.run(ours())
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    inputs = tokenizer.apply_chat_template(MESSAGES, add_generation_prompt=True, return_tensors="pt")
    model = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path if form == "merged" else SEED, dtype=torch.float32
    )
    model = model if form == "merged" else peft.PeftModel.from_pretrained(model, tmp_path)
    theirs = model.generate(**inputs, max_new_tokens=100, output_logits=True, return_dict_in_generate=True)
    assert drawn.stopped and theirs.sequences[0].tolist() == prompt + drawn.tokens
    logprobs = torch.cat(theirs.logits).log_softmax(-1).max(-1).values.tolist()
    assert logprobs == pytest.approx(drawn.logprobs, abs=1e-4)
