"""Three whole GSPO steps of `qwen3_30b_a3b_lora_gpu`, with their time and peak memory.

Nothing is downloaded: the weights are random, and the tokenizer is the demo's. The real tools are served and
fill the prompt, but a random policy seldom writes a call that they can run.
"""

import contextlib
import tempfile
from pathlib import Path

import stagent_jax
from experiments.bench import machine, synthetic
from experiments.bench.harness import Harness
from experiments.bench.loop import Fields
from experiments.bench.results import GIB, Result, Target
from experiments.config import load_config
from stagent_jax.errors import RunError
from stagent_jax.runs.loops import gspo
from stagent_jax.storage.logs import read_metrics

FULL: Fields = {
    "steps": 3,
    "model.path": "",
    "model.architecture": synthetic.QWEN.model_dump(),
    "model.tokenizer": synthetic.SEED,
    "data.tasks": 64,
    "reward.function": f"{synthetic.__name__}:reward",
    "reward.judge.model": "",
    "rollout.staleness": 0,  # Each step then samples its own episodes, and so is whole.
    "loss.min_spread": 0,
    "eval.queries": 0,
    "export.format": "merged",
}
_VOCAB_SIZE = stagent_jax.load_config(synthetic.SEED).vocab_size
SMALL: Fields = FULL | {
    "model.architecture": synthetic.TOY.model_dump() | {"vocab_size": _VOCAB_SIZE},
    "agent.prompt": {"system": "", "tools": "names", "show": ()},
    **{"agent.max_tokens": 256, "agent.max_turn_tokens": 16, "batch.length_step": 256},
    **{"rollout.queries": 2, "rollout.group_size": 2, "data.tasks": 8},
    "engine": {"slots": 4, "prefill_rows": 4, "halvings": 0},
}


def run(harness: Harness) -> list[Result]:
    steps, peak_bytes = harness.ours(measure, SMALL if harness.small else FULL)
    times = [
        Result(
            f"LoRA GSPO step {row['step']}",
            "s",
            row["seconds"],
            note=f"{row['tokens/decoded']:,.0f} tokens sampled and {row['tokens/trained']:,.0f} trained, "
            f"{row['tool_calls']:.2f} tool calls an episode{'; it includes compiling' * (row['step'] == 1)}.",
        )
        for row in steps
    ]
    limit = Target("ours", "<=", round(80e9 / GIB, 1))
    return [*times, Result("Peak memory, LoRA GSPO", "GiB", peak_bytes / GIB, target=limit)]


class _NoExportError(Exception):
    """Ends the run before it exports 30B random weights."""


def measure(fields: Fields) -> tuple[list[Fields], int]:
    """Returns the metrics of each step, and the peak memory. The run saves a checkpoint."""

    async def loop(run: stagent_jax.Run) -> None:
        await gspo(run)
        raise _NoExportError

    with tempfile.TemporaryDirectory() as folder:
        with contextlib.suppress(_NoExportError):
            stagent_jax.train(load_config("qwen3_30b_a3b_lora_gpu", fields), folder, loop)
        steps = read_metrics(Path(folder))
    if not all(row["grad_norm"] > 0 for row in steps):
        raise RunError("A step had no gradient, so its timing means nothing.")
    return steps, machine.peak_bytes()
