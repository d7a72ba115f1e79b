"""Means with 95% confidence intervals, where a query's several episodes are not independent."""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from scipy import special

type Observations = Mapping[str, Sequence[float]]
"""One query's values of each metric: one for each episode, or for each call."""


class Estimate(NamedTuple):
    value: float
    low: float | None
    high: float | None
    """The interval's ends are None if there is only one query."""
    queries: int


type Estimates = dict[str, Estimate]


def estimate(queries: Iterable[Sequence[float]], top: float | None = 1.0) -> Estimate:
    """The mean of all values, given in one list for each query.

    The variance is the cluster-robust one, and never less than that of independent values. For values from
    0 to `top` it sets the sample size of Wilson's interval, which keeps a width at either end of the scale
    (after Korn and Graubard, 1998). Other values get Student's interval.
    """
    clusters = [cluster for cluster in queries if cluster]
    values, count = [value for cluster in clusters for value in cluster], len(clusters)
    mean = statistics.fmean(values)
    if count < 2:
        return Estimate(mean, None, None, count)
    residuals = [math.fsum(value - mean for value in cluster) / len(values) for cluster in clusters]
    clustered = count / (count - 1) * math.fsum(residual**2 for residual in residuals)
    variance = max(clustered, statistics.variance(values) / len(values))
    if top is None or not 0 <= min(values) <= max(values) <= top:
        margin = _quantile(count) * math.sqrt(variance)
        return Estimate(mean, mean - margin, mean + margin, count)
    size = mean * (top - mean) / variance if min(values) < max(values) else count
    low, high = _wilson(mean / top, size, count)
    return Estimate(mean, top * low, top * high, count)


def estimate_each(queries: Sequence[Observations], tops: Mapping[str, float | None]) -> Estimates:
    """Every metric that some query has. One that is not in `tops` runs from 0 to 1."""
    names = dict.fromkeys(name for query in queries for name, values in query.items() if values)
    top = {name: tops.get(name, tops.get(name.rpartition("/")[2], 1.0)) for name in names}
    return {name: estimate((query.get(name, ()) for query in queries), top[name]) for name in names}


def of_fraction(fraction: float, queries: int) -> Estimate:
    """For a harness that gives only its mean, from 0 to 1, with one answer to each query."""
    low, high = _wilson(fraction, queries, queries) if queries > 1 else (None, None)
    return Estimate(fraction, low, high, queries)


def mean_of(parts: Sequence[Estimate]) -> Estimate:
    """The plain mean of independent estimates. Their margins on each side add in squares."""
    mean, queries = statistics.fmean(part.value for part in parts), sum(part.queries for part in parts)
    below = [part.value - part.low for part in parts if part.low is not None]
    above = [part.high - part.value for part in parts if part.high is not None]
    if len(below) < len(parts):
        return Estimate(mean, None, None, queries)
    low, high = (math.hypot(*margins) / len(parts) for margins in (below, above))
    return Estimate(mean, mean - low, mean + high, queries)


def _wilson(fraction: float, size: float, queries: int) -> tuple[float, float]:
    weight = _quantile(queries) ** 2 / size
    middle = (fraction + weight / 2) / (1 + weight)
    margin = math.sqrt(weight * fraction * (1 - fraction) + weight**2 / 4) / (1 + weight)
    return min(fraction, max(0.0, middle - margin)), max(fraction, min(1.0, middle + margin))


def _quantile(queries: int) -> float:
    return float(special.stdtrit(queries - 1, 0.975))
