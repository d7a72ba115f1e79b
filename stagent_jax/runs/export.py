"""Writes a loaded agent to a new folder, for transformers or PEFT."""

import contextlib
from collections.abc import Collection
from pathlib import Path
from typing import Literal

from stagent_jax.errors import InputError
from stagent_jax.model.hf_writing import check_destination, replaced_files
from stagent_jax.model.pretrained import load_config, save_adapter, save_pretrained
from stagent_jax.runs.load import Loaded


def export_agent(loaded: Loaded, name: str | Path, format: Literal["merged", "adapter"] = "merged") -> None:
    """Writes the weights or their adapters, with the tokenizer, chat template and stop ids."""
    model, params, tokenizer = loaded.model, loaded.params, loaded.chat.tokenizer
    folder = unused_folder(name)
    if loaded.config and loaded.config.model.path and model.config.generation == "{}":
        with contextlib.suppress(InputError):  # The first release left the sampling defaults out of `model/`.
            first = {"generation": load_config(loaded.config.model.path).generation}
            model = model.clone(config=model.config.model_copy(update=first))

    def approve(new: Path) -> None:
        unused_folder(folder, [file.name for file in new.iterdir()])

    if format == "merged":
        save_pretrained(model, params, folder, tokenizer=tokenizer, dtype=model.dtype, approve=approve)
    elif loaded.base:
        save_adapter(
            model, params, folder, base=loaded.base, tokenizer=tokenizer, dtype=model.dtype, approve=approve
        )
    else:
        raise InputError(f"{loaded.origin} has no adapters on a pretrained base. Use --format=merged.")


def unused_folder(name: str | Path | None, arriving: Collection[str] = ()) -> Path:
    """Returns the path of a local folder, and refuses one in which an export would overwrite anything."""
    if not name or "://" in str(name):
        raise InputError("Give --folder: a local folder to write the model in.")
    folder = Path(name).expanduser()
    if taken := replaced_files(folder, arriving):
        raise InputError(
            f"{folder} holds a model or a run already, or a part of one: {taken[0].name}. "
            "Give another --folder, or remove it."
        )
    check_destination(folder)
    return folder
