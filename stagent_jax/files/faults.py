"""What a reader does with a fault that spoils one record and leaves the rest of the file readable."""

from collections.abc import Callable
from pathlib import Path

from stagent_jax.errors import InputError

type OnFault = Callable[[Path, int, str], None]
"""Takes the file, the line, and the cause with its remedy. If it returns, reading goes on."""


def stop(path: Path, line: int, cause: str) -> None:
    raise InputError(f"{path}:{line}: {cause}") from None
