"""Live services behind the same tools. All are off by default."""

import argparse
import datetime
from collections.abc import Mapping
from typing import Any

from tools_env.tools.request import Request
from tools_env.world import World


class Services:
    """The services that `settings` turns on. Wrong settings, or a missing key, raise `DataError`."""

    def __init__(self, settings: Mapping[str, Any], world: World) -> None:
        self.tools: frozenset[str] = frozenset()
        """The names of the tools that a service answers."""

    async def answer(self, request: Request, now: datetime.datetime) -> str:
        """The result in the offline tool's format. Any failure is a `RefusalError`."""
        raise NotImplementedError

    async def close(self) -> None:
        """Closes connections. A later call opens new ones."""


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Adds the flags of `python -m tools_env` that choose services."""


def settings_from(flags: argparse.Namespace) -> dict[str, Any]:
    return {}
