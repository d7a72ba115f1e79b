"""Joins the replies that a harness was given into one trajectory, which is a prefix tree of tokens."""

import dataclasses
import itertools
import json
from collections.abc import Iterable, Sequence

import numpy as np

from stagent_jax.agent import ChatFormat
from stagent_jax.trajectory import Message, Schemas, ToolUse, Trajectory


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Turn:
    """One reply, and all that it was sampled from."""

    messages: list[Message]
    tools: Schemas
    reply: Message
    prompt: list[int]
    written: Trajectory
    """The reply's tokens. Its `routes` are those of the prompt and the reply, as far as they are known."""
    is_cut: bool = False
    """Whether it ran out of tokens."""
    is_whole: bool = True
    """Whether `reply` shows all that was written. A stop string hides its end."""

    def opens(self, messages: Sequence[Message]) -> bool:
        """Whether `messages` begin with this turn's, and then its reply as a client would send it back."""
        own = [*self.messages, self.reply]
        return len(messages) >= len(own) and all(map(_echoes, messages[len(own) - 1 :: -1], own[::-1]))


class Tree:
    """A prompt shares the longest prefix that the tree holds already. Each reply has tokens of its own."""

    def __init__(self, turns: Iterable[Turn] = ()) -> None:
        self.turns: list[Turn] = []
        self._flat = Trajectory()
        self._paths: list[np.ndarray] = []  # Where each turn's prompt and reply lie among the flat tokens.
        for turn in turns:
            self.add(turn)

    def prompt_for(self, chat: ChatFormat, messages: list[Message], tools: Schemas) -> list[int]:
        """Goes on from the very tokens of the last reply that `messages` repeat, with all before it."""
        opening = [turn for turn in self.turns[::-1] if turn.is_whole and turn.opens(messages)]
        if not (same := [turn for turn in opening if turn.tools == tools]):
            return chat.prompt(messages, tools)
        turn = max(same, key=lambda turn: len(turn.messages))
        tokens = turn.prompt + turn.written.tokens.tolist()
        return tokens + chat.continuation(tokens[-1], messages[len(turn.messages) + 1 :])

    def size_with(self, prompt: list[int]) -> int:
        """How many tokens the tree would have with this prompt in it."""
        return len(self._flat.tokens) + len(prompt) - len(self._shared(prompt))

    def add(self, turn: Turn) -> None:
        flat, shared, start = self._flat, self._shared(turn.prompt), len(self._flat.tokens)
        if (parent := int(shared[-1]) if len(shared) else -1) != start - 1:
            flat.forks.append((start, parent))
        flat.add_context(turn.prompt[len(shared) :])
        flat.extend(turn.written)
        self._paths.append(np.concatenate([shared, np.arange(start, len(flat.tokens))]))
        self.turns.append(turn)

    def trajectory(self) -> Trajectory:
        """The episode so far, without its status and score."""
        *others, last = self._conversations() or [[]]
        return dataclasses.replace(
            self._flat,
            routes=self._routes(),
            messages=last,
            other_branches=others,
            tool_uses=self._tool_uses(),
            drafted_calls=sum(turn.written.drafted_calls for turn in self.turns),
        )

    def _shared(self, prompt: list[int]) -> np.ndarray:
        """The indices of the longest prefix that the tree has. Of equal ones, the latest."""
        ids, best = np.array(prompt), np.zeros(0, int)
        for path in self._paths:
            same = self._flat.tokens[path[: len(ids)]] == ids[: len(path)]
            if (count := np.logical_and.accumulate(same).sum()) >= len(best):
                best = path[:count]
        return best

    def _routes(self) -> np.ndarray | None:
        """Each token's experts in the first turn that shows them."""
        routes = None
        for turn, path in zip(self.turns[::-1], self._paths[::-1], strict=True):
            if (known := turn.written.routes) is not None:
                if routes is None:
                    routes = np.full((len(self._flat.tokens), *known.shape[1:]), -1, known.dtype)
                routes[path[: len(known)]] = known
        return None if routes is None else routes[:-1]

    def _conversations(self) -> list[list[Message]]:
        """One for each reply that no request went on from, in order.

        An assistant's message has `weight` 0 if the harness wrote it, or a later conversation has it too.
        """
        conversations, left = [], self.turns
        while left:
            *left, last = left
            messages = [*last.messages, last.reply]
            own = {len(turn.messages): turn for turn in (*left, last) if turn.opens(messages)}
            left = [turn for turn in left if own.get(len(turn.messages)) is not turn]
            for index, message in enumerate(messages):
                if message["role"] == "assistant":
                    messages[index] = own[index].reply if index in own else message | {"weight": 0}
            conversations.append(messages)
        return conversations[::-1]

    def _tool_uses(self) -> list[ToolUse]:
        """The calls whose results end a request. Only the harness knows if one failed."""
        uses = {}
        for turn in self.turns:
            results = list(itertools.takewhile(lambda each: each["role"] == "tool", turn.messages[::-1]))
            if 0 < len(results) < len(turn.messages):
                calls = (call["function"] for call in turn.messages[-len(results) - 1].get("tool_calls", ()))
                uses[json.dumps(turn.messages)] = [
                    ToolUse(**call, result=result["content"], ok=True)
                    for call, result in zip(calls, results[::-1], strict=False)
                ]
        return [use for each in uses.values() for use in each]


def _echoes(message: Message, earlier: Message) -> bool:
    """An assistant's outer white space may differ, and its reasoning be left out, as clients leave it."""
    return message == earlier or (
        message["role"] == earlier["role"] == "assistant"
        and message["content"].strip() == earlier["content"].strip()
        and message.get("tool_calls") == earlier.get("tool_calls")
        and message.get("reasoning_content", "").strip() in ("", earlier.get("reasoning_content", "").strip())
    )
