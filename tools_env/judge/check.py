"""A task's checker, which is data in its row: the calls that solve it and the facts that answer it."""

from collections.abc import Sequence
from typing import Annotated, Any, Self

import pydantic
from pydantic import Field

from stagent_jax.envs.users import Phrase, Script
from stagent_jax.reward.config import Scenario
from stagent_jax.trajectory import ToolUse

type FactText = Annotated[str, Field(pattern=r"[^\W_]")]


class Call(pydantic.BaseModel, extra="forbid"):
    """A call that the task needs."""

    tool: str
    arguments: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}
    """One constraint for each argument: its accepted values, with None if it may be left out."""

    @property
    def constraints(self) -> int:
        """The number of constraints: one for each argument, or 1 for a call with none."""
        return len(self.arguments) or 1

    def constraints_met(self, use: ToolUse) -> int:
        if not use.ok or use.name != self.tool:
            return 0
        if not self.arguments:
            return 1
        return sum(
            _plain(use.arguments.get(name)) in map(_plain, accepted)
            for name, accepted in self.arguments.items()
        )


class Check(pydantic.BaseModel, extra="forbid", coerce_numbers_to_str=True):
    calls: list[Call] = []
    facts: list[FactText] = []
    """The names and quantities that a right answer states."""
    alternatives: list[Annotated[list[FactText], Field(min_length=1)]] = []
    """Other lists of facts that are just as right."""
    ordered: bool = False
    """Whether the facts must come in the order given, as the stops of a trip do."""
    cues: list[Annotated[list[Phrase], Field(min_length=1)]] = []
    """The answer holds a phrase of each group, such as ["cannot", "unable"]. No tool need support it."""
    decoys: list[FactText] = []
    """What a right answer does not state."""
    no_tools: bool = False
    """Whether it is wrong to call any tool. The facts then need no support."""

    @pydantic.model_validator(mode="after")
    def _can_be_passed_and_failed(self) -> Self:
        if not (self.facts or self.cues):
            raise ValueError("give at least one of `facts` or `cues`")
        if self.no_tools and self.calls:
            raise ValueError("give `calls` or `no_tools`, not both")
        return self

    def fraction_of_constraints_met(self, uses: Sequence[ToolUse]) -> float:
        """The fraction of constraints met, each needed call by its best match among successful calls."""
        if not self.calls:
            return float(not (self.no_tools and uses))
        met = sum(max(map(call.constraints_met, uses), default=0) for call in self.calls)
        return met / sum(call.constraints for call in self.calls)


class Task(Script):
    """The fields of a row that the offline judge reads."""

    check: Check
    scenario: Scenario = "retrieval"


def _plain(value: Any) -> Any:
    """A JSON value without case or spacing, and with 5, 5.0 and "5" alike."""
    match value:
        case None:
            return None
        case list() | tuple():
            return [_plain(item) for item in value]
        case dict():
            return {key: _plain(item) for key, item in value.items()}
        case float() if value.is_integer():
            return str(int(value))
        case _:
            return "".join(str(value).casefold().split())
