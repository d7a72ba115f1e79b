"""The HTTP routes, with the key, the limit on bodies, and what happens when a client leaves."""

import asyncio
import functools
import hashlib
import hmac
import json
import time
from collections.abc import Awaitable, Callable
from typing import Any

from absl import logging
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from stagent_jax.errors import RunError
from stagent_jax.serving.answers import Answer, Json
from stagent_jax.serving.errors import ApiError
from stagent_jax.serving.requests import ChatRequest, TextRequest
from stagent_jax.serving.service import Service

MAX_BODY_BYTES = 8 << 20

_STREAM_HEADERS = [(b"content-type", b"text/event-stream; charset=utf-8"), (b"cache-control", b"no-cache")]


def make_app(service: Service, *, api_key: str = "") -> Starlette:
    """An ASGI app, to run on the event loop of the service's engine."""
    card = {"id": service.name, "object": "model", "created": int(time.time()), "owned_by": "stagent-jax"}
    card["max_model_len"] = service.engine.capacity

    async def health(_: Request) -> Response:
        return JSONResponse({"choices": service.choices, **service.engine.occupancy})

    async def models(request: Request) -> Response:
        service.check_name(name := request.path_params.get("name") or None)
        return JSONResponse(card if name else {"object": "list", "data": [card]})

    async def complete(kind: type[ChatRequest | TextRequest], request: Request) -> Response:
        body = await _body(request)
        return _Delivery(service, await asyncio.to_thread(lambda: service.plan(kind.read(body))))

    def route(path: str, method: str, handle: Callable[[Request], Awaitable[Response]]) -> Route:
        async def guarded(request: Request) -> Response:
            _check_key(request, api_key)
            return await handle(request)

        return Route(path, guarded, methods=[method])

    routes = [
        Route("/health", health),
        route("/v1/models", "GET", models),
        route("/v1/models/{name:path}", "GET", models),
        route("/v1/completions", "POST", functools.partial(complete, TextRequest)),
        route("/v1/chat/completions", "POST", functools.partial(complete, ChatRequest)),
    ]
    errors = (ApiError, HTTPException, ClientDisconnect, Exception)
    return Starlette(routes=routes, exception_handlers=dict.fromkeys(errors, _on_error))


class _Delivery(Response):
    """Draws an answer and sends it, for as long as the client stays and the server runs."""

    def __init__(self, service: Service, answer: Answer) -> None:
        self._service, self._answer = service, answer

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        service, answer, progress = self._service, self._answer, asyncio.Event()
        started = False

        async def emit(*events: Json | str, more: bool = True) -> None:
            nonlocal started
            if not started:  # Until now, an error could have its own status.
                started = True
                await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
            lines = (each if isinstance(each, str) else json.dumps(each) for each in events)
            body = "".join(f"data: {line}\n\n" for line in lines).encode()
            await send({"type": "http.response.body", "body": body, "more_body": more})

        with service.drawing(answer, progress.set if answer.request.stream else lambda: None) as drawn:
            left, closing = asyncio.ensure_future(receive()), asyncio.ensure_future(service.closing.wait())
            ends: list[asyncio.Future[Any]] = [drawn, left, closing]
            for end in ends:
                end.add_done_callback(lambda _: progress.set())
            try:
                while await progress.wait() and not any(end.done() for end in ends):
                    progress.clear()
                    await emit(*answer.chunks())
                if left.done():  # The body has been read, so all that can come is the disconnection.
                    return
            finally:
                left.cancel()
                closing.cancel()
            error = (
                drawn.exception() if drawn.done() else ApiError("The server is shutting down.", status=503)
            )
        if error and started:
            await emit(_as_api_error(error).body(), more=False)
        elif error:
            raise _as_api_error(error)
        elif answer.request.stream:
            await emit(*answer.last_chunks(), "[DONE]", more=False)
        else:
            await JSONResponse(answer.whole())(scope, receive, send)


def _check_key(request: Request, key: str) -> None:
    """Digests are compared, so that the time tells nothing of the key's length either."""
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    ours, theirs = (hashlib.sha256(text.encode()).digest() for text in (key, given.strip()))
    if key and not (hmac.compare_digest(ours, theirs) and scheme.lower() == "bearer"):
        message = "The API key is missing or incorrect. Send it as `Authorization: Bearer KEY`."
        raise ApiError(message, status=401, code="invalid_api_key")


async def _body(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if max(len(body), int(request.headers.get("content-length", 0))) > MAX_BODY_BYTES:
            message = f"The body is over {MAX_BODY_BYTES:,} bytes. Shorten it."
            raise ApiError(message, status=413, code="request_too_large")
    return bytes(body)


def _as_api_error(error: BaseException) -> ApiError:
    match error:
        case ApiError():
            return error
        case ClientDisconnect():
            return ApiError("The body was cut short.")
        case HTTPException():
            routes = "GET /v1/models, POST /v1/completions and POST /v1/chat/completions"
            return ApiError(f"{error.detail}. This server has {routes}.", status=error.status_code)
        case RunError():
            return ApiError(str(error), status=500)
    logging.error("A request failed.", exc_info=error)
    return ApiError("The server failed. Its log has the cause.", status=500)


async def _on_error(_: Request, raised: Exception) -> Response:
    error = _as_api_error(raised)
    headers = {"retry-after": "1"} if error.status == 429 else getattr(raised, "headers", None)
    return JSONResponse(error.body(), error.status, headers)
