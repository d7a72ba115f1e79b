"""Keeps a second run out of a folder in an object store, which has no locks.

The holder rewrites a numbered object every few seconds, and empties it when it leaves. A newcomer watches the
highest number. If that is empty or stays the same for long enough, it creates the next, which the store lets
only one do. No two machines' clocks are compared.
"""

import contextlib
import os
import socket
import threading
import time

import fsspec
from absl import logging

from stagent_jax.errors import InputError, RunError, describe

RENEW_SECONDS, EXPIRY_SECONDS = 10.0, 60.0


class Lease:
    """Takes the lease on the folder at `url`, and holds it until `close`."""

    def __init__(self, store: fsspec.AbstractFileSystem, url: str) -> None:
        self._store, self._url, self._closed = store, url, threading.Event()
        former = self._numbers()
        self._number = max(former, default=0) + 1
        try:
            if former:
                self._wait_for_expiry(max(former))
            store.pipe_file(self._object(self._number), _heartbeat(), mode="create")
        except (FileExistsError, FileNotFoundError):  # Another newcomer was quicker.
            raise self._in_use() from None
        self.confirm()
        for number in former:
            store.rm_file(self._object(number))
        self._renewing = threading.Thread(target=self._renew, name="lease", daemon=True)
        self._renewing.start()

    def confirm(self) -> None:
        """Raises if another run has taken over, as it may while this one is frozen or cut off."""
        if max(self._numbers(), default=0) > self._number:
            raise LeaseLostError(f"Another run has taken over {self._url}, so this one has stopped.")

    def close(self) -> None:
        self._closed.set()
        self._renewing.join()
        with contextlib.suppress(Exception):  # It then expires.
            self._store.pipe_file(self._object(self._number), b"")

    def _wait_for_expiry(self, number: int) -> None:
        if not (first := self._store.cat_file(self._object(number))):
            return
        logging.warning(
            "Waiting up to %.0f s to see whether the last run in %s is alive.", EXPIRY_SECONDS, self._url
        )
        deadline = time.monotonic() + EXPIRY_SECONDS
        while time.monotonic() < deadline:
            time.sleep(RENEW_SECONDS / 4)
            if not (now := self._store.cat_file(self._object(number))):
                return
            if now != first:
                raise self._in_use(now.decode(errors="replace").partition("\n")[0])

    def _renew(self) -> None:
        while not self._closed.wait(RENEW_SECONDS):
            try:
                self._store.pipe_file(self._object(self._number), _heartbeat())
            except Exception as error:
                logging.warning("The lease on %s was not renewed (%s).", self._url, describe(error))

    def _numbers(self) -> list[int]:
        names = (name.rpartition("/")[2] for name in self._store.find(f"{self._url}/.leases"))
        return [int(name) for name in names if name.isdecimal()]

    def _object(self, number: int) -> str:
        return f"{self._url}/.leases/{number}"

    def _in_use(self, holder: str = "it has just started") -> InputError:
        return InputError(
            f"Another run is using {self._url} ({holder}). Stop it, or choose another --workdir."
        )


class LeaseLostError(RunError):
    """The folder is another run's now, so nothing more may be written to it."""


def _heartbeat() -> bytes:
    return f"process {os.getpid()} on {socket.gethostname()}\n{time.time_ns()}".encode()
