"""Splits what the model wrote into reasoning, text and tool calls."""

import dataclasses
import re
from collections.abc import Callable

from stagent_jax.agent.calls import CALL, END_CALL, Call, CallFormat, TaggedJson
from stagent_jax.trajectory import Schemas

__all__ = ["CALL", "END_CALL", "END_THINK", "THINK", "Call", "Reply", "parse_reply"]

THINK, END_THINK = "<think>", "</think>"
_TAGGED_JSON = TaggedJson()


@dataclasses.dataclass(frozen=True)
class Reply:
    reasoning: str
    content: str
    calls: list[Call]

    @property
    def drafted_calls(self) -> int:
        """Calls written inside the reasoning. They are thoughts, and are not in `calls`."""
        return self.reasoning.count(CALL)


def parse_reply(
    text: str,
    call_format: CallFormat = _TAGGED_JSON,
    tools: Schemas = (),
    *,
    in_reasoning: bool = False,
    partial: bool = False,
    is_call: Callable[[Call], bool] = lambda _: True,
) -> Reply:
    """Reads one turn, without its stop token. No text is an error: a bad call carries its own.

    Args:
        text: What the model wrote.
        call_format: How it writes calls.
        tools: Those on offer. A format may need them to tell a call from an answer, or an argument's type.
        in_reasoning: Whether the prompt ended in an open `<think>`.
        partial: Whether more text may follow. The result then holds only what more text cannot change.
        is_call: What it rejects stays in the content, as it was written.
    """
    reasoning, content, calls = list[str](), list[str](), list[Call]()
    text, at, tags = THINK + text if in_reasoning else text, 0, (THINK, END_THINK, call_format.opening)
    openings = re.compile(f"{THINK}|{re.escape(call_format.opening)}")
    while True:
        leads = len(content) < 2 and not calls and not "".join(content).strip()  # Or follows one thought.
        if leads and call_format.is_bare(text[at:], tools, partial=partial):
            first = start = at
        elif opening := openings.search(text, at):
            first, start = opening.span()
        else:
            content.append(_without_open_tag(text[at:], tags) if partial else text[at:])
            break
        content.append(text[at:first])
        if text[first:start] == THINK:
            if (close := text.find(END_THINK, start)) < 0:
                reasoning.append(_without_open_tag(text[start:], tags) if partial else text[start:])
                break
            reasoning.append(text[start:close])
            at = close + len(END_THINK)
            continue
        if not (found := call_format.read(text, start, tools, partial=partial)):
            break
        call, at = found
        if is_call(call):
            calls.append(call)
        else:
            content.append(text[first:at])
    return Reply("".join(reasoning).strip(), "".join(content).strip(), calls)


def _without_open_tag(text: str, tags: tuple[str, ...]) -> str:
    before, bracket, after = text.rpartition("<")
    return before if bracket and any(tag.startswith(bracket + after) for tag in tags) else text
