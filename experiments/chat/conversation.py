"""A person's conversation with the agent, printed as it happens."""

import contextlib
import dataclasses
import json
import re
import sys

from stagent_jax.agent import AgentConfig, ChatFormat, Toolbox
from stagent_jax.agent.episode import Turn, run_episode
from stagent_jax.agent.parsing import Reply
from stagent_jax.envs.base import Observation
from stagent_jax.envs.prompt import list_tools, opening
from stagent_jax.envs.tool_env import ToolEnv, ToolEnvs
from stagent_jax.errors import InputError
from stagent_jax.runs.summary import printable
from stagent_jax.sampling import Completion, Engine
from stagent_jax.trajectory import Message, Row, Schemas, Trajectory

HELP = "/new clears the conversation, Ctrl-C stops a reply, and Ctrl-D or /quit leaves."

_LABEL_WIDTH = 10
_ENDINGS = {
    "length": "The agent ran out of tokens, so this message is forgotten. /new clears the conversation.",
    "turns": "The agent used all of its turns without answering, so this message is forgotten.",
}


class Screen:
    """Reads the person's messages, and prints labelled blocks, the last of which may grow."""

    def __init__(self) -> None:
        self._label = ""

    def ask(self) -> str:
        """Returns the person's next message, or /new or /quit."""
        print()
        while True:
            text = self._read_line()
            if text in ("/new", "/quit") or not re.fullmatch("(/[a-z?]*)?", text, re.IGNORECASE):
                return text
            if text:
                print(f"There is no command {text}. {HELP}")

    def _read_line(self) -> str:
        typed = sys.stdin.isatty()
        try:
            text = input("you".ljust(_LABEL_WIDTH) if typed else "").removeprefix("\ufeff").strip()
            text.encode()  # In some locales Python lets bad bytes through, as halves of surrogate pairs.
        except (EOFError, KeyboardInterrupt):
            print(end="\n" * typed)  # Or the shell's prompt would follow ours.
            return "/quit"
        except UnicodeError:
            raise InputError(f"The input is not {sys.stdin.encoding} text. Convert it to that.") from None
        if not typed:
            self.block("you", text)
        return text

    def add(self, label: str, text: str) -> None:
        if text and label != self._label:
            self.close()
            print(label.ljust(_LABEL_WIDTH), end="")
            self._label, text = label, text.lstrip()
        text = printable(text.replace("\t", "    "))
        print(text.replace("\n", "\n" + " " * _LABEL_WIDTH), end="", flush=True)

    def block(self, label: str, text: str) -> None:
        self.close()
        self.add(label, text)
        self.close()

    def close(self) -> None:
        if self._label:
            print(flush=True)
        self._label = ""


class _Exchange(ToolEnv):
    """An episode that starts from the conversation so far, and ends at the agent's next answer."""

    def __init__(self, row: Row, messages: list[Message], shared: ToolEnvs) -> None:
        super().__init__(row, 0, shared)
        self._messages = messages

    async def reset(self) -> Observation:
        self._tools = self._shared.tools  # It opens no sessions, since a tool's state outlasts one message.
        return Observation(self._messages, self._tools.schemas_for(self.row))


@dataclasses.dataclass
class Conversation:
    """Runs one episode for each of the person's messages."""

    engine: Engine
    chat: ChatFormat
    tools: Toolbox
    config: AgentConfig
    row: Row
    """The `tools` on offer, and the fields that the prompt shows or the tools are sent."""
    seed: int
    temperature: float
    messages: list[Message] = dataclasses.field(default_factory=list)
    screen: Screen = dataclasses.field(default_factory=Screen)

    async def say(self, text: str) -> None:
        """Runs the agent until it answers. Only then does the exchange join the conversation."""
        config, row = self.config, self.row | {"query": text}
        asked = {"role": "user", "content": text}
        messages = [*self.messages, asked] if self.messages else opening(config.prompt, row)
        env = _Exchange(row, messages, ToolEnvs(self.tools, config.prompt, config.max_turns))

        async def policy(episode: Trajectory, added: list[Message], tools: Schemas) -> Turn | None:
            for result in added if len(episode.messages) > len(messages) else ():
                self.screen.block("tool", result["content"])
            listed = list_tools(config.prompt, episode.messages, tools)
            return await self._take_turn(self.chat.prompt(*listed), tools)

        try:
            ended = await run_episode(env, contextlib.nullcontext(policy), config)
        finally:
            self.screen.close()
        if ended.status == "answered":
            self.messages = ended.messages
        else:
            print(printable(f"({ended.cause})") if ended.cause else _ENDINGS[ended.status])

    async def _take_turn(self, prompt: list[int], tools: Schemas) -> Turn | None:
        engine, chat, shown = self.engine, self.chat, Reply("", "", [])
        if (room := min(engine.capacity - len(prompt), self.config.max_turn_tokens)) < 1:
            return None

        def show(reply: Reply) -> None:
            nonlocal shown
            self.screen.add("thinking", reply.reasoning[len(shown.reasoning) :])
            self.screen.add("agent", reply.content[len(shown.content) :])
            for call in reply.calls[len(shown.calls) :]:
                arguments = (
                    f"({call.error})" if call.error else json.dumps(call.arguments, ensure_ascii=False)
                )
                self.screen.block("call", f"{call.name} {arguments}")
            shown = reply

        def watch(sampled: Completion) -> bool:
            text = chat.decode(_without_stop(sampled)).rstrip("\ufffd")  # A character may be incomplete.
            show(chat.read(text, tools, partial=True))
            return False

        with engine.session(self.seed, self.temperature) as session:
            sampled = await session.generate(prompt, room, watch=watch)
        show(reply := chat.parse(_without_stop(sampled), tools))
        return Turn(reply, not sampled.stopped)


def _without_stop(sampled: Completion) -> list[int]:
    return sampled.tokens[:-1] if sampled.stopped else sampled.tokens
