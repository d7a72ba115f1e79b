"""A config as stages and sweeps compare it: with digests in place of its code, its servers and its files."""

import contextlib
import functools
import itertools
import json
import operator
import urllib.parse
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from experiments.cascade import travel
from experiments.schema import TRAVEL
from stagent_jax.config import Config
from stagent_jax.files.digests import contents, digest, digest_of
from stagent_jax.fingerprint import Fingerprint
from stagent_jax.model.hf_source import identify
from stagent_jax.plugins import name_of
from stagent_jax.redaction import public_url
from stagent_jax.runs import load
from stagent_jax.storage.snapshots import split_step
from stagent_jax.storage.stages import first_change
from stagent_jax.storage.workdir import with_implied
from stagent_jax.training.objectives import ADVANTAGES
from stagent_jax.training.optimizer import OPTIMIZERS

MODEL_FIELDS = ("model.path", "model.tokenizer", "loss.distill_from")
_FILE_FIELDS = (
    *("data.queries", "data.eval_queries", "data.conversations"),
    *("reward.rubric", "cascade.mix.negatives", "cascade.mix.general"),
)
_FILES_OF_A_DATASET = (("data", "queries"), ("data", "eval_queries"), ("reward", "rubric"))
_URL_FIELDS = ("reward.judge.url", "user.url", "teacher.url")
_IMPLIED: dict[str, Any] = {
    "domain": TRAVEL,
    "tools.meta": ["time", "position"],
    "env.factory": "",
    "env.harness": "",
    "data.columns": {},
    "data.paraphrase": False,
}
"""What the first release had no fields for."""


class Values:
    def __init__(self, config: Config, fingerprints: Mapping[str, Fingerprint]) -> None:
        self._config, self._fingerprints = config, fingerprints
        self.all: dict[str, Any] = config.model_dump(mode="json") | {travel.MAP: travel.map_digest(config)}
        for field in _FILE_FIELDS:
            self._set(field, contents(select(self.all, [field])[field]))
        for own, (group, field) in itertools.product(self.all["datasets"].values(), _FILES_OF_A_DATASET):
            own[group][field] = contents(own[group][field])
        self._set("datasets", digest_of(self.all["datasets"]) if config.datasets else {})
        for field in _URL_FIELDS:
            if public_url(url := self._given(field)) != url:
                self._set(field, digest_of(url))
        for field, fingerprint in fingerprints.items():
            is_choice = field.endswith(("optimizer.kind", "loss.advantage"))
            if not (is_choice and self._given(field) in (*OPTIMIZERS, *ADVANTAGES)):
                self._set(field, fingerprint.whole)
        self.identify_models(refresh=True)

    def identify_models(self, *, refresh: bool) -> None:
        for field in MODEL_FIELDS:
            name = self._given(field)
            name = str(load.checkpoint_of(name)) if load.is_workdir(name) else name
            is_step = split_step(Path(name))[1] is not None and load.is_workdir(name)
            self._set(field, _checksum(Path(name)) if is_step else identify(name, refresh=refresh))

    def of(self, fields: Iterable[str]) -> dict[str, Any]:
        return select(self.all, fields)

    def upgraded(self, record: dict[str, Any], written_at: float) -> dict[str, Any]:
        """A record of some fields, in today's terms. A hub id with no commit is taken to have the other's."""
        record = with_implied(record if "tools.meta" in record else self._from_release(record, written_at))
        if "shuffle_rewards" in record:  # The RL stage's, which may be older than this field.
            record = {"reward.group": ""} | record
        for field, now in self.of(record.keys() & MODEL_FIELDS).items():
            if record[field] == now.partition("@")[0] or now == record[field].partition("@")[0]:
                record = record | {field: now}
        return record

    def _from_release(self, record: dict[str, Any], written_at: float) -> dict[str, Any]:
        """The first release knew code and servers mostly by name. A field counts as unchanged if all that it
        recorded is the same, and none of the field's files is newer.
        """
        config = self._config
        servers = json.loads(json.dumps(config.tools.servers, default=str))
        released = {field: _released_code(self._given(field)) for field in ("reward.function", "loss.kind")}
        released |= {"data.conversations": config.data.conversations}
        released |= {"domain": name_of(config.domain), "tools.servers": _released_settings("", servers)}
        record = _IMPLIED | record
        if "loss" in record:
            record |= {"loss.kind": record["loss"]["kind"], "loss": record["loss"] | {"kind": None}}
        for field in released.keys() & record.keys():
            modified = self._fingerprints.get(field, Fingerprint()).modified
            if not first_change({field: record[field]}, released) and modified <= written_at:
                record |= self.of([field])
        if "loss" in record:
            record["loss"]["kind"] = record.pop("loss.kind")
        return record

    def _given(self, field: str) -> Any:
        return functools.reduce(getattr, field.split("."), self._config)

    def _set(self, field: str, value: Any) -> None:
        *groups, last = field.split(".")
        functools.reduce(operator.getitem, groups, self.all)[last] = value


def select(values: dict[str, Any], fields: Iterable[str]) -> dict[str, Any]:
    """The values of dotted fields, without those that only another domain has."""
    found = {}
    for field in fields:
        with contextlib.suppress(KeyError):
            found[field] = functools.reduce(dict.__getitem__, field.split("."), values)
    return found


def _checksum(checkpoint: Path) -> str:
    return contents(str(checkpoint / "seal"))


def _released_code(code: Any) -> str:
    file, _, name = name_of(code).rpartition(":")
    return digest(path) + name if file and (path := Path(file).expanduser()).is_file() else name_of(code)


def _released_settings(name: str, value: Any) -> Any:
    if name in ("env", "headers", "auth", "authentication"):
        return "hidden"
    if isinstance(value, dict):
        return {key: _released_settings(key, item) for key, item in value.items()}
    is_url = name == "url" or str(value).startswith(("http://", "https://"))
    return urllib.parse.urlsplit(str(value)).hostname if is_url else value
