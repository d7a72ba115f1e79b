"""Turns messages into tokens, by the tokenizer's own chat template, so that data always stays text."""

import copy
import functools
import importlib.resources
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any, Self

import tokenizers

from stagent_jax.agent import parsing
from stagent_jax.errors import InputError
from stagent_jax.trajectory import Message, Schemas

START, END = "<|im_start|>", "<|im_end|>"
_HEADER = f"{START}assistant\n"
_THOUGHTS = "<think>\n{}\n</think>\n\n"
_NO_THOUGHTS = _THOUGHTS.format("")
_QUESTION: Message = {"role": "user", "content": "?"}
_ANSWER: Message = {"role": "assistant", "content": "?"}

_TOOL_TEMPLATE = (importlib.resources.files(__package__) / "chat_template.jinja").read_text("utf-8")
_EITHER = """\
{%% if tools or messages | selectattr("tool_calls") | list or "tool" in messages | map(attribute="role") %%}
%s{%% else %%}
%s{%% endif %%}"""
"""Two templates in one: the first for a conversation with tools, calls or results, and else the second."""

_ESCAPE = "\ufdd0"
"""A noncharacter that works as a backslash. Data is escaped before the template joins it to real control
tokens, and unescaped only after the result has been cut at those."""
_LONGEST_CACHED = 1 << 15


class ChatFormat:
    """The chat format of one tokenizer, which must be ChatML, as Qwen's and SmolLM's are.

    Args:
        tokenizer: A fast transformers tokenizer. If its template cannot lay out tools, ours lays out the
            conversations that have any.
        thinking: The template's `enable_thinking`, and whether SFT's examples keep their reasoning.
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

        tokenizer.chat_template = tokenizer.chat_template or _TOOL_TEMPLATE
        self._template = tokenizer.get_chat_template()
        self._add_tool_template()
        self._reply_prefix = self._find_reply_prefix()
        self._always_has_think_block = parsing.THINK in self.with_thinking(False)._reply_prefix

    @property
    def opens_reasoning(self) -> bool:
        """Whether prompts end in an open `<think>`."""
        return self._reply_prefix.rstrip().endswith(parsing.THINK)

    @property
    def may_reason(self) -> bool:
        """Whether the model may open a `<think>` of its own: the tag is a token, and prompts leave it out."""
        return parsing.THINK in self._controls and parsing.THINK not in self._reply_prefix

    @property
    def keeps_reasoning(self) -> bool:
        """Whether SFT's examples have their reasoning. With thinking off, a rollout has no place for it."""
        return self.opens_reasoning or (self._thinking and parsing.END_THINK not in self._reply_prefix)

    def store_tool_template(self) -> None:
        """Lets the tokenizer lay out tools as this format does, for other engines to serve its export."""
        self.tokenizer.chat_template = self._template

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
        return [self.end_id] * int(last_token != self.end_id) + self._encode(self._after_turn(messages))

    def example(self, messages: Sequence[Message], tools: Schemas = ()) -> tuple[list[int], list[bool]]:
        """A conversation for SFT, in the tokens of a rollout that sampled its turns, and a mask of those.

        A turn whose `weight` is 0 is not in the mask. The template is not given the whole conversation, since
        it may rewrite earlier turns, which a rollout never does.
        """
        turns = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
        if turns[0]:
            tokens = self.prompt(messages[: turns[0]], tools)
        else:  # The assistant speaks first, and no template takes an empty conversation.
            tokens = self._encode(
                self.render([_ANSWER], tools).partition(_HEADER)[0] + _HEADER + self._reply_prefix
            )
        mask = [False] * len(tokens)
        for turn, end in itertools.pairwise([*turns, len(messages)]):
            written = self._encode(self._written(messages[turn]))
            given = self._encode(self._after_turn(messages[turn + 1 : end], reply=end < len(messages)))
            tokens += written + given
            mask += [messages[turn].get("weight") != 0] * len(written) + [False] * len(given)
        return tokens, mask

    def example_as_released(
        self, messages: Sequence[Message], tools: Schemas = ()
    ) -> tuple[list[int], list[bool]]:
        """`example` as release 4cd38c3 laid it out. It only recognises the data of that release's runs."""
        released = copy.copy(self)
        released._template = _TOOL_TEMPLATE if _TOOL_TEMPLATE.rstrip() in self._template else self._template
        text = released.render(messages, tools)
        given = f"(?:{re.escape(_NO_THOUGHTS)}|{re.escape(released._find_reply_prefix())})?"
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
            chat_template=self._template,
            add_generation_prompt=reply,
            enable_thinking=self._thinking,
            tokenize=False,
        )

    def _after_turn(self, messages: Sequence[Message], *, reply: bool = True) -> str:
        return (
            self.render([_QUESTION, _ANSWER, *messages], reply=reply).partition(_HEADER)[2].partition(END)[2]
        )

    def _written(self, message: Message) -> str:
        """What the model writes for an assistant's message, from the end of its prompt to its stop token."""
        said: Message = {key: message[key] for key in ("role", "content", "tool_calls") if key in message}
        text = (
            self.render([_QUESTION, said]).partition(_HEADER)[2].partition(END)[0].removeprefix(_NO_THOUGHTS)
        )
        reasoning = self._escape(message.get("reasoning_content") or "").strip("\n")
        if self.keeps_reasoning and (reasoning or self._always_has_think_block):
            text = _THOUGHTS.format(reasoning) + text
        return text.removeprefix(self._reply_prefix) + END

    def _find_reply_prefix(self) -> str:
        return self.render([_QUESTION], reply=True).rpartition(_HEADER)[2]

    def _add_tool_template(self) -> None:
        call = {"type": "function", "function": {"name": "probe", "arguments": {"x": 1}}}
        text = self.render([_QUESTION, {"role": "assistant", "content": "", "tool_calls": [call]}])
        if END not in text.partition(_HEADER)[2]:
            raise InputError(
                f"The tokenizer's chat template does not put turns between {START} and {END}. "
                "Use a ChatML model, or a copy of the tokenizer without its template."
            )
        if "probe" not in text:  # Jinja drops a template's last newline.
            self._template = _EITHER % (_TOOL_TEMPLATE.removesuffix("\n"), self._template.removesuffix("\n"))
        elif parsing.parse_reply(text.partition(_HEADER)[2]).calls != [parsing.Call("probe", {"x": 1})]:
            raise InputError(
                "The tokenizer's chat template does not write calls as JSON between <tool_call> tags. "
                "Use a model in Qwen3's tool format, or a copy of the tokenizer without its template."
            )

    def _escape_message(self, message: Message) -> Message:
        escaped = self._escape(message)
        if message["role"] == "assistant":  # A served call that was malformed comes back as text.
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
