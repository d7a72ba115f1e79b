"""The host's record of what each slot of the KV cache holds."""

from collections.abc import Sequence

import numpy as np


class Slots:
    """Slot s has the tokens `tokens[s, :length[s]]`, and KV for the first `cached[s]` of them."""

    def __init__(self, count: int, capacity: int, shards: int) -> None:
        self.by_shard = np.arange(count).reshape(shards, -1)
        self.tokens = np.zeros((count, capacity), np.int32)
        self.length = np.zeros(count, np.int32)
        self.cached = np.zeros(count, np.int32)
        self.taken = np.zeros(count, bool)
        self.shareable = np.zeros(count, bool)
        """Whether all of a slot's KV came from the current weights. A slot stays so after it is freed."""

    def shared_with(self, prompt: np.ndarray) -> np.ndarray:
        """For each slot, how long a prefix of `prompt` it could lend once it is prefilled."""
        return self._common(slice(None), prompt) * self.shareable

    def first_free(self) -> int:
        """Takes the shards in turn, so that their prefills run side by side."""
        order = self.by_shard.T.ravel()
        return int(order[self.taken[order].argmin()])

    def prefilling(self) -> np.ndarray:
        """Which slots have tokens without KV, apart from the last, which decoding takes as its input."""
        return self.taken & (self.cached < self.length - 1)

    def next_chunk(self, slot: int, most: int) -> np.ndarray:
        """The next positions to prefill, which count as cached from now on."""
        positions = np.arange(self.cached[slot], min(self.cached[slot] + most, self.length[slot] - 1))
        self.cached[slot] += len(positions)
        return positions

    def take(self, slot: int, prompt: np.ndarray, *, cached: int) -> None:
        """Starts a sequence whose first `cached` tokens already have current KV in this slot."""
        self.taken[slot] = self.shareable[slot] = True
        self._write(slot, prompt, cached)

    def resume(self, slot: int, prompt: np.ndarray) -> None:
        """Goes on with a sequence, keeping its KV as far as `prompt` agrees with it."""
        self._write(slot, prompt, min(self.cached[slot], self._common(slot, prompt).item()))

    def append(self, slot: int, drawn: Sequence[int]) -> None:
        """Records decoded tokens. Each one's predecessor has entered the cache."""
        start = self.length[slot]
        self.tokens[slot, start : start + len(drawn)] = drawn
        self.length[slot] += len(drawn)
        self.cached[slot] += len(drawn)

    def _write(self, slot: int, prompt: np.ndarray, cached: int) -> None:
        self.tokens[slot, : len(prompt)] = prompt
        self.length[slot], self.cached[slot] = len(prompt), cached

    def _common(self, slots: int | slice, prompt: np.ndarray) -> np.ndarray:
        equal = self.tokens[slots, : len(prompt) - 1] == prompt[:-1]
        return np.minimum(np.logical_and.accumulate(equal, axis=-1).sum(-1), self.length[slots])
