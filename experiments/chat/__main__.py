"""Talks to an agent in the terminal, and shows its tool calls as they happen.

python -m experiments.chat --model=PATH
"""

import asyncio
import contextlib
import dataclasses
import importlib
import secrets
import sys

from absl import flags

from experiments.chat.conversation import HELP, Conversation
from experiments.common import cli, model_flags, process
from experiments.config import load_config
from stagent_jax.agent import Agent, Toolbox
from stagent_jax.config import Config
from stagent_jax.config.schema import ModelSource
from stagent_jax.errors import InputError
from stagent_jax.runs.load import Loaded
from stagent_jax.trajectory import Row
from tools_env.tasks import generate_tasks

_TOOLS = flags.DEFINE_list("tools", None, "The tools on offer; by default those of the run's tasks, or all.")
_TIME = flags.DEFINE_string("time", None, "The user's local time, as in 2026-08-13T14:00.")
_POSITION = flags.DEFINE_string("position", None, "Where the user is, as in 60.1699,24.9384.")
_TEMPERATURE = flags.DEFINE_float("temperature", 0.0, "0 is greedy; else from 0.01 to 2.")
_SEED = flags.DEFINE_integer("seed", None, "Makes a sampled conversation repeat.", lower_bound=0)


def main() -> None:
    if not (_TEMPERATURE.value == 0 or 0.01 <= _TEMPERATURE.value <= 2):
        raise InputError(f"--temperature is {_TEMPERATURE.value:g}. Give 0, or from 0.01 to 2.")
    given = load_config(name) if (name := flags.FLAGS["config"].value) else None
    loaded = model_flags.load_model()
    config, stack = given or _stored_config(loaded), contextlib.AsyncExitStack()
    with asyncio.Runner() as runner:  # The loop rests while the person types, so Ctrl-C works at the prompt.
        try:
            agent = runner.run(_open(stack, loaded, config))
            row = _row(config, agent.tools)
            print(f"{loaded.origin}, with the tools: {', '.join(agent.tools.offered(row)) or 'none'}")
            print(HELP)
            while _converse(runner, agent, row):
                pass
        finally:
            runner.run(stack.aclose())


def _converse(runner: asyncio.Runner, agent: Agent, row: Row) -> bool:
    """Returns whether the person wants another conversation."""
    seed, stack = secrets.randbits(32) if _SEED.value is None else _SEED.value, contextlib.AsyncExitStack()
    tools = runner.run(stack.enter_async_context(agent.tools.for_episode()))
    conversation = Conversation(dataclasses.replace(agent, tools=tools), row, seed, _TEMPERATURE.value)
    try:
        while (text := conversation.screen.ask()) not in ("/new", "/quit"):
            try:
                runner.run(conversation.say(text))
            except KeyboardInterrupt:
                if not sys.stdin.isatty():  # Or each piped message would need a Ctrl-C of its own.
                    raise
                print("\nThe reply was stopped, so this message is forgotten.")
        return text == "/new"
    finally:
        runner.run(stack.aclose())


async def _open(stack: contextlib.AsyncExitStack, loaded: Loaded, config: Config) -> Agent:
    tools = await stack.enter_async_context(Toolbox(config.tools))
    engine = await stack.enter_async_context(model_flags.make_engine(loaded, slots=1))
    return Agent(engine, loaded.chat.with_thinking(config.agent.thinking), tools, config.agent)


def _stored_config(loaded: Loaded) -> Config:
    if not loaded.config:
        return Config(model=ModelSource(path=loaded.origin))
    for name, entry in loaded.config.tools.servers.items():
        if "url" in entry or "hidden" in entry.values():
            raise InputError(
                f"A workdir does not store the address and credentials of tools.servers.{name}. "
                "Give the run's own --config."
            )
    return loaded.config


def _row(config: Config, tools: Toolbox) -> Row:
    names, data = _TOOLS.value, config.data
    if names is None and data.families and not (data.queries or data.conversations):
        names = generate_tasks("heldout", 1, 0, families=data.families, languages=data.languages)[0]["tools"]
    if missing := [name for name in names or () if name not in tools.schemas]:
        raise InputError(
            f"No server has the tool {missing[0]}. Choose --tools from: {', '.join(tools.schemas)}."
        )
    return {"tools": names, "time": _TIME.value, "position": _POSITION.value}


if __name__ == "__main__":
    process.set_up()
    with contextlib.suppress(ImportError):
        importlib.import_module("readline")  # Gives `input` editing and history.
    flags.FLAGS["config"].help = "A config whose tools and prompt to use; by default the run's own."
    own = ["config", "tools", "time", "position", "temperature", "seed", "context"]
    try:
        cli.with_flags(main, f"{__doc__}\n{HELP}\n", [*model_flags.NAMES, *own])
    except KeyboardInterrupt:
        sys.exit(130)
