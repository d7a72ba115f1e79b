"""What every judge returns."""

import dataclasses
from collections.abc import Awaitable, Callable

from stagent_jax.trajectory import Row, Trajectory

DIMENSIONS = ("reasoning", "fidelity", "presentation")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Score:
    """The judgement of one episode."""

    reward: float | None
    """None when the episode is unscored, which keeps it out of the baseline and the loss."""
    success: bool | None = None
    """The checker's verdict: every fact right and nothing unsupported. None without a checker."""
    parts: dict[str, float] = dataclasses.field(default_factory=dict)
    """`reasoning`, `fidelity`, `presentation` and `vetoed`, each from 0 to 1. Empty if no rubric made any."""
    note: str = ""
    """What the answer lost its reward for, the LLM judge's reasons, or why it is unscored."""
    judge: str = ""
    """Which judge made it: `offline`, `function`, or the name of the endpoint's model."""


type Judge = Callable[[Row, Trajectory], Awaitable[Score]]
