"""Keeps a metric's curve in bounded memory, however long the run."""

import dataclasses


@dataclasses.dataclass
class Curve:
    """Each point is the mean over `width` steps, and `width` doubles whenever there are too many."""

    most_points: int = 256
    width: int = 1
    total: float = 0.0
    first: tuple[int, float] | None = None
    last: tuple[int, float] | None = None
    _sums: dict[int, tuple[int, float, int]] = dataclasses.field(default_factory=dict)

    def add(self, step: int, value: float) -> None:
        self.total += value
        self.first, self.last = self.first or (step, value), (step, value)
        self._merge((step - 1) // self.width, step, value, 1)  # Step 0 stays a point of its own.
        while len(self._sums) > self.most_points:
            narrow, self._sums, self.width = self._sums, {}, 2 * self.width
            for index, sums in narrow.items():
                self._merge(index // 2, *sums)

    @property
    def mean(self) -> float:
        return self.total / sum(count for _, _, count in self._sums.values())

    def points(self) -> list[tuple[int, float]]:
        return [(steps // count, rounded(total / count)) for steps, total, count in self._sums.values()]

    def _merge(self, index: int, steps: int, total: float, count: int) -> None:
        former = self._sums.get(index, (0, 0.0, 0))
        self._sums[index] = former[0] + steps, former[1] + total, former[2] + count


def rounded(value: float) -> float:
    """To as many digits as a chart shows."""
    return float(f"{value:.4g}")
