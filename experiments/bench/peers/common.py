"""The device, the clock and the models that the peers share."""

import time
from typing import Any

import torch
import transformers

from experiments.bench import harness


def set_up() -> torch.device:
    torch.set_num_threads(harness.cores())
    torch.manual_seed(0)
    transformers.logging.disable_progress_bar()
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def now() -> float:
    """Returns the time, once the device has done all that was asked of it."""
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def peak_bytes() -> int:
    return torch.cuda.max_memory_allocated() if torch.cuda.is_available() else harness.peak_resident_bytes()


def random_model(fields: dict[str, Any], device: torch.device) -> Any:
    """Returns a model with random weights, made on the device and in bfloat16 so that it may fill it."""
    with device:
        return transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.for_model(**fields),
            dtype=torch.bfloat16,
            attn_implementation="sdpa",
            experts_implementation="grouped_mm",
        )


def sample_plainly(model: Any) -> None:
    """Makes the model sample from the whole distribution, as the engine does, and with no stop token."""
    model.eval().generation_config = transformers.GenerationConfig(do_sample=True, top_k=0, pad_token_id=0)
