"""A TCP relay on one host, through which all exchange their status without using the devices."""

import contextlib
import json
import os
import secrets
import socket
import threading
from typing import Any

import jax

from stagent_jax.errors import RunError, describe
from stagent_jax.hosts.exchange import gather

_CONNECT_SECONDS = 20.0
_ADDRESS_HINT = "Give an address of host 0 that all can reach, as --coordinator or JAX_COORDINATOR_ADDRESS."


class Relay:
    """This host's connection to the relay. All hosts make it at the same point of the device thread.

    The relay listens on a free port of the address in `JAX_COORDINATOR_ADDRESS`, on the first host that has
    that address. Where that is not set, as on a TPU pod, it listens at the address of host 0's own name.
    """

    def __init__(self) -> None:
        name = os.environ.get("JAX_COORDINATOR_ADDRESS", "").rpartition(":")[0] or socket.gethostname()
        listener, token = _listen(name), secrets.token_bytes(16)
        offers = gather(listener and (listener.getsockname()[:2], token))
        if not (offered := [(host, *offer) for host, offer in enumerate(offers) if offer]):
            raise RunError(f"No host can listen at {name}. {_ADDRESS_HINT}")
        self.host, address, token = offered[0]
        self._address, self._token = address, token
        if listener and self.host == jax.process_index():
            threading.Thread(target=_serve, args=(listener, token), name="relay", daemon=True).start()
        elif listener:
            listener.close()

        fault = ""
        try:
            self._connect()
        except OSError as error:
            fault = f"Host {jax.process_index()} cannot reach {address[0]}:{address[1]} ({describe(error)})."
        if fault := max(gather(fault)):
            raise RunError(f"{fault} Let the hosts reach every TCP port of host {self.host}. {_ADDRESS_HINT}")

    def exchange(self, status: dict[str, Any]) -> list[dict[str, Any]]:
        """Posts this host's status and returns the latest of each host, which is empty until it has posted.

        It blocks while the relay's host is frozen, and raises `OSError` or `ValueError` once that is gone.
        """
        try:
            _send(self._socket, [jax.process_index(), status])
            return json.loads(self._replies.readline())
        except (OSError, ValueError):
            self._connect()  # For the next beat, since the network may only have reset the connection.
            raise

    def _connect(self) -> None:
        self._socket = socket.create_connection(self._address, _CONNECT_SECONDS)
        self._socket.settimeout(None)
        self._socket.sendall(self._token)
        self._replies = self._socket.makefile("rb")


def _listen(name: str) -> socket.socket | None:
    """A socket on a free port, or None if `name` is not an address of this machine."""
    family = socket.AF_INET6 if ":" in name else socket.AF_INET
    try:
        return socket.create_server((name.strip("[]"), 0), family=family, backlog=socket.SOMAXCONN)
    except OSError:
        return None


def _serve(listener: socket.socket, token: bytes) -> None:
    statuses: list[dict[str, Any]] = [{}] * jax.process_count()

    def answer(connection: socket.socket) -> None:
        with contextlib.suppress(OSError, ValueError), connection, connection.makefile("rb") as lines:
            if secrets.compare_digest(lines.read(len(token)), token):
                for host, status in map(json.loads, lines):
                    statuses[host] = status
                    _send(connection, statuses)

    while True:
        threading.Thread(target=answer, args=(listener.accept()[0],), name="relay", daemon=True).start()


def _send(connection: socket.socket, value: Any) -> None:
    connection.sendall(f"{json.dumps(value)}\n".encode())
