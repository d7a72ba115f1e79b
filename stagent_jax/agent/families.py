"""The chat families: how each marks the assistant's turns, and how it writes calls."""

import dataclasses
import importlib.resources

from stagent_jax.agent.calls import BareJson, CallFormat, TaggedJson
from stagent_jax.agent.xml_calls import Xml

START, END = "<|im_start|>", "<|im_end|>"
CHATML_TEMPLATE, RAW_TEMPLATE = (
    (importlib.resources.files(__package__) / f"{name}_template.jinja").read_text("utf-8")
    for name in ("chat", "raw")
)


@dataclasses.dataclass(frozen=True)
class Family:
    """What must be known of a chat template beyond rendering it."""

    name: str
    header: str
    """The text that opens an assistant's turn."""
    ends: tuple[str, ...]
    """The tokens that end one. The template writes the first."""
    calls: CallFormat
    tool_template: str = ""
    """Lays out the conversations that have tools, where the model's own template cannot."""


FAMILIES = [
    Family(
        "ChatML (Qwen2, Qwen2.5, Qwen3, SmolLM2)",
        f"{START}assistant\n",
        (END,),
        TaggedJson(),
        CHATML_TEMPLATE,
    ),
    Family("Qwen3-Coder", f"{START}assistant\n", (END,), Xml()),
    Family(
        "Llama 3",
        "<|start_header_id|>assistant<|end_header_id|>\n\n",
        ("<|eot_id|>", "<|eom_id|>"),
        BareJson(),
    ),
]
"""A template belongs to the first that reads back a turn and a call which the template has laid out."""


def raw_text(end: str) -> Family:
    """A base model's: nothing marks a turn but the token that ends a text."""
    return Family("raw text", "", (end,), TaggedJson())
