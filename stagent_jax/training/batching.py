"""Lays episodes out as arrays of a few fixed shapes.

A step's episodes are split into minibatches, each of which makes one optimizer update. A minibatch is
sorted by length and cut into microbatches, whose gradients are accumulated.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jax.sharding import Mesh
from pydantic import PositiveInt

from stagent_jax.model import sharding
from stagent_jax.settings import Settings
from stagent_jax.trajectory import Group


class BatchConfig(Settings):
    minibatches: PositiveInt = 4
    """RL: optimizer updates in a step. With one, every ratio is 1 and nothing is ever clipped."""
    conversations: PositiveInt = 32
    """SFT: conversations in a step."""
    microbatch: PositiveInt = 8
    """Rows in one pass through the model, rounded up to fill the mesh. It changes only memory and speed."""
    length_step: PositiveInt = 512
    """Rows are padded to a multiple of this. Each length that occurs compiles once. SFT packs a step's
    conversations into rows as long as the longest, after this padding."""


class Microbatch(NamedTuple):
    """Right-padded rows. Entry t of a per-token field describes token t. SFT has only the first five."""

    tokens: Any
    lengths: Any
    mask: Any
    weight: Any
    """Each row's part of its minibatch's denominator; they sum to 1 over the minibatch."""
    segment_ids: Any = None
    """Numbers the conversations that are packed into a row, from 1."""
    advantages: Any = None
    sampler_logprobs: Any = None
    old_logprobs: Any = None
    """None until `Learner` has filled them in. No loss can be computed without them."""
    on_policy: Any = None
    """True for rows trained under the very weights that define π_old, whose `old_logprobs` are not read."""
    reference_logprobs: Any = None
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
) -> list[Minibatch]:
    """Deals whole groups to the minibatches, with an equal weight for each scored episode.

    `skip_zeros` saves computing episodes whose advantage is 0, which is right when no other term of the loss
    reads them. They still count in the denominator, so the loss and its gradient do not change.
    """
    minibatches = []
    for indices in np.array_split(np.arange(len(groups)), config.minibatches):
        rows = [
            Microbatch(
                tokens=episode.tokens,
                lengths=np.int32(len(episode.tokens)),
                mask=episode.mask,
                weight=1,
                advantages=np.float32(advantage),
                sampler_logprobs=episode.logprobs,
                routes=episode.routes,
            )
            for index in indices.tolist()
            for episode, advantage in zip(groups[index].trajectories, advantages[index], strict=True)
            if episode.score.reward is not None and episode.mask.any()
        ]
        if skip_zeros and (rest := [row for row in rows if row.advantages]):
            rows = [row._replace(advantages=row.advantages * (len(rest) / len(rows))) for row in rest]
        if rows:
            minibatches.append(_cut(rows, config, mesh))
    return minibatches


def sft_minibatch(examples: Sequence[Example], config: BatchConfig, mesh: Mesh | None) -> Minibatch:
    """Packs (tokens, mask) pairs, with no attention across them and an equal weight for each marked token."""
    rows = []
    for packed in _pack(examples, config.length_step):
        tokens = np.concatenate([ids for ids, _ in packed], dtype=np.int32)
        mask = np.concatenate([[False, *marks[1:]] for _, marks in packed])
        segment_ids = np.repeat(np.arange(len(packed), dtype=np.int32) + 1, [len(ids) for ids, _ in packed])
        rows.append(Microbatch(tokens, np.int32(len(tokens)), mask, mask.sum(), segment_ids))
    return _cut(rows, config, mesh)


def _pack(examples: Sequence[Example], length_step: int) -> list[list[Example]]:
    """Longest first, each into the first row with room."""
    examples = sorted(examples, key=lambda example: -len(example[0]))
    capacity = _round_up(len(examples[0][0]), length_step)
    rows: list[list[Example]] = [[] for _ in examples]
    room = np.full(len(examples), capacity)
    for example in examples:
        first = np.argmax(room >= len(example[0]))
        rows[first].append(example)
        room[first] -= len(example[0])
    return [row for row in rows if row]


def _round_up(length: int, step: int) -> int:
    return length + -length % step


def _cut(rows: list[Microbatch], config: BatchConfig, mesh: Mesh | None) -> Minibatch:
    size, total = sharding.round_up_batch(config.microbatch, mesh), sum(row.weight for row in rows)
    rows = sorted(
        (row._replace(weight=np.float32(row.weight / total)) for row in rows), key=lambda row: -row.lengths
    )
    minibatch = []
    for some in itertools.batched(rows, size):
        length = _round_up(some[0].lengths, config.length_step)
        fields = zip(Microbatch._fields, zip(*some, strict=True), strict=True)
        minibatch.append(
            Microbatch(
                *(_stack(values, size, length, -1 if name == "routes" else 0) for name, values in fields)
            )
        )
    return minibatch


def _stack(values: Sequence[Any], size: int, length: int, padding: int) -> np.ndarray | None:
    if values[0] is None:
        return None
    shape = (size, length, *values[0].shape[1:]) if values[0].ndim else (size,)
    stacked = np.full(shape, padding, values[0].dtype)
    for row, value in enumerate(values):
        stacked[(row, slice(len(value))) if value.ndim else row] = value
    return stacked
