"""Turns messages into tokens, by the tokenizer's own chat template, so that data always stays text."""

import copy
import datetime
import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import jinja2
import tokenizers

from stagent_jax.agent import parsing
from stagent_jax.agent.calls import CallFormat
from stagent_jax.agent.families import CHATML_TEMPLATE, END, FAMILIES, RAW_TEMPLATE, raw_text
from stagent_jax.errors import InputError
from stagent_jax.trajectory import Message, Schemas

_THOUGHTS = "<think>\n{}\n</think>\n\n"
_NO_THOUGHTS = _THOUGHTS.format("")
_MARK = "⁇"
"""The content of the messages by which a template is probed. No template has it in its own text."""
_QUESTION: Message = {"role": "user", "content": _MARK}
_ANSWER: Message = {"role": "assistant", "content": _MARK}
_EMPTY: Message = {"role": "user", "content": ""}
_PROBE = parsing.Call("probe", {"x": 1})
_TODAY = datetime.datetime(2024, 7, 26)
"""The day that templates are told, so that a prompt never changes. Llama 3.1's template has it built in."""

_EITHER = """\
{%% if tools or messages | selectattr("tool_calls") | list or "tool" in messages | map(attribute="role") %%}
%s{%% else %%}
%s{%% endif %%}"""
"""Two templates in one: the first for a conversation with tools, calls or results, and else the second."""

_ESCAPE = "\ufdd0"
"""A noncharacter that works as a backslash. Data is escaped before the template joins it to real control
tokens, and unescaped only after the result has been cut at those."""
_LONGEST_CACHED = 1 << 15


class TemplateError(InputError):
    """The chat template cannot lay out these messages."""


class ChatFormat:
    """The chat format of one tokenizer: its template, which one of `FAMILIES` must fit, or else raw text.

    Args:
        tokenizer: A fast transformers tokenizer. If it is ChatML and cannot lay out tools, our template
            lays out the conversations that have any.
        thinking: The template's `enable_thinking`, and whether SFT's examples keep their reasoning.
    """

    def __init__(self, tokenizer: Any, *, thinking: bool = True) -> None:
        self.tokenizer, self._thinking = tokenizer, thinking
        self._controls = {
            token.content: index
            for index, token in tokenizer.added_tokens_decoder.items()
            if token.special or re.fullmatch("<.+>", token.content)
        }
        # With both, it is a chat model's, though it may have no template: SFT trains such tokenizers.
        if tokenizer.eos_token == END and parsing.CALL in self._controls:
            tokenizer.chat_template = tokenizer.chat_template or CHATML_TEMPLATE
        if not self._controls or not (tokenizer.chat_template or tokenizer.eos_token in self._controls):
            raise InputError(
                "The tokenizer has neither ChatML's or another format's special tokens nor an eos_token, so "
                "no reply could end. Set eos_token in its tokenizer_config.json."
            )
        controls = "|".join(map(re.escape, sorted(self._controls, key=len, reverse=True)))
        self._control, self._control_start = re.compile(controls), re.compile(f"(?={controls})(.)")

        self._plain = tokenizers.Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        self._plain.add_special_tokens(list(self._controls))
        self._plain.encode_special_tokens = True  # Spells them out, as any other text.
        self._plain.no_truncation()
        self._plain.no_padding()
        self._encode_text = functools.lru_cache(256)(self._spell)  # Most prompts repeat the tool schemas.

        self._knows_tools, self.is_raw = True, not tokenizer.chat_template
        """Raw text has no template: a reply simply continues the text of its prompt."""
        if self.is_raw:
            adds_bos = tokenizer.encode("a")[:1] == [tokenizer.bos_token_id]
            self._template = "{{ bos_token }}" * adds_bos + RAW_TEMPLATE
            self.family = raw_text(tokenizer.eos_token)
        else:
            self._template = tokenizer.get_chat_template()
            self._find_family()
        self.end_ids = tuple(self._controls[end] for end in self.family.ends if end in self._controls)
        """The tokens that end a turn. The template's own is `end_id`."""
        self.end_id = self.end_ids[0]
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
        if not self.is_raw:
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
        tokens = self._encode(self.render(messages, tools, reply=True))
        return tokens or [self.end_id]  # Raw text may be empty, and the first token needs one before it.

    def continuation(self, last_token: int, messages: Sequence[Message]) -> list[int]:
        """The tokens between two sampled turns: tool results or a user's message, and the next header."""
        return [self.end_id] * int(last_token not in self.end_ids) + self._encode(self._after_turn(messages))

    def example(self, messages: Sequence[Message], tools: Schemas = ()) -> tuple[list[int], list[bool]]:
        """A conversation for SFT, in the tokens of a rollout that sampled its turns, and a mask of those.

        A turn whose `weight` is 0 is not in the mask. The template is not given the whole conversation, since
        it may rewrite earlier turns, which a rollout never does.
        """
        turns = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
        if turns[0]:
            tokens = self.prompt(messages[: turns[0]], tools)
        else:  # The assistant speaks first, and no template takes an empty conversation.
            before, header, _ = self._cut(self.render([_ANSWER], tools).rpartition(_MARK)[0])
            tokens = (
                self._encode(before + header + self._reply_prefix) if header else self.prompt([_EMPTY], tools)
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
        released._template = CHATML_TEMPLATE if CHATML_TEMPLATE.rstrip() in self._template else self._template
        text = released.render(messages, tools)
        given = f"(?:{re.escape(_NO_THOUGHTS)}|{re.escape(released._find_reply_prefix())})?"
        written = bytearray(len(text))
        header, end = map(re.escape, (self.family.header, self.family.ends[0]))
        for turn in re.finditer(f"{header}{given}(.*?{end})", text, re.DOTALL):
            written[turn.start(1) : turn.end(1)] = b"\1" * len(turn[1])
        pieces = list(self._tokens_with_ends(text))
        return [token for token, _ in pieces], [bool(written[end - 1]) for _, end in pieces]

    def parse(self, tokens: Sequence[int], tools: Schemas = ()) -> parsing.Reply:
        """Reads a sampled turn, given without its stop token. `tools` are those on offer."""
        return self.read(self.decode(tokens), tools)

    def read(
        self,
        text: str,
        tools: Schemas = (),
        *,
        partial: bool = False,
        is_call: Callable[[parsing.Call], bool] = lambda _: True,
    ) -> parsing.Reply:
        """`parse` for text, with the options of `parse_reply`."""
        return parsing.parse_reply(
            text,
            self.family.calls,
            tools,
            in_reasoning=self.opens_reasoning,
            partial=partial,
            is_call=is_call,
        )

    def decode(self, tokens: Sequence[int]) -> str:
        return self._plain.decode(list(tokens), skip_special_tokens=False)

    def render(self, messages: Sequence[Message], tools: Schemas = (), *, reply: bool = False) -> str:
        """The template's text, in which any control token that came from data is escaped."""
        if not self._knows_tools and (tools or any(each.get("tool_calls") for each in messages)):
            raise TemplateError(
                "The tokenizer's chat template cannot lay out tools. Use a model that was trained to call "
                "them, or set model.tokenizer to a copy with such a template."
            )
        calls = self.family.calls
        return self._render([self._escape_message(each, calls) for each in messages], tools, reply=reply)

    def _render(self, escaped: list[Message], tools: Schemas = (), *, reply: bool = False) -> str:
        try:
            return self.tokenizer.apply_chat_template(
                escaped,
                tools=self._escape(list(tools)) or None,
                chat_template=self._template,
                add_generation_prompt=reply,
                enable_thinking=self._thinking,
                strftime_now=_TODAY.strftime,
                tokenize=False,
            )
        except (jinja2.TemplateError, TypeError) as error:
            raise TemplateError(
                f"The model's chat template refuses the conversation ({error}). Rewrite it to suit, or use "
                "another model."
            ) from None

    def _cut(self, text: str) -> tuple[str, str, str]:
        """Partitions at the first header of an assistant's turn."""
        if self.is_raw:
            return "", "", text
        before, header, after = text.partition(self.family.header)
        if not header:
            raise TemplateError(
                "The model's chat template opens no assistant's turn here. Begin with a user's message."
            )
        return before, header, after

    def _after_question(self, messages: Sequence[Message], *, reply: bool = False) -> str:
        """The text of messages that follow a question, from where the assistant starts to write."""
        return self._cut(self.render([_QUESTION, *messages], reply=reply).partition(_MARK)[2])[2]

    def _after_turn(self, messages: Sequence[Message], *, reply: bool = True) -> str:
        return self._after_question([_ANSWER, *messages], reply=reply).partition(self.family.ends[0])[2]

    def _written(self, message: Message) -> str:
        """What the model writes for an assistant's message, from the end of its prompt to its stop token."""
        said: Message = {key: message[key] for key in ("role", "content", "tool_calls") if key in message}
        end = self.family.ends[0]
        text = self._after_question([said]).partition(end)[0].removeprefix(_NO_THOUGHTS)
        reasoning = self._escape(message.get("reasoning_content") or "").strip("\n")
        if self.keeps_reasoning and (reasoning or self._always_has_think_block):
            text = _THOUGHTS.format(reasoning) + text
        return text.removeprefix(self._reply_prefix) + end

    def _find_reply_prefix(self) -> str:
        return self._after_question([], reply=True)

    def _find_family(self) -> None:
        """Sets `family` by how the template lays out a call, and adds its template for tools if need be."""
        call = {"type": "function", "function": {"name": _PROBE.name, "arguments": _PROBE.arguments}}
        text = self._render([_QUESTION, {"role": "assistant", "content": "", "tool_calls": [call]}])
        for family in FAMILIES:
            turn, end, _ = text.partition(_MARK)[2].partition(family.header)[2].partition(family.ends[0])
            if end not in self._controls:
                continue
            self.family = family
            if _PROBE.name in text:
                if parsing.parse_reply(turn, family.calls, [call]).calls != [_PROBE]:
                    continue
            elif family.tool_template:
                both = (family.tool_template, self._template)  # Jinja drops a template's last newline.
                self._template = _EITHER % tuple(each.removesuffix("\n") for each in both)
            else:
                self._knows_tools = False
            return
        raise InputError(
            f"The chat template of {self.tokenizer.name_or_path or 'the tokenizer'} does not put turns "
            "between the tokens, and calls in the format, of a known family: "
            f"{'; '.join(each.name for each in FAMILIES)}. Use such a model, or a copy of the tokenizer "
            "without its template."
        )

    def _escape_message(self, message: Message, calls: CallFormat) -> Message:
        escaped = self._escape({key: value for key, value in message.items() if value or key != "tool_calls"})
        if message["role"] == "assistant":  # A served call that was malformed comes back as text.
            for tag in filter(None, (calls.opening, calls.closing)):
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
