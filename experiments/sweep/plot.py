"""Draws a sweep's curves as one picture, for a paper or a page that cannot hold `report.html`."""

import math
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from stagent_jax.report.charts import Chart
from stagent_jax.runs.summary import printable

_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
"""Okabe and Ito's, for colour-blind readers. Further arms take them again, with other dashes."""
_DASHES = ("-", "--", ":", "-.")
_COLUMNS = 3


def draw(charts: Sequence[Chart], path: Path) -> None:
    """A panel for each chart: each arm's mean over seeds, in the band of its 95% interval."""
    from matplotlib.figure import Figure  # Takes a second, which a dry run should not wait for.

    columns = 2 if len(charts) == 4 else min(len(charts), _COLUMNS)
    rows, lines = math.ceil(len(charts) / columns), {}
    figure = Figure(figsize=(max(3.6 * columns, 6), 2.6 * rows + 0.5), dpi=120, layout="constrained")
    for index, chart in enumerate(charts, 1):
        axes = figure.add_subplot(rows, columns, index, xlabel=chart["axis"])
        axes.set_title(chart["title"], fontsize=11, parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
        for series in chart["series"]:
            lap, colour = divmod(series["colour"], len(_COLOURS))
            points = [(*point, math.nan, math.nan)[:4] for point in series["points"]]  # Some have no band.
            step, mean, low, high = np.array(points).T
            (line,) = axes.plot(step, mean, _DASHES[lap % len(_DASHES)], marker=".", color=_COLOURS[colour])
            lines[printable(series["name"])] = line
            axes.fill_between(step, low, high, color=_COLOURS[colour], alpha=0.12, linewidth=0)
    legend = figure.legend(lines.values(), lines, loc="outside lower center", ncols=_COLUMNS, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    with warnings.catch_warnings(action="ignore"):  # Of each letter that the font lacks.
        figure.savefig(path)
