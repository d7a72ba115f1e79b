"""Reads streets from an OpenStreetMap file."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import osmium
from osmium.osm import Way

from tools_env.errors import DataError
from tools_env.world.osm import reading
from tools_env.world.streets.roads import Street


def read_streets(path: Path) -> tuple[list[Street], np.ndarray]:
    """The streets, and their nodes as [node, (lat, lon)]. The file may be clipped, and so lack some nodes."""
    streets = []
    rows: dict[int, int] = {}
    coordinates: list[tuple[float, float]] = []
    with reading(path):
        for item in (
            osmium.FileProcessor(path).with_locations().with_filter(osmium.filter.KeyFilter("highway"))
        ):
            if not isinstance(item, Way):
                continue
            tags = dict(item.tags)
            for run in _unbroken_runs(item):
                for node in run:
                    if node.ref not in rows:
                        rows[node.ref] = len(coordinates)
                        coordinates.append((node.lat, node.lon))
                streets.append(Street([rows[node.ref] for node in run], tags))
    if not streets:
        raise DataError(f"{path}: it has no streets. Give an extract that keeps highways and their nodes.")
    return streets, np.array(coordinates)


def _unbroken_runs(way: Way) -> Iterator[list[osmium.osm.NodeRef]]:
    for present, group in itertools.groupby(way.nodes, lambda node: node.location.valid()):
        if present and len(run := list(group)) > 1:
            yield run
