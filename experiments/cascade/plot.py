"""Draws every probed query on the plane of its rewards' mean and variance."""

import collections
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stagent_jax.data.curriculum import CurriculumConfig, Placement

_KINDS: dict[tuple[str, str], tuple[str, str, Any]] = {
    ("noise", "none"): ("noise", "#999999", "s"),
    ("noise", "rl"): ("noise, kept for RL", "#CC79A7", "s"),
    ("learnable", "rl"): ("learnable, for RL", "#D55E00", "o"),
    ("learnable", "sft"): ("learnable, for SFT", "#0072B2", "D"),
    ("trivial", "none"): ("trivial", "#009E73", "^"),
}
"""Each region and use has a name, one of Okabe and Ito's colours for colour-blind readers, and a mark."""


def draw_regions(placements: Sequence[Placement], config: CurriculumConfig, path: Path) -> None:
    from matplotlib.figure import Figure  # Takes a second, which no other stage should wait for.

    figure = Figure(figsize=(7.5, 4.6), dpi=130, layout="constrained")
    axes = figure.subplots()
    mean = np.linspace(0, 1, 201)
    axes.plot(mean, mean * (1 - mean), color="#BBBBBB", linewidth=1)
    for low, high in ((0, config.noise_mean), (config.trivial_mean, 1)):
        axes.fill_between([low, high], 0, config.flat_variance, color="#EEEEEE")

    for kind, (name, colour, marker) in _KINDS.items():
        own = [each for each in placements if (each.region, each.use) == kind]
        if points := collections.Counter((round(e.mean or 0, 3), round(e.variance or 0, 3)) for e in own):
            (x, y), sizes = np.array(list(points)).T, 14 * np.sqrt(list(points.values()))
            label = f"{name} ({len(own):,})"
            axes.scatter(x, y, s=sizes, c=colour, marker=marker, alpha=0.6, linewidths=0, label=label)

    axes.set(xlabel="mean reward μ", ylabel="variance σ²", xlim=(-0.03, 1.03), ylim=(-0.015, 0.265))
    axes.set_title("The seed policy on each query; a larger mark is more queries", fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)
    if axes.get_legend_handles_labels()[0]:
        for handle in figure.legend(loc="outside lower center", ncols=4, frameon=False).legend_handles:
            handle.set_sizes([40])  # type: ignore[union-attr]
    figure.savefig(path)
