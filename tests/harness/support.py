"""Runs harnesses against the real gateway, on an engine that says what it is told to."""

import asyncio
import contextlib
import functools

import numpy as np
import openai

from stagent_jax.agent import AgentConfig, ChatFormat
from stagent_jax.agent.tokenizer import train_tokenizer
from stagent_jax.envs.guarded import EnvConfig, load_envs
from stagent_jax.sampling import Completion
from stagent_jax.serving import Gateway, ServedAgent

CHAT = ChatFormat(train_tokenizer(["hello world"] * 9, 280))
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}]
ASK = [{"role": "user", "content": "?"}]
CALL = '<tool_call>\n{"name":"f","arguments":{"x":" a "}}\n</tool_call>'
HANG = object()


def spelled(text, chat=CHAT):
    """Its tokens and the stop token. No token spans a `|`, so the tokenizer would spell it otherwise."""
    return [token for each in text.split("|") for token in chat.encode(each)] + [chat.end_id]


def logprob_after(context):
    return -float(np.float32(1 + np.arange(len(context)) @ np.array(context) % 997 / 1000))


class Engine:
    """Each reply is the next script. A token's log-prob is a function of all the tokens before it."""

    capacity, failure, no_routes, lockstep = 4096, None, None, False

    def __init__(self, scripts, chat=CHAT):
        self.scripts, self.open, self.chat, self.stop_ids = iter(scripts), 0, chat, chat.end_ids

    @contextlib.contextmanager
    def session(self, seed, temperature):
        self.open += 1
        try:
            yield _Session(self)
        finally:
            self.open -= 1


class _Session:
    def __init__(self, engine):
        self._engine = engine

    def reseed(self, seed):
        self._script, self._start = next(self._engine.scripts), None

    async def generate(self, tokens, max_tokens, *, shaping, watch):
        self._start, drawn = self._start or len(tokens), Completion()
        text, hangs = self._script if isinstance(self._script, tuple) else (self._script, False)
        script = spelled(text, self._engine.chat)
        for token in script[len(tokens) - self._start : -1 if hangs else None][:max_tokens]:
            drawn.logprobs.append(logprob_after(tokens + drawn.tokens))
            drawn.tokens.append(token)
            drawn.versions.append(0)
            drawn.stopped = token in self._engine.stop_ids
            if len(drawn.tokens) % 3 == 0 and watch(drawn):
                return drawn
            await asyncio.sleep(0)
        if not watch(drawn) and hangs:
            await asyncio.Event().wait()
        return drawn


def client_of(endpoint, kind=openai.OpenAI, **options):
    return kind(base_url=endpoint.base_url, api_key=endpoint.api_key, **{"max_retries": 0} | options)


def asker(endpoint, **options):
    return functools.partial(client_of(endpoint, **options).chat.completions.create, model=endpoint.model)


async def run_on(engine, chat, harness, rows=({},), env=(), **limits):
    envs = load_envs(EnvConfig(harness=harness, **dict(env)))
    async with Gateway(engine, chat) as gateway:
        agent = ServedAgent(engine, chat, envs, AgentConfig(**limits), gateway=gateway)
        return await asyncio.gather(*(agent.run(row, seed=(0, i)) for i, row in enumerate(rows)))


def run_all(harness, scripts, rows, chat=CHAT, **options):
    episodes = asyncio.run(run_on(engine := Engine(scripts, chat), chat, harness, rows, **options))
    assert engine.open == 0
    for episode in episodes:  # Each trained token has the context that it was sampled in.
        for branch in episode.branches():
            tokens = episode.tokens[branch].tolist()
            for at in np.flatnonzero(episode.mask[branch]):
                assert episode.logprobs[branch[at]] == logprob_after(tokens[:at])
    return episodes


def run(harness, *scripts, **options):
    [episode] = run_all(harness, scripts, [{}], **options)
    assert not episode.cause
    return episode


def trained(episode):
    return episode.tokens[episode.mask].tolist()


def all_spelled(*scripts, chat=CHAT):
    return [token for script in scripts for token in spelled(script, chat)]
