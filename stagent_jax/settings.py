"""The base class of every group of settings."""

import pydantic


class Settings(pydantic.BaseModel):
    """Frozen, keyword-only values, checked when made. A field's docstring is its text in `--help`."""

    model_config = pydantic.ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )
