"""Talks to an agent in the terminal, and shows its tool calls as they happen.

python -m experiments.chat --model=PATH
"""

import asyncio
import contextlib
import functools
import importlib
import secrets
import sys
from collections.abc import Callable

from absl import flags

from experiments.chat.conversation import HELP, Conversation
from experiments.common import cli, model_flags, process
from experiments.config import load_config, with_whole_servers
from experiments.schema import TRAVEL
from stagent_jax.agent import Toolbox, ToolsConfig
from stagent_jax.config import Config, checked
from stagent_jax.errors import InputError
from stagent_jax.runs.load import Loaded
from stagent_jax.sampling import Engine
from stagent_jax.trajectory import Row
from tools_env.config import TravelData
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
    config = given or loaded.config or checked({"domain": TRAVEL, "model": {"path": loaded.origin}}, Config)
    if config.env.code:
        config = _without_env(config)
    if not given:
        config = with_whole_servers(config)
    stack = contextlib.AsyncExitStack()
    with asyncio.Runner() as runner:  # The loop rests while the person types, so Ctrl-C works at the prompt.
        try:
            tools, engine = runner.run(_open(stack, loaded, config))
            chat, row = loaded.chat.with_thinking(config.agent.thinking), _row(config, tools)
            print(f"{loaded.origin}, with the tools: {', '.join(tools.offered(row)) or 'none'}")
            print(HELP)
            start = functools.partial(Conversation, engine, chat, config=config.agent, row=row)
            while _converse(runner, tools, start):
                pass
        finally:
            runner.run(stack.aclose())


def _converse(runner: asyncio.Runner, tools: Toolbox, start: Callable[..., Conversation]) -> bool:
    """Runs one conversation, and returns whether the person wants another."""
    seed, stack = secrets.randbits(32) if _SEED.value is None else _SEED.value, contextlib.AsyncExitStack()
    sessions = runner.run(stack.enter_async_context(tools.for_episode()))
    conversation = start(sessions, seed=seed, temperature=_TEMPERATURE.value)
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


async def _open(stack: contextlib.AsyncExitStack, loaded: Loaded, config: Config) -> tuple[Toolbox, Engine]:
    tools = await stack.enter_async_context(Toolbox(config.tools))
    return tools, await stack.enter_async_context(model_flags.make_engine(loaded, slots=1))


def _without_env(config: Config) -> Config:
    """The person takes the place of the run's `Env`, so there are no tools and no system prompt."""
    prompt = config.agent.prompt.model_copy(update={"system": "", "show": ()})
    agent = config.agent.model_copy(update={"prompt": prompt})
    return config.model_copy(update={"agent": agent, "tools": ToolsConfig()})


def _row(config: Config, tools: Toolbox) -> Row:
    names, data = _TOOLS.value, config.data
    generated = not (config.env.code or data.queries or data.conversations)
    if names is None and generated and isinstance(data, TravelData) and data.families:
        names = generate_tasks("heldout", 1, 0, families=data.families, languages=data.languages)[0]["tools"]
    if missing := [name for name in names or () if name not in tools.schemas]:
        raise InputError(
            f"No server has the tool {missing[0]}. Choose --tools from: {', '.join(tools.schemas) or 'none'}."
        )
    fields = {flag.name: flag.value for flag in (_TIME, _POSITION) if flag.value}
    if unread := [name for name in fields if name not in (*config.agent.prompt.show, *config.tools.meta)]:
        raise InputError(f"Neither the prompt nor the tools of this run read --{unread[0]}. Leave it out.")
    return {"tools": names, **fields}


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
