"""The base class of every group of settings, and a type of field that several have."""

import re
from typing import Any

import pydantic


class Settings(pydantic.BaseModel):
    """Frozen, keyword-only values, checked when made. A field's docstring is its text in `--help`."""

    model_config = pydantic.ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )


def _split(value: Any) -> Any:
    names = re.findall(r"""[^\s,\[\]()'"]+""", value) if isinstance(value, str) else value
    distinct = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    return tuple(dict.fromkeys(names)) if distinct else names


AS_NAMES = pydantic.BeforeValidator(_split)
"""Marks a list of names, which the command line may give as `a,b`."""
