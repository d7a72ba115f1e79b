"""Runs every trial of a sweep, and writes results.csv and report.html.

python -m experiments.sweep --config=sweeps/veto [--workdir=DIR] [--dry_run] [--config.FIELD=VALUE ...]

A sweep is the function get_sweep() in a config file. A --config.FIELD applies to every trial;
`python -m experiments.gspo --help` lists the fields.
"""

import asyncio
import contextlib
import dataclasses
import difflib
import functools
import math
import re
import shlex
import shutil
import signal
import sys
from pathlib import Path

import jax
from absl import flags, logging

from experiments.common import cli
from experiments.sweep import report
from experiments.sweep.launching import launch, ray_launch
from experiments.sweep.plan import Plan, make_plan, packaged_sweeps, shown
from experiments.sweep.results import Results
from experiments.sweep.running import run_sweep
from stagent_jax.errors import InputError, RunError

_DRY_RUN = flags.DEFINE_bool("dry_run", False, "Checks and lists the trials, and runs and writes nothing.")
_ONLY = flags.DEFINE_string("only", "", "Runs only the trials whose names hold this regular expression.")
_PARALLEL = flags.DEFINE_integer("parallel", 1, "How many trials run at once.", lower_bound=1)
_LAUNCHER = flags.DEFINE_string(
    "launcher", "", "Words before each trial's command, as in 'env CUDA_VISIBLE_DEVICES={slot}'."
)
_EVAL_LAUNCHER = flags.DEFINE_string("eval_launcher", None, "The same for evaluations, if it differs.")
_RAY = flags.DEFINE_bool("ray", False, "Runs the trials as tasks of a Ray instance on this machine.")
_TARGET = flags.DEFINE_float("target", None, "The level for episodes_to_target, in place of the sweep's.")
_STOPS = signal.SIGINT, signal.SIGTERM


def main() -> None:
    overrides: dict[str, str] = {}
    packaged = ", ".join(packaged_sweeps())
    flags.FLAGS["config"].help = f"A config file with a get_sweep(), or one of {packaged}."
    flags.FLAGS["workdir"].help = "A folder; by default a new one in runs/. A sweep that is there resumes."
    names = ["config", "workdir", "dry_run", "only", "parallel", "launcher", "eval_launcher", "ray", "target"]
    sift = functools.partial(cli.take_overrides, overrides=overrides)
    cli.with_flags(lambda: _sweep(overrides), __doc__, names, sift)


def _sweep(overrides: dict[str, str]) -> None:
    jax.config.update("jax_platforms", "cpu")  # The accelerators are the trials'.
    if "://" in (name := cli.workdir_name()):
        raise InputError(f"--workdir={name} is a URL. A sweep needs a folder, which may be a mounted one.")
    plan = _apply_target_and_only(make_plan(flags.FLAGS.config or "", overrides, Path(name).expanduser()))
    launchers = [_words(_LAUNCHER), _words(_LAUNCHER if _EVAL_LAUNCHER.value is None else _EVAL_LAUNCHER)]
    if _DRY_RUN.value:
        for trial in plan.chosen:
            commands = (shlex.join(["python", "-m", *map(_shown, command)]) for command in trial.commands)
            print(f"# {trial.name}: {trial.outcome()[0]}", *commands, sep="\n")
        print(f"The configs of all {len(plan.trials)} trials are valid.")
        return
    results = asyncio.run(_run_until_stopped(plan, launchers))
    print(f"\n{report.table(results)}\n")
    plot = ", curves.png" if report.draw(plan, results) else ""
    print(f"results.csv, summary.csv{plot} and report.html are in {plan.folder}.")
    _warn_of_absent_metrics(plan, results)
    if failed := sum(each.status == "failed" for each in results.outcomes):
        raise RunError(
            f"{failed} of {len(plan.trials)} trials failed. With --workdir={name}, they run again."
        )


async def _run_until_stopped(plan: Plan, launchers: list[list[str]]) -> Results:
    """The first signal lets the trials save their steps. A second ends the sweep, and so them, at once."""
    loop, task, received = asyncio.get_running_loop(), asyncio.current_task(), []
    assert task

    def stop(number: int) -> None:
        received.append(number)
        for each in _STOPS:
            signal.signal(each, signal.SIG_DFL)
        task.cancel()

    with ray_launch(_PARALLEL.value) if _RAY.value else contextlib.nullcontext(launch) as start:
        for number in _STOPS:
            loop.add_signal_handler(number, stop, number)
        with contextlib.suppress(asyncio.CancelledError):
            return await run_sweep(plan, _PARALLEL.value, launchers, start)
    print(f"Stopped. The same command with --workdir={plan.folder} resumes it.", file=sys.stderr)
    sys.exit(128 + received[0])


def _apply_target_and_only(plan: Plan) -> Plan:
    if (target := _TARGET.value) is not None and not math.isfinite(target):
        raise InputError(f"--target is {target}. Give a finite number.")
    sweep = plan.sweep if target is None else plan.sweep.model_copy(update={"target": target})
    plan = dataclasses.replace(plan, sweep=sweep, only=_ONLY.value)
    with contextlib.suppress(re.error):
        if plan.chosen:
            return plan
    raise InputError(
        f"--only={plan.only} matches no trial. Give part of a name such as {plan.trials[0].name}."
    )


def _shown(argument: str) -> str:
    flag, equals, value = argument.partition("=")
    return flag + equals + shown(flag.removeprefix("--config."), value)


def _words(flag: flags.FlagHolder) -> list[str]:
    try:
        words = shlex.split(flag.value)
    except ValueError as error:
        raise InputError(f"--{flag.name} cannot be split into words ({error}). Correct its quotes.") from None
    if words and not shutil.which(words[0]):
        raise InputError(f"--{flag.name} starts with {words[0]}, which is no program here. Correct it.")
    return words


def _warn_of_absent_metrics(plan: Plan, results: Results) -> None:
    known = {name for each in results.outcomes for name in each.metrics}
    for metric in filter(None, (*plan.sweep.metrics, plan.sweep.target_metric)):
        if known and metric not in known:
            close = difflib.get_close_matches(metric, known, n=1)
            logging.warning("No trial has %s.%s", metric, f" Did you mean {close[0]}?" if close else "")
