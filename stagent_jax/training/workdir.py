"""Claims a folder for one run, and refuses a run that would spoil what is there."""

import contextlib
import json
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import filelock

from stagent_jax.errors import InputError, describe
from stagent_jax.files.writing import write_json

FORMAT = 1
"""The version of the workdir's layout and files, stored in `config.json`."""

DATA_DIGEST, MODEL_DIGEST, RUBRIC_DIGEST = "training_data", "starting_model", "rubric"
"""The stored fields that stand for the contents of the data files, the first weights and a user's rubric."""
EVAL_DIGEST = "evaluation"
"""The stored field that stands for how the run is evaluated."""

_CHANGES = {
    DATA_DIGEST: "on other data: a data file, or what the tools or the tokenizer make of it, has changed",
    MODEL_DIGEST: "from other weights than model.path now has",
    RUBRIC_DIGEST: "with another rubric than reward.rubric now has",
}
_USERS_OWN = {"servers", "extra_body"}
_OUTPUTS = ("metrics.jsonl", "trajectories/*", "checkpoints/*", "model/*")


@contextlib.contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Creates the folder if need be, and keeps other runs out of it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(folder / ".lock").acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(f"Another run is using {folder}. Stop it, or choose another --workdir.") from None
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder} ({describe(error)}). Choose another --workdir."
        ) from error
    with lock:
        yield


def check_config(folder: Path, config: dict[str, Any], free: Collection[str]) -> None:
    """Refuses to resume with a config that differs from the stored one, except in the `free` fields."""
    stored = read_config(folder)
    if stored.get("command") == "cascade":
        raise InputError(f"{folder} holds a cascade. Choose another --workdir.")
    if not any(folder.glob("checkpoints/*")):
        if any(folder.glob("model/*")):
            raise InputError(
                f"{folder} has a finished run and no checkpoint to go on from. Choose another --workdir."
            )
        if not any(folder.glob("trajectories/train-*")):
            return  # Nothing was trained, so the run may start afresh with any config.
    for field, old, new in differences(stored, config):
        if not any(f"{field}.".startswith(f"{prefix}.") for prefix in free):
            change = _CHANGES.get(field, f"with {field} = {old!r}, and this run has {new!r}")
            raise InputError(
                f"{folder} was trained {change}. Set it back to resume, or choose another --workdir."
            )


def read_config(folder: Path) -> dict[str, Any]:
    """The stored config, which is empty if the folder has no run."""
    path = folder / "config.json"
    if not path.exists():
        if found := [name for name in _OUTPUTS if any(folder.glob(name))]:
            raise InputError(f"{folder} has {found[0]} but no config.json. Choose another --workdir.")
        return {}
    try:
        stored = json.loads(path.read_bytes())
        version = int(stored["format"])
    except (ValueError, TypeError, KeyError):
        raise InputError(f"{path} is not a run's config. Choose another --workdir.") from None
    if version > FORMAT:
        raise InputError(f"{folder} has format {version}; this release reads up to {FORMAT}. Upgrade it.")
    return stored


def write_config(folder: Path, config: dict[str, Any]) -> None:
    write_json(folder / "config.json", {"format": FORMAT, **config})


def differences(old: Any, new: Any, field: str = "") -> Iterator[tuple[str, Any, Any]]:
    """A field that only one side has is no difference: later releases add fields.

    Mappings whose keys the user chooses are compared whole.
    """
    if isinstance(old, dict) and isinstance(new, dict) and field.rpartition(".")[2] not in _USERS_OWN:
        for name in filter(old.__contains__, new):
            yield from differences(old[name], new[name], f"{field}.{name}".lstrip("."))
    elif old != new:
        yield field, old, new
