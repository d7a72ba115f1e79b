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
    """Refuses what a later release has stored, which this one might misread."""
    if version > newest:
        raise InputError(f"{what} has format {version}; this release reads up to {newest}. Upgrade it.")


def is_disk_error(error: Exception) -> bool:
    """Libraries written in Rust, such as tokenizers, report a failed write as a bare Exception."""
    return isinstance(error, OSError) or "(os error " in str(error)


@contextlib.contextmanager
def disk_errors(folder: object) -> Iterator[None]:
    """Turns a failed read or write, anywhere in the run in `folder`, into one `RunError`."""
    try:
        yield
    except (InputError, RunError):
        raise
    except Exception as error:
        if not is_disk_error(error):
            raise
        raise RunError(
            f"The run in {folder} stopped ({describe(error)}). Mend that, then resume it."
        ) from error
