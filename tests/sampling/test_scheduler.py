"""Random traffic against a stand-in device, whose KV entry for a token is the text that led up to it."""

import random

import numpy as np
import pytest

from stagent_jax.sampling import EngineConfig
from stagent_jax.sampling.config import Shapes
from stagent_jax.sampling.scheduler import Scheduler
from stagent_jax.sampling.sequence import Request

CAPACITY, SIZE = 24, 3


class Device:
    def __init__(self):
        self.entries, self.version, self.started_at = {}, 0, {}

    def compute(self, sequence, positions):
        for position in positions:
            for earlier in range(position):
                text, version = self.entries[sequence.pages[earlier // SIZE], earlier % SIZE]
                assert text == sequence.tokens[: earlier + 1].tolist()
                assert version >= self.started_at[sequence]
            text = sequence.tokens[: position + 1].tolist()
            self.entries[sequence.pages[position // SIZE], position % SIZE] = text, self.version

    def run(self, sequence, chance):
        """Some of its prefill, or else two decode steps."""
        sequence.catch_up()
        if count := min(sequence.unfilled, 5):
            self.compute(sequence, range(sequence.cached, sequence.cached + count))
            return sequence.advance(count)
        for _ in range(min(sequence.budget, 2)):
            self.compute(sequence, [sequence.cached])
            sequence.append(np.int32([chance.randrange(2)]), np.zeros(1), self.version)
        if not sequence.budget:
            sequence.request = None
        return None


@pytest.mark.parametrize("seed", range(12))
def test_every_request_ends_reads_only_its_own_text_and_leaks_no_page(seed):
    chance, device = random.Random(seed), Device()
    config = EngineConfig(slots=3, decode_steps=2, page_size=SIZE, cache_tokens=CAPACITY * (1 + seed % 3))
    scheduler, live = Scheduler(config, Shapes.of(config, CAPACITY, None)), []

    def tick():
        chosen = scheduler.choose(insist=True)
        assert len(chosen) <= 3 and bool(chosen) == any(each.request for each in live)
        for sequence in chosen:
            device.run(sequence, chance)

    for rank in range(400):
        if len(live) < 8:
            live.append(scheduler.open((0, rank), rank))
            device.started_at[live[-1]] = device.version
        sequence, action = chance.choice(live), chance.random()
        if action < 0.1:
            scheduler.close(sequence)
            live.remove(sequence)
        elif action < 0.12:
            device.version += 1
            scheduler.forget()
        elif action < 0.2 or not sequence.request:
            kept = sequence.tokens[: chance.choice([CAPACITY, CAPACITY, 7, 0])].tolist()
            tokens = (kept + [int(chance.random() < 0.1) for _ in range(chance.randint(1, 9))])[:20]
            scheduler.ask(sequence, Request(np.int32(tokens), chance.randint(1, 4), 1.0, np.zeros(2)))
        tick()
    for _ in range(200):
        tick()

    assert not any(sequence.request for sequence in live)
    for sequence in live:
        scheduler.close(sequence)
    assert scheduler.pool.available == scheduler.pool.count
