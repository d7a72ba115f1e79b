"""The user's side of an episode with several turns."""

import re
import unicodedata
from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated

import pydantic
from pydantic import Field

from stagent_jax.trajectory import Row, Trajectory

type User = Callable[[Trajectory], Awaitable[str | None]]
"""Plays the user after each answer: returns the next message, or None to end the episode."""

type Seed = int | Sequence[int]

type Users = Callable[[Row, Seed], User]
"""Makes the user of one episode."""

type Phrase = Annotated[str, Field(pattern=r"\S")]

_SPACED_LETTER = r"[^\W_\u3040-\u30ff\u3400-\u9fff]"  # Chinese and Japanese have no spaces between words.


class Followup(pydantic.BaseModel, extra="forbid"):
    """A turn of the scripted user."""

    text: Phrase
    cues: list[Phrase] = []
    """It is sent only in reply to a question with one of these phrases. Without cues it is always sent."""

    def replies_to(self, answer: str) -> bool:
        return not self.cues or (says(answer, "?") and any(says(answer, cue) for cue in self.cues))


class Script(pydantic.BaseModel):
    """The field of a row that the scripted user reads."""

    followups: list[Followup] = []

    def unsent(self, episode: Trajectory) -> list[Followup]:
        turns = sum(message["role"] == "user" for message in episode.messages)
        return self.followups[max(turns - 1, 0) :]


def scripted_user(row: Row, seed: Seed = 0) -> User:
    """Sends the row's `followups` in order, and leaves at the first that the agent does not ask for."""
    script = Script.model_validate(row)

    async def reply(episode: Trajectory) -> str | None:
        unsent = script.unsent(episode)
        return unsent[0].text if unsent and unsent[0].replies_to(episode.answer) else None

    return reply


def says(text: str, phrase: str) -> bool:
    """Whether `text` holds `phrase` as whole words, in any case."""
    phrase = _plain(phrase)
    before = f"(?<!{_SPACED_LETTER})" if re.match(_SPACED_LETTER, phrase[0]) else ""
    after = f"(?!{_SPACED_LETTER})" if re.match(_SPACED_LETTER, phrase[-1]) else ""
    return bool(re.search(before + re.escape(phrase) + after, _plain(text)))


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("’", "'").split())
