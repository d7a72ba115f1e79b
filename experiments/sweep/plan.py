"""Reads a sweep's file, and checks every trial's config before any of them runs."""

import asyncio
import contextlib
import dataclasses
import functools
import hashlib
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pydantic

from experiments.cascade import recipe, training
from experiments.cascade.forks import Fork
from experiments.cascade.values import MODEL_FIELDS, Values
from experiments.config import load_config
from experiments.evaluate.config import EvaluateConfig
from experiments.sweep.axes import Choice, Sweep
from experiments.sweep.trial import REPORTED, Trial, as_text
from stagent_jax.config import Config
from stagent_jax.config.cascade import TRAINING_STAGES
from stagent_jax.config.schema import FREE_ON_RESUME
from stagent_jax.envs.guarded import load_envs
from stagent_jax.envs.servers import ToolsConfig
from stagent_jax.envs.toolbox import Toolbox
from stagent_jax.errors import InputError, describe
from stagent_jax.files.digests import digest_of
from stagent_jax.fingerprint import Fingerprinter
from stagent_jax.plugins import load_object
from stagent_jax.redaction import HIDDEN, is_harmless, public_url
from stagent_jax.runs import forking, prepare
from stagent_jax.runs.services import CODE_FIELDS, fingerprints_of
from stagent_jax.storage import workdir
from stagent_jax.training.optimizer import make_optimizer, make_schedule

_PACKAGED = Path(__file__).parents[2] / "configs"
_EVALUATIONS_OWN = EvaluateConfig.model_fields.keys() - Config.model_fields.keys()
_OUTPUTS = ("results.csv", "summary.csv", "curves.png")
_FIXED_IN_A_TRIAL = ("rollout.staleness", "rollout.routes", "rollout.replace_flat")
"""A run may resume with other values. A trial would then report, as theirs, what the old ones trained."""


@dataclasses.dataclass(frozen=True)
class Plan:
    sweep: Sweep
    folder: Path
    trials: list[Trial]
    fingerprinter: Fingerprinter
    only: str = ""
    """A regular expression. Trials whose names lack it are reported, but not run."""

    @functools.cached_property
    def axes(self) -> list[str]:
        """The labels that tell arms apart."""
        return list(
            dict.fromkeys(label for trial in self.trials for label in trial.labels if label != "seed")
        )

    @property
    def chosen(self) -> list[Trial]:
        return [trial for trial in self.trials if re.search(self.only, trial.name)]


def packaged_sweeps() -> list[str]:
    return sorted(f"sweeps/{path.stem}" for path in _PACKAGED.glob("sweeps/[!_]*.py"))


def make_plan(name: str, overrides: Mapping[str, Any], folder: Path) -> Plan:
    """`overrides` apply to every trial. One that names a swept field pins it, which leaves fewer trials."""
    file = _PACKAGED / f"{name}.py" if name in packaged_sweeps() else Path(name).expanduser()
    if not (file.suffix == ".py" and file.is_file()):
        raise InputError(f"Give --config=FILE, or one of {', '.join(packaged_sweeps())}.")
    if (command := workdir.read_config(folder, _OUTPUTS).get("command", "sweep")) != "sweep":
        raise InputError(f"{folder} holds a run of {command}. Choose another --workdir.")
    sweep, trials = _read(file), dict[str, Trial]()
    reader = _Reader(Fingerprinter(folder))
    for choice in sweep.trials:
        trial = _trial(sweep, file, _pinned(choice, overrides, sweep), overrides, folder, reader)
        twin = next((each for each in trials.values() if each.identity == trial.identity), None)
        if twin and twin.name != trial.name:
            raise InputError(f"The trials {twin.name} and {trial.name} have the same config. Remove one.")
        if trials.setdefault(trial.name, trial).identity != trial.identity:
            raise InputError(f"Two different trials are called {trial.name}. Give one of them another name.")
    return Plan(sweep, folder, list(trials.values()), reader.fingerprinter)


@dataclasses.dataclass(frozen=True)
class _Reader:
    """Finds what the trials' configs stand for, and asks each remote server only once."""

    fingerprinter: Fingerprinter
    _reports: dict[str, dict[str, str]] = dataclasses.field(default_factory=dict)

    def values(self, config: Config) -> Values:
        values = Values(config, fingerprints_of(config, self.fingerprinter))
        remote = {name: entry for name, entry in config.tools.servers.items() if "url" in entry}
        if remote and (key := repr(remote)) not in self._reports:
            self._reports[key] = asyncio.run(_report(config.tools.model_copy(update={"servers": remote})))
        values.all |= self._reports.get(repr(remote), {})
        return values

    def evaluation(self, config: EvaluateConfig) -> dict[str, Any]:
        code = [self.fingerprinter.code(each).whole for each in config.benchmarks]
        data = self.fingerprinter.settings([config.travelbench.model_dump(), config.general.datasets])
        return self.values(config).all | {"its code and data": digest_of([code, data])}


async def _report(config: ToolsConfig) -> dict[str, str]:
    with contextlib.suppress(InputError):  # Only the trials' machines may reach it.
        async with Toolbox(config) as tools:
            return {REPORTED: digest_of(tools.reported)}
    return {}


def _read(file: Path) -> Sweep:
    get_sweep = load_object(f"{file}:get_sweep", "--config")
    try:
        sweep = get_sweep()
        return sweep if isinstance(sweep, Sweep) else Sweep(trials=sweep)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        cause = f"{first['loc'][0]}: {first['msg'].removeprefix('Value error, ')}"
    except Exception as error:
        cause = describe(error)
    raise InputError(f"get_sweep() of {file} gave no sweep ({cause}). Correct it.")


def _pinned(choice: Choice, overrides: Mapping[str, Any], sweep: Sweep) -> Choice:
    if hidden := (choice.values.keys() - choice.labels.keys()) & overrides.keys():
        raise InputError(
            f"--config.{min(hidden)} would change what a named choice means. Edit the sweep instead."
        )
    swept = choice.values.keys() & overrides.keys()
    return Choice(
        choice.values, choice.labels | {field: _label(sweep, field, overrides[field]) for field in swept}
    )


def _label(sweep: Sweep, field: str, given: Any) -> Any:
    """The sweep's own spelling of a value, so that `1` names the trial of `1.0` and does not repeat it."""
    try:
        value = json.loads(given)
    except (ValueError, TypeError):
        value = given
    own = (each.labels[field] for each in sweep.trials if field in each.labels)
    return next((label for label in own if _plain(label) == value or repr(label) == given), value)


def _trial(
    sweep: Sweep, file: Path, choice: Choice, overrides: Mapping[str, Any], folder: Path, reader: _Reader
) -> Trial:
    given = {label: _plain(value) for label, value in choice.labels.items()}
    labels = {label: shown(label, value) for label, value in given.items()}
    own, fields = folder / "trials" / _folder_name(given), _as_flags(choice.values | dict(overrides))
    own = own if own.exists() else own.with_name(_folder_name(labels))  # The first release hid nothing.
    for_later = [field for field in fields if field.split(".")[0] in _EVALUATIONS_OWN]
    later = {field: fields.pop(field) for field in for_later if sweep.evaluation is not None}
    try:
        config = load_config(str(file), fields)
        _check(sweep.command, config, own)
        values, evaluation = reader.values(config), None
        if config.fork and sweep.command == "cascade":
            fork = Fork.parse(config.fork, recipe.STAGES)
            values.all["fork"] = digest_of(list(map(fork.checksum, fork.inherited)))
        elif config.fork:  # All arms get the same step, though the trunk may train on.
            parent = forking.find(config.fork)
            fields["fork"], values.all["fork"] = str(parent.checkpoint), str(parent.record()["checksum"])
        store = {"cascade.store": config.cascade.store or str(folder / "stages")}
        commands = [
            _arguments(sweep.command, file, fields | store if sweep.command == "cascade" else fields, own)
        ]
        if sweep.evaluation is not None:
            fields |= _as_flags(sweep.evaluation) | later
            evaluation = reader.evaluation(load_config(str(file), fields, EvaluateConfig))
            fields["model.path"] = _model_of(sweep, config, own)
            commands.append(_arguments("evaluate", file, fields, own / "evaluation"))
        trial = Trial(
            folder=own,
            labels=labels,
            seed=config.seed,
            commands=commands,
            command=sweep.command,
            values=values,
            evaluation=evaluation,
        )
        _check_resumable(trial, config)
    except InputError as error:
        raise InputError(f"In the trial {own.name}: {error}") from None
    return trial


def _check(command: str, config: Config, folder: Path) -> None:
    """Refuses what is known to be wrong without devices, tools or downloads."""
    for field in ("queries", "eval_queries", "conversations"):
        if isinstance(file := getattr(config.data, field), str) and not Path(file).expanduser().exists():
            raise InputError(f"data.{field} is {file}, and there is no such file. Correct it.")
    if config.export.folder:
        raise InputError("Each trial leaves its model in its own workdir. Remove export.folder.")
    if command == "cascade":
        training.check(config, folder)
        return
    make_optimizer(config.optimizer, make_schedule(config.optimizer, config.steps))
    if config.env.code:
        load_envs(config.env)
    if command == "gspo":
        prepare.check_minibatches(config)
        prepare.objective(config)


def _check_resumable(trial: Trial, config: Config) -> None:
    if trial.command != "cascade" and not trial.stale_input():
        free = {*FREE_ON_RESUME[trial.command], *CODE_FIELDS, *MODEL_FIELDS} - {*_FIXED_IN_A_TRIAL}
        workdir.check_config(trial.folder, {"command": trial.command, **config.model_dump(mode="json")}, free)


def _model_of(sweep: Sweep, config: Config, folder: Path) -> str:
    """Where a trial's last model will be. A cascade that trains no stage has only the one it starts from."""
    if sweep.command == "cascade":
        ran = [stage for stage in TRAINING_STAGES if stage in (config.cascade.stages or TRAINING_STAGES)]
        if not ran:
            return config.model.path
        folder /= ran[-1]
        if ran[-1] != "rl":  # The SFT stages always merge their adapters.
            return str(folder / "model")
    # An exported adapter does not load by itself. The workdir has its checkpoint, and knows its base.
    return str(folder if config.export.format == "adapter" else folder / "model")


def _arguments(command: str, file: Path, fields: Mapping[str, str], folder: Path) -> list[str]:
    flags = (f"--config.{field}={text}" for field, text in fields.items())
    return [f"experiments.{command}", f"--config={file}", f"--workdir={folder}", *flags]


def shown(field: str, value: Any) -> Any:
    """A field's value for names and reports: a digest, if a server's or an endpoint's secret may be in it."""
    text = as_text(value)
    of_a_server = f"{field}.".startswith("tools.servers.") and not field.endswith((".python", ".session"))
    may_be_secret = not is_harmless(value) if of_a_server else "://" in text and public_url(text) != text
    return f"{HIDDEN}{digest_of(value)[:8]}" if may_be_secret else value


def _folder_name(labels: Mapping[str, Any]) -> str:
    """A trial's name, from its labels alone, so that a sweep may grow. An unsafe one gets a hash."""
    name = ",".join(f"{label}={as_text(value)}" for label, value in sorted(labels.items())) or "trial"
    safe = re.sub(r"[^a-z0-9_.,=+-]+", "_", name.lower())[:100]
    return name if safe == name else f"{safe}-{hashlib.sha256(ascii(name).encode()).hexdigest()[:8]}"


def _as_flags(fields: Mapping[str, Any]) -> dict[str, str]:
    return {field: as_text(_plain(value)) for field, value in fields.items()}


def _plain(value: Any) -> Any:
    """The value as JSON data, so that NumPy's numbers and paths may be swept."""
    try:
        text = json.dumps(
            value, default=lambda each: each.tolist() if hasattr(each, "tolist") else os.fspath(each)
        )
    except TypeError:
        raise InputError(
            f"The sweep has the value {value!r}, which cannot be passed to a trial's process. Give numbers, "
            "text, lists or mappings, and name a class or a function as 'file.py:name'."
        ) from None
    return json.loads(text)
