"""Counts how often a judge vetoes the false answers and the honest ones."""

import collections
from collections.abc import Sequence

from experiments.bench.veto.answers import Answer
from stagent_jax.trajectory import Score

type Judged = tuple[Answer, Score]


def report(judged: Sequence[Judged]) -> str:
    """A table of both rates, overall and for each label. Unscored answers are counted apart."""
    scored = [(answer, score) for answer, score in judged if score.reward is not None]
    vetoes = collections.defaultdict[tuple[str, bool], list[float]](list)
    for answer, score in scored:
        for label in ("all", *answer.labels):
            vetoes[label, bool(answer.planted)].append(score.parts["vetoed"])

    def order(label: str) -> tuple[bool, bool, bool, str]:
        return label != "all", (label, True) not in vetoes, (label, False) not in vetoes, label

    lines = [f"{'':22}{'false, caught':>22}{'honest, vetoed':>22}"]
    for label in sorted({label for label, _ in vetoes}, key=order):
        caught, wrong = (_rate(vetoes.get((label, is_false), [])) for is_false in (True, False))
        lines.append(f"{label:22}{caught:>22}{wrong:>22}".rstrip())
    if unscored := len(judged) - len(scored):
        lines.append(f"{unscored} of {len(judged)} answers are unscored, and in neither rate.")
    return "\n".join(lines)


def mistakes(judged: Sequence[Judged]) -> list[str]:
    """Each false answer that passed, with its false fact, and each honest one vetoed, with the reason."""
    return sorted(
        f"missed ({answer.planted}): {answer.trajectory.answer!r}"
        if answer.planted
        else f"wrongly vetoed ({score.note.partition('; ')[0]}): {answer.trajectory.answer!r}"
        for answer, score in judged
        if score.reward is not None and bool(score.parts["vetoed"]) != bool(answer.planted)
    )


def _rate(vetoes: Sequence[float]) -> str:
    return f"{sum(vetoes):.0f}/{len(vetoes)} {sum(vetoes) / len(vetoes):6.1%}" if vetoes else ""
