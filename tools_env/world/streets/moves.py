"""The moves that one mode may make through the streets, given their barriers and turn restrictions.

An edge is a section in one direction: `2 * section` forwards, and `2 * section + 1` backwards. So `edge ^ 1`
is its reverse, and it indexes a flattened [section, (first, last)] at the end where it starts.
"""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from scipy import sparse

from tools_env.world.streets.modes import Access, Mode
from tools_env.world.streets.osm import Restriction, Sections

type Path = tuple[int, ...]  # Consecutive edges.

# Seconds that count when routes are compared, and not in the time given.
_U_TURN = 180.0
_LAST_RESORT = 1e5
_ANGLES = {"straight_on": 0, "left_turn": 90, "right_turn": -90, "u_turn": 180}


class Moves:
    """A graph whose nodes are states, each a junction with as much of the way there as limits the way on.

    The first states are the junctions themselves, and a walker has no others. A vehicle's next ones are the
    edges that it may just have left, and its last are the longer beginnings of restrictions.
    """

    def __init__(self, sections: Sections, mode: Mode, access: np.ndarray) -> None:
        """`access` is [section, (forwards, backwards)]."""
        self.open = access > Access.CLOSED if mode.is_vehicle else np.repeat(access.any(1)[:, None], 2, 1)
        passage = np.full(len(sections.junction_ids), Access.OPEN)
        passage[list(sections.barriers)] = list(map(mode.through, sections.barriers.values()))
        barred = passage[sections.junctions] == Access.CLOSED
        self.junctions = sections.junctions.copy()
        """[section, (first, last)]. Each side of a barrier is a junction of its own."""
        self.junctions[barred] = len(passage) + np.arange(barred.sum())
        count, starts = len(passage) + int(barred.sum()), self.junctions.ravel()
        usable = np.flatnonzero(self.open)
        self.places = np.arange(count)
        """[state]: its junction."""
        self.after = self.junctions[:, ::-1].ravel()
        """[edge]: the state of one who has come along only that."""
        self.tails, self.edges = starts[usable], usable
        """[move]: the state that it leaves, and the edge that it takes, in ascending order."""
        self.heads, self.penalties = self.after[usable], np.zeros(len(usable))
        if not mode.is_vehicle:
            return

        signs = _Signs(sections, mode, self.open.ravel())
        histories = [*((edge,) for edge in usable.tolist()), *signs.beginnings()]
        states = {history: state for state, history in enumerate(histories, count)}
        came = np.array([history[-1] for history in histories], int)
        self.places = np.concatenate([self.places, self.after[came]])
        self.after = np.full(len(starts), -1)
        self.after[usable] = count + np.arange(len(usable))
        leaving = sparse.csr_array((np.ones(len(usable)), (starts[usable], usable)), (count, len(starts)))
        edges, tails = leaving[self.places].T.tocsr().nonzero()
        heads, came = self.after[edges], np.concatenate([np.full(count, -1), came])[tails]
        for move in np.flatnonzero(np.isin(came, signs.edges())):
            path = (*histories[tails[move] - count], int(edges[move]))
            endings = [path[cut:] for cut in range(len(path))]
            longest = next(states[ending] for ending in endings if ending in states)
            heads[move] = -1 if any(map(signs.forbid, endings)) else longest
        limited = access.ravel() == Access.LAST_RESORT
        enters = limited[edges] & ~(limited[came] & (came >= 0))
        enters |= (passage[sections.junctions.ravel()[edges]] == Access.LAST_RESORT) & (came >= 0)
        penalties = _LAST_RESORT * enters + _U_TURN * (edges == came ^ 1)
        self.tails, self.heads, self.edges, self.penalties = (
            array[heads >= 0] for array in (tails, heads, edges, penalties)
        )


class _Signs:
    """A mode's turn restrictions, as paths. One whose members are missing or do not meet has none."""

    def __init__(self, sections: Sections, mode: Mode, is_open: np.ndarray) -> None:
        self._sections = sections
        self._starts = sections.junction_ids[sections.junctions].ravel()  # [edge]: a node's id.
        self._of_way: dict[int, list[int]] = defaultdict(list)
        ways = [way for one in sections.restrictions for way in (*one.from_ways, *one.via_ways, *one.to_ways)]
        for section in np.flatnonzero(np.isin(sections.ways, ways)).tolist():
            self._of_way[sections.ways[section]] += [2 * section, 2 * section + 1]
        self._banned: set[Path] = set()
        self._only: dict[Path, set[int]] = defaultdict(set)
        for restriction in sections.restrictions:
            if sign := mode.restriction(restriction.tags):
                for path in filter(lambda path: is_open[list(path)].all(), self._paths(restriction, sign)):
                    if sign.startswith("no_"):
                        self._banned.add(path)
                    else:
                        for cut in range(1, len(path)):
                            self._only[path[:cut]].add(path[cut])

    def forbid(self, path: Path) -> bool:
        """Whether a restriction that starts with the first edge of `path` forbids its last."""
        return path in self._banned or path[-1] not in self._only.get(path[:-1], path)

    def beginnings(self) -> list[Path]:
        """Those of two edges or more."""
        banned = {path[:cut] for path in self._banned for cut in range(2, len(path))}
        return sorted(banned | {path for path in self._only if len(path) > 1})

    def edges(self) -> list[int]:
        return [edge for path in (*self._banned, *self._only) for edge in path]

    def _paths(self, restriction: Restriction, sign: str) -> Iterator[Path]:
        """Where a way runs on past the junction, the sign's direction tells which of its parts is meant."""
        angle = _ANGLES.get(sign.partition("_")[2])
        for source in restriction.from_ways:
            found = [path for edge in self._of_way[source] for path in self._onward(edge, restriction)]
            misses = [
                0 if angle is None else abs((self._turn(path) - angle + 180) % 360 - 180) for path in found
            ]
            yield from (path for path, miss in zip(found, misses, strict=True) if miss <= min(misses) + 15)

    def _onward(self, edge: int, restriction: Restriction) -> Iterator[Path]:
        """The paths from `edge`, by way of all that is `via`, onto a `to` way."""
        via = [edge for way in restriction.via_ways for edge in self._of_way[way]]
        if not via and self._starts[edge ^ 1] not in restriction.via_nodes:
            return
        paths: list[Path] = [(edge,)]
        seen = {self._starts[edge ^ 1]}
        for path in paths:  # Breadth first: it grows meanwhile.
            node = self._starts[path[-1] ^ 1]
            if {self._sections.ways[step // 2] for step in path[1:]} == set(restriction.via_ways):
                onto = [step for way in restriction.to_ways for step in self._of_way[way]]
                yield from ((*path, step) for step in onto if self._starts[step] == node)
            for step in via:
                if self._starts[step] == node and self._starts[step ^ 1] not in seen:
                    seen.add(self._starts[step ^ 1])
                    paths.append((*path, step))

    def _turn(self, path: Path) -> float:
        """The degrees to the left from the end of the first edge to the start of the last."""
        return self._heading(path[-1]) - self._heading(path[0] ^ 1) + 180

    def _heading(self, edge: int) -> float:
        vertex = self._sections.bounds.item(edge)
        here, ahead = self._sections.points[[vertex, vertex + (-1 if edge % 2 else 1)]]
        north, east = ahead - here
        return math.degrees(math.atan2(north, east * math.cos(math.radians(here[0]))))
