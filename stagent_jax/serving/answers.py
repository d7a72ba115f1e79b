"""Formats transcripts as OpenAI's responses, whole or as the chunks of a stream."""

import abc
import json
import secrets
import time
from typing import Any, ClassVar

from stagent_jax.agent.parsing import Call, Reply
from stagent_jax.serving.requests import ApiError, ChatRequest, Request, TextRequest
from stagent_jax.serving.transcript import Transcript

type Json = dict[str, Any]

_LEAST_LOGPROB = -9999.0  # OpenAI's. JSON has no -inf.


class Choice[R: Request](abc.ABC):
    """Remembers how much of a transcript has been sent."""

    objects: ClassVar[tuple[str, str]]
    """What an answer and a chunk are called."""
    prefix: ClassVar[str]

    def __init__(self, request: R, transcript: Transcript, index: int) -> None:
        self.request, self.transcript, self.index = request, transcript, index
        self._sent, self._has_ended = 0, False

    @property
    def has_unsent(self) -> bool:
        return self._sent < len(self.transcript.tokens) or bool(self.transcript.finish) > self._has_ended

    def opening(self) -> list[Json]:
        """The pieces that come before any token in a stream."""
        return []

    def take(self) -> Json:
        """All that is new since the last call."""
        transcript, start, ids = self.transcript, self._sent, self.request.return_token_ids
        self._sent, self._has_ended = len(transcript.tokens), bool(transcript.finish)
        # OpenAI leaves out the stop token. Whoever asks for ids wants a log-prob for each.
        hidden = not (ids or transcript.job.stop_ids.isdisjoint(transcript.tokens[-1:]))
        piece: Json = {"index": self.index, "logprobs": None, "finish_reason": transcript.finish}
        piece |= self._content(first=start == 0)
        if transcript.job.shaping.raw_logprobs:
            piece["logprobs"] = self._logprobs(range(start, self._sent - hidden))
        if ids:
            piece["token_ids"] = transcript.tokens[start:]
            if start == 0:
                piece["prompt_token_ids"] = transcript.job.prompt
        return piece

    @abc.abstractmethod
    def _content(self, *, first: bool) -> Json: ...

    @abc.abstractmethod
    def _logprobs(self, positions: range) -> Json: ...

    def _candidates(self, position: int, alternatives: int) -> list[Json]:
        """The token that was sampled, then the likeliest."""
        transcript, raw_logprobs = self.transcript, self.transcript.raw_logprobs[position]
        tokens = [transcript.tokens[position], *raw_logprobs.top_ids[:alternatives]]
        spellings = map(transcript.vocabulary.bytes_of, tokens)
        return [
            {"token": _shown(spelling), "logprob": max(logprob, _LEAST_LOGPROB), "bytes": list(spelling)}
            for spelling, logprob in zip(
                spellings, [raw_logprobs.logprob, *raw_logprobs.top_logprobs], strict=False
            )
        ]


class ChatChoice(Choice[ChatRequest]):
    objects, prefix = ("chat.completion", "chat.completion.chunk"), "chatcmpl"
    _told = Reply("", "", [])

    def opening(self) -> list[Json]:
        """The role alone. OpenAI's client counts the log-probs of a choice's first piece twice."""
        delta = {"role": "assistant", "content": ""}
        return [{"index": self.index, "delta": delta, "logprobs": None, "finish_reason": None}]

    def _content(self, *, first: bool) -> Json:
        told, reply, stream = self._told, self.transcript.reply, self.request.stream
        self._told = reply
        calls = [
            as_tool_call(call) | ({"index": index} if stream else {})
            for index, call in enumerate(reply.calls[len(told.calls) :], len(told.calls))
        ]
        new: Json = {
            "content": reply.content[len(told.content) :],
            "reasoning_content": reply.reasoning[len(told.reasoning) :],
            "tool_calls": calls,
        }
        new = {name: value for name, value in new.items() if value}
        blank = {"role": "assistant", "content": None if calls else ""}
        words: Json = {"delta": new} if stream else {"message": blank | new}
        if reply.calls and self.transcript.finish == "stop":
            words["finish_reason"] = "tool_calls"
        return words

    def _logprobs(self, positions: range) -> Json:
        each = (self._candidates(position, self.request.top_logprobs) for position in positions)
        return {"content": [sampled | {"top_logprobs": top} for sampled, *top in each], "refusal": None}


class TextChoice(Choice[TextRequest]):
    objects, prefix = ("text_completion", "text_completion"), "cmpl"
    _told = 0

    def _content(self, *, first: bool) -> Json:
        transcript, text = self.transcript, self.transcript.text
        echo = transcript.vocabulary.text_of(transcript.job.prompt) if first and self.request.echo else ""
        new, self._told = text[self._told :], len(text)
        return {"text": echo + new}

    def _logprobs(self, positions: range) -> Json:
        each = [self._candidates(position, self.request.logprobs or 0) for position in positions]
        return {
            "tokens": [sampled["token"] for sampled, *_ in each],
            "token_logprobs": [sampled["logprob"] for sampled, *_ in each],
            "top_logprobs": [
                {one["token"]: one["logprob"] for one in (*top, sampled)} for sampled, *top in each
            ],
            "text_offset": [self.transcript.offsets[position] for position in positions],
        }


class Answer:
    """All the choices of one request."""

    end_marks: ClassVar[tuple[str, ...]] = ("[DONE]",)
    """What follows the last chunk of a stream."""
    is_retry = False
    """Whether the client says that it has sent the request before."""

    def __init__(self, request: Request, transcripts: list[Transcript], model: str) -> None:
        kind: Any = ChatChoice if isinstance(request, ChatRequest) else TextChoice
        self.request, self.transcripts = request, transcripts
        self._choices: list[Choice] = [kind(request, each, index) for index, each in enumerate(transcripts)]
        self._unsent = [piece for choice in self._choices for piece in choice.opening()]
        self._head = {
            "id": f"{kind.prefix}-{secrets.token_hex(12)}",
            "object": kind.objects[request.stream],
            "created": int(time.time()),
            "model": model,
        }

    def whole(self) -> Json:
        return self._head | {"choices": [choice.take() for choice in self._choices], "usage": self._usage()}

    def chunks(self) -> list[Json]:
        """One for each choice that has grown. All open first, and in order, as clients expect."""
        pieces = self._unsent + [each.take() for each in self._choices if each.has_unsent]
        self._unsent = []
        usage = {"usage": None} if self.request.stream_options.include_usage else {}
        return [self._head | {"choices": [piece]} | usage for piece in pieces]

    def last_chunks(self) -> list[Json]:
        usage = self._head | {"choices": [], "usage": self._usage()}
        return self.chunks() + ([usage] if self.request.stream_options.include_usage else [])

    def error_chunk(self, error: ApiError) -> Json:
        return error.body()

    def _usage(self) -> Json:
        read = sum(len(each.job.prompt) for each in self.transcripts[:: self.request.n])
        written = sum(len(each.tokens) for each in self.transcripts)
        return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def as_tool_call(call: Call) -> Json:
    function = {"name": call.name, "arguments": json.dumps(call.arguments, ensure_ascii=False)}
    return {"id": f"call_{secrets.token_hex(12)}", "type": "function", "function": function}


def _shown(spelling: bytes) -> str:
    """A part of a character is escaped, so that no two tokens look alike."""
    return spelling.decode(errors="backslashreplace")
