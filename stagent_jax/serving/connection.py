"""A deadline for a request to arrive, which uvicorn lacks. This is the one use of its protocol's state."""

import asyncio
import json

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

from stagent_jax.serving.requests import ApiError

REQUEST_SECONDS = 20.0


class TimedConnection(H11Protocol):
    """Closes a connection whose request, headers and body together, takes over `REQUEST_SECONDS`."""

    _timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._set_timer(True)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self._set_timer(self.conn.their_state in (h11.IDLE, h11.SEND_BODY))

    def connection_lost(self, exc: Exception | None) -> None:
        self._set_timer(False)
        super().connection_lost(exc)

    def _set_timer(self, is_arriving: bool) -> None:
        if is_arriving:
            self._timer = self._timer or self.loop.call_later(REQUEST_SECONDS, self._time_out)
        elif self._timer:
            self._timer.cancel()
            self._timer = None

    def _time_out(self) -> None:
        if self.conn.our_state in (h11.IDLE, h11.SEND_RESPONSE):
            error = ApiError(f"The request did not arrive within {REQUEST_SECONDS:g} s. Send it again.")
            body = json.dumps(error.body())
            headers = f"content-type: application/json\r\ncontent-length: {len(body)}\r\nconnection: close"
            self.transport.write(f"HTTP/1.1 408 Request Timeout\r\n{headers}\r\n\r\n{body}".encode())
        self.transport.close()
