"""Samples a reply so that it can be trained on, whatever the request demands of it."""

import dataclasses

import numpy as np

from stagent_jax.sampling import Completion, Session, Shaping
from stagent_jax.sampling.engine import Watcher
from stagent_jax.trajectory import Trajectory


class OnPolicySampler:
    """Passes one reply's calls on to a session, and records what is sampled.

    The trainer could match neither a cut nor a mask, so every token is sampled from the whole distribution.
    One that the mask bars is replaced by one sampled under the mask, which is context and is not trained.
    Both have the same noise, so the reply is that which the mask alone would give.
    """

    def __init__(self, session: Session, prompt_length: int, no_routes: np.ndarray | None) -> None:
        self._session, self._start = session, prompt_length
        self._draws: list[tuple[float, int]] = []  # Each token's log-prob and version; 0 and -1 if replaced.
        self._routes = no_routes

    def written(self, tokens: list[int]) -> Trajectory:
        """The record of the tokens that the reply has kept."""
        logprobs, versions = np.reshape(self._draws[: len(tokens)], (-1, 2)).T
        routes = None if self._routes is None else self._routes[: self._start + len(tokens)]
        return Trajectory(
            tokens=np.array(tokens), mask=versions >= 0, logprobs=logprobs, versions=versions, routes=routes
        )

    async def generate(
        self, tokens: list[int], max_tokens: int, *, shaping: Shaping, watch: Watcher | None = None
    ) -> Completion:
        """As `Session.generate`. The completion has only `tokens` and `raw_logprobs`."""
        free = Shaping(raw_logprobs=True) if shaping.raw_logprobs else None  # None runs the plain program.
        masked = dataclasses.replace(free or Shaping(), allowed=shaping.allowed)
        kept, is_over, is_barred = Completion(), False, False

        def take(sampled: Completion) -> bool:
            nonlocal is_over, is_barred
            for index in range(len(kept.tokens) - start, len(sampled.tokens)):
                if is_barred := not _allows(shaping.allowed, sampled.tokens[index]):
                    break
                kept.tokens.append(sampled.tokens[index])
                kept.raw_logprobs += sampled.raw_logprobs[index : index + 1]
                self._draws.append(
                    (0, -1) if replacing else (sampled.logprobs[index], sampled.versions[index])
                )
            has_ended = len(kept.tokens) == max_tokens or (sampled.stopped and not is_barred)
            is_over = bool(watch and kept.tokens and watch(kept)) or has_ended
            return is_over or is_barred

        del self._draws[len(tokens) - self._start :]  # The reply may not have kept all of the last call's.
        while not is_over:
            start, replacing, context = len(kept.tokens), is_barred, tokens + kept.tokens
            count, how = (1, masked) if replacing else (max_tokens - start, free)
            if self._routes is not None:  # If the call is cancelled, these still hold.
                self._routes = self._routes[: len(context) - 1]
            self._routes = (await self._session.generate(context, count, shaping=how, watch=take)).routes
        return kept


def _allows(mask: np.ndarray | None, token: int) -> bool:
    return mask is None or bool(mask[token // 8] >> token % 8 & 1)
