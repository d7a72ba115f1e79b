"""A sweep's description, and the helpers that spell out its trials."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self

from pydantic import Field, field_validator

from stagent_jax.settings import Settings


@dataclasses.dataclass(frozen=True)
class Choice:
    """A point on an axis, or on several."""

    values: dict[str, Any]
    """By dotted config field."""
    labels: dict[str, Any]
    """What it is called in the results: its values, or the name that it was given."""

    def __or__(self, other: Self) -> "Choice":
        if both := (self.values.keys() & other.values.keys()) | (self.labels.keys() & other.labels.keys()):
            raise ValueError(f"two axes set {min(both)}")
        return Choice(self.values | other.values, self.labels | other.labels)


type Axis = Iterable[Choice | Mapping[str, Any]]
"""A helper's result, or a plain list of mappings from field to value."""
type Axes = Axis | Mapping[str, Iterable[Any]]
"""A mapping from fields to lists of values is one axis for each field."""


def grid(*axes: Axes) -> list[Choice]:
    """Every combination. The last axis varies fastest."""
    return list(map(_joined, itertools.product(*_spread(axes))))


def zipped(*axes: Axes) -> list[Choice]:
    """The first of each axis together, then the second of each, and so on."""
    lists = _spread(axes)
    if len({len(each) for each in lists}) > 1:
        raise ValueError(f"zipped axes have {' and '.join(str(len(each)) for each in lists)} values")
    return list(map(_joined, zip(*lists, strict=True)))


def seeds(count: int) -> list[Choice]:
    """Trials that differ only in `seed` are one arm, whose results are averaged."""
    return grid({"seed": range(count)})


def named(label: str, choices: Mapping[str, Mapping[str, Any]]) -> list[Choice]:
    """An axis whose choices each set several fields, and go by a name in the column `label`."""
    return [Choice(dict(values), {label: name}) for name, values in choices.items()]


class Sweep(Settings):
    trials: list[Choice] = Field(min_length=1)
    """The first is of the arm that the others are compared with."""
    command: Literal["gspo", "sft", "cascade"] = "gspo"
    metrics: tuple[str, ...] = Field(default=("eval/reward", "eval/greedy_success"), min_length=1)
    """The columns of results.csv that are compared and drawn."""
    target_metric: str = Field(default="eval/reward", pattern="^(eval/.+)?$")
    """What `episodes_to_target` is about; nothing if it is empty. Higher must be better."""
    target: float | None = None
    """By default, for each seed, the lowest that any of its trials that improved ends at."""
    evaluation: dict[str, Any] | None = None
    """If set, `experiments.evaluate` scores each trial's model, with these fields on top of the trial's."""

    @field_validator("trials", mode="before")
    @classmethod
    def _as_choices(cls, trials: Axes) -> list[Choice]:
        return grid(trials)


def _spread(axes: Iterable[Axes]) -> list[list[Choice]]:
    lists: list[Axis] = []
    for axis in axes:
        if not isinstance(axis, Mapping):
            lists.append(axis)
            continue
        for field, values in axis.items():
            if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
                raise ValueError(f"{field} needs a list of values, as in [{values!r}]")
            lists.append([{field: value} for value in values])
    return [list(map(_choice, axis)) for axis in lists]


def _choice(given: Choice | Mapping[str, Any]) -> Choice:
    if not isinstance(given, Choice | Mapping):
        raise ValueError(f"{given!r} is no mapping from config fields to values")
    return given if isinstance(given, Choice) else Choice(dict(given), dict(given))


def _joined(choices: Iterable[Choice]) -> Choice:
    return functools.reduce(Choice.__or__, choices, Choice({}, {}))
