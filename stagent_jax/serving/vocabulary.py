"""A tokenizer's tokens as bytes, and sets of them as the masks that the sampler takes."""

from collections.abc import Iterable, Sequence

import llguidance
import numpy as np

from stagent_jax.agent import ChatFormat


class Vocabulary:
    def __init__(self, chat: ChatFormat, stop_ids: Sequence[int]) -> None:
        self.size = len(chat.tokenizer)
        self.stop_ids = frozenset(token for token in stop_ids if token < self.size)
        self.added: dict[str, int] = chat.tokenizer.get_added_vocab()
        """The ids of tags and control tokens."""
        self.calls = chat.family.calls
        """How the model writes calls."""
        self.trie = llguidance.LLTokenizer(
            chat.tokenizer.backend_tokenizer.to_str(), eos_token=sorted(self.stop_ids)
        )
        self.longest = max(len(self.bytes_of(token)) for token in range(self.size))

    def bytes_of(self, token: int) -> bytes:
        """They may be only a part of a character."""
        return self.trie.decode_bytes([token])

    def text_of(self, tokens: Sequence[int]) -> str:
        return self.trie.decode_str(list(tokens))

    def without(self, tokens: Iterable[int]) -> np.ndarray:
        """The mask of all other tokens."""
        allowed = np.ones(self.size, bool)
        allowed[list(tokens)] = False
        return np.packbits(allowed, bitorder="little")
