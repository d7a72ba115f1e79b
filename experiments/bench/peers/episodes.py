"""Episodes of several turns, with one batched `generate` for each turn. Tool results cost it no time."""

from collections.abc import Sequence
from typing import Any

import torch
import transformers

from experiments.bench.peers import common

type Contexts = list[list[list[int]]]
"""For each episode, the tokens that it reads before each turn."""


def measure(path: str, contexts: Contexts, turn_tokens: int, keep_cache: bool) -> dict[str, float]:
    common.set_up()
    model = transformers.AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32)
    common.sample_plainly(model)
    roll_out(
        model, [[turn[:8] for turn in episode] for episode in contexts], 2, keep_cache
    )  # Nothing compiles.
    start = common.now()
    roll_out(model, contexts, turn_tokens, keep_cache)
    return {"seconds": common.now() - start}


@torch.inference_mode()
def roll_out(model: Any, contexts: Contexts, turn_tokens: int, keep_cache: bool) -> list[list[int]]:
    """Returns each episode's tokens. Unless `keep_cache`, each turn reads them all again, as in TRL.

    A kept cache fixes the columns of earlier tokens, so each turn's padding then lies between the turns.
    """
    cache = transformers.DynamicCache(config=model.config) if keep_cache else None
    tokens = torch.empty((len(contexts), 0), dtype=torch.long)
    for turn in zip(*contexts, strict=True):
        tokens = torch.cat([tokens, _left_padded(turn)], 1)
        if not keep_cache:
            tokens = _left_padded(_unpadded(tokens))
        mask = (tokens >= 0).long()
        sampled = model.generate(
            tokens * mask, attention_mask=mask, past_key_values=cache, max_new_tokens=turn_tokens
        )[:, tokens.shape[1] :]
        assert sampled.shape[1] == turn_tokens
        tokens = torch.cat([tokens, sampled], 1)
    return _unpadded(tokens)


def _left_padded(rows: Sequence[list[int]]) -> torch.Tensor:
    length = max(map(len, rows))
    return torch.tensor([[-1] * (length - len(row)) + row for row in rows])


def _unpadded(tokens: torch.Tensor) -> list[list[int]]:
    return [row[row >= 0].tolist() for row in tokens]
