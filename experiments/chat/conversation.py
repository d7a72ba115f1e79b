"""A person's conversation with the agent, printed as it happens."""

import dataclasses
import json
import re
import sys

from stagent_jax.agent import Agent
from stagent_jax.agent.episode import Turn, play
from stagent_jax.agent.parsing import Reply, parse_reply
from stagent_jax.envs.prompt import list_tools, opening
from stagent_jax.errors import InputError
from stagent_jax.runs.summary import printable
from stagent_jax.sampling import Completion
from stagent_jax.trajectory import Message, Row, Trajectory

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
        """The person's next message, or /new or /quit."""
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


@dataclasses.dataclass
class Conversation:
    agent: Agent
    row: Row
    """The user's `time` and `position`, and the `tools` on offer."""
    seed: int
    temperature: float
    messages: list[Message] = dataclasses.field(default_factory=list)
    screen: Screen = dataclasses.field(default_factory=Screen)

    async def say(self, text: str) -> None:
        """Plays until the agent answers. Only then does the exchange join the conversation."""
        agent, row = self.agent, self.row | {"query": text}
        asked = [*self.messages, {"role": "user", "content": text}]
        episode = Trajectory(messages=asked if self.messages else opening(agent.config.prompt, row))

        async def policy(results: list[Message]) -> Turn | None:
            for result in results:
                self.screen.block("tool", result["content"])
            listed = list_tools(agent.config.prompt, episode.messages, agent.tools.schemas_for(row))
            return await self._take_turn(agent.chat.prompt(*listed))

        async def silent(_: Trajectory) -> None:
            return None

        try:
            ended = await play(episode, row, policy, silent, agent.tools, agent.config)
        finally:
            self.screen.close()
        if ended.status == "answered":
            self.messages = ended.messages
        else:
            print(_ENDINGS[ended.status])

    async def _take_turn(self, prompt: list[int]) -> Turn | None:
        engine, chat, shown = self.agent.engine, self.agent.chat, Reply("", "", [])
        if (room := min(engine.capacity - len(prompt), self.agent.config.max_turn_tokens)) < 1:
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

        def watch(drawn: Completion) -> bool:
            text = chat.decode(_spoken(drawn)).rstrip("\ufffd")  # The next token may complete a character.
            show(parse_reply(text, in_reasoning=chat.opens_reasoning, partial=True))
            return False

        with engine.session(self.seed, self.temperature) as session:
            drawn = await session.generate(prompt, room, watch=watch)
        show(reply := chat.parse(_spoken(drawn)))
        return Turn(reply, not drawn.stopped)


def _spoken(drawn: Completion) -> list[int]:
    return drawn.tokens[:-1] if drawn.stopped else drawn.tokens
