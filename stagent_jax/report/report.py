"""A workdir's `report.html`, and the thread that keeps it fresh while the run goes on."""

import base64
import contextlib
import itertools
import json
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import tokenizers
from absl import logging

from stagent_jax.errors import describe
from stagent_jax.report.reader import Follower
from stagent_jax.report.run import CascadeView, write_run_page
from stagent_jax.storage import workdir
from stagent_jax.storage.stages import StageFolder

FILE = "report.html"
REFRESH_SECONDS = 20.0

_MOST_BUSY = 0.01
"""Refreshes are spaced so that they take no more of a core than this."""


class Report:
    """The report of the run in `folder`, or of the cascade there that has these `stages`.

    The other arguments are `Follower`'s.
    """

    def __init__(
        self,
        folder: Path,
        stages: Sequence[str] = (),
        *,
        steps: Collection[int] = (),
        tokenizer: tokenizers.Tokenizer | None = None,
        view: Path | None = None,
    ) -> None:
        self._folder, self._stages, self._view = folder, stages, view
        folders = [folder / stage for stage in stages] or [folder]
        self._followers = {each: Follower(each, steps, tokenizer) for each in folders}

    def write(self) -> None:
        runs = [each.look() for path, each in self._followers.items() if (path / "config.json").exists()]
        name, config = workdir.home(self._folder.absolute()).name, workdir.read_config(self._folder)
        write_run_page(self._folder / FILE, name, config, runs, self._cascade() if self._stages else None)

    @contextlib.contextmanager
    def refreshing(self) -> Iterator[None]:
        """Writes it from a thread during the block, and once more as the block ends, however it ends."""
        ended = threading.Event()

        def refresh() -> None:
            pause, shown = 0.0, None
            while not ended.wait(pause):
                started = time.thread_time()
                if shown != (shown := self._stamps()):
                    self._try_to_write()
                pause = max(REFRESH_SECONDS, (time.thread_time() - started) / _MOST_BUSY)

        (thread := threading.Thread(target=refresh, name="report", daemon=True)).start()
        try:
            yield
        finally:
            ended.set()
            thread.join()
            self._try_to_write()

    def _try_to_write(self) -> None:
        try:
            self.write()
        except Exception as error:  # No fault of the report is worth a run.
            message = "%s is out of date (%s). `python -m experiments.report` writes it again."
            logging.log_every_n_seconds(logging.WARNING, message, 600, self._folder / FILE, describe(error))

    def _stamps(self) -> list[int]:
        """They change whenever there is more to show."""
        stamps = []
        for folder, name in itertools.product(self._followers, ("metrics.jsonl", "stage.json")):
            with contextlib.suppress(OSError):
                stamps.append((folder / name).stat().st_mtime_ns)
        return stamps

    def _cascade(self) -> CascadeView:
        paths = (self._folder / stage for stage in self._stages)
        begun = [StageFolder.read(path) for path in paths if (path / "stage.json").exists()]
        trained, picture = self._folder / "stages.json", self._folder / "split/regions.png"
        return CascadeView(
            stages={stage.path.name: stage.metrics for stage in begun if stage},
            trained=json.loads(trained.read_bytes()) if trained.exists() else {},
            regions=base64.b64encode(picture.read_bytes()).decode() if picture.exists() else "",
        )
