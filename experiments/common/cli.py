"""The command line that the commands share."""

import asyncio
import collections
import contextlib
import functools
import io
import os
import signal
import sys
import textwrap
import time
import traceback
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

import jax
from absl import app, flags, logging

from experiments import config as configs
from experiments.common import process
from experiments.schema import TRAVEL, defaults
from stagent_jax import hosts
from stagent_jax.api import train_async
from stagent_jax.config import Config, with_domain
from stagent_jax.errors import InputError, RunError, describe
from stagent_jax.runs import stopping
from stagent_jax.runs.run import Loop
from stagent_jax.settings import Settings, fields, guess_field
from stagent_jax.storage import workdir

_CONFIG = flags.DEFINE_string("config", None, "A config file, or the name of a packaged one.")
_WORKDIR = flags.DEFINE_string("workdir", None, "A folder or gs:// URL; by default a new folder in runs/.")
_COORDINATOR = flags.DEFINE_string("coordinator", None, "Host 0's address, outside a TPU pod.")
_HOST_COUNT = flags.DEFINE_integer("host_count", None, "How many hosts join it.")
_HOST_INDEX = flags.DEFINE_integer("host_index", None, "Which of them this is, from 0.")
_HOST_DEADLINE = flags.DEFINE_float(
    "host_deadline", 300, "How long to wait for a silent host; by default 300."
)
_FLAG_VALUES = {"coordinator": "HOST:PORT", "host_count": "N", "host_index": "I", "host_deadline": "SECONDS"}
_RESUME = "The same command with this run's --workdir resumes it."
_STOPS = {signal.SIGTERM: "SIGTERM", signal.SIGINT: "Ctrl-C"}
_ECHO_SECONDS = 1.0
"""A launcher may pass on a Ctrl-C that has reached us too. So soon after the first, one is not a second."""
_received: dict[signal.Signals, float] = {}
"""When each signal first came."""


def train(loop: Loop, introduction: str) -> None:
    """`stagent_jax.train` with this loop, on the command line's config, workdir and hosts."""
    run(functools.partial(train_async, loop=loop), introduction)


def run(work: Callable[[Config, Path], Coroutine[Any, Any, object]], introduction: str) -> None:
    """Calls `work` with the command line's config and workdir. Bad input ends in one message."""

    async def on_every_host(load: Callable[[], Config]) -> None:
        async with hosts.together(_HOST_DEADLINE.value, stopping.REQUESTED, _ending):
            config = load()
            given = {"the command": introduction, "--workdir": _WORKDIR.value}
            await hosts.check_alike(given | {"config": config.model_dump(mode="json")})
            with contextlib.redirect_stdout(sys.stdout if hosts.is_first() else io.StringIO()):
                await work(config, workdir.locate(await hosts.from_first(workdir_name)))

    def command(load: Callable[[], Config]) -> None:
        process.join(_COORDINATOR.value, _HOST_COUNT.value, _HOST_INDEX.value, _HOST_DEADLINE.value)
        for number in _STOPS:
            signal.signal(number, _on_signal)
        asyncio.run(on_every_host(load))

    own_flags = [f"--workdir=DIR  {flags.FLAGS['workdir'].help} A run that is there resumes."]
    own_flags += ["--fork=WORKDIR  A run, or its checkpoints/STEP, that a new --workdir goes on from."]
    own_flags += [f"--{name}={value}  {flags.FLAGS[name].help}" for name, value in _FLAG_VALUES.items()]
    process.set_up()
    try:
        _with_loader(command, introduction, own_flags, Config)
    except KeyboardInterrupt as error:
        print((ending := _ending(error)).message, file=sys.stderr)
        sys.exit(ending.status)
    except stopping.StoppedError as saved:
        hosts.end(_ending(saved))


def with_config(
    command: Callable[[Any], None], introduction: str, own_flags: list[str], schema: type[Settings] = Config
) -> None:
    """Calls `command` with the command line's config, as a `schema`. The other arguments are for `--help`."""
    _with_loader(lambda load: command(load()), introduction, own_flags, schema)


def with_flags(
    command: Callable[[], None],
    introduction: str,
    names: list[str],
    sift: Callable[[list[str]], list[str]] = list,
) -> None:
    """Calls a command that has no config, once absl has read these flags from what `sift` leaves."""

    def main(arguments: list[str]) -> None:
        by_module = flags.FLAGS.flags_by_module_dict()  # absl accepts those of every module imported.
        ours = (
            flag for module in by_module if module.startswith("experiments.") for flag in by_module[module]
        )
        unused = [f"--{flag.name}" for flag in ours if flag.present and flag.name not in names]
        if wrong := arguments or unused:
            raise InputError(f"{wrong[0]} is not a flag. There are: --{', --'.join(names)}.")
        command()

    _launch(main, sift, lambda: _flag_help(introduction, names))


def with_arguments(command: Callable[[list[str]], None], introduction: str, names: list[str]) -> None:
    """`with_flags`, for a command that also takes arguments that are not flags."""
    _launch(command, list, lambda: _flag_help(introduction, names))


def _with_loader(
    command: Callable[[Callable[[], Any]], None],
    introduction: str,
    own_flags: list[str],
    schema: type[Settings],
) -> None:
    """`command` is given the means to load the config, so that it can first join the hosts that must hear."""
    overrides: dict[str, str] = {}

    def main(arguments: list[str]) -> None:
        if arguments:
            raise InputError(f"{arguments[0]} is not a flag. Write a field as --config.FIELD=VALUE.")
        if not _CONFIG.value:
            raise InputError(f"Give --config=FILE, or one of {', '.join(configs.packaged_configs(schema))}.")
        command(lambda: configs.load_config(str(_CONFIG.value), overrides, schema))

    _launch(
        main,
        lambda argv: take_overrides(argv, overrides, schema),
        lambda: _help(introduction, own_flags, schema),
    )


def _launch(
    main: Callable[[list[str]], None], sift: Callable[[list[str]], list[str]], help_text: Callable[[], str]
) -> None:
    """Gives absl the arguments that `sift` leaves, and `main` those that are not flags."""

    def parse(argv: list[str]) -> list[str]:
        if {"--help", "-h", "--helpshort"} & set(argv):
            print(help_text())
            sys.exit()
        return app.parse_flags_with_usage(sift(argv))

    def quietly(argv: list[str]) -> None:
        if not flags.FLAGS["verbosity"].present:
            logging.set_verbosity(logging.WARNING)  # Orbax logs many lines at each save.
        main(argv[1:])

    try:
        app.run(quietly, flags_parser=parse)
    except (InputError, RunError) as error:
        sys.exit(f"error: {error}")


def _on_signal(number: int, _: object) -> None:
    """Has the last finished step saved. A second Ctrl-C does not wait for that."""
    since = _received.setdefault(signal.Signals(number), time.monotonic())
    stopping.REQUESTED.set()
    if not stopping.is_watched():
        hosts.end(_ending(stopping.StoppedError("there was nothing to save")))
    elif number == signal.SIGINT and time.monotonic() - since > _ECHO_SECONDS:
        hosts.end(_ending(KeyboardInterrupt()))
    elif number == signal.SIGINT and os.isatty(2):
        os.write(2, b"\nSaving the last finished step. Another Ctrl-C ends the run without it.\n")


def _ending(error: BaseException) -> hosts.Ending:
    match error:
        case stopping.StoppedError():
            number = next(iter(_received), signal.SIGTERM)  # Another host may have had it.
            return hosts.Ending(f"Stopped by {_STOPS[number]}; {error}. {_RESUME}", 128 + number)
        case KeyboardInterrupt() | asyncio.CancelledError():
            return hosts.Ending(f"Interrupted; nothing more was saved. {_RESUME}", 128 + signal.SIGINT)
        case InputError() | RunError():
            return hosts.Ending(f"error: on host {jax.process_index()}: {error}")
    trace = "".join(traceback.format_exception(error))
    return hosts.Ending(f"{trace}error: on host {jax.process_index()}: {describe(error)}")


def take_overrides(argv: list[str], overrides: dict[str, str], schema: type[Settings] = Config) -> list[str]:
    """Moves each `--config.FIELD=VALUE`, and `--fork`, into `overrides`, and returns the other arguments."""
    others, arguments = [], collections.deque(argv)
    while arguments:
        argument = arguments.popleft()
        name, equals, value = argument.removeprefix("--").partition("=")
        if argument.startswith("--config.") or (
            argument.startswith("--") and name == "fork" and schema is Config
        ):
            if not equals and (not arguments or arguments[0].startswith("--")):
                raise InputError(f"{argument} has no value. Write it as {argument}=VALUE.")
            overrides[name.removeprefix("config.")] = value if equals else arguments.popleft()
        elif (
            argument.startswith("--")
            and name not in flags.FLAGS
            and (field := guess_field(name, with_domain(schema, TRAVEL)))
        ):
            raise InputError(f"There is no flag --{name}. Did you mean --config.{field}?")
        else:
            others.append(argument)
    return others


def workdir_name() -> str:
    """`--workdir`, or a new name in runs/."""
    fresh = f"runs/{Path(str(_CONFIG.value)).stem}-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
    return _WORKDIR.value or fresh


def _help(introduction: str, own_flags: list[str], schema: type[Settings]) -> str:
    packaged = ", ".join(configs.packaged_configs(schema))
    lines = [
        introduction,
        f"  --config=NAME  {flags.FLAGS['config'].help} Packaged: {packaged}.",
        *(f"  {flag}" for flag in own_flags),
        "\nFields, with the defaults that a config file starts from:",
    ]
    values = defaults(schema)
    for field, info in fields(with_domain(schema, TRAVEL)):
        try:
            default = values[field]
        except (KeyError, TypeError):  # It has none, or its group has none.
            default = ""
        default = default.to_dict() if hasattr(default, "to_dict") else default
        lines += [f"  --config.{field}={default}", *_wrapped(info.description or "")]
    return "\n".join(lines)


def _flag_help(introduction: str, names: list[str]) -> str:
    lines = [introduction]
    for name in names:
        default = flags.FLAGS[name].default
        lines += [f"  --{name}={'' if default is None else default}", *_wrapped(flags.FLAGS[name].help)]
    return "\n".join(lines)


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(text, 110, initial_indent=" " * 6, subsequent_indent=" " * 6)
