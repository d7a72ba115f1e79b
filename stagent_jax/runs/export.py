"""Writes a loaded agent to a new folder, for transformers or PEFT."""

import re
from pathlib import Path
from typing import Literal

from stagent_jax.errors import InputError
from stagent_jax.model.hf_writing import EXPORT_FILES, check_destination
from stagent_jax.model.pretrained import save_adapter, save_pretrained
from stagent_jax.runs.load import Loaded

_REPLACED = re.compile(
    rf"{EXPORT_FILES.pattern}|(tokenizer|tokenizer_config|generation_config)\.json|chat_template\.jinja"
)


def export_agent(loaded: Loaded, name: str | Path, format: Literal["merged", "adapter"] = "merged") -> None:
    """Writes the weights or their adapters, with the tokenizer, chat template and stop ids."""
    model, params, tokenizer = loaded.model, loaded.params, loaded.chat.tokenizer
    folder = unused_folder(name)
    if format == "merged":
        save_pretrained(model, params, folder, tokenizer=tokenizer, dtype=model.dtype)
    elif loaded.base:
        save_adapter(model, params, folder, base=loaded.base, tokenizer=tokenizer, dtype=model.dtype)
    else:
        raise InputError(f"{loaded.origin} has no adapters on a pretrained base. Use --format=merged.")


def unused_folder(name: str | Path | None) -> Path:
    """Returns the path of a local folder, and refuses one in which an export would overwrite anything."""
    if not name or "://" in str(name):
        raise InputError("Give --folder: a local folder to write the model in.")
    folder = Path(name).expanduser()
    if taken := sorted(path.name for path in folder.glob("*") if _REPLACED.fullmatch(path.name)):
        raise InputError(
            f"{folder} holds a model or a run already, or a part of one: {taken[0]}. "
            "Give another --folder, or remove it."
        )
    check_destination(folder)
    return folder
