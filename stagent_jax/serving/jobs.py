"""Turns a request into the sampler's terms, and refuses what this model cannot do."""

import dataclasses
import secrets
from typing import Literal

import numpy as np
from llguidance import LLMatcher

from stagent_jax.agent import ChatFormat
from stagent_jax.agent.chat import TemplateError
from stagent_jax.agent.parsing import THINK
from stagent_jax.envs.prompt import PromptConfig, list_tools
from stagent_jax.sampling import Shaping
from stagent_jax.serving.grammar import compile_grammar
from stagent_jax.serving.requests import ApiError, ChatRequest, Request, TextRequest
from stagent_jax.serving.vocabulary import Vocabulary
from stagent_jax.trajectory import Message, Schemas

_GREEDY_BELOW = 1e-5  # Logits divided by much less would overflow.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Job:
    """One choice of an answer."""

    prompt: list[int]
    max_tokens: int
    seed: tuple[int, int]
    temperature: float
    shaping: Shaping
    stop: tuple[str, ...]
    stop_ids: frozenset[int]
    reasoning: Literal["open", "optional", "none"] = "none"
    """Whether the prompt has opened a `<think>`, or the model may."""
    calls: Literal["none", "one", "any"] = "none"
    """With none, what looks like a call is text."""
    tools: Schemas = ()
    is_json: bool = False
    grammar: LLMatcher | None = None
    """What must follow the reasoning."""
    may_speak: bool = False
    """Whether the grammar binds only from the first call on, which may never come."""


@dataclasses.dataclass(frozen=True)
class Planner:
    """Makes a `Job` for each choice of a request."""

    chat: ChatFormat
    vocabulary: Vocabulary
    capacity: int
    listing: PromptConfig
    """How the model was trained to see its tools."""

    def for_text(self, request: TextRequest) -> list[Job]:
        if request.echo and request.logprobs is not None:
            raise ApiError(
                "This server has no log-probs for a prompt. Leave out `echo` or `logprobs`.", "echo"
            )
        jobs = []
        for prompt in request.prompt:
            self._check_size(len(prompt), "prompt")
            tokens = self.chat.encode(prompt) if isinstance(prompt, str) else prompt
            if not tokens:
                raise ApiError("`prompt` is empty. Give at least one token.", "prompt")
            if not 0 <= min(tokens) <= max(tokens) < self.vocabulary.size:
                raise ApiError(f"`prompt` needs ids from 0 to {self.vocabulary.size - 1}.", "prompt")
            job = self._job(
                request, tokens, "prompt", "max_tokens", raw_logprobs=request.logprobs is not None
            )
            jobs += _choices(job, request.n)
        return jobs

    def for_chat(self, request: ChatRequest) -> list[Job]:
        if request.top_logprobs and not request.logprobs:
            raise ApiError("`top_logprobs` needs `logprobs`. Set that to true.", "top_logprobs")
        chat, declined = self._format(request), request.tool_choice[0] == "none"
        tools = request.offered_tools()
        listed = self.conversation(request)
        try:
            self._check_size(len(chat.render(*listed)), "messages")
            prompt = self._prompt(chat, *listed)
        except TemplateError as error:
            raise ApiError(f"`messages` cannot be laid out. {error}", "messages") from None
        limit = "max_completion_tokens" if request.max_completion_tokens else "max_tokens"
        job = self._job(request, prompt, "messages", limit, raw_logprobs=request.logprobs)
        # A template may have no switch for thinking, and a model may call a tool that is not listed.
        banned = [chat.family.calls.opening] if declined else []
        if request.thinking is False and chat.may_reason:
            banned.append(THINK)
        job = dataclasses.replace(
            job,
            shaping=dataclasses.replace(job.shaping, allowed=self._without(banned)),
            reasoning="open" if chat.opens_reasoning else "optional" if chat.may_reason else "none",
            calls="none" if not tools else "any" if request.parallel_tool_calls else "one",
            tools=tools,
            is_json=request.response_format.type != "text",
            grammar=self._grammar(request),
            may_speak=request.tool_choice[0] == "auto" and request.response_format.type == "text",
        )
        return _choices(job, request.n)

    def conversation(self, request: ChatRequest) -> tuple[list[Message], Schemas]:
        """The messages and the tools as the chat template gets them."""
        return list_tools(self.listing, request.for_template(), request.offered_tools())

    def _prompt(self, chat: ChatFormat, messages: list[Message], tools: Schemas) -> list[int]:
        return chat.prompt(messages, tools)

    def _format(self, request: ChatRequest) -> ChatFormat:
        param = "reasoning_effort" if request.reasoning_effort else "chat_template_kwargs.enable_thinking"
        chat = self.chat if request.thinking is None else self.chat.with_thinking(request.thinking)
        if request.thinking is False and chat.opens_reasoning:
            raise ApiError(f"This model always reasons. Leave out `{param}`.", param)
        return chat

    def _without(self, tags: list[str]) -> np.ndarray | None:
        tokens = [self.vocabulary.added[tag] for tag in tags if tag in self.vocabulary.added]
        return self.vocabulary.without(tokens) if tokens else None

    def _grammar(self, request: ChatRequest) -> LLMatcher | None:
        (mode, name), form = request.tool_choice, request.response_format
        offered = {} if mode == "none" else dict(enumerate(tool.function for tool in request.tools))
        functions = {index: each for index, each in offered.items() if name in (None, each.name)}
        if mode == "required" and not functions:
            lacking = f"has no function {name[:80]!r}" if name else "is empty"
            raise ApiError(f"`tool_choice` demands a call, and `tools` {lacking}. Add it.", "tool_choice")
        schema = None if mode == "required" or form.type == "text" else form.json_schema.value
        if mode != "required" and schema is None:
            strict = [f"tools[{index}].function.strict" for index, each in functions.items() if each.strict]
            if not strict:
                return None
            calls = self.vocabulary.calls
            if not calls.closing or calls.opening not in self.vocabulary.added:  # No token opens every call.
                message = f"This model has `{strict[0]}` only if `tool_choice` demands a call. Leave it out."
                raise ApiError(message, strict[0], code="unsupported_value")
        several = request.parallel_tool_calls and name is None
        return compile_grammar(self.vocabulary, functions, several=several, schema=schema)

    def _job(self, request: Request, prompt: list[int], param: str, limit: str, *, raw_logprobs: bool) -> Job:
        """`param` and `limit` name the request's fields for the prompt and for the most tokens."""
        room, wanted = self.capacity - len(prompt), getattr(request, limit)
        if room < 1:
            raise self._too_long(f"the prompt has {len(prompt)}. Shorten it", param)
        if wanted and wanted > room:
            raise self._too_long(f"the prompt has {len(prompt)}. Lower `{limit}` to {room}", limit)
        return Job(
            prompt=prompt,
            max_tokens=wanted or room,
            seed=(secrets.randbits(64) if request.seed is None else request.seed % 2**64, 0),
            temperature=0.0 if request.temperature < _GREEDY_BELOW else request.temperature,
            shaping=Shaping(
                top_k=max(request.top_k, 0),
                top_p=request.top_p,
                min_p=request.min_p,
                raw_logprobs=raw_logprobs,
            ),
            stop=tuple(filter(None, request.stop)),
            stop_ids=self.vocabulary.stop_ids | set(request.stop_token_ids),
        )

    def _check_size(self, characters: int, param: str) -> None:
        """Spares the tokenizer a text that could not fit even as the longest tokens."""
        if characters > self.capacity * self.vocabulary.longest:
            raise self._too_long("the prompt has far more. Shorten it", param)

    def _too_long(self, rest: str, param: str) -> ApiError:
        message = f"This model's maximum context length is {self.capacity} tokens, and {rest}."
        return ApiError(message, param, code="context_length_exceeded")


def _choices(job: Job, count: int) -> list[Job]:
    return [dataclasses.replace(job, seed=(job.seed[0], index)) for index in range(count)]
