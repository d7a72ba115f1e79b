"""Digests of the files that settings and code name, but for what the running code itself writes there."""

import contextlib
import json
import os
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from stagent_jax.files.digests import digest, digest_of
from stagent_jax.files.writing import write_json

_POLL_SECONDS = 2


class DataFiles:
    """A file that changes during a run, such as a recording, keeps its former digest until it changes outside
    one. Which those are is noted for each workdir, in the user's cache, since they are this machine's files.
    """

    def __init__(self, workdir: Path | None) -> None:
        self._workdir = workdir and workdir.resolve()
        cache = platformdirs.user_cache_path("stagent-jax")
        self._notes = cache / f"written/{digest_of(str(self._workdir))}.json"
        self._written: dict[str, tuple[str, int]] = {}
        """Each such file's former digest, which is empty if it had none, and the last change it covers."""
        with contextlib.suppress(OSError, ValueError):
            self._written = json.loads(self._notes.read_bytes())
        self._seen: dict[Path, dict[Path, tuple[str, int]]] = {}

    def digests(self, path: Path) -> dict[Path, str]:
        """Of a file, or of the files in a folder at any depth. It is empty if there is no such thing."""
        if path not in self._seen:
            self._seen[path] = {file: self._state(file) for file in self._files(path)}
        return {file: found for file, (found, _) in self._seen[path].items() if found}

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Notes which of the files change in the block. It does so all along, since the run may be killed."""

        def poll() -> None:
            while not ended.wait(_POLL_SECONDS):
                self._note_changes(margin=2 * _POLL_SECONDS * 10**9)

        ended, thread = threading.Event(), threading.Thread(target=poll, name="data-files", daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()
            self._note_changes(margin=0)

    def _state(self, file: Path) -> tuple[str, int]:
        former, until = self._written.get(digest_of(str(file)), ("", -1))
        changed_at = _changed_at(file)
        return former if changed_at <= until else digest(file), changed_at

    def _note_changes(self, margin: int) -> None:
        written = dict(self._written)
        for path, seen in list(self._seen.items()):
            for file in self._files(path):
                former, then = seen.get(file, ("", 0))
                if (now := _changed_at(file)) != then:
                    written[digest_of(str(file))] = former, now + margin
        if written != self._written:
            self._written = written
            with contextlib.suppress(OSError):  # Then the work is only done again.
                self._notes.parent.mkdir(parents=True, exist_ok=True)
                write_json(self._notes, written)

    def _files(self, path: Path) -> Iterator[Path]:
        """Leaves out logs, hidden files, workdirs, and folders such as / and ~ that hold everything."""
        found = [path]
        if os.path.isdir(path) and not any(
            each.is_relative_to(path) for each in (Path.home(), Path(tempfile.gettempdir()))
        ):
            for folder, folders, files in path.walk():
                is_workdir = folder == self._workdir or (".lock" in files and "config.json" in files)
                folders[:] = [] if is_workdir else [each for each in folders if _is_visible(each)]
                found += [] if is_workdir else [folder / each for each in files if _is_visible(each)]
        return (each for each in found if each.suffix != ".log" and _is_readable(each))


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
