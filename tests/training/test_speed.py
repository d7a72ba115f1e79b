import math

import jax
import pytest

from stagent_jax import meter
from stagent_jax.model import QWEN3_30B_A3B, Transformer
from stagent_jax.model.flops import forward_flops
from stagent_jax.model.params import abstract_params
from stagent_jax.training.speed import speed_metrics
from tests.support import TINY_GQA


def test_overlapping_waits_count_once_and_a_wait_under_way_counts_so_far(monkeypatch):
    clock = [meter.read()["seconds"]]
    monkeypatch.setattr(meter.time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(meter, "_updated", clock[0])
    before = meter.read()
    with meter.span("tools"):
        clock[0] += 1
        with meter.span("tools"), meter.span("sampling"):
            meter.add(decoded=30, trained=10, flops=200)
            clock[0] += 2
        clock[0] += 1
        metrics = speed_metrics(before, meter.read(), peak=100)
    expected = {"seconds": 4, "time/tools": 4, "time/sampling": 2, "time/idle": 2, "time/training": 0}
    expected |= {"tokens_per_second": 10, "mfu": 0.5}
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, abs=1e-6)


def test_a_token_costs_twice_the_weights_that_it_meets():
    dense = TINY_GQA.model_copy(update={"num_experts": 0, "tied_head": True})
    leaves = jax.tree.leaves_with_path(abstract_params(Transformer(dense)))
    weights = sum(math.prod(leaf.shape) for path, leaf in leaves if path[-1].key != "scale")
    assert forward_flops(dense, tokens=1, attended=0, predicted=1) == 2 * weights
    # Qwen gives 3.3B active parameters, of which the embedding's 0.3B are looked up and not multiplied.
    assert forward_flops(QWEN3_30B_A3B, tokens=1, attended=0, predicted=1) == pytest.approx(6e9, rel=0.02)
