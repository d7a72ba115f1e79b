import asyncio

import pytest
import torch
import transformers

from stagent_jax import load_pretrained
from stagent_jax.agent import ChatFormat, load_tokenizer
from stagent_jax.sampling import Engine, EngineConfig

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUERIES = [
    "What is the capital of Finland?",
    "Suggest three things to do on a rainy day.",
    "Translate 北京 into English.",
]


@pytest.mark.anyio
async def test_greedy_text_from_a_pretrained_model_equals_transformers():
    chat = ChatFormat(load_tokenizer(MODEL))
    prompts = [chat.prompt([{"role": "user", "content": query}]) for query in QUERIES]

    async def greedy(prompt):
        with engine.session(0, temperature=0) as session:
            return chat.decode((await session.generate(prompt, 64)).tokens)

    async with Engine(
        *load_pretrained(MODEL), EngineConfig(slots=3, prefill_chunk=16), capacity=128
    ) as engine:
        ours = await asyncio.gather(*map(greedy, prompts))

    peer = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    for prompt, text in zip(prompts, ours, strict=True):
        theirs = peer.generate(torch.tensor([prompt]), max_new_tokens=64, do_sample=False)[0, len(prompt) :]
        assert text == chat.tokenizer.decode(theirs)
    assert "Helsinki" in ours[0]
