"""A scripted teacher for the generated tasks.

It takes what the user asks from the row, and every fact of its answer from the tools.
"""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from tools_env.tasks import words
from tools_env.tasks.desk import Call, CallLog, NoAnswerError
from tools_env.tasks.drawing import given_of
from tools_env.tasks.families import FAMILIES

__all__ = ["solve"]

Message = dict[str, Any]

_NO_ANSWER = {"en": "I could not look that up.", "zh": "抱歉，我没有查到。"}


async def solve(row: Mapping[str, Any], call: Call, *, may_fail: bool = False) -> list[Message]:
    """Returns the whole conversation that solves a generated task, as OpenAI-format messages.

    Args:
        row: One of `tools_env.tasks.generate_tasks`.
        call: Runs a tool at the row's time and position, and returns its text.
        may_fail: Whether a tool's error is expected. The teacher then says that it has no answer.

    Raises:
        ValueError: The row is no generated task, or a tool did not answer it and `may_fail` is off.
    """
    if row.get("family") not in FAMILIES:
        raise ValueError(f"the scripted teacher solves only generated tasks: {', '.join(FAMILIES)}")
    family, language = FAMILIES[row["family"]], words.language_of(row["query"])
    messages = [{"role": "user", "content": row["query"]}]
    if family.question:
        messages.append({"role": "assistant", "content": family.question.wording[language]})
        messages.append({"role": "user", "content": row["followups"][0]["text"]})

    desk = CallLog(call)
    try:
        found = await family.solve(desk, **given_of(row))
        slots = found.picks | found.details | found.terms | found.asides
        answer = words.fill(family.answer[language], slots, language)
    except NoAnswerError:
        if not may_fail:
            raise
        answer = _NO_ANSWER[language]
    return [*messages, *_tool_messages(desk), {"role": "assistant", "content": answer}]


def _tool_messages(desk: CallLog) -> Iterator[Message]:
    ids = (f"call_{number}" for number in itertools.count())
    for turn in desk.turns:
        calls, results = [], []
        for (lookup, result), call_id in zip(turn, ids, strict=False):
            function = {"name": lookup.request.tool, "arguments": lookup.arguments}
            calls.append({"id": call_id, "type": "function", "function": function})
            results.append({"role": "tool", "tool_call_id": call_id, "content": result})
        yield {"role": "assistant", "content": "", "tool_calls": calls}
        yield from results
