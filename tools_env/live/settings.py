"""Which services are on, as JSON and as flags. Keys are no part of it, since configs are saved."""

import argparse
import json
import urllib.parse
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field

from tools_env.errors import DataError


def _address(url: str) -> str:
    try:
        parts = urllib.parse.urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not url.isprintable() or " " in url:
        raise ValueError("must be an address such as http://127.0.0.1:8080")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError("must have no password or query, since keys come from the environment")
    return url.rstrip("/?#")


def _in_full(service: Any) -> Any:
    if isinstance(service, bool):
        return {} if service else None
    return {"url": service} if isinstance(service, str) else service


type Address = Annotated[str, AfterValidator(_address)]


class _Model(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class AmapSettings(_Model):
    url: Address = "https://restapi.amap.com"
    per_second: float = Field(3, gt=0)
    pages: int = Field(4, ge=1, le=8)
    """The most pages of 25 places that one search reads. Amap gives no more than 8."""


class OpenMeteoSettings(_Model):
    url: Address | None = None
    """The default is the free service or, with a key, the paid one."""
    per_second: float = Field(8, gt=0)


class SearxngSettings(_Model):
    url: Address
    per_second: float = Field(2, gt=0)


SERVICES: dict[str, type[_Model]] = {
    "amap": AmapSettings,
    "open_meteo": OpenMeteoSettings,
    "searxng": SearxngSettings,
}


class Settings(_Model):
    amap: Annotated[AmapSettings | None, BeforeValidator(_in_full)] = None
    open_meteo: Annotated[OpenMeteoSettings | None, BeforeValidator(_in_full)] = None
    searxng: Annotated[SearxngSettings | None, BeforeValidator(_in_full)] = None
    record: Path | None = None
    replay: Path | None = None
    deadline: float = Field(25, gt=0, le=3600)
    """Seconds for a whole tool call, with its waits and retries."""
    attempts: int = Field(4, ge=1, le=10)
    """How often one request may be sent."""

    @property
    def services(self) -> list[str]:
        return [name for name in SERVICES if getattr(self, name)]

    @pydantic.model_validator(mode="after")
    def _refuse_conflicts(self) -> Self:
        if self.record and self.replay:
            raise ValueError("give record or replay, not both. Recording reuses what the file holds")
        if self.record and not self.services:
            raise ValueError(f"record needs a service. Turn on one of {', '.join(SERVICES)}")
        return self


def read_settings(settings: Mapping[str, Any]) -> Settings:
    """Raises `DataError`, which quotes no value, in case one is a key."""
    try:
        return Settings.model_validate(settings)
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
    path = [str(part) for part in problem["loc"]]
    reason = problem["msg"].removeprefix("Value error, ").replace("Input should be", "must be")
    if problem["type"] == "extra_forbidden":
        known = ", ".join(SERVICES.get(path[0], Settings).model_fields)
        reason = f"no such setting. Use {known}. Keys come from AMAP_KEY and OPEN_METEO_KEY"
    elif problem["type"] == "model_type":
        reason = "must be true, an address or a mapping" if path else 'must be a mapping, like {"amap": true}'
    raise DataError(f"{'.'.join(['live', *path])}: {reason}.")


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Adds the flags of `python -m tools_env` that choose services."""
    add = parser.add_argument_group("live services (default: none)").add_argument
    switch: dict[str, Any] = {"nargs": "?", "const": True, "metavar": "URL"}
    add("--amap", **switch, help="places, routes and weather in China; needs AMAP_KEY")
    add("--open-meteo", **switch, help="weather")
    add("--searxng", metavar="URL", help="a SearXNG instance, for web_search")
    add("--record", metavar="FILE", help="adds the services' answers to FILE, and reuses those in it")
    add("--replay", metavar="FILE", help="answers from FILE, with no key and no connection")
    add("--live", type=_mapping, metavar="JSON", help="any setting, such as '{\"deadline\": 60}'")


def settings_from(flags: argparse.Namespace) -> dict[str, Any]:
    settings = dict(flags.live or {})
    for name in (*SERVICES, "record", "replay"):
        if (value := getattr(flags, name)) is not None:
            merges = name in SERVICES and isinstance(settings.get(name), dict)
            settings[name] = settings[name] | _in_full(value) if merges else value
    return settings


def _mapping(text: str) -> dict[str, Any]:
    try:
        if isinstance(value := json.loads(text), dict):
            return value
    except ValueError:
        pass
    raise argparse.ArgumentTypeError('must be a JSON object, such as {"deadline": 60}')
