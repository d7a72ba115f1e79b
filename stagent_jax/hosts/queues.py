"""The device thread of a host that is one of several.

Hosts queue the same jobs on each lane, in the same order, but how two lanes interleave depends on each host's
timing. So a job runs only once every host has it at the head of its lane, and lanes take turns by name.
"""

import collections
import concurrent.futures
import threading
from collections.abc import Callable
from typing import Any

from stagent_jax.hosts.exchange import gather

_PAUSE_SECONDS = 0.002

type _Job = tuple[Callable[[], Any], concurrent.futures.Future]


class Lanes:
    def __init__(self) -> None:
        self.idle_seconds: float | None = None
        """If set, a host with no job answers the others this often, so none waits long in a collective."""
        self._queues = collections.defaultdict[str, collections.deque[_Job]](collections.deque)
        self._changed, self._fresh = threading.Condition(), False
        self._failure: Exception | None = None
        # A daemon, since it may be left in a collective with a host that is gone.
        threading.Thread(target=self._serve, name="device", daemon=True).start()

    def submit[T](self, lane: str, work: Callable[[], T]) -> concurrent.futures.Future[T]:
        """The job cannot be cancelled, since the other hosts count on it."""
        future = concurrent.futures.Future[T]()
        future.set_running_or_notify_cancel()
        with self._changed:
            if self._failure:
                raise self._failure
            self._queues[lane].append((work, future))
            self._fresh = True
            self._changed.notify()
        return future

    def has_job(self, lane: str) -> bool:
        with self._changed:
            return bool(self._queues[lane])

    def _serve(self) -> None:
        try:
            while True:
                for lane in sorted(set.intersection(*gather(self._busy_lanes()))):
                    self._run_first(self._queues[lane])
        except Exception as error:  # The others may be anywhere in that job, so nothing more is launched.
            with self._changed:
                self._failure = error
                for queue in self._queues.values():
                    while queue:
                        queue.popleft()[1].set_exception(error)

    def _run_first(self, queue: collections.deque[_Job]) -> None:
        result = queue[0][0]()
        queue.popleft()[1].set_result(result)

    def _busy_lanes(self) -> set[str]:
        """Waits a moment for a new job first: asking again with the same ones would only spin."""
        with self._changed:
            pause = _PAUSE_SECONDS if any(self._queues.values()) else self.idle_seconds
            self._changed.wait_for(lambda: self._fresh, pause)
            self._fresh = False
            return {lane for lane, queue in self._queues.items() if queue}
