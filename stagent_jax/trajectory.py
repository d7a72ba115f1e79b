"""What an episode leaves behind: token ids, appended and never re-encoded, and a readable view of them."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

type Row = dict[str, Any]
"""A query: `query`, and optionally `id`, `time`, `position`, `context`, `tools` and any other field."""

type Message = dict[str, Any]
"""A chat message in OpenAI's format. A call's `arguments` are an object, not JSON text."""

type Status = Literal["answered", "length", "turns", "interrupted"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class ToolUse:
    """One call that the model wrote, and the text that it got back."""

    name: str
    """Empty when the call was too malformed to have one."""
    arguments: dict[str, Any]
    result: str
    ok: bool
    """False for a malformed call, a tool error or a missed deadline; `result` then says which."""


@dataclasses.dataclass(kw_only=True)
class Trajectory:
    """One episode. `tokens`, `mask`, `logprobs` and `versions` have one entry for each token."""

    tokens: list[int] = dataclasses.field(default_factory=list)
    mask: list[bool] = dataclasses.field(default_factory=list)
    """True where the policy sampled the token; prompts, headers and tool output are False."""
    logprobs: list[float] = dataclasses.field(default_factory=list)
    """The sampler's log-prob of each sampled token, and 0 elsewhere."""
    versions: list[int] = dataclasses.field(default_factory=list)
    """The version of the weights that sampled each token, and -1 elsewhere."""
    routes: np.ndarray | None = dataclasses.field(default=None, compare=False, repr=False)
    """The sampler's [tokens, layers, k] experts, for all but the last token. Workdirs do not store them."""
    messages: list[Message] = dataclasses.field(default_factory=list)
    """The same episode as text, for judges and people. Training never reads it."""
    tool_uses: list[ToolUse] = dataclasses.field(default_factory=list)
    drafted_calls: int = 0
    """Calls written inside reasoning, which are counted and not run."""
    status: Status = "answered"
    """How it ended: with an answer, at the limit on tokens or turns, or because an endpoint failed."""

    @property
    def answer(self) -> str:
        """The final reply without its reasoning; empty when a limit ended the episode."""
        return self.messages[-1]["content"] if self.status == "answered" and self.messages else ""

    def add_context(self, tokens: Sequence[int]) -> None:
        """Appends tokens that the policy reads but did not write."""
        self.tokens += tokens
        self.mask += [False] * len(tokens)
        self.logprobs += [0.0] * len(tokens)
        self.versions += [-1] * len(tokens)

    def add_sampled(self, tokens: Sequence[int], logprobs: Sequence[float], versions: Sequence[int]) -> None:
        """Appends tokens exactly as the sampler drew them."""
        self.tokens += tokens
        self.mask += [True] * len(tokens)
        self.logprobs += logprobs
        self.versions += versions

    def add_routes(self, routes: np.ndarray) -> None:
        """Takes the experts of the tokens that have none yet, from those of the whole sequence."""
        self.routes = (
            routes if self.routes is None else np.concatenate([self.routes, routes[len(self.routes) :]])
        )


@dataclasses.dataclass(kw_only=True)
class Interrupted(Trajectory):
    """An episode that an endpoint's failure ended. That is not the policy's doing, so it is never scored."""

    cause: str
