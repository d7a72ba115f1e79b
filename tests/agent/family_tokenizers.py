"""Small tokenizers with each family's special tokens, and its own template from TRL's package."""

import functools

import tokenizers
import transformers

from stagent_jax.agent import ChatFormat
from tests.agent.conftest import SPECIAL, TAGS, shipped

BOS, EOT, EOM, PYTHON = "<|begin_of_text|>", "<|eot_id|>", "<|eom_id|>", "<|python_tag|>"
LLAMA = [BOS, "<|end_of_text|>", "<|start_header_id|>", "<|end_header_id|>", EOM, EOT, PYTHON]


def family_tokenizer(name):
    """`name` is a template's, or "llama_base" or "qwen_base" for a tokenizer with none."""
    backend, is_base = tokenizers.Tokenizer(tokenizers.models.BPE()), name.endswith("_base")
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=300, initial_alphabet=alphabet, show_progress=False)
    backend.train_from_iterator(['{"name": "f"}\n\n<function=f>\n</parameter>\n assistant user'], trainer)
    if name.startswith("llama"):
        backend.add_special_tokens(LLAMA)
        backend.post_processor = tokenizers.processors.TemplateProcessing(
            f"{BOS} $A", special_tokens=[(BOS, backend.token_to_id(BOS))]
        )
        tokens = {"bos_token": BOS, "eos_token": "<|end_of_text|>" if is_base else EOT}
    else:
        backend.add_special_tokens(SPECIAL)
        backend.add_tokens(TAGS[:2] if name.startswith("qwen2") else TAGS)
        tokens = {"eos_token": "<|endoftext|>" if is_base else "<|im_end|>"}
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **tokens)
    if not is_base:
        tokenizer.chat_template = shipped("trl", f"trl/chat_templates/{name}.jinja").read_text("utf-8")
    return tokenizer


@functools.cache
def family_chat(name):
    return ChatFormat(family_tokenizer(name))


def written(chat, name, **arguments):
    """A call as the family's template writes it, without the stop token."""
    call = {"type": "function", "function": {"name": name, "arguments": arguments}}
    turns = [{"role": "user", "content": "?"}, {"role": "assistant", "content": "", "tool_calls": [call]}]
    tokens, mask = chat.example(turns)
    return chat.decode([token for token, trained in zip(tokens, mask, strict=True) if trained][:-1])
