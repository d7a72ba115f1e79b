"""The real steps of a two-layer model, at Qwen3-30B-A3B's width and vocabulary, compiled for a TPU."""

import math
import re

import jax
import pytest

from experiments.config import load_config
from experiments.fit import hlo, report, topology
from experiments.fit.budget import measure
from experiments.fit.plan import make_plan, shard_bytes
from stagent_jax.model import QWEN3_30B_A3B

pytestmark = pytest.mark.filterwarnings("ignore:Error reading persistent compilation cache")

LENGTH = 1536
TWO_LAYERS = {
    "model.path": "",
    "model.architecture": QWEN3_30B_A3B.model_dump() | {"num_layers": 2},
    "mesh": {"fsdp": 2, "expert": 2, "tensor": 2},
    "agent.max_tokens": LENGTH,
    "engine": {"slots": 4, "cache_tokens": 2**21, "page_size": 64, "prefill_rows": 4, "prefill_chunk": 64},
    "batch.length_step": 512,
    "batch.minibatches": 1,  # Old and reference log-probs are the gradient's forward pass again.
    "loss.kl": 0,
}


@pytest.fixture(autouse=True)
def least_effort():
    """The facts below are the same at any effort."""
    former = jax.config.jax_optimization_level
    jax.config.update("jax_optimization_level", "O0")
    yield
    jax.config.update("jax_optimization_level", former)


def largest(text, operation):
    """The most elements in the result of any such operation."""
    results = " ".join(re.findall(rf"= (.*?) (?:{operation})(?:-start)?\(", text))
    return max(math.prod(shape) for shape in hlo.shapes(results))


def test_the_steps_fit_with_sparse_kernels_no_full_logits_and_a_cache_that_stays_put():
    """One test, so that only one of the suite's workers compiles."""
    pytest.importorskip("libtpu")
    plan = make_plan(load_config("qwen3_30b_a3b", TWO_LAYERS), topology.devices("v5p:2x2x2"))
    budget = measure(plan)
    programs = {program.name: program for program in budget.programs}
    assert budget.fits and list(programs) == ["gradient", "update", "save", "swap", "prefill", "decode"]

    assert hlo.kernels(programs["gradient"].text) == ["megablox", "splash attention"]
    assert "ragged paged attention" in hlo.kernels(programs["prefill"].text)
    assert "ragged paged attention" in hlo.kernels(programs["decode"].text)
    vocabulary = QWEN3_30B_A3B.vocab_size // 2
    rows = hlo.rows_along(programs["gradient"].text, {vocabulary})
    assert LENGTH // 2 in rows and LENGTH not in rows  # Logits exist, but only for a chunk of the tokens.
    assert max(rows) == QWEN3_30B_A3B.width  # The head itself is the largest.
    assert "No buffer holds full logits" in report.verdict(budget)
    assert re.search(r"temporaries +[\d.]+  of gradient", report.tables(budget))

    # Temporaries include every result that is not written over an argument.
    cache = shard_bytes(plan.resident["KV cache"])
    for name, tokens in (("prefill", 4 * 64), ("decode", 4)):
        assert programs[name].temporaries < cache / 4
        moved = largest(programs[name].text, "all-gather|all-reduce|all-to-all")
        assert moved <= 2 * tokens * QWEN3_30B_A3B.width
    assert programs["update"].temporaries < budget.resident["weights"] / 4
