"""Stands between a harness and the model, so that every harness samples alike and reads replies as we do."""

import asyncio
import collections
import contextlib
import json
import secrets
import zlib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from stagent_jax.errors import RunError
from stagent_jax.llm import EndpointConfig, wire
from stagent_jax.llm.client import Client, RefusedError, TransientError
from stagent_jax.serving.app import listen, run_app

_HARNESS_DEFAULTS = ("temperature", "top_p", "top_k", "max_tokens", "max_completion_tokens", "store")


@contextlib.asynccontextmanager
async def relay(model: EndpointConfig, fields: dict[str, Any], log: Path) -> AsyncIterator[str]:
    """Gives a loopback URL that passes chat requests on to the model. Its path is a secret, as a key is.

    Args:
        fields: They replace the harness's own. A `seed` is varied with the request, and with its repeats.
        log: Gains a line for each reply, which `cut_fraction` reads.
    """
    repeats = collections.Counter[int]()

    async def complete(request: Request) -> Response:
        asked = await request.json()
        body = {name: value for name, value in asked.items() if name not in _HARNESS_DEFAULTS}
        body |= model.extra_body | fields | {"model": model.model}
        if "seed" in fields:
            repeats[question := zlib.crc32(json.dumps(body, sort_keys=True).encode())] += 1
            body["seed"] = question + (repeats[question] << 32)
        try:
            await client.wait_for_retry_after()
            message = wire.read_message(text := await client.post(wire.CHAT, body))
        except (RefusedError, RunError) as error:
            return JSONResponse({"error": {"message": str(error)}}, 400)
        except (TransientError, ValueError) as error:
            return JSONResponse({"error": {"message": str(error)}}, 502)
        with log.open("a") as file:
            print("cut" if "cut" in message else "whole", file=file)
        response = json.loads(text)
        if "reasoning_content" in message:  # Left in the content, it would be scored as the answer.
            response["choices"][0]["message"]["content"] = message["content"]
        return JSONResponse(response)

    client, closing, prefix = Client(model, "endpoint"), asyncio.Event(), f"/{secrets.token_hex(16)}"
    app = Starlette(routes=[Route(f"{prefix}/{{path:path}}", complete, methods=["POST"])])
    with listen("127.0.0.1", 0) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}{prefix}/v1"
        answering = asyncio.create_task(run_app(app, listener, closing))
        try:
            yield url
        finally:
            closing.set()
            await answering
            await client.close()


def cut_fraction(log: Path) -> tuple[float, int] | None:
    """The fraction of the replies that ran out of tokens, and the number of replies."""
    replies = log.read_text().split() if log.exists() else []
    return (replies.count("cut") / len(replies), len(replies)) if replies else None
