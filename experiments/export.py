"""Writes a run's weights as a folder that transformers loads, with the tokenizer, chat template and stop ids.

python -m experiments.export --model=WORKDIR --folder=DIR [--step=N]
"""

import re
from pathlib import Path

from absl import flags

from experiments.common import cli, model_flags, process
from stagent_jax.errors import InputError
from stagent_jax.model.hf_writing import EXPORT_FILES, check_destination
from stagent_jax.model.pretrained import save_adapter, save_pretrained

_REPLACED = re.compile(
    rf"{EXPORT_FILES.pattern}|(tokenizer|tokenizer_config|generation_config)\.json|chat_template\.jinja"
)

_FOLDER = flags.DEFINE_string("folder", None, "Where to write. It must not hold a model or a run.")
_FORMAT = flags.DEFINE_enum(
    "format", "merged", ["merged", "adapter"], "For a LoRA run: the whole model, or the adapters, for PEFT."
)


def main() -> None:
    folder = _destination(_FOLDER.value)
    loaded = model_flags.load_model()
    model, params, tokenizer = loaded.model, loaded.params, loaded.chat.tokenizer
    if _FORMAT.value == "merged":
        save_pretrained(model, params, folder, tokenizer=tokenizer, dtype=model.dtype)
    elif loaded.base:
        save_adapter(model, params, folder, base=loaded.base, tokenizer=tokenizer, dtype=model.dtype)
    else:
        raise InputError(f"{loaded.origin} has no adapters on a pretrained base. Use --format=merged.")
    print(f"{loaded.origin} is exported to {folder}.")
    if loaded.config and loaded.config.agent.prompt.tools == "names":
        print("It was trained on the names of its tools, so serve that folder with --tool_list=names.")


def _destination(name: str | None) -> Path:
    if not name or "://" in name:
        raise InputError("Give --folder: a local folder to write the model in.")
    folder = Path(name).expanduser()
    if taken := sorted(path.name for path in folder.glob("*") if _REPLACED.fullmatch(path.name)):
        raise InputError(
            f"{folder} holds a model or a run already, or a part of one: {taken[0]}. "
            "Give another --folder, or remove it."
        )
    check_destination(folder)
    return folder


if __name__ == "__main__":
    process.set_up()
    cli.with_flags(main, __doc__, [*model_flags.NAMES, "folder", "format"])
