"""Reads and checks all that a run needs, before anything compiles or is written."""

import dataclasses
import hashlib
import json
from collections.abc import Iterable, Sequence
from typing import Any

import jax.numpy as jnp

from experiments import datasets
from experiments.schema import Config
from stagent_jax.agent import ChatFormat, Toolbox, load_tokenizer
from stagent_jax.agent.prompt import PromptConfig, list_tools, opening
from stagent_jax.agent.tokenizer import train_tokenizer
from stagent_jax.agent.trajectory import Row
from stagent_jax.errors import InputError
from stagent_jax.model import ModelConfig, Transformer, init_params, make_mesh
from stagent_jax.model.params import cast_for_inference
from stagent_jax.model.pretrained import load_config, load_pretrained
from stagent_jax.model.sharding import PyTree, check_mesh
from stagent_jax.reward import Judge, make_judge


@dataclasses.dataclass(frozen=True)
class Inputs:
    command: str
    config: Config
    model: Transformer
    chat: ChatFormat
    tools: Toolbox
    judge: Judge
    train: Sequence[Any]
    """Query rows for RL; (tokens, mask) pairs for SFT."""
    held_out: list[Row]

    def first_params(self) -> PyTree:
        """The float32 weights that training starts from."""
        model, path = self.model, self.config.model.path
        if not path:
            return init_params(model, self.config.seed)
        return load_pretrained(path, model.dtype, param_dtype="float32", mesh=model.mesh, scan=model.scan)[1]

    def reference_params(self) -> PyTree:
        """The starting policy, in no more memory than computing with it needs."""
        return cast_for_inference(self.model, self.first_params())

    def digest(self) -> str:
        """Tells whether a resumed run has the same training data."""
        digest = hashlib.sha256()
        for item in self.train:
            digest.update(json.dumps(item, sort_keys=True).encode())
        return digest.hexdigest()[:16]


def for_rl(config: Config, tools: Toolbox) -> Inputs:
    if config.batch.minibatches > config.rollout.queries:
        raise InputError(
            f"batch.minibatches ({config.batch.minibatches}) is more than rollout.queries "
            f"({config.rollout.queries}), and each needs a whole group. Lower it."
        )
    model = _model(config)
    train, held_out = datasets.queries(config)
    datasets.check_tools(train + held_out, tools, "data.queries")
    _check_shown(config.agent.prompt, train)
    judge = make_judge(config.reward, train + held_out)
    chat = _chat(config, model.config, None)

    shortest = min(train, key=lambda row: len(row["query"]))
    prompt = config.agent.prompt
    length = len(chat.prompt(*list_tools(prompt, opening(prompt, shortest), tools.schemas_for(shortest))))
    if length >= config.agent.max_tokens:
        raise InputError(
            f"Even the shortest query's prompt has {length} tokens, and agent.max_tokens is "
            f"{config.agent.max_tokens}. Raise it, or set agent.prompt.tools=names."
        )
    return Inputs("gspo", config, _fit_vocabulary(model, chat), chat, tools, judge, train, held_out)


async def for_sft(config: Config, tools: Toolbox) -> Inputs:
    model = _model(config)
    conversations = await datasets.conversations(config, tools)
    held_out = datasets.eval_queries(config)
    datasets.check_tools(held_out, tools, "data.eval_queries")
    judge = make_judge(config.reward, held_out)
    listed = [list_tools(config.agent.prompt, each["messages"], each["tools"]) for each in conversations]
    chat = _chat(config, model.config, listed)

    examples = [chat.example(*conversation) for conversation in listed]
    for (tokens, mask), conversation in zip(examples, conversations, strict=True):
        if not any(mask):
            raise InputError(f"{conversation['source']}: the chat template leaves no reply to train on.")
        if len(tokens) > config.agent.max_tokens:
            raise InputError(
                f"{conversation['source']}: the conversation has {len(tokens)} tokens, and "
                f"agent.max_tokens is {config.agent.max_tokens}. Raise it, or remove the conversation."
            )
    return Inputs("sft", config, _fit_vocabulary(model, chat), chat, tools, judge, examples, held_out)


def _check_shown(prompt: PromptConfig, rows: list[Row]) -> None:
    fields = {field for row in rows for field in row}
    if absent := set(prompt.show) - set(PromptConfig().show) - fields:
        raise InputError(
            f"agent.prompt.show names {min(absent)}, which no query has. "
            f"They have: {', '.join(sorted(fields))}."
        )


def _model(config: Config) -> Transformer:
    source = config.model
    shapes = source.architecture if source.architecture and not source.path else load_config(source.path)
    mesh = make_mesh(config.mesh)
    check_mesh(shapes, mesh)
    if config.agent.max_tokens > shapes.max_positions:
        raise InputError(
            f"agent.max_tokens is {config.agent.max_tokens}, and the model has only {shapes.max_positions} "
            "positions. Lower it."
        )
    return Transformer(shapes, jnp.dtype(source.dtype), mesh, scan=source.scan, remat=source.remat)


def _chat(config: Config, shapes: ModelConfig, conversations: Iterable[tuple] | None) -> ChatFormat:
    if path := config.model.tokenizer or config.model.path:
        tokenizer = load_tokenizer(path)
    elif conversations is not None:
        bytewise = ChatFormat(train_tokenizer([], shapes.vocab_size))
        tokenizer = train_tokenizer((bytewise.render(*each) for each in conversations), shapes.vocab_size)
    else:
        raise InputError("RL from random weights needs a tokenizer. Set model.tokenizer or model.path.")
    return ChatFormat(tokenizer, thinking=config.agent.thinking)


def _fit_vocabulary(model: Transformer, chat: ChatFormat) -> Transformer:
    """Makes the model stop where the chat format does, and never draw an id that the tokenizer lacks."""
    size, shapes = len(chat.tokenizer), model.config
    if size > shapes.vocab_size:
        raise InputError(
            f"The tokenizer has {size} tokens and the model {shapes.vocab_size}. "
            "Set model.tokenizer to the model's own."
        )
    stop_ids = tuple(dict.fromkeys((*shapes.stop_ids, chat.end_id)))
    return model.clone(config=shapes.model_copy(update={"stop_ids": stop_ids}), valid_vocab=size)
