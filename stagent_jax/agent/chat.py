"""Turns messages into tokens, by the tokenizer's own chat template, so that data always stays text."""

import copy
import functools
import importlib.resources
import re
from collections.abc import Iterator, Sequence
from typing import Any, Self

import tokenizers

from stagent_jax.agent import parsing
from stagent_jax.errors import InputError
from stagent_jax.trajectory import Message, Schemas

START, END = "<|im_start|>", "<|im_end|>"
_HEADER = f"{START}assistant\n"
_NO_THOUGHTS = "<think>\n\n</think>\n\n"

_ESCAPE = "\ufdd0"
"""A noncharacter that works as a backslash. Data is escaped before the template joins it to real control
tokens, and unescaped only after the result has been cut at those."""
_LONGEST_CACHED = 1 << 15


class ChatFormat:
    """The chat format of one tokenizer, which must be ChatML, as Qwen's and SmolLM's are.

    Args:
        tokenizer: A fast transformers tokenizer. If its template has no tools, it is given ours.
        thinking: The template's `enable_thinking`. Templates without that switch ignore it.
    """

    def __init__(self, tokenizer: Any, *, thinking: bool = True) -> None:
        self.tokenizer, self._thinking = tokenizer, thinking
        self._controls = {
            token.content: index
            for index, token in tokenizer.added_tokens_decoder.items()
            if token.special or re.fullmatch("<.+>", token.content)
        }
        if not {START, END} <= self._controls.keys():
            raise InputError(f"The tokenizer lacks {START} or {END}. Use a model with a ChatML tokenizer.")
        self.end_id = self._controls[END]
        controls = "|".join(map(re.escape, sorted(self._controls, key=len, reverse=True)))
        self._control, self._control_start = re.compile(controls), re.compile(f"(?={controls})(.)")

        self._plain = tokenizers.Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        self._plain.add_special_tokens(list(self._controls))
        self._plain.encode_special_tokens = True  # Spells them out, as any other text.
        self._plain.no_truncation()
        self._plain.no_padding()
        self._encode_text = functools.lru_cache(256)(self._spell)  # Most prompts repeat the tool schemas.

        self._ensure_tool_template()
        self._reply_prefix = self._find_reply_prefix()

    @property
    def opens_reasoning(self) -> bool:
        """Whether prompts end in an open `<think>`."""
        return self._reply_prefix.rstrip().endswith(parsing.THINK)

    @property
    def may_reason(self) -> bool:
        """Whether the model may open a `<think>` of its own: the tag is a token, and prompts leave it out."""
        return parsing.THINK in self._controls and parsing.THINK not in self._reply_prefix

    def with_thinking(self, thinking: bool) -> Self:
        """The same format, with the template's switch set otherwise."""
        other = copy.copy(self)
        other._thinking = thinking
        other._reply_prefix = other._find_reply_prefix()
        return other

    def encode(self, text: str) -> list[int]:
        """Text that its author has laid out already, so the control tokens in it are real ones."""
        return self._encode(text.replace(_ESCAPE, _ESCAPE * 2))

    def prompt(self, messages: Sequence[Message], tools: Schemas = ()) -> list[int]:
        """The tokens that open an episode, up to where the model starts to write."""
        return self._encode(self.render(messages, tools, reply=True))

    def continuation(self, last_token: int, messages: Sequence[Message]) -> list[int]:
        """The tokens between two sampled turns: tool results or a user's message, and the next header."""
        before = [{"role": "user", "content": "?"}, {"role": "assistant", "content": "?"}]
        after = self.render([*before, *messages], reply=True).partition(_HEADER)[2].partition(END)[2]
        return [self.end_id] * int(last_token != self.end_id) + self._encode(after)

    def example(self, messages: Sequence[Message], tools: Schemas = ()) -> tuple[list[int], list[bool]]:
        """A whole conversation for SFT, and a mask of what the assistant wrote, its stop tokens included."""
        text = self.render(messages, tools)
        given = f"(?:{re.escape(_NO_THOUGHTS)}|{re.escape(self._reply_prefix)})?"
        written = bytearray(len(text))
        for turn in re.finditer(f"{re.escape(_HEADER)}{given}(.*?{re.escape(END)})", text, re.DOTALL):
            written[turn.start(1) : turn.end(1)] = b"\1" * len(turn[1])
        pieces = list(self._tokens_with_ends(text))
        return [token for token, _ in pieces], [bool(written[end - 1]) for _, end in pieces]

    def parse(self, tokens: Sequence[int]) -> parsing.Reply:
        """Reads a sampled turn, given without its stop token."""
        return parsing.parse_reply(self.decode(tokens), in_reasoning=self.opens_reasoning)

    def decode(self, tokens: Sequence[int]) -> str:
        return self._plain.decode(list(tokens), skip_special_tokens=False)

    def render(self, messages: Sequence[Message], tools: Schemas = (), *, reply: bool = False) -> str:
        """The template's text, in which any control token that came from data is escaped."""
        return self.tokenizer.apply_chat_template(
            [self._escape_message(message) for message in messages],
            tools=self._escape(list(tools)) or None,
            add_generation_prompt=reply,
            enable_thinking=self._thinking,
            tokenize=False,
        )

    def _find_reply_prefix(self) -> str:
        return self.render([{"role": "user", "content": "?"}], reply=True).rpartition(_HEADER)[2]

    def _ensure_tool_template(self) -> None:
        call = {"type": "function", "function": {"name": "probe", "arguments": {"x": 1}}}
        probe: list[Message] = [
            {"role": "user", "content": "?"},
            {"role": "assistant", "content": "", "tool_calls": [call]},
        ]
        text = self.render(probe) if self.tokenizer.chat_template else ""
        if "probe" not in text:
            ours = importlib.resources.files(__package__) / "chat_template.jinja"
            self.tokenizer.chat_template = ours.read_text("utf-8")
        elif parsing.parse_reply(text.partition(_HEADER)[2]).calls != [parsing.Call("probe", {"x": 1})]:
            raise InputError(
                "The tokenizer's chat template does not write calls as JSON between <tool_call> tags. "
                "Use a model in Qwen3's tool format, or a copy of the tokenizer without its template."
            )

    def _escape_message(self, message: Message) -> Message:
        escaped = self._escape(message)
        if message["role"] == "assistant":  # Some data sets keep the assistant's calls in its text.
            for tag in (parsing.CALL, parsing.END_CALL):
                escaped["content"] = (escaped.get("content") or "").replace(f"<{_ESCAPE}{tag[1:]}", tag)
        return escaped

    def _escape(self, value: Any) -> Any:
        if isinstance(value, str):
            text = value.encode(errors="replace").decode()  # Half a surrogate pair cannot be tokenized.
            return self._control_start.sub(rf"\1{_ESCAPE}", text.replace(_ESCAPE, _ESCAPE * 2))
        if isinstance(value, dict):
            return {self._escape(key): self._escape(item) for key, item in value.items()}
        return [self._escape(item) for item in value] if isinstance(value, list | tuple) else value

    def _encode(self, text: str) -> list[int]:
        return [token for token, _ in self._tokens_with_ends(text)]

    def _tokens_with_ends(self, text: str) -> Iterator[tuple[int, int]]:
        start = 0
        for control in [*self._control.finditer(text), None]:
            plain = text[start : control.start() if control else None]
            spell = self._encode_text if len(plain) <= _LONGEST_CACHED else self._spell
            yield from ((token, start + end) for token, end in spell(plain))
            if control:
                start = control.end()
                yield self._controls[control[0]], start

    def _spell(self, text: str) -> list[tuple[int, int]]:
        encoding = self._plain.encode(re.sub(f"{_ESCAPE}(.)", r"\1", text), add_special_tokens=False)
        return [(token, end) for token, (_, end) in zip(encoding.ids, encoding.offsets, strict=True)]
