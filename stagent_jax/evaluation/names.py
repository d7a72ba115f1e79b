"""A list of names in a config, which the command line may give as `a,b`."""

import re
from typing import Any

from pydantic import BeforeValidator


def _split(value: Any) -> Any:
    names = re.findall(r"""[^\s,\[\]()'"]+""", value) if isinstance(value, str) else value
    distinct = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    return tuple(dict.fromkeys(names)) if distinct else names


AS_NAMES = BeforeValidator(_split)
