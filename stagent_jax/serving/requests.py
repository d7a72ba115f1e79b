"""What a request may say. Each parameter is honoured, or has a value that changes nothing, or is refused."""

import contextlib
import itertools
import json
from typing import Annotated, Any, ClassVar, Literal, Self

import pydantic
import pydantic_core
from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt

from stagent_jax.sampling.shaping import MAX_TOP_LOGPROBS

MAX_ITEMS = 10_000
"""The most messages or tools in a request, and parts or calls in a message."""

type Items[T] = Annotated[list[T], Field(max_length=MAX_ITEMS, fail_fast=True)]

_LABELS = ("user", "metadata", "safety_identifier", "prompt_cache_key", "prompt_cache_retention")
"""These say nothing of the answer."""
NEUTRAL: dict[str, list[Any]] = {
    "frequency_penalty": [0],
    "presence_penalty": [0],
    "repetition_penalty": [1],
    "logit_bias": [{}],
    "best_of": [1],
    "suffix": [""],
    "store": [False],
    "modalities": [["text"]],
    "service_tier": ["auto", "default"],
    "min_tokens": [0],
    "ignore_eos": [False],
    "skip_special_tokens": [False],
    "add_generation_prompt": [True],
}


class ApiError(Exception):
    """An error in the form that OpenAI's clients read. `param` names the request's field at fault."""

    def __init__(
        self, message: str, param: str | None = None, *, status: int = 400, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.param, self.status, self.code = param, status, code

    def body(self) -> dict[str, Any]:
        kind = "rate_limit_error" if self.status == 429 else "invalid_request_error"
        kind = "server_error" if self.status >= 500 else kind
        return {"error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}}


class Object(pydantic.BaseModel, strict=True, extra="forbid", allow_inf_nan=False):
    @pydantic.model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, given: Any) -> Any:
        return {k: v for k, v in given.items() if v is not None} if isinstance(given, dict) else given


def _parse(text: str | bytes) -> Any:
    """Refuses NaN, half a surrogate pair and nesting over 200 deep."""
    return pydantic_core.from_json(text, allow_inf_nan=False)


def _as_list(value: Any) -> Any:
    if not isinstance(value, str | list):
        raise ValueError("it should be a text or a list")
    return [value] if isinstance(value, str) else value


def as_parts(value: Any) -> Any:
    return [{"type": "text", "text": value}] if isinstance(value, str) else _as_list(value)


class _StreamOptions(Object):
    include_usage: bool = False
    include_obfuscation: Literal[False] = False


class Request(Object):
    """What all kinds of request share."""

    neutral: ClassVar[dict[str, list[Any]]] = NEUTRAL
    """Parameters that are accepted only at the values that change nothing."""

    model: str | None = None
    max_tokens: PositiveInt | None = None
    temperature: float = Field(default=1.0, ge=0, le=2)
    top_p: float = Field(default=1.0, ge=0, le=1)
    top_k: int = Field(default=0, ge=-1)
    min_p: float = Field(default=0.0, ge=0, le=1)
    seed: int | None = None
    n: int = Field(default=1, ge=1, le=128)
    stop: Annotated[list[Annotated[str, Field(max_length=256)]], BeforeValidator(_as_list)] = Field(
        default=[], max_length=32, fail_fast=True
    )
    stop_token_ids: Items[NonNegativeInt] = []
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    return_token_ids: bool = False

    @classmethod
    def read(cls, body: bytes, ignored: tuple[str, ...] = ()) -> Self:
        try:
            given = _parse(body.decode(json.detect_encoding(body)).encode())
        except ValueError as error:
            raise ApiError(f"The body is not valid JSON ({error}). Correct it.") from None
        if not isinstance(given, dict):
            raise ApiError("The body must be a JSON object.")
        return cls.of({name: value for name, value in given.items() if name not in ignored})

    @classmethod
    def of(cls, given: dict[str, Any]) -> Self:
        for name, values in cls.neutral.items():
            if given.get(name) not in (None, *values):
                remedy = f"Leave it out, or set it to {json.dumps(values[0])}."
                raise ApiError(f"This server has no `{name}`. {remedy}", name, code="unsupported_value")
        try:
            return cls.model_validate({k: v for k, v in given.items() if k not in (*_LABELS, *cls.neutral)})
        except pydantic.ValidationError as error:
            raise _explain(error.errors()[0]) from None


def _as_prompts(value: Any) -> Any:
    """A text, a list of ids, or a list of either."""

    def is_prompt(one: Any) -> bool:
        return isinstance(one, str) or (isinstance(one, list) and all(type(each) is int for each in one))

    prompts = [value] if is_prompt(value) else value
    if not (isinstance(prompts, list) and all(map(is_prompt, prompts))):
        raise ValueError("it should be a text, a list of token ids, or a list of either")
    return prompts


class TextRequest(Request):
    prompt: Annotated[list[Any], BeforeValidator(_as_prompts)]
    max_tokens: PositiveInt = 16
    logprobs: int | None = Field(default=None, ge=0, le=MAX_TOP_LOGPROBS)
    echo: bool = False


class _Part(Object, extra="ignore"):
    type: Literal["text"]
    text: str


class _Called(Object, extra="ignore"):
    name: str
    arguments: Any = "{}"

    def for_template(self) -> dict[str, Any]:
        """Arguments go back to being an object, so that they are spelled as they were in training."""
        arguments = self.arguments
        with contextlib.suppress(ValueError):
            if isinstance(arguments, str) and isinstance(parsed := _parse(arguments or "{}"), dict):
                arguments = parsed
        return {"type": "function", "function": {"name": self.name, "arguments": arguments}}


class _Call(Object, extra="ignore"):
    id: Any = None
    function: _Called


class _Message(Object, extra="ignore"):
    """Clients send a reply back with whatever fields their library gave it."""

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[Items[_Part], BeforeValidator(as_parts)] = []
    reasoning_content: str = Field(
        default="", validation_alias=pydantic.AliasChoices("reasoning_content", "reasoning")
    )
    tool_calls: Items[_Call] = []
    tool_call_id: Any = None
    function_call: None = None
    audio: None = None

    @pydantic.model_validator(mode="after")
    def _check_content(self) -> Self:
        if self.role != "assistant" and "content" not in self.model_fields_set:
            raise ValueError("it needs a `content`")
        return self

    def for_template(self) -> dict[str, Any]:
        message: dict[str, Any] = {
            "role": "system" if self.role == "developer" else self.role,
            "content": "\n".join(part.text for part in self.content),
        }
        if self.role == "assistant" and self.reasoning_content:
            message["reasoning_content"] = self.reasoning_content
        if self.role == "assistant" and self.tool_calls:
            message["tool_calls"] = [call.function.for_template() for call in self.tool_calls]
        return message


class Function(Object, extra="allow"):
    name: str = Field(min_length=1)
    description: str = ""
    parameters: dict[str, Any] = {}
    strict: bool = False


class _Tool(Object):
    type: Literal["function"] = "function"
    function: Function

    def for_template(self) -> dict[str, Any]:
        return {
            "type": "function",
            "function": self.function.model_dump(exclude_unset=True, exclude={"strict"}),
        }


def _as_choice(value: Any) -> Any:
    """A mode, and the name if one is given."""
    match value:
        case "none" | "auto" | "required":
            return value, None
        case {"type": "function", "function": {"name": str(name)}}:
            return "required", name
    raise ValueError('it should be none, auto, required or {"type": "function", "function": {"name": ...}}')


class _Schema(Object):
    name: str = ""
    description: str = ""
    strict: bool = True
    value: dict[str, Any] = Field(default={"type": "object"}, alias="schema")

    @pydantic.model_validator(mode="before")
    @classmethod
    def _check_wrapped(cls, given: Any) -> Any:
        if isinstance(given, dict) and "schema" not in given and given.keys() & {"type", "properties"}:
            raise ValueError('it should hold the schema as {"name": ..., "schema": {...}}')
        return given


class _Format(Object):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: _Schema = _Schema()


class _TemplateOptions(Object):
    enable_thinking: bool | None = None


class ChatRequest(Request):
    messages: Items[_Message] = Field(min_length=1)
    max_completion_tokens: PositiveInt | None = None
    tools: Items[_Tool] = []
    tool_choice: Annotated[tuple[str, str | None], BeforeValidator(_as_choice)] = ("auto", None)
    parallel_tool_calls: bool = True
    response_format: _Format = _Format()
    logprobs: bool = False
    top_logprobs: int = Field(default=0, ge=0, le=MAX_TOP_LOGPROBS)
    chat_template_kwargs: _TemplateOptions = _TemplateOptions()
    reasoning_effort: Literal["none"] | None = None

    @property
    def thinking(self) -> bool | None:
        """None leaves it to the model."""
        return False if self.reasoning_effort else self.chat_template_kwargs.enable_thinking

    def offered_tools(self) -> list[dict[str, Any]]:
        return [] if self.tool_choice[0] == "none" else [tool.for_template() for tool in self.tools]

    def for_template(self) -> list[dict[str, Any]]:
        """Templates show no ids, so results go in the order of their calls, however they were sent."""
        ordered: list[_Message] = []
        for are_results, group in itertools.groupby(self.messages, lambda message: message.role == "tool"):
            some = list(group)
            ordered += _in_order(some, ordered[-1].tool_calls) if are_results and ordered else some
        return [message.for_template() for message in ordered]


def _in_order(results: list[_Message], calls: list[_Call]) -> list[_Message]:
    """They stay as they are unless their ids pair them with the calls one to one."""
    by_id, ids = {str(result.tool_call_id): result for result in results}, [str(call.id) for call in calls]
    is_paired = len(results) == len(ids) == len(by_id) and by_id.keys() == set(ids)
    return [by_id[each] for each in ids] if is_paired else results


def _explain(error: Any) -> ApiError:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in error["loc"])
    param = "".join(steps).removeprefix(".")[:200]
    if error["type"] in ("extra_forbidden", "none_required"):
        return ApiError(f"This server has no `{param}`. Leave it out.", param, code="unsupported_parameter")
    if error["type"] == "missing":
        return ApiError(f"`{param}` is missing. Give it.", param, code="missing_required_parameter")
    if error["type"] == "too_long":
        message = f"`{param}` has over {error['ctx']['max_length']:,} items. Send fewer."
        return ApiError(message, param, code="array_above_max_length")
    reason = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    reason = "it should be an object" if error["type"] == "model_type" else reason
    return ApiError(f"`{param}` is wrong: {reason}.", param, code="invalid_value")
