"""Writes a run's weights as a folder that transformers loads, with the tokenizer, chat template and stop ids.

python -m experiments.export --model=WORKDIR --folder=DIR [--step=N]
"""

from absl import flags

from experiments.common import cli, model_flags, process
from stagent_jax.runs.export import export_agent, unused_folder

_FOLDER = flags.DEFINE_string("folder", None, "Where to write. It must not hold a model or a run.")
flags.DEFINE_enum(
    "format", "merged", ["merged", "adapter"], "For a LoRA run: the whole model, or the adapters, for PEFT."
)


def main() -> None:
    folder = unused_folder(_FOLDER.value)  # Before the model loads, which may take minutes.
    export_agent(loaded := model_flags.load_model(), folder, flags.FLAGS.format)
    print(f"{loaded.origin} is exported to {folder}.")
    if loaded.config and loaded.config.agent.prompt.tools == "names":
        print("It was trained on the names of its tools, so serve that folder with --tool_list=names.")


if __name__ == "__main__":
    process.set_up()
    cli.with_flags(main, __doc__, [*model_flags.NAMES, "folder", "format"])
