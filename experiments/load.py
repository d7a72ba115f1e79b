"""Loads a trained agent for the commands, which know the travel agent's fields and the demo's checkpoint."""

import dataclasses
from pathlib import Path

from experiments.config import load_config
from experiments.schema import TRAVEL
from stagent_jax.model import MeshConfig
from stagent_jax.runs.load import Loaded, load_agent


def load(
    source: str | Path, *, step: int | None = None, dtype: str | None = None, mesh: MeshConfig | None = None
) -> Loaded:
    """Loads an agent as `load_agent` does. The demo's starting checkpoint gets the demo's config."""
    loaded = load_agent(source, step=step, dtype=dtype, mesh=mesh, domain=TRAVEL)
    folder = Path(source).expanduser().resolve()
    if folder.name == "seed" and Path((demo := load_config("demo")).model.path).resolve() == folder:
        return dataclasses.replace(loaded, config=demo)
    return loaded
