"""The HTTP server: its socket and routes, who may call it, the limit on bodies, and client disconnects."""

import asyncio
import contextlib
import functools
import hashlib
import hmac
import ipaddress
import json
import re
import socket
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

import uvicorn
from absl import logging
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from stagent_jax.errors import InputError, RunError
from stagent_jax.serving.answers import Answer, Json
from stagent_jax.serving.connection import TimedConnection
from stagent_jax.serving.requests import ApiError, ChatRequest, TextRequest
from stagent_jax.serving.responses import ResponsesRequest
from stagent_jax.serving.service import AnyRequest, Service

MAX_BODY_BYTES = 8 << 20

_STREAM_HEADERS = [(b"content-type", b"text/event-stream; charset=utf-8"), (b"cache-control", b"no-cache")]
_KEEP_ALIVE_SECONDS = 75  # Longer than clients keep a connection, so they never send on one that is closing.
_GRACE_SECONDS = 3
_RETRY_COUNT = "x-stainless-retry-count"  # OpenAI's clients send it.
_LOOPBACK = r"(?i:localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?"


def make_app(service: Service, *, api_key: str = "", on_loopback: bool = True) -> Starlette:
    """An ASGI app, to run on the event loop of the service's engine."""

    def service_for(key: str) -> Service | None:
        """Checks the key in constant time. Comparing digests hides its length too."""
        return service if not api_key or hmac.compare_digest(key_digest(key), key_digest(api_key)) else None

    async def health(request: Request) -> Response:
        _check_origin(request, on_loopback)
        return JSONResponse({"choices": service.choices, **service.engine.occupancy})

    return app_of(service_for, Route("/health", health), on_loopback=on_loopback)


def app_of(service_for: Callable[[str], Service | None], *more: Route, on_loopback: bool = True) -> Starlette:
    """An ASGI app in which each request goes to the service of its API key, if that has one."""
    created = int(time.time())

    async def models(service: Service, request: Request) -> Response:
        card = {"id": service.name, "object": "model", "created": created, "owned_by": "stagent-jax"}
        card |= {"max_model_len": service.engine.capacity, "root": service.root}
        service.check_name(name := request.path_params.get("name") or None)
        return JSONResponse(card if name else {"object": "list", "data": [card]})

    async def complete(kind: type[AnyRequest], service: Service, request: Request) -> Response:
        answer = await asyncio.to_thread(service.read, kind, await _body(request))
        answer.is_retry = request.headers.get(_RETRY_COUNT, "0") != "0"
        return _Delivery(service, answer)

    def route(path: str, method: str, handle: Callable[[Service, Request], Awaitable[Response]]) -> Route:
        async def guarded(request: Request) -> Response:
            _check_origin(request, on_loopback)
            scheme, _, key = request.headers.get("authorization", "").partition(" ")
            if not (service := service_for(key.strip() if scheme.lower() == "bearer" else "")):
                message = "The API key is missing or incorrect. Send it as `Authorization: Bearer KEY`."
                raise ApiError(message, status=401, code="invalid_api_key")
            return await handle(service, request)

        return Route(path, guarded, methods=[method])

    routes = [
        *more,
        route("/v1/models", "GET", models),
        route("/v1/models/{name:path}", "GET", models),
        route("/v1/completions", "POST", functools.partial(complete, TextRequest)),
        route("/v1/chat/completions", "POST", functools.partial(complete, ChatRequest)),
        route("/v1/responses", "POST", functools.partial(complete, ResponsesRequest)),
    ]
    errors = (ApiError, HTTPException, ClientDisconnect, Exception)
    return Starlette(routes=routes, exception_handlers=dict.fromkeys(errors, _on_error))


class _Delivery(Response):
    """Samples an answer and sends it, for as long as the client stays and the server runs."""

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
            body = "".join(map(_as_event, events)).encode()
            await send({"type": "http.response.body", "body": body, "more_body": more})

        with service.generating(answer, progress.set if answer.request.stream else lambda: None) as sampled:
            left, closing = asyncio.ensure_future(receive()), asyncio.ensure_future(service.closing.wait())
            ends: list[asyncio.Future[Any]] = [sampled, left, closing]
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
                sampled.exception()
                if sampled.done()
                else ApiError("The server is shutting down.", status=503)
            )
        if error and started:
            await emit(answer.error_chunk(_as_api_error(error)), more=False)
        elif error:
            raise _as_api_error(error)
        elif answer.request.stream:
            await emit(*answer.last_chunks(), *answer.end_marks, more=False)
        else:
            await JSONResponse(answer.whole())(scope, receive, send)


def _as_event(data: Json | str) -> str:
    if isinstance(data, str):
        return f"data: {data}\n\n"
    return (f"event: {data['type']}\n" if "type" in data else "") + f"data: {json.dumps(data)}\n\n"


def _check_origin(request: Request, on_loopback: bool) -> None:
    """Refuses other sites' pages, which a browser lets post to any address, or reach by DNS rebinding."""
    if not all(re.fullmatch(f"https?://{_LOOPBACK}", each) for each in request.headers.getlist("origin")):
        raise ApiError("This server answers no web page of another host. Send no `Origin`.", status=403)
    if on_loopback and not re.fullmatch(_LOOPBACK, request.headers.get("host", "localhost")):
        raise ApiError(
            "This server is for its own machine. Send 127.0.0.1 or localhost as `Host`.", status=403
        )


def key_digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()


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
            routes = "GET /v1/models, and POST /v1/completions, /v1/chat/completions and /v1/responses"
            return ApiError(f"{error.detail}. This server has {routes}.", status=error.status_code)
        case RunError():
            return ApiError(str(error), status=500)
    logging.error("A request failed.", exc_info=error)
    return ApiError("The server failed. Its log has the cause.", status=500)


async def _on_error(_: Request, raised: Exception) -> Response:
    error = _as_api_error(raised)
    headers = {"retry-after": "1"} if error.status == 429 else getattr(raised, "headers", None)
    return JSONResponse(error.body(), error.status, headers)


def listen(host: str, port: int) -> socket.socket:
    """Binds the port, which can be done before the model loads. Early clients then wait for it."""
    if not 0 <= port < 65536:
        raise InputError(f"--port is {port}. Give one up to 65535, or 0 for any that is free.")
    if not host:
        raise InputError("--host is empty. Give 127.0.0.1 for this machine alone, or 0.0.0.0 for all.")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host.strip("[]"), port), family=family, backlog=2048)
    except (OSError, TypeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise InputError(
            f"Cannot listen on {host}:{port} ({cause}). Give another --port or --host."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or small chunks wait for each other.
    return listener


async def serve(service: Service, listener: socket.socket, *, api_key: str = "") -> None:
    """Answers until `service.closing` is set. Raises the engine's failure, if that was the cause."""
    on_loopback = ipaddress.ip_address(listener.getsockname()[0]).is_loopback
    await run_app(make_app(service, api_key=api_key, on_loopback=on_loopback), listener, service.closing)
    if service.engine.failure:
        raise service.engine.failure


async def run_app(
    app: Starlette, listener: socket.socket, until: asyncio.Event, *, keep_alive: bool = True
) -> None:
    """Serves an ASGI app on the running event loop."""
    config = uvicorn.Config(
        app,
        http=TimedConnection,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        headers=[] if keep_alive else [("connection", "close")],
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    server, closing = _Server(config), asyncio.ensure_future(until.wait())
    closing.add_done_callback(lambda _: setattr(server, "should_exit", True))
    try:
        await server.serve([listener])
    finally:
        closing.cancel()


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leaves signals to the command."""
        yield
