"""Digests of the files that settings and code name, but for what the running code itself writes there."""

import contextlib
import functools
import glob
import json
import os
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import platformdirs

from stagent_jax.files.digests import digest, digest_of, digest_of_start
from stagent_jax.files.writing import write_json

_POLL_SECONDS = 2
_REST = 100
"""How many times as long as a poll took to wait for the next, so that a large folder slows no run."""
_LARGE = 1 << 24
"""A file of more bytes is read once, and then known by its inode and times."""


class _State(NamedTuple):
    digest: str = ""
    changed_at: int = 0
    size: int = 0
    """It is 0 for a file that an earlier run wrote."""


class DataFiles:
    """A file that a run writes, such as a recording, keeps its former digest until it changes outside one.

    Which those are is noted for each workdir, in the user's cache, since they are this machine's files.
    """

    def __init__(self, workdir: Path | None) -> None:
        self._workdir = workdir and workdir.resolve()
        self._cache = cache = platformdirs.user_cache_path("stagent-jax")
        self._notes = cache / f"written/{digest_of(str(self._workdir))}.json"
        self._written: dict[str, tuple[str, int]] = {}
        """Each such file's former digest, which is empty if it had none, and the last change it covers."""
        with contextlib.suppress(OSError, ValueError):
            self._written = json.loads(self._notes.read_bytes())
        self._state = functools.cache(self._read)
        self._seen: dict[Path, dict[Path, _State]] = {}

    def digests(self, path: Path) -> dict[Path, str]:
        """Of a file, of a folder's files at any depth, or of the matches of `*`. There may be none."""
        if path not in self._seen:
            self._seen[path] = {file: self._state(file) for file in self._files(path)}
        return {file: found for file, (found, *_) in self._seen[path].items() if found}

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Notes which of the files change in the block. It does so all along, since the run may be killed."""

        def poll() -> None:
            pause: float = _POLL_SECONDS
            while not ended.wait(pause):
                began = time.thread_time()
                self._note_changes(margin=int(2e9 * pause))
                pause = max(_POLL_SECONDS, _REST * (time.thread_time() - began))

        ended, thread = threading.Event(), threading.Thread(target=poll, name="data-files", daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()
            self._note_changes(margin=0)

    def _read(self, file: Path) -> _State:
        former, until = self._written.get(digest_of(str(file)), ("", -1))
        if (changed_at := _changed_at(file)) <= until:
            return _State(former, changed_at)
        if (stat := file.stat()).st_size <= _LARGE:
            return _State(digest(file), changed_at, stat.st_size)
        note = self._cache / "digests" / digest_of([str(file), stat.st_ino, stat.st_size, changed_at])
        with contextlib.suppress(OSError, ValueError):
            return _State(json.loads(note.read_bytes()), changed_at, stat.st_size)
        _remember(note, found := digest(file))
        return _State(found, changed_at, stat.st_size)

    def _note_changes(self, margin: int) -> None:
        written = dict(self._written)
        for path, seen in list(self._seen.items()):
            for file in self._files(path):
                then, now, key = seen.get(file, _State()), _changed_at(file), digest_of(str(file))
                if now == then.changed_at:
                    continue
                if written.get(key, ("", -1))[1] >= then.changed_at or _is_the_runs_change(file, then):
                    written[key] = then.digest, now + margin
        if written != self._written:
            self._written = written
            _remember(self._notes, written)

    def _files(self, path: Path) -> Iterator[Path]:
        """Leaves out logs, hidden files, workdirs, and folders such as / and ~ that hold everything."""
        found = [path]
        if "*" in str(path) and "\0" not in str(path) and not _holds_everything(path.parent):
            matches = map(Path, glob.glob(glob.escape(str(path)).replace("[*]", "*")))
            found += [each for each in matches if not os.path.exists(each.parent / ".lock")]
        if os.path.isdir(path) and not _holds_everything(path):
            for folder, folders, files in path.walk():
                is_workdir = folder == self._workdir or (".lock" in files and "config.json" in files)
                folders[:] = [] if is_workdir else [each for each in folders if _is_visible(each)]
                found += [] if is_workdir else [folder / each for each in files if _is_visible(each)]
        return (each for each in found if each.suffix != ".log" and _is_readable(each))


def _is_the_runs_change(file: Path, then: _State) -> bool:
    """Whether it is new, a database, or a log that grew. Any other change may be the user's, so it counts."""
    with contextlib.suppress(OSError), file.open("rb") as stream:
        if not then.size or stream.read(6) == b"SQLite" or file.name.endswith(("-wal", "-shm")):
            return True
        return file.suffix not in (".csv", ".tsv") and digest_of_start(file, then.size) == then.digest
    return False


def _remember(note: Path, value: object) -> None:
    with contextlib.suppress(OSError):  # Then the work is only done again.
        note.parent.mkdir(parents=True, exist_ok=True)
        write_json(note, value)


def _holds_everything(folder: Path) -> bool:
    return any(each.is_relative_to(folder) for each in (Path.home(), Path(tempfile.gettempdir())))


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name not in ("__pycache__", "node_modules")


def _is_readable(file: Path) -> bool:
    return os.path.isfile(file) and os.access(file, os.R_OK)


def _changed_at(file: Path) -> int:
    """Unlike the time of modification, this moves on when an older file is put in its place."""
    try:
        return max(file.stat().st_ctime_ns, file.lstat().st_ctime_ns)
    except OSError:
        return 0
