"""Stands in for Google Cloud Storage, inside this process, with no more than a store offers.

An object appears whole or not at all. There is no appending, no renaming and no empty folder.
"""

import io
import os
import threading
import uuid
from pathlib import Path

import fsspec
from orbax.checkpoint._src.path import gcs_utils
from orbax.checkpoint._src.serialization import tensorstore_utils


class ObjectStore(fsspec.AbstractFileSystem):
    protocol = ("gs", "gcs")
    root: Path
    before_change = staticmethod(lambda name: None)
    """Called with the name of each object that is about to be written or removed. It may raise."""
    _lock = threading.Lock()

    def _file(self, path):
        return self.root / self._strip_protocol(path)

    def info(self, path, **_):
        file, name = self._file(path), self._strip_protocol(path)
        if file.is_file():
            return {"name": name, "type": "file", "size": file.stat().st_size}
        if any(files for _, _, files in file.walk()):
            return {"name": name, "type": "directory", "size": 0}
        raise FileNotFoundError(path)

    def ls(self, path, detail=True, **_):
        found = [self.info(path)]
        if found[0]["type"] == "directory":
            names = (str(each.relative_to(self.root)) for each in self._file(path).iterdir())
            found = [self.info(name) for name in names if self.exists(name)]
        return found if detail else [each["name"] for each in found]

    def pipe_file(self, path, value, mode="overwrite", **_):
        self.before_change(self._strip_protocol(path))
        with self._lock:
            if mode == "create" and self._file(path).exists():
                raise FileExistsError(path)
            self._file(path).parent.mkdir(parents=True, exist_ok=True)
            (upload := self.root / uuid.uuid4().hex).write_bytes(value)
            upload.replace(self._file(path))

    def _open(self, path, mode="rb", **_):
        if mode == "rb":
            return io.BytesIO(self._file(path).read_bytes())
        assert mode == "wb"
        store = self

        class Upload(io.BytesIO):
            def close(self):
                if not self.closed:
                    value = self.getvalue()
                    super().close()
                    store.pipe_file(path, value)

        return Upload()

    def put_file(self, lpath, rpath, **_):
        self.pipe_file(rpath, Path(lpath).read_bytes())

    def get_file(self, rpath, lpath, **_):
        Path(lpath).write_bytes(self._file(rpath).read_bytes())

    def cp_file(self, path1, path2, **_):
        if not self._file(path1).is_dir():
            self.pipe_file(path2, self._file(path1).read_bytes())

    def rm_file(self, path):
        if not self._file(path).is_dir():
            self.before_change(self._strip_protocol(path))
            self._file(path).unlink()


def install(root):
    """Sends every `gs://` path to the folder `root`. It is never undone, so no late thread can get past."""
    os.environ["EPATH_USE_TF"] = "0"
    os.environ["TENSORSTORE_GCS_BACKEND"] = "absent"  # Should orbax get round the line below, it fails.
    places = (tensorstore_utils, "_get_kvstore_for_gcs"), (gcs_utils, "get_kvstore_for_gcs")  # By version.
    ((module, name),) = (place for place in places if hasattr(*place))
    setattr(module, name, lambda url: {"driver": "file", "path": f"{root}/{str(url)[5:]}"})
    for protocol in ObjectStore.protocol:
        fsspec.register_implementation(protocol, ObjectStore, clobber=True)
    root.mkdir(exist_ok=True)
    ObjectStore.root = root
