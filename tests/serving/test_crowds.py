"""Many clients, clients that leave, and a server that stops."""

import asyncio
import json
import urllib.parse

import httpx2
import jax
import openai
import pytest

from stagent_jax import InputError, RunError, serving
from stagent_jax.serving import connection
from stagent_jax.serving.app import MAX_BODY_BYTES, make_app
from stagent_jax.serving.requests import MAX_ITEMS
from tests.serving.scripted import ScriptedEngine
from tests.serving.support import KEY, client_of, joined, running, summary, wait_for_health, wait_until_idle

pytestmark = pytest.mark.anyio

HEADERS = {"authorization": f"Bearer {KEY}"}
MALFORMED = [
    b"{",
    b"[]",
    b"\xff\xfe\xfd",
    b'{"messages": [{"role": "user", "content": "?"}], "temperature": NaN}',
    b"[" * 10**5,
    b'{"messages": 1}',
    b"",
    b'{"user": "\\ud800"}',
]


def request(number, **changes):
    messages = [{"role": "user", "content": f"Find the closest bar to Kiosk {number} and its distance."}]
    return {
        "model": "agent",
        "messages": messages,
        "seed": number,
        "temperature": 2,
        "max_tokens": 24,
    } | changes


async def send(url, body, missing=0):
    """Posts over a bare socket, which the caller may close at any point."""
    address, data = urllib.parse.urlsplit(url), json.dumps(body).encode()
    reader, writer = await asyncio.open_connection(address.hostname, address.port)
    head = f"POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {KEY}\r\n"
    writer.write(f"{head}content-length: {len(data) + missing}\r\n\r\n".encode() + data)
    await writer.drain()
    return reader, writer


async def test_64_clients_at_once_each_get_their_own_answer_or_error_and_nothing_leaks(url, caplog):
    async def whole(number):
        return summary((await client.chat.completions.create(**request(number))).to_dict()["choices"][0])

    async def streamed(number):
        chunks = await client.chat.completions.create(**request(number), stream=True)
        return joined([chunk.to_dict() async for chunk in chunks])[0]

    async def leaving(number):
        how = ("mid-stream", "unanswered", "mid-body")[number % 3]
        body = request(number, n=2, max_tokens=400, stream=how == "mid-stream")
        reader, writer = await send(url, body, missing=how == "mid-body")
        await (reader.readuntil(b"data:") if how == "mid-stream" else asyncio.sleep(0.05))
        writer.transport.abort()

    async def refused(body):
        response = await http.post(f"{url}/chat/completions", content=body, headers=HEADERS)
        assert response.json()["error"].keys() == {"message", "type", "param", "code"}
        return response.status_code

    async def without_a_length():
        for _ in range(9):
            yield b" " * (MAX_BODY_BYTES // 8)

    async with client_of(url, openai.AsyncOpenAI) as client, httpx2.AsyncClient(timeout=300) as http:
        oversized = [b" " * (MAX_BODY_BYTES + 1)] * 2 + [without_a_length(), without_a_length()]
        answers, _, statuses = await asyncio.gather(
            asyncio.gather(*map(whole, range(20)), *map(streamed, range(20, 40))),
            asyncio.gather(*map(leaving, range(12))),
            asyncio.gather(*map(refused, MALFORMED + oversized)),
        )
        assert statuses == [400] * 8 + [413] * 4
        assert answers == [await whole(number) for number in range(40)]
    assert len({answer["content"] for answer in answers}) > 20
    wait_until_idle(url)
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


@pytest.mark.parametrize("stream", [False, True])
async def test_a_full_queue_is_a_429_until_a_client_leaves(demo, stream):
    with running(lambda: ScriptedEngine(demo.chat, "Hello", hang=True), demo.chat, most_choices=2) as url:
        _, writer = await send(url, request(0, n=2, stream=stream))
        wait_for_health(url, choices=2, sessions=2)
        with client_of(url) as client:
            with pytest.raises(openai.RateLimitError) as caught:
                client.chat.completions.create(**request(1))
            assert caught.value.response.headers["retry-after"] == "1"
            with pytest.raises(openai.BadRequestError, match="Split it"):
                client.chat.completions.create(**request(1, n=3))
            writer.close()
            await writer.wait_closed()
            wait_until_idle(url)
            assert client.chat.completions.create(**request(1, max_tokens=1)).choices[0].message.content


async def test_closing_tells_the_clients_that_are_waiting(demo):
    with running(lambda: ScriptedEngine(demo.chat, "Hello", hang=True), demo.chat) as url:
        sockets = [await send(url, request(0, stream=stream)) for stream in (False, True)]
        await sockets[1][0].readuntil(b"data:")
        wait_for_health(url, choices=2)
    whole, streamed = [await reader.read() for reader, _ in sockets]
    assert whole.startswith(b"HTTP/1.1 503") and b'data: {"error"' in streamed and b"[DONE]" not in streamed
    for _, writer in sockets:
        writer.close()


def test_weights_that_are_not_finite_give_a_500_and_stop_the_server(demo, demo_engine):
    broken = jax.tree.map(lambda leaf: leaf + float("nan"), jax.device_get(demo.params))
    with (
        pytest.raises(RunError, match="not finite"),
        running(lambda: demo_engine(broken), demo.chat) as url,
        client_of(url) as client,
        pytest.raises(openai.InternalServerError, match="not finite"),
    ):
        client.chat.completions.create(**request(0))


def test_other_routes_answer_in_openais_shape(url):
    for method, path, status in [("POST", "embeddings", 404), ("GET", "completions", 405)]:
        response = httpx2.request(method, f"{url}/{path}", headers=HEADERS)
        assert (
            response.status_code == status and "/v1/chat/completions" in response.json()["error"]["message"]
        )
    assert httpx2.post(f"{url}/completions", json={"prompt": "a"}).status_code == 401


@pytest.mark.parametrize(
    ("headers", "on_loopback", "on_a_network"),
    [
        ({"host": "page.example:8000"}, 403, 200),
        ({"host": "127.0.0.1.page.example"}, 403, 200),
        ({"origin": "http://page.example"}, 403, 403),
        ({"origin": "http://localhost.page.example"}, 403, 403),
        ({"origin": "null"}, 403, 403),
        ({"host": "LOCALHOST:9000", "origin": "http://127.0.0.1:3000"}, 200, 200),
        ({"host": "[::1]:8000"}, 200, 200),
    ],
)
async def test_a_foreign_host_or_origin_is_refused(demo, url, headers, on_loopback, on_a_network):
    headers = HEADERS | headers
    async with httpx2.AsyncClient(base_url=url.removesuffix("v1"), headers=headers, timeout=300) as http:
        posted = await http.post("v1/chat/completions", json=request(0, max_tokens=1))
        responses = [posted, await http.get("health"), await http.get("v1/models")]
    assert [response.status_code for response in responses] == [on_loopback] * 3
    app = make_app(serving.Service(ScriptedEngine(demo.chat, ""), demo.chat, name="a"), on_loopback=False)
    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app), headers=headers) as http:
        assert (await http.get("http://127.0.0.1/v1/models")).status_code == on_a_network


async def test_a_request_that_stalls_is_timed_out_and_a_slow_answer_is_not(demo, monkeypatch):
    async def outcome(sent, drip=b""):
        reader, writer = await asyncio.open_connection(address.hostname, address.port)
        writer.write(sent.encode())
        answer = asyncio.ensure_future(reader.readuntil(b"408 Request Timeout"))
        while not (await asyncio.wait([answer], timeout=0.05))[0]:
            writer.write(drip)
        writer.close()
        return answer.result().count(b"HTTP/1.1")

    monkeypatch.setattr(connection, "REQUEST_SECONDS", 1.0)
    head = f"POST /v1/completions HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {KEY}\r\n"
    body = f"{head}content-length: 99999\r\n\r\n{{"
    with running(lambda: ScriptedEngine(demo.chat, "Hello", hang=True), demo.chat) as url:
        address, (waiting, writer) = urllib.parse.urlsplit(url), await send(url, request(0))
        async with asyncio.timeout(60):
            assert await asyncio.gather(*map(outcome, ["", head, body]), outcome(body, b" ")) == [1] * 4
    assert (await waiting.read()).startswith(b"HTTP/1.1 503")
    writer.close()


@pytest.mark.parametrize(
    ("param", "fields"),
    [
        ("messages", {"messages": [{"role": "user", "content": ""}] * 200_000}),
        ("tools", {"tools": [{"function": {"name": "f"}}] * (MAX_ITEMS + 1)}),
        (
            "messages[0].content",
            {"messages": [{"role": "user", "content": [{"type": "text", "text": ""}] * (MAX_ITEMS + 1)}]},
        ),
    ],
)
def test_a_list_past_the_limit_is_refused_before_the_template_sees_it(url, param, fields):
    response = httpx2.post(f"{url}/chat/completions", json=request(0, **fields), headers=HEADERS, timeout=300)
    error = response.json()["error"]
    assert (response.status_code, error["param"], error["code"]) == (400, param, "array_above_max_length")


def test_a_port_that_is_taken_is_refused():
    with serving.listen("127.0.0.1", 0) as first, pytest.raises(InputError, match=r"in use.*another --port"):
        serving.listen(*first.getsockname())
