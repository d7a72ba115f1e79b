"""Harnesses on the real sampler."""

import asyncio
import json
import threading

import numpy as np
import pytest

from experiments.bench.synthetic import SEED
from experiments.load import load
from stagent_jax.sampling import Engine, EngineConfig
from stagent_jax.serving import gateway
from tests.harness.support import ASK, asker, run_on

SHAPES = EngineConfig(slots=8, decode_steps=4, prefill_rows=4, prefill_chunk=32, halvings=0)


@pytest.fixture(scope="module")
def run():
    demo = load(SEED)

    async def on_engine(harness, rows):
        async with Engine(
            demo.model, demo.params, SHAPES, capacity=512, routes=True, lockstep=True
        ) as engine:
            return await run_on(
                engine, demo.chat, harness, rows, max_turn_tokens=48, prompt={"tools": "names"}
            )

    return lambda harness, rows=({},): asyncio.run(on_engine(harness, rows))


def test_equal_requests_are_sampled_afresh_and_at_the_runs_temperature_whatever_they_ask(run):
    def harness(row, endpoint):
        return len({asker(endpoint)(messages=ASK, **row).choices[0].message.content for _ in range(4)})

    [free], [told] = run(harness), run(harness, [{"temperature": 0, "top_p": 0.1, "seed": 1}])
    assert free.score.reward > 1 and free.record() == told.record()


def test_a_token_that_a_schema_forces_is_not_trained_and_the_rest_keep_their_own_logprobs(run):
    def harness(row, endpoint):
        origin = {"properties": {"origin": {"const": "Oz"}}, "required": ["origin"]}
        tools = [{"type": "function", "function": {"name": "map_compute_routes", "parameters": origin}}]
        messages = [{"role": "user", "content": "Give the distance and time from Anson to Presto by car."}]
        options = {"tool_choice": "required", "logprobs": True, "extra_body": {"return_token_ids": True}}
        choices.append(asker(endpoint)(messages=messages, tools=tools, **options).choices[0])
        return 1

    choices = []
    [episode], [choice] = run(harness), choices
    assert json.loads(choice.message.tool_calls[0].function.arguments) == {"origin": "Oz"}
    assert episode.tokens.tolist() == choice.prompt_token_ids + choice.token_ids
    count, own = len(choice.token_ids), np.array([each.logprob for each in choice.logprobs.content])
    mask = episode.mask[-count:]
    assert mask.any() and not mask.all() and (episode.routes >= 0).all()
    np.testing.assert_allclose(episode.logprobs[-count:][mask], own[mask], atol=1e-5)


def test_routes_lie_where_their_tokens_do_though_a_stop_string_ends_a_reply(run):
    def harness(row, endpoint):
        for text in row["texts"]:
            asker(endpoint)(messages=[{"role": "user", "content": text}], stop=["e", " "])
        return 1

    both, second = run(
        harness, [{"texts": ["Route from Anson", "Will it rain?"]}, {"texts": ["Will it rain?"]}]
    )
    prompt = second.mask.argmax()
    assert len(both.forks) == 1 and (second.routes >= 0).all()
    assert np.array_equal(both.routes[both.branches()[1][: prompt - 1]], second.routes[: prompt - 1])


def test_in_lockstep_a_harness_may_wait_for_another(run, monkeypatch):
    monkeypatch.setattr(gateway, "_PATIENCE_SECONDS", 0)
    lock = threading.Lock()

    def harness(row, endpoint):
        with lock:
            return bool(asker(endpoint, timeout=60)(messages=ASK))

    assert [episode.score.reward for episode in run(harness, [{}] * 2)] == [1, 1]
