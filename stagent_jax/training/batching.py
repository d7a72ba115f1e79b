"""Lays episodes out as arrays of a few fixed shapes.

A step's episodes are split into minibatches, each of which makes one optimizer update. A minibatch is packed
into rows of prefix trees. A microbatch has one row for each device, and their gradients are accumulated.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from pydantic import PositiveInt

from stagent_jax.model import sharding
from stagent_jax.model.transformer import Trees
from stagent_jax.settings import Settings
from stagent_jax.training import packing
from stagent_jax.trajectory import Group, Trajectory

_COARSE = 512
"""Steps finer than this would save less padding than their shapes cost to compile."""


class BatchConfig(Settings):
    minibatches: PositiveInt = 4
    """RL: optimizer updates in a step. With one, every ratio is 1 and nothing is ever clipped."""
    conversations: PositiveInt = 32
    """SFT: conversations in a step."""
    microbatch: PositiveInt = 8
    """One pass through the model has room for this many of the longest episode, rounded up to fill the mesh.
    It changes only memory and speed."""
    row_tokens: PositiveInt | None = None
    """The room of each device in a pass, in tokens, in place of `microbatch`. A longer episode still fits."""
    length_step: PositiveInt = 512
    """Rows are padded to a multiple of this. Each length that occurs compiles once."""

    def row_lengths(self, longest: int, mesh: Mesh | None) -> list[int]:
        """The lengths that the rows of a minibatch may have, given its longest episode."""
        room, step = self.row_tokens, self.length_step
        if room is None:
            episodes = -(-self.microbatch // sharding.shards(mesh, "batch"))
            room = episodes * (longest + -longest % step)
            step *= min(max(_COARSE // step, 1), episodes)
        lengths = packing.row_lengths(max(room, longest), step)
        return lengths[:-1] if len(lengths) > 1 and longest <= lengths[-2] < room < lengths[-1] else lengths


class Microbatch(NamedTuple):
    """Rows of prefix trees, and the episodes in each. Those of SFT have no advantages or log-probs."""

    trees: Trees
    nodes: Any
    """[rows, episodes, length]: where in its row an episode's token t lies."""
    lengths: Any
    """[rows, episodes], and 0 where there is no episode."""
    mask: Any
    """Like `nodes`: whether token t is trained."""
    weight: Any
    """Each episode's part of its minibatch's denominator; they sum to 1 over the minibatch."""
    advantages: Any = None
    sampler_logprobs: Any = None
    """Like `nodes`."""
    old_logprobs: Any = None
    """[rows, length]. None until `Learner` has filled them in. No loss can be computed without them."""
    on_policy: Any = None
    """True for rows trained under the very weights that define π_old, whose `old_logprobs` are not read."""
    reference_logprobs: Any = None
    """[rows, length]."""
    routes: Any = None
    """The sampler's [rows, length, layers, k] experts, if it recorded them; -1 where it has none."""


type Minibatch = list[Microbatch]
type Example = tuple[Sequence[int], Sequence[bool]]


def policy_minibatches(
    groups: Sequence[Group],
    advantages: np.ndarray,
    config: BatchConfig,
    mesh: Mesh | None,
    *,
    skip_zeros: bool = False,
    replay: bool = False,
) -> list[Minibatch]:
    """Deals whole groups to the minibatches, with an equal weight for each scored episode.

    `skip_zeros` saves computing episodes whose advantage is 0, which is right when no other term of the loss
    reads them. They still count in the denominator, so the loss and its gradient do not change.
    """
    minibatches = []
    for indices in np.array_split(np.arange(len(groups)), config.minibatches):
        pairs = [
            (episode, advantage)
            for index in indices.tolist()
            for episode, advantage in zip(groups[index].trajectories, advantages[index], strict=True)
            if episode.score.reward is not None and episode.mask.any()
        ]
        if skip_zeros and (rest := [pair for pair in pairs if pair[1]]):
            pairs = [(episode, advantage * (len(rest) / len(pairs))) for episode, advantage in rest]
        if pairs:
            episodes, own = zip(*pairs, strict=True)
            minibatches.append(_pack(episodes, np.ones(len(pairs)), np.array(own), config, mesh, replay))
    return minibatches


def sft_minibatch(examples: Sequence[Example], config: BatchConfig, mesh: Mesh | None) -> Minibatch:
    """Packs (tokens, mask) pairs, with an equal weight for each marked token."""
    episodes = [
        Trajectory(tokens=np.array(ids), mask=np.array([False, *marks[1:]])) for ids, marks in examples
    ]
    return _pack(episodes, np.array([each.mask.sum() for each in episodes]), None, config, mesh, False)


def _pack(
    episodes: Sequence[Trajectory],
    weights: np.ndarray,
    advantages: np.ndarray | None,
    config: BatchConfig,
    mesh: Mesh | None,
    replay: bool,
) -> Minibatch:
    shards, weights = sharding.shards(mesh, "batch"), weights / weights.sum()
    lengths = config.row_lengths(max(len(each.tokens) for each in episodes), mesh)

    def make_row(members: list[int], length: int) -> Microbatch:
        own = [episodes[index] for index in members]
        trees, nodes = packing.lay_out(own, length, replay)
        row = Microbatch(
            trees,
            nodes,
            lengths=_stack([len(each.tokens) for each in own], np.int32),
            mask=_stack([each.mask for each in own], bool, length) & trees.wanted[nodes],
            weight=_stack(weights[members], np.float32),
        )
        if advantages is not None:
            logprobs = _stack([each.logprobs for each in own], np.float32, length)
            row = row._replace(advantages=_stack(advantages[members], np.float32), sampler_logprobs=logprobs)
        if episodes[0].routes is not None:
            row = row._replace(routes=np.full((length, *episodes[0].routes.shape[1:]), -1, np.int16))
            for where, episode in zip(nodes, own, strict=False):
                assert episode.routes is not None
                row.routes[where[: len(episode.routes)]] = episode.routes
        return row

    # The rows are about equally full. A pass takes as long as its slowest, so those go together whose
    # attention costs alike.
    rows = itertools.starmap(make_row, packing.assign(episodes, lengths, shards, replay))
    by_cost = sorted(rows, key=lambda row: (-len(row.trees.tokens), -np.sum(row.trees.positions + 1)))
    return [jax.tree.map(lambda *each: np.stack(each), *some) for some in itertools.batched(by_cost, shards)]


def _stack(values: Any, dtype: Any, *length: int) -> np.ndarray:
    """One entry for each episode of a row, padded with zeros."""
    stacked = np.zeros((packing.ROW_EPISODES, *length), dtype)
    for index, value in enumerate(values):
        stacked[(index, slice(len(value))) if length else index] = value
    return stacked
