"""OpenAI's Responses API. A request is turned into a chat request, and its reply into output items."""

import itertools
import re
import secrets
import time
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field, PositiveInt

from stagent_jax.serving.answers import Answer, Json, as_tool_call
from stagent_jax.serving.requests import NEUTRAL, ApiError, ChatRequest, Items, Object, Request, as_parts
from stagent_jax.serving.transcript import Transcript

_OUR_NAMES = {
    "messages": "input",
    "max_completion_tokens": "max_output_tokens",
    "response_format": "text.format",
    "json_schema.": "",
    "reasoning_effort": "reasoning.effort",
    "function.": "",
}
"""What the fields of a chat request are called here."""
_CHAT_NAME = re.compile("|".join(map(re.escape, _OUR_NAMES)))


class _Part(Object, extra="ignore"):
    type: Literal["text", "input_text", "output_text", "reasoning_text"]
    text: str


class _Item(Object, extra="ignore"):
    type: Literal["message", "reasoning", "function_call", "function_call_output"] = "message"
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: Annotated[Items[_Part], BeforeValidator(as_parts)] = Field(default=[])
    call_id: str = ""
    name: str = ""
    arguments: str = "{}"
    output: Annotated[Items[_Part], BeforeValidator(as_parts)] = Field(default=[])

    def model_post_init(self, _: Any) -> None:
        needed = {
            "message": ("role", "content"),
            "function_call": ("name",),
            "function_call_output": ("output",),
        }
        if missing := [name for name in needed.get(self.type, ()) if name not in self.model_fields_set]:
            raise ValueError(f"it needs a `{missing[0]}`")

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.output or self.content)


class _Tool(Object, extra="allow"):
    type: Literal["function"]


class _Text(Object):
    format: dict[str, Any] = Field(default={"type": "text"})
    verbosity: Literal["medium"] = "medium"


class _Reasoning(Object):
    effort: Literal["none"] | None = None
    summary: str = ""
    """The reasoning comes back whole, whatever this says."""


class ResponsesRequest(Request):
    neutral: ClassVar = {name: each for name, each in NEUTRAL.items() if name != "store"} | {
        "n": [1],
        "return_token_ids": [False],
        "background": [False],
        "truncation": ["disabled"],
        "top_logprobs": [0],
        "include": [[], ["reasoning.encrypted_content"]],
    }

    input: Annotated[
        Items[_Item],
        BeforeValidator(lambda given: [{"role": "user", "content": given}] if type(given) is str else given),
    ]
    instructions: str | None = None
    previous_response_id: str | None = None
    store: bool = True
    max_output_tokens: PositiveInt | None = None
    tools: Items[_Tool] = Field(default=[])
    tool_choice: Any = "auto"
    parallel_tool_calls: bool = True
    text: _Text = _Text()
    reasoning: _Reasoning = _Reasoning()
    chat_template_kwargs: dict[str, Any] = Field(default={})

    def messages(self) -> list[Json]:
        """The input as chat messages. The items of one turn of the assistant's become one message."""
        messages: list[Json] = []
        for item in self.input:
            if item.type == "function_call_output":
                messages.append({"role": "tool", "tool_call_id": item.call_id, "content": item.text})
            elif item.type == "message" and item.role != "assistant":
                messages.append({"role": item.role, "content": item.text})
            else:
                field = {"message": "content", "reasoning": "reasoning_content"}.get(item.type)
                if not messages or messages[-1]["role"] != "assistant" or field in messages[-1]:
                    messages.append({"role": "assistant", "tool_calls": []})
                if field:
                    messages[-1][field] = item.text
                else:
                    function = {"name": item.name, "arguments": item.arguments}
                    messages[-1]["tool_calls"].append({"id": item.call_id, "function": function})
        return messages

    def as_chat(self, messages: list[Json]) -> ChatRequest:
        """The chat request for `messages`: this one's input, after any that it continues."""
        system = [{"role": "system", "content": self.instructions}] if self.instructions else []
        choice, schema = self.tool_choice, dict(self.text.format)
        form = schema.pop("type", "")
        return ChatRequest.of(
            self.model_dump(include={*Request.model_fields, "parallel_tool_calls", "chat_template_kwargs"})
            | {
                "messages": system + messages,
                "max_completion_tokens": self.max_output_tokens,
                "tools": [{"function": tool.model_extra} for tool in self.tools],
                "tool_choice": choice | {"function": choice} if isinstance(choice, dict) else choice,
                "response_format": {"type": form, "json_schema": schema},
                "reasoning_effort": self.reasoning.effort,
            }
        )


def renamed(error: ApiError) -> ApiError:
    """An error about a chat request's field, with the name that the field has in this API."""
    if not error.param:
        return error
    param = _CHAT_NAME.sub(lambda name: _OUR_NAMES[name[0]], error.param)
    message = str(error).replace(f"`{error.param}`", f"`{param}`")
    return ApiError(message, param, status=error.status, code=error.code)


class ResponsesAnswer(Answer):
    """One response, whole or as events. Reasoning and text stream as they grow, and calls come at the end.

    Args:
        asked: The request as it was sent.
        on_end: Gets the response's id, and its output as a chat message.
    """

    end_marks = ()

    def __init__(
        self, chat: Answer, asked: ResponsesRequest, model: str, on_end: Callable[[str, Json], None]
    ) -> None:
        self.request, self.transcripts, self._on_end = chat.request, chat.transcripts, on_end
        echoed = {"instructions", "previous_response_id", "max_output_tokens", "temperature", "top_p", "text"}
        self._head = asked.model_dump(include={*echoed, "tools", "tool_choice", "parallel_tool_calls"}) | {
            "id": _id("resp"),
            "object": "response",
            "created_at": int(time.time()),
            "model": model,
            "error": None,
        }
        self._numbers, self._texts = itertools.count(), dict[str, _TextItem]()
        begun = {"response": self._head | {"status": "in_progress", "output": []}}
        self._unsent = [{"type": "response.created", **begun}, {"type": "response.in_progress", **begun}]

    @property
    def _transcript(self) -> Transcript:
        return self.transcripts[0]

    def whole(self) -> Json:
        return self.last_chunks()[-1]["response"]

    def chunks(self) -> list[Json]:
        self._grow()
        events, self._unsent = self._unsent, []
        return [event | {"sequence_number": next(self._numbers)} for event in events]

    def last_chunks(self) -> list[Json]:
        self._grow()
        reply, is_cut = self._transcript.reply, self._transcript.finish == "length"
        status = "incomplete" if is_cut else "completed"
        for text in self._texts.values():
            self._unsent += text.end(status)
        calls = [as_tool_call(call) for call in reply.calls]
        for index, call in enumerate(calls, len(self._texts)):
            self._unsent += _call_events(call, index)
        response = self._head | {
            "status": status,
            "incomplete_details": {"reason": "max_output_tokens"} if is_cut else None,
            "output": [each["item"] for each in self._unsent if each["type"] == "response.output_item.done"],
            "usage": self._usage(),
        }
        self._unsent.append({"type": f"response.{status}", "response": response})
        said = {"content": reply.content, "reasoning_content": reply.reasoning, "tool_calls": calls}
        self._on_end(self._head["id"], {"role": "assistant", **said})
        return self.chunks()

    def error_chunk(self, error: ApiError) -> Json:
        """With `error` too, since that is what makes OpenAI's client raise."""
        body = error.body()
        return body | body["error"] | {"type": "error", "sequence_number": next(self._numbers)}

    def _grow(self) -> None:
        reply = self._transcript.reply
        is_blank = bool(self._transcript.finish and not reply.calls)  # Such a reply has a message, if empty.
        for kind, text in (("reasoning", reply.reasoning), ("message", reply.content)):
            if kind not in self._texts and (text or (is_blank and kind == "message")):
                self._texts[kind] = _TextItem(kind, len(self._texts))
                self._unsent += self._texts[kind].begin()
            if kind in self._texts:
                self._unsent += self._texts[kind].grow(text)

    def _usage(self) -> Json:
        read, written = len(self._transcript.job.prompt), len(self._transcript.tokens)
        return {
            "input_tokens": read,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": written,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": read + written,
        }


class _TextItem:
    """The events of a `message` or a `reasoning` item, which has one part."""

    def __init__(self, kind: str, index: int) -> None:
        self._index, self._text = index, ""
        if kind == "message":
            self._item: Json = {"id": _id("msg"), "type": kind, "role": "assistant"}
            self._part: Json = {"type": "output_text", "annotations": []}
        else:
            self._item = {"id": _id("rs"), "type": kind, "summary": []}
            self._part = {"type": "reasoning_text"}

    def begin(self) -> list[Json]:
        item = self._item | {"status": "in_progress", "content": []}
        return [
            {"type": "response.output_item.added", "output_index": self._index, "item": item},
            self._event("content_part.added", part=self._part | {"text": ""}),
        ]

    def grow(self, text: str) -> list[Json]:
        new, self._text = text[len(self._text) :], text
        return [self._event(f"{self._part['type']}.delta", delta=new, logprobs=[])] if new else []

    def end(self, status: str) -> list[Json]:
        part = self._part | {"text": self._text}
        item = self._item | {"status": status, "content": [part]}
        return [
            self._event(f"{part['type']}.done", text=self._text, logprobs=[]),
            self._event("content_part.done", part=part),
            {"type": "response.output_item.done", "output_index": self._index, "item": item},
        ]

    def _event(self, name: str, **fields: Any) -> Json:
        where = {"item_id": self._item["id"], "output_index": self._index, "content_index": 0}
        return {"type": f"response.{name}", **where, **fields}


def _call_events(call: Json, index: int) -> list[Json]:
    item = {"id": _id("fc"), "type": "function_call", "call_id": call["id"], **call["function"]}
    events = {
        "output_item.added": {"item": item | {"arguments": "", "status": "in_progress"}},
        "function_call_arguments.delta": {"item_id": item["id"], "delta": item["arguments"]},
        "function_call_arguments.done": {"item_id": item["id"], **call["function"]},
        "output_item.done": {"item": item | {"status": "completed"}},
    }
    return [{"type": f"response.{name}", "output_index": index, **each} for name, each in events.items()]


def _id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"
