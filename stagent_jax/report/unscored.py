"""Finds the fraction of episodes that a mean leaves out, to be shown beside it."""

from collections.abc import Container


def unscored_name(metric: str, names: Container[str]) -> str:
    """Which of `names` is a metric's unscored fraction: its own, or its nearest scope's. Empty if none is."""
    candidates, scope = [f"{metric}_unscored"], metric
    while scope:
        scope, slash, name = scope.rpartition("/")
        candidates.append(f"{scope}{slash}{'greedy_' if name.startswith('greedy_') else ''}unscored")
        if name.startswith("greedy_"):
            break
    return next((name for name in candidates if name in names and name != metric), "")


def percent(fraction: float | None) -> str:
    """Never 0% for a fraction that is not 0."""
    return "-" if fraction is None else "<0.1%" if 0 < fraction < 0.001 else f"{fraction:.1%}"
