"""Prefill and decode in transformers' `generate`."""

import statistics
from typing import Any

import numpy as np
import torch

from experiments.bench.peers import common


def measure(fields: dict[str, Any], prompts: np.ndarray, steps: int) -> dict[str, float]:
    """Returns the median seconds of `prefill` and of one decode `step`. The first batch warms up."""
    device = common.set_up()
    model = common.random_model(fields, device)
    common.sample_plainly(model)
    _, *timed = [_generate(model, torch.tensor(batch, device=device), steps) for batch in prompts]
    return {name: statistics.median(each[name] for each in timed) for name in timed[0]}


@torch.inference_mode()
def _generate(model: Any, prompts: torch.Tensor, steps: int) -> dict[str, float]:
    first_logits: list[float] = []

    def note_first(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        if not first_logits:
            first_logits.append(common.now())
        return scores

    mask, start = torch.ones_like(prompts), common.now()
    tokens = model.generate(
        prompts, attention_mask=mask, max_new_tokens=1 + steps, logits_processor=[note_first]
    )
    end = common.now()
    assert tokens.shape[1] == prompts.shape[1] + 1 + steps
    return {"prefill": first_logits[0] - start, "step": (end - first_logits[0]) / steps}
