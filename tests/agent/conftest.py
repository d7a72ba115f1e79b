"""Qwen's real vocabulary and chat templates, read from the packages that ship them."""

import copy
import functools
import importlib.metadata

import pytest
import transformers
from transformers.convert_slow_tokenizer import TikTokenConverter

from stagent_jax.agent import ChatFormat

SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
TAGS = ["<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>", "<think>", "</think>"]


def shipped(package, path):
    try:
        return importlib.metadata.distribution(package).locate_file(path)
    except importlib.metadata.PackageNotFoundError:
        pytest.skip(f"{package} is not installed; `make test` installs it")


@functools.cache
def qwen_tokenizer():
    from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX

    vocabulary = shipped("qwen-agent", "qwen_agent/utils/qwen.tiktoken")
    backend = TikTokenConverter(
        str(vocabulary), pattern=PRETOKENIZE_REGEX, extra_special_tokens=[]
    ).converted()
    backend.add_special_tokens(SPECIAL)
    backend.add_tokens(TAGS)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<|im_end|>")


@pytest.fixture(scope="session")
def chat_for():
    """Returns a function from a template's name, or "ours", to its ChatFormat on Qwen's vocabulary."""

    @functools.cache
    def make(template, thinking=True):
        tokenizer = copy.copy(qwen_tokenizer())
        if template != "ours":
            tokenizer.chat_template = shipped("trl", f"trl/chat_templates/{template}.jinja").read_text(
                "utf-8"
            )
        return ChatFormat(tokenizer, thinking=thinking)

    return make


@pytest.fixture(params=["qwen3", "qwen3_instruct_2507", "qwen3_thinking_2507", "ours"])
def chat(request, chat_for):
    return chat_for(request.param)
