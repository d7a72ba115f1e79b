"""The limit on episodes that a failure leaves unscored. A reward of `None` is no failure."""

from collections.abc import Collection

from stagent_jax.errors import RunError
from stagent_jax.trajectory import Score

_FEWEST_EPISODES = 40
"""Fewer count as this many, so that one mishap early in a run does not stop it."""


def check_failures(scores: Collection[Score], limit: float, what: str) -> None:
    """Raises `RunError` if more than the fraction `limit` of `what`, such as "held-out episodes", failed."""
    causes = [score.note for score in scores if score.failed]
    if len(causes) > limit * max(len(scores), _FEWEST_EPISODES):
        raise RunError(
            f"Failures left {len(causes)} of {len(scores)} {what} unscored, which is over max_unscored "
            f"({limit:g}). The last: {causes[-1]}\nMend that, or raise max_unscored, and run again."
        )
