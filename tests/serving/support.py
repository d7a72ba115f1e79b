import asyncio
import concurrent.futures
import contextlib
import time

import httpx2
import openai

from stagent_jax import serving

KEY = "a-key-for-tests"


def client_of(url, kind=openai.OpenAI):
    return kind(base_url=url, api_key=KEY, max_retries=0, timeout=300)


@contextlib.contextmanager
def running(make_engine, chat, **options):
    """A server on a thread of its own. Gives its URL."""
    ready = concurrent.futures.Future()

    async def serve():
        async with make_engine() as engine:
            service = serving.Service(engine, chat, name="agent", **options)
            ready.set_result((asyncio.get_running_loop(), service))
            await serving.serve(service, listener, api_key=KEY)

    with serving.listen("127.0.0.1", 0) as listener, concurrent.futures.ThreadPoolExecutor(1) as thread:
        url, ended = f"http://127.0.0.1:{listener.getsockname()[1]}/v1", thread.submit(asyncio.run, serve())
        concurrent.futures.wait([ready, ended], return_when="FIRST_COMPLETED")
        loop, service = ready.result() if ready.done() else ended.result()
        try:
            yield url
        finally:
            with contextlib.suppress(RuntimeError):  # It has ended by itself.
                loop.call_soon_threadsafe(service.closing.set)
        ended.result()


def wait_for_health(url, **wanted):
    for _ in range(3000):
        if (health := httpx2.get(url.removesuffix("v1") + "health").json()).items() >= wanted.items():
            return
        time.sleep(0.02)
    raise AssertionError(health)


def wait_until_idle(url):
    wait_for_health(url, choices=0, sessions=0, pages=0)


def summary(choice):
    """All of a chat choice that must repeat. Calls' ids do not."""
    message, logprobs = choice["message"], choice["logprobs"]
    return {
        "content": message["content"] or "",
        "reasoning": message.get("reasoning_content", ""),
        "calls": [call["function"] for call in message.get("tool_calls") or ()],
        "finish": choice["finish_reason"],
        "ids": choice.get("token_ids", []),
        "bytes": [each["bytes"] for each in logprobs["content"]] if logprobs else [],
    }


def joined(chunks):
    """The summary of each choice of a stream."""
    choices = {}
    for piece in (piece for chunk in chunks for piece in chunk["choices"]):
        new = summary(piece | {"message": {"content": ""} | piece["delta"]})
        if old := choices.get(piece["index"]):
            assert old["finish"] is None
            new = {name: value if name == "finish" else old[name] + value for name, value in new.items()}
        choices[piece["index"]] = new
    return [choices[index] for index in sorted(choices)]
