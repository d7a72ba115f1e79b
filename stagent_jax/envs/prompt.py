"""What the model is told with a query: the system prompt, the query's context and the tools."""

from typing import Literal

from stagent_jax.settings import Settings
from stagent_jax.trajectory import HISTORY, Message, Row, Schemas


class PromptConfig(Settings):
    system: str = "You are a helpful assistant. State only facts that the user or a tool has given you."
    """The system prompt, or empty for none. A row's own `system` takes its place."""
    tools: Literal["schemas", "names"] = "schemas"
    """How tools are listed: with full schemas, or by name alone for a small model that has learnt them."""
    show: tuple[str, ...] = ("context",)
    """The fields of a query's row that the model sees above the query."""


def opening(config: PromptConfig, row: Row) -> list[Message]:
    """An episode's first messages. The row's facts are the user's, so all episodes share the system turn."""
    facts = [f"{field.capitalize()}: {row[field]}" for field in config.show if row.get(field)]
    text = own if isinstance(own := row.get("system"), str) and own.strip() else config.system
    system = [{"role": "system", "content": text}] if text else []
    return [*system, *row.get(HISTORY, ()), {"role": "user", "content": "\n".join([*facts, row["query"]])}]


def list_tools(
    config: PromptConfig, messages: list[Message], tools: Schemas
) -> tuple[list[Message], Schemas]:
    """Leaves schemas to the chat template, or puts the tools' names in the system message instead."""
    if config.tools == "schemas" or not tools:
        return messages, tools
    names = "Tools: " + ", ".join(tool["function"]["name"] for tool in tools)
    if messages[0]["role"] == "system":
        return [{"role": "system", "content": f"{messages[0]['content']}\n{names}"}, *messages[1:]], []
    return [{"role": "system", "content": names}, *messages], []
