"""What a config file needs for its `get_sweep()`. `python -m experiments.sweep` runs it."""

from experiments.sweep.axes import Sweep, grid, named, seeds, zipped

__all__ = ["Sweep", "grid", "named", "seeds", "zipped"]
