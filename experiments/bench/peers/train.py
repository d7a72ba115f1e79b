"""An update in transformers: cross-entropy, gradient checkpointing and fused AdamW, all in bfloat16."""

from typing import Any

import numpy as np
import torch

from experiments.bench.harness import median_seconds
from experiments.bench.peers import common


def measure(fields: dict[str, Any], tokens: np.ndarray, prompt: int, repeats: int) -> dict[str, float]:
    """`tokens` is [passes, rows, length]. No logits are made for the first `prompt` of a row."""
    device = common.set_up()
    model, ids = common.random_model(fields, device).train(), torch.tensor(tokens, device=device)
    model.gradient_checkpointing_enable()  # Ours computes each layer again too.
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-6, weight_decay=0, fused=True)

    def update() -> None:
        for rows in ids:
            labels = rows[:, prompt - 1 :].contiguous()
            model(
                input_ids=rows, labels=labels, logits_to_keep=labels.shape[1], use_cache=False
            ).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        common.now()

    return {"seconds": median_seconds(update, repeats), "bytes": common.peak_bytes()}
