"""The errors that commands report as one message, with no traceback."""

import contextlib
from collections.abc import Iterator


class InputError(ValueError):
    """A wrong config, file, mesh or checkpoint. The message names the field or line, and the remedy."""


class RunError(RuntimeError):
    """A run cannot go on, for a cause outside the program, such as a judge that always fails."""


def describe(error: BaseException) -> str:
    """An exception on one line, for a message that shows no traceback."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def check_format(what: object, version: int, newest: int) -> None:
    if version > newest:
        raise InputError(f"{what} has format {version}; this release reads up to {newest}. Upgrade it.")


@contextlib.contextmanager
def disk_errors(folder: object) -> Iterator[None]:
    try:
        yield
    except (InputError, RunError):
        raise
    except Exception as error:
        # Libraries written in Rust, such as tokenizers, report a failed write as a bare Exception.
        if not (isinstance(error, OSError) or "(os error " in str(error)):
            raise
        raise RunError(
            f"The run in {folder} stopped ({describe(error)}). Mend that, then resume it."
        ) from error
