"""Ends every host when one fails or is lost, with one message, and never hangs on the way.

A collective waits for ever for a host that will not come, and a long compilation looks just the same. So
hosts do not watch each other through the devices, but by threads that post to the coordinator's store.
"""

import asyncio
import contextlib
import itertools
import json
import os
import sys
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, NamedTuple, NoReturn

import jax
from jax._src.distributed import global_state  # The store has no public name.

from stagent_jax.hosts.thread import lanes, on_device

WIND_UP_SECONDS = 15.0
"""How long a host that must end is given to close its files."""

_BEAT_SECONDS, _IDLE_SECONDS, _KEYS = 0.25, 1.0, "stagent/pulse/"
_running: list["_Pulse"] = []
"""This process's pulse, while it is inside `together`."""


class Ending(NamedTuple):
    """What a process prints last, and its exit status."""

    message: str
    status: int = 1


@contextlib.asynccontextmanager
async def together(
    deadline: float, stop: threading.Event, explain: Callable[[BaseException], Ending]
) -> AsyncIterator[None]:
    """Goes around the whole of a command. On several hosts, a block that fails on any ends all the processes.

    Args:
        deadline: A host that is not heard from for so many seconds is lost.
        stop: Once it is set on one host, it is set on all.
        explain: What all should say for an error of this host.
    """
    if not jax.distributed.is_initialized() or jax.process_count() == 1:  # Alone, it touches no device.
        yield
        return
    _running.append(pulse := _Pulse(deadline, stop))
    lanes().idle_seconds = _IDLE_SECONDS
    try:
        yield
        await on_device(setattr, lanes(), "idle_seconds", None)  # The last job, so all have finished.
    except BaseException as error:
        pulse.propose(explain(error))
        pulse.wait_for_exit()
    _running.pop().close()
    with exit_after(deadline, Ending("", 0)):
        jax.distributed.shutdown()


def end(ending: Ending) -> None:
    """Ends the process at once, or on several hosts, all of them soon. A signal handler may call it."""
    if _running:
        _running[0].propose(ending)
    else:
        _exit(ending)


@contextlib.contextmanager
def exit_after(seconds: float, ending: Ending) -> Iterator[None]:
    """Ends the process if the block lasts too long, whatever it is stuck in."""
    timer = threading.Timer(seconds, _exit, [ending])
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


class _Pulse:
    """One thread posts and reads. Another watches, since the first hangs if the coordinator does."""

    def __init__(self, deadline: float, stop: threading.Event) -> None:
        self._deadline, self._stop, self._index = deadline, stop, jax.process_index()
        self._task: Any = asyncio.current_task()
        self._posts: list[Any] = [{"ending": None}] * jax.process_count()
        self._ending: Ending | None = None  # The first that this host has met or heard of.
        self._closed, self._unwound = threading.Event(), threading.Event()
        for work in (self._beat, self._watch):
            threading.Thread(target=work, name="pulse", daemon=True).start()

    def propose(self, ending: Ending) -> None:
        self._ending = self._ending or ending

    def wait_for_exit(self) -> NoReturn:
        self._unwound.set()
        while True:
            time.sleep(_BEAT_SECONDS)

    def close(self) -> None:
        self._closed.set()

    def _beat(self) -> None:
        store: Any = global_state.client
        for beat in itertools.count():
            own = {"beat": beat, "stop": self._stop.is_set(), "ending": self._ending}
            with contextlib.suppress(jax.errors.JaxRuntimeError):  # If that lasts, it shows as silence.
                store.key_value_set(f"{_KEYS}{self._index}", json.dumps(own), allow_overwrite=True)
                for key, text in store.key_value_dir_get(_KEYS):
                    post = self._posts[int(key.removeprefix(_KEYS))] = json.loads(text)
                    if post["stop"]:
                        self._stop.set()
                    if post["ending"]:
                        self.propose(Ending(*post["ending"]))
            if self._closed.wait(_BEAT_SECONDS):
                return

    def _watch(self) -> None:
        """An error counts once all have heard of it. Until then it may be a mere sign of a lost host."""
        posts, silence, before = list(self._posts), [0.0] * len(self._posts), time.monotonic()
        while not self._closed.wait(_BEAT_SECONDS):
            # A pause of this process itself is not held against the others.
            passed, before = min(time.monotonic() - before, 4 * _BEAT_SECONDS), time.monotonic()
            former, posts = posts, list(self._posts)
            silence = [each + passed if former[i] == posts[i] else 0 for i, each in enumerate(silence)]
            if all(post["ending"] for post in posts):
                self._wind_up(Ending(*posts[0]["ending"]))
            if max(silence) > self._deadline:
                self._wind_up(self._loss(silence))

    def _loss(self, silence: list[float]) -> Ending:
        cut_off = silence[self._index] > self._deadline / 2
        who = "The coordinator's host" if cut_off else f"Host {silence.index(max(silence))}"
        return Ending(
            f"error: {who} has not been heard from for {self._deadline:g} s (--host_deadline): it has died, "
            "stalled or been cut off. Start all hosts again with this run's --workdir to resume it."
        )

    def _wind_up(self, ending: Ending) -> NoReturn:
        self.close()
        quietly = ending._replace(message="")
        # JAX aborts a process that outlives the coordinator, so that one waits the longest.
        with exit_after(WIND_UP_SECONDS - 2 * (global_state.process_id > 0), quietly):
            self._task.get_loop().call_soon_threadsafe(self._task.cancel)
            unwound = self._unwound.wait(WIND_UP_SECONDS - 4)
            _say(ending.message if unwound else f"\n{ending.message}")  # Below any progress bar.
            with contextlib.suppress(jax.errors.JaxRuntimeError):
                jax.distributed.shutdown()
        _exit(quietly)


def _say(message: str) -> None:
    if message:
        os.write(2, f"{message}\n".encode(errors="backslashreplace"))


def _exit(ending: Ending) -> NoReturn:
    """Does not wait for the device thread, which may be minutes into a compilation, or in a collective."""
    with contextlib.suppress(RuntimeError, OSError):  # A signal may arrive in the middle of a write.
        sys.stdout.flush()
    _say(ending.message)
    os._exit(ending.status)
