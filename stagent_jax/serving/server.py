"""The socket, and uvicorn on it."""

import asyncio
import contextlib
import socket
from collections.abc import Iterator

import uvicorn

from stagent_jax.errors import InputError
from stagent_jax.serving.app import make_app
from stagent_jax.serving.service import Service

_KEEP_ALIVE_SECONDS = 75  # Longer than clients keep a connection, so they never send on one that is closing.
_GRACE_SECONDS = 3


def listen(host: str, port: int) -> socket.socket:
    """Takes the port, which can be done before the model loads. Early clients then wait for it."""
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
    config = uvicorn.Config(
        make_app(service, api_key=api_key),
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    server, closing = _Server(config), asyncio.ensure_future(service.closing.wait())
    closing.add_done_callback(lambda _: setattr(server, "should_exit", True))
    try:
        await server.serve([listener])
    finally:
        closing.cancel()
    if service.engine.failure:
        raise service.engine.failure


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are the command's to handle."""
        yield
