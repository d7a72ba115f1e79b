"""Many clients, clients that leave, and a server that stops."""

import asyncio
import json
import urllib.parse

import httpx2
import jax
import openai
import pytest

from stagent_jax import InputError, RunError, serving
from stagent_jax.serving.app import MAX_BODY_BYTES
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
    head = f"POST /v1/chat/completions HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {KEY}\r\n"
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


def test_a_port_that_is_taken_is_refused():
    with serving.listen("127.0.0.1", 0) as first, pytest.raises(InputError, match=r"in use.*another --port"):
        serving.listen(*first.getsockname())
