"""What the services' adapters share."""

import abc
import datetime
import unicodedata
from typing import ClassVar

import pydantic

from tools_env.live.http import Http
from tools_env.live.settings import Settings
from tools_env.tools.request import Request
from tools_env.world import World


class Backend(abc.ABC):
    """One service. To add one, subclass this, list it in `answers.py`, and give it settings."""

    tools: ClassVar[tuple[type[Request], ...]]
    timezone: ClassVar[datetime.tzinfo | None] = None
    """That of all its places, if they share one."""
    credit: ClassVar[str] = ""
    """What its licence asks to be said."""
    http: Http

    @abc.abstractmethod
    def __init__(self, settings: Settings, world: World) -> None:
        """Opens no connection. Raises `DataError` for a missing key."""

    @abc.abstractmethod
    async def answer(self, request: Request, now: datetime.datetime) -> str:
        """Raises `RefusalError` for a definite no, and `ServiceError` for a failure."""


class Reply(pydantic.BaseModel):
    """The part of a service's JSON that is used."""

    model_config = pydantic.ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)


def composed(words: str) -> str:
    """Joins the letters that folding took apart, such as those of Korean syllables."""
    return unicodedata.normalize("NFC", words)


def clipped(text: str, length: int = 100) -> str:
    text = " ".join(text.split())
    return text if len(text) <= length else f"{text[: length - 1]}…"
