"""The command line that the training commands share."""

import asyncio
import collections
import os
import signal
import sys
import textwrap
import time
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, NoReturn

from absl import app, flags, logging

from experiments import config as configs
from experiments import process, stopping
from experiments.schema import Config, default_config
from stagent_jax.errors import InputError, RunError
from stagent_jax.training import workdir

_CONFIG = flags.DEFINE_string("config", None, "A config file, or the name of a packaged one.")
_WORKDIR = flags.DEFINE_string("workdir", None, "A folder or gs:// URL; by default a new folder in runs/.")
_RESUME = "The same command with this run's --workdir resumes it."


def run(train: Callable[[Config, Path], Coroutine[Any, Any, None]]) -> None:
    """Calls `train` with the config and workdir of the command line. Bad input ends in one message."""
    signal.signal(signal.SIGTERM, _on_sigterm)
    process.set_up()
    try:
        with_config(
            lambda config: asyncio.run(train(config, _workdir())),
            sys.modules[train.__module__].__doc__ or "",
            [f"--workdir=DIR  {flags.FLAGS['workdir'].help} A run that is there resumes."],
        )
    except KeyboardInterrupt:
        print(f"Interrupted. {_RESUME}", file=sys.stderr)
        sys.exit(128 + signal.SIGINT)
    except stopping.StoppedError as saved:
        sys.stdout.flush()
        _exit_stopped(str(saved))


def with_config(command: Callable[[Config], None], introduction: str, own_flags: list[str]) -> None:
    """Calls `command` with the config of the command line. The other arguments are for `--help`."""
    overrides: dict[str, str] = {}

    def parse(argv: list[str]) -> list[str]:
        if {"--help", "-h", "--helpshort"} & set(argv):
            print(_help(introduction, own_flags))
            sys.exit()
        return app.parse_flags_with_usage(take_overrides(argv, overrides))

    def main(argv: list[str]) -> None:
        if argv[1:]:
            raise InputError(f"{argv[1]} is not a flag. Write a field as --config.FIELD=VALUE.")
        if not _CONFIG.value:
            raise InputError(f"Give --config=FILE, or one of {', '.join(configs.packaged_configs())}.")
        if not flags.FLAGS["verbosity"].present:
            logging.set_verbosity(logging.WARNING)  # Orbax logs many lines at each save.
        command(configs.load_config(_CONFIG.value, overrides))

    try:
        app.run(main, flags_parser=parse)
    except (InputError, RunError) as error:
        sys.exit(f"error: {error}")


def _on_sigterm(*_: object) -> None:
    stopping.REQUESTED.set()
    if not stopping.is_watched():
        _exit_stopped("there was nothing to save")


def _exit_stopped(remark: str) -> NoReturn:
    """Does not wait for the device thread, which may be minutes into a compilation or an export."""
    os.write(2, f"Stopped by SIGTERM; {remark}. {_RESUME}\n".encode())
    os._exit(128 + signal.SIGTERM)


def take_overrides(argv: list[str], overrides: dict[str, str]) -> list[str]:
    """Moves each `--config.FIELD=VALUE` into `overrides`, and returns the other arguments."""
    others, arguments = [], collections.deque(argv)
    while arguments:
        argument = arguments.popleft()
        name, equals, value = argument.removeprefix("--").partition("=")
        if argument.startswith("--config."):
            if not equals and (not arguments or arguments[0].startswith("--")):
                raise InputError(f"{argument} has no value. Write it as {argument}=VALUE.")
            overrides[name.removeprefix("config.")] = value if equals else arguments.popleft()
        elif argument.startswith("--") and name not in flags.FLAGS and (field := configs.guess_field(name)):
            raise InputError(f"There is no flag --{name}. Did you mean --config.{field}?")
        else:
            others.append(argument)
    return others


def _workdir() -> Path:
    fresh = f"runs/{Path(str(_CONFIG.value)).stem}-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
    return workdir.locate(_WORKDIR.value or fresh)


def _help(introduction: str, own_flags: list[str]) -> str:
    lines = [
        introduction,
        f"  --config=NAME  {flags.FLAGS['config'].help} Packaged: {', '.join(configs.packaged_configs())}.",
        *(f"  {flag}" for flag in own_flags),
        "\nFields, with the defaults that a config file starts from:",
    ]
    defaults = default_config()
    for field, info in configs.fields():
        default = "" if field.startswith("model.architecture.") else defaults[field]
        default = default.to_dict() if hasattr(default, "to_dict") else default
        lines.append(f"  --config.{field}={default}")
        lines += textwrap.wrap(info.description or "", 110, initial_indent=" " * 6, subsequent_indent=" " * 6)
    return "\n".join(lines)
