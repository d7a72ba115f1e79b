import asyncio
import collections
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from stagent_jax.errors import RunError
from tests.llm.stand_in import HANG, completion, in_turn, stand_in
from tests.llm.support import ask, served

pytestmark = pytest.mark.anyio

PRICES = {"input_price": 1000, "output_price": 10_000}  # 0.2 for the stand-in's 100 and 10 tokens.

WORKER = """
import asyncio, sys
from stagent_jax.llm import Endpoint, EndpointConfig

async def main(url, folder):
    config = EndpointConfig(url=url, model="stand-in", max_total_tokens=1000)  # One reservation fills it.
    async with Endpoint(config, "teacher", folder) as endpoint:
        for n in range(6):
            print((await endpoint.chat([{"role": "user", "content": str(n)}]))["content"])

asyncio.run(main(*sys.argv[1:]))
"""


def number(message):
    return int(message["content"])


def asked(requests):
    return [request["messages"][0]["content"] for request in requests]


async def test_a_reply_is_paid_for_once_across_restarts(tmp_path):
    async with served(in_turn("1", "2"), tmp_path, **PRICES) as (endpoint, _):
        assert [await endpoint.chat(ask(), sample=[n % 2], parse=number) for n in range(3)] == [1, 2, 1]
    spent = {"input_tokens": 200, "output_tokens": 20, "cost": 0.4}
    assert endpoint.take_metrics() == {"calls": 2, "cache_hits": 1, "retries": 0, "failures": 0, **spent}
    assert not any(endpoint.take_metrics().values())
    async with served(lambda _: "3", tmp_path, concurrency=2) as (endpoint, requests):
        assert await endpoint.chat(ask(), sample=(1,), parse=number) == 2
    assert not requests


@pytest.mark.parametrize("change", [{"model": "b"}, {"temperature": 0}, {"extra_body": {"top_k": 1}}])
async def test_another_model_or_setting_gets_its_own_reply(tmp_path, change):
    for fields, text in [({}, "1"), (change, "2")]:
        async with served(in_turn(text), tmp_path, **fields) as (endpoint, _):
            assert (await endpoint.chat(ask()))["content"] == text


async def test_a_malformed_reply_is_billed_but_never_served_as_good(tmp_path):
    async with served(in_turn("one", "two", "3"), tmp_path) as (endpoint, requests):
        assert (await endpoint.chat(ask()))["content"] == "one"
        assert [await endpoint.chat(ask(), parse=number) for _ in range(2)] == [3, 3]
    assert len(requests) == 3 and endpoint.take_metrics()["input_tokens"] == 300


async def test_identical_requests_in_flight_share_a_call_but_not_an_object(tmp_path):
    async with served(in_turn("one", "2"), tmp_path) as (endpoint, requests):
        callers = [endpoint.chat(ask()) for _ in range(5)]
        *replies, strict = await asyncio.gather(*callers, endpoint.chat(ask(), parse=number))
    assert [reply["content"] for reply in replies] == ["one"] * 5 and len(set(map(id, replies))) == 5
    assert strict == 2 and len(requests) == 2


async def test_cancelling_keeps_the_reply_on_its_way_and_sends_nothing_more(tmp_path):
    arrived, release = threading.Event(), threading.Event()

    def reply(_):
        arrived.set()
        release.wait(60)
        return "1"

    async with served(reply, tmp_path, concurrency=1) as (endpoint, requests):
        callers = [asyncio.create_task(endpoint.chat(ask(), sample=n)) for n in range(4)]
        await asyncio.to_thread(arrived.wait, 60)
        for caller in callers:
            caller.cancel()
        threading.Timer(0.1, release.set).start()
    assert len(requests) == 1
    async with served(lambda _: "2", tmp_path) as (endpoint, _):
        assert [await endpoint.chat(ask(), sample=n, parse=number) for n in range(2)] == [1, 2]


@pytest.mark.parametrize("cap", [{"max_cost": 0.5}, {"max_total_tokens": 330}])
async def test_a_cap_holds_across_restarts_and_leaves_the_cache_usable(tmp_path, cap):
    async with served(lambda _: "1", tmp_path, **PRICES, **cap) as (endpoint, _):
        for n in range(2):
            await endpoint.chat(ask(), sample=n)
    async with served(lambda _: "2", tmp_path, **PRICES, **cap, concurrency=1) as (endpoint, requests):
        calls = (endpoint.chat(ask(), sample=n, parse=number) for n in (2, 3, 0))
        paid, stopped, kept = await asyncio.gather(*calls, return_exceptions=True)
    assert (paid, kept, len(requests)) == (2, 1, 1)
    assert isinstance(stopped, RunError) and f"teacher.{next(iter(cap))}" in str(stopped)
    async with served(lambda _: "3", tmp_path, "reward.judge", **PRICES, **cap) as (endpoint, _):
        assert await endpoint.chat(ask("Judge"), parse=number) == 3


@pytest.mark.parametrize(
    ("fields", "paid"),
    [
        ({"max_total_tokens": 1000}, 1),
        ({"max_total_tokens": 3500, "max_tokens": 100}, 4),
        ({"max_total_tokens": 30_000}, 30),
        ({"max_cost": 2.0, "input_price": 1000}, 3),
    ],
)
async def test_concurrent_callers_of_two_runs_spend_what_one_would_in_turn(tmp_path, fields, paid):
    def reply(_):
        time.sleep(0.02)
        return completion("1", usage=(900, 100))

    async with served(reply, tmp_path, **fields) as one, served(reply, tmp_path, **fields) as other:
        calls = ((one, other)[n % 2][0].chat(ask(), sample=n) for n in range(64))
        results = await asyncio.gather(*calls, return_exceptions=True)
    assert len(one[1]) + len(other[1]) == paid
    assert collections.Counter(map(type, results)) == {dict: paid, RunError: 64 - paid}


async def test_requests_far_from_the_cap_overlap(tmp_path):
    together = threading.Barrier(16)

    def reply(_):
        together.wait(60)
        return "1"

    async with served(reply, tmp_path, max_total_tokens=1_000_000) as (endpoint, requests):
        await asyncio.gather(*(endpoint.chat(ask(), sample=n) for n in range(32)))
    assert len(requests) == 32


async def test_requests_that_miss_their_deadline_count_towards_the_cap(tmp_path):
    async with served(lambda _: HANG, tmp_path, max_total_tokens=500, deadline=0.1) as (endpoint, _):
        with pytest.raises(RunError, match="max_total_tokens"):
            await endpoint.chat(ask("word " * 500))
    assert endpoint.take_metrics()["calls"] == 1


async def test_a_cap_holds_when_the_server_counts_no_tokens(tmp_path):
    async with served(lambda _: completion("1", usage=None), tmp_path, max_total_tokens=500) as (endpoint, _):
        await endpoint.chat(ask("word " * 500))
        with pytest.raises(RunError, match="max_total_tokens"):
            await endpoint.chat(ask())


async def test_runs_share_a_named_cache(tmp_path):
    for run, text in [("a", "1"), ("b", "2")]:
        async with served(in_turn(text), tmp_path / run, cache=str(tmp_path / "shared")) as (endpoint, _):
            assert await endpoint.chat(ask(), parse=number) == 1
    assert [path.name for path in tmp_path.iterdir()] == ["shared"]


async def test_a_damaged_cache_is_reported_and_left_alone(tmp_path):
    (path := tmp_path / "endpoints.sqlite").write_text("not a database" * 20)
    with pytest.raises(RunError, match="teacher cannot use its cache"):
        async with served(lambda _: "1", tmp_path) as (endpoint, _):
            await endpoint.chat(ask())
    assert path.read_text() == "not a database" * 20


def test_processes_share_their_calls_and_outlive_one_that_is_killed(tmp_path):
    stuck = threading.Event()

    def reply(body):
        if asked([body]) == ["2"] and not stuck.is_set():
            stuck.set()
            return HANG
        time.sleep(0.1)  # Long enough for the other process to want the same reply.
        return f"re {asked([body])[0]}"

    def start():
        command = [sys.executable, "-c", WORKER, url, str(tmp_path)]
        return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=Path(__file__).parents[2])

    with stand_in(reply) as (url, requests), start() as first:
        stuck.wait(120)
        first.kill()
        outputs = [worker.communicate(timeout=120)[0] for worker in [start(), start()]]
    assert outputs == ["".join(f"re {n}\n" for n in range(6))] * 2
    assert asked(requests) == ["0", "1", "2", "2", "3", "4", "5"]
