import asyncio
import email.utils
import threading
import time

import pytest

from stagent_jax.errors import RunError
from stagent_jax.llm import EndpointError
from tests.llm.stand_in import DROP, HANG, Raw, completion, in_turn
from tests.llm.support import ask, served

pytestmark = pytest.mark.anyio

PASSING_FAULTS = {
    "429": Raw(429, "slow down"),
    "429 with a senseless Retry-After": Raw(429, "", {"Retry-After": "soon"}),
    "429 with an endless Retry-After": Raw(429, "", {"Retry-After": "inf"}),
    "500": Raw(500, "oops"),
    "503 from a proxy": Raw(503, "<html>", {"Content-Type": "text/html"}),
    "hang": HANG,
    "dropped connection": DROP,
    "short body": Raw(200, "{", {"Content-Length": 99}),
    "false compression": Raw(200, "{}", {"Content-Encoding": "gzip"}),
    "web page": Raw(200, "<html>", {"Content-Type": "text/html"}),
    "deep nesting": Raw(200, "[" * 100_000),
    "null": Raw(200, "null"),
    "no choices": Raw(200, {"choices": []}),
    "error with status 200": Raw(200, {"error": {"message": "overloaded"}}),
    "empty message": completion(" "),
    "broken off": completion("Hal", "content_filter"),
    "filtered by Gemini": completion("Hal", "content_filter: RECITATION"),
    "filtered, in Gemini's own words": completion("Hal", "SAFETY"),
}


@pytest.mark.parametrize("fault", PASSING_FAULTS)
async def test_a_passing_fault_is_retried(tmp_path, fault):
    deadline = 0.5 if fault == "hang" else 60
    async with served(in_turn(PASSING_FAULTS[fault], "Hi"), tmp_path, deadline=deadline) as (endpoint, _):
        assert (await endpoint.chat(ask()))["content"] == "Hi"
    figures = endpoint.take_metrics()
    assert figures["retries"] == figures["calls"] - 1 >= 1 and figures["failures"] == 0


async def test_an_empty_reply_stands_only_for_a_caller_that_allows_it(tmp_path):
    async with served(in_turn(completion(" "), "Hi"), tmp_path) as (endpoint, _):
        assert (await endpoint.chat(ask(), may_be_empty=True))["content"] == ""
        assert (await endpoint.chat(ask()))["content"] == "Hi"


async def test_retries_are_bounded_and_a_failure_is_not_remembered(tmp_path):
    async with served(in_turn(*[Raw(500, "oops")] * 3, "Hi"), tmp_path, retries=2) as (endpoint, requests):
        with pytest.raises(EndpointError, match=r"teacher failed 3 times.*HTTP 500: oops"):
            await endpoint.chat(ask())
        assert len(requests) == 3 and endpoint.take_metrics()["failures"] == 1
        assert (await endpoint.chat(ask()))["content"] == "Hi"


def geminis_429(delay):
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay}]
    return Raw(429, [{"error": {"code": 429, "message": "Quota exceeded. " * 40, "details": details}}])


@pytest.mark.parametrize("form", ["seconds", "date", "body"])
async def test_retry_after_holds_back_every_request(tmp_path, form):
    welcome, arrivals, as_date = [], [], form == "date"

    def reply(_):
        arrivals.append(time.time())
        if welcome:
            return "Hi"
        welcome.append(int(time.time()) + 2 if as_date else time.time() + 0.3)
        if form == "body":
            return geminis_429("0.3s")
        return Raw(429, "", {"Retry-After": email.utils.formatdate(welcome[0]) if as_date else 0.3})

    async with served(reply, tmp_path, retries=0) as (endpoint, _):
        with pytest.raises(EndpointError):
            await endpoint.chat(ask("first"))
        await endpoint.chat(ask("second"))
    assert arrivals[1] >= welcome[0]


@pytest.mark.parametrize(
    "response",
    [
        Raw(400, {"error": {"message": "This model's maximum context length is 8192 tokens."}}),
        Raw(400, {"detail": {"input": {"model": "stand-in", "content": "Error: place not found"}}}),
        Raw(403, {"error": {"message": "Your input was flagged by moderation."}}),
        Raw(413),
    ],
)
async def test_a_refused_request_fails_at_once_and_alone(tmp_path, response):
    async with served(in_turn(response, "Hi"), tmp_path) as (endpoint, _):
        with pytest.raises(EndpointError, match="teacher refused the request"):
            await endpoint.chat(ask())
        assert (await endpoint.chat(ask("shorter")))["content"] == "Hi"


@pytest.mark.parametrize(
    ("response", "remedy"),
    [
        (Raw(401), "teacher.key_env"),
        (Raw(403), "teacher.key_env"),
        (Raw(400, {"error": {"message": "API key not valid."}}), "teacher.key_env"),
        (Raw(404), "teacher.model"),
        (Raw(400, {"error": {"message": "Model Not Exist"}}), "teacher.model"),
        (Raw(400, {"error": {"message": "The model `stand-in` does not exist."}}), "teacher.model"),
        (Raw(307, "", {"Location": "/elsewhere"}), "teacher.url"),
        (Raw(402), "out of credit"),
        (Raw(429, {"error": {"code": "insufficient_quota"}}), "out of credit"),
        (Raw(429, "", {"Retry-After": 86400}), "teacher.max_outage"),
        (geminis_429("86400s"), "teacher.max_outage"),
    ],
)
async def test_what_would_fail_every_call_stops_the_run(tmp_path, response, remedy):
    async with served(lambda _: response, tmp_path) as (endpoint, requests):
        with pytest.raises(RunError, match=remedy):
            await endpoint.chat(ask())
    assert len(requests) == 1


async def test_a_lasting_outage_stops_the_run_and_a_success_ends_one(tmp_path):
    replies = in_turn(*[Raw(500)] * 8, "Hi", Raw(500))
    async with served(replies, tmp_path, retries=0, max_outage=1e-6, concurrency=1) as (endpoint, _):
        results = [
            (await asyncio.gather(endpoint.chat(ask(), sample=n), return_exceptions=True))[0]
            for n in range(18)
        ]
    assert list(map(type, results)) == [*[EndpointError] * 8, dict, *[EndpointError] * 8, RunError]


async def test_requests_overlap_up_to_the_concurrency_and_no_further(tmp_path):
    together, places, crowded = threading.Barrier(3), threading.Semaphore(3), []

    def reply(_):
        crowded.append(not places.acquire(blocking=False))
        together.wait(60)
        time.sleep(0.05)
        places.release()
        return "Hi"

    async with served(reply, tmp_path, concurrency=3) as (endpoint, _):
        await asyncio.gather(*(endpoint.chat(ask(), sample=n) for n in range(12)))
    assert crowded == [False] * 12
