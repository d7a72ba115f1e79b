"""One choice as it is sampled. It takes a token at a time, so nothing depends on how they were batched."""

import codecs
from typing import Literal

from stagent_jax.agent.parsing import END_THINK, THINK, Call, Reply, parse_reply
from stagent_jax.sampling.shaping import RawLogprobs
from stagent_jax.serving.jobs import Job
from stagent_jax.serving.vocabulary import Vocabulary


class Transcript:
    """A choice's tokens and text. `text` and `reply` hold back whatever later tokens could change."""

    def __init__(self, job: Job, vocabulary: Vocabulary) -> None:
        self.job, self.vocabulary = job, vocabulary
        self.tokens: list[int] = []
        self.raw_logprobs: list[RawLogprobs] = []
        self.offsets: list[int] = []
        """Where in the text each token starts."""
        self.finish: Literal["stop", "length"] | None = None
        self.met_stop_string = False
        self._text, self._decoder = "", codecs.getincrementaldecoder("utf-8")("replace")

    @property
    def text(self) -> str:
        if self.finish:
            return self._text
        begun = (
            size for stop in self.job.stop for size in range(len(stop)) if self._text.endswith(stop[:size])
        )
        return self._text[: len(self._text) - max(begun, default=0)]

    @property
    def reply(self) -> Reply:
        """The text as a chat turn. A call that is malformed, cut short or not wanted stays in the content."""
        return self._read(self.text)

    @property
    def is_reasoning(self) -> bool:
        text = THINK + self._text if self.job.reasoning == "open" else self._text
        return text.rfind(THINK) > text.rfind(END_THINK)

    def add(self, token: int, raw_logprobs: RawLogprobs | None) -> None:
        job, start = self.job, len(self._text)
        self.tokens.append(token)
        self.offsets.append(start)
        self.raw_logprobs += [raw_logprobs] if raw_logprobs else []
        stopped, full = token in job.stop_ids, len(self.tokens) == job.max_tokens
        self._text += self._decoder.decode(
            b"" if stopped else self.vocabulary.bytes_of(token), stopped or full
        )
        found = (self._text.find(stop, max(start - len(stop), 0)) for stop in job.stop)
        if starts := [at for at in found if at >= 0]:
            self._text, self.finish, self.met_stop_string = self._text[: min(starts)], "stop", True
        elif stopped or (job.calls == "one" and self._has_just_called()):
            self.finish = "stop"
        elif full:
            self.finish = "length"

    def has_just_written(self, tag: str) -> bool:
        """Whether the last token completed it."""
        return self._text.find(tag, max(self.offsets[-1] - len(tag) + 1, 0)) >= 0

    def _read(self, text: str) -> Reply:
        opened = self.job.reasoning == "open"
        if self.job.is_json and (answer := self._json_answer(text)):  # Its strings may hold any tag.
            reasoning = parse_reply(text[: -len(answer)], in_reasoning=opened).reasoning
            return Reply(reasoning, answer.rstrip(), [])
        calls, tools = self.vocabulary.calls, self.job.tools
        return parse_reply(
            text, calls, tools, in_reasoning=opened, partial=not self.finish, is_call=self._is_call
        )

    def _has_just_called(self) -> bool:
        closing = self.vocabulary.calls.closing
        return bool(closing) and self.has_just_written(closing) and bool(self._read(self._text).calls)

    def _is_call(self, call: Call) -> bool:
        return self.job.calls != "none" and not call.error

    def _json_answer(self, text: str) -> str:
        """What follows any reasoning, unless that is a call."""
        if self.job.reasoning == "open" or text.startswith(THINK):
            text = text.partition(END_THINK)[2]
        return "" if text.lstrip().startswith(self.vocabulary.calls.opening[0]) else text.lstrip()
