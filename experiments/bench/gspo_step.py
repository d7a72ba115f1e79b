"""A whole GSPO step, from sampling to the update, against TRL's GRPOTrainer set to GSPO."""

import dataclasses
import statistics
import tempfile

from experiments.bench import loop, synthetic
from experiments.bench.harness import Harness
from experiments.bench.peers import StepShapes, even_share
from experiments.bench.results import Result, Target
from stagent_jax import load_config, save_pretrained
from stagent_jax.agent import Trajectory, load_tokenizer
from stagent_jax.agent.trajectory import Row
from stagent_jax.model import Transformer, init_params

_MODEL = {"width": 256, "num_layers": 4, "num_heads": 8, "mlp_width": 128, "num_experts": 32, "top_k": 4}
FULL = StepShapes(queries=8, group_size=8, new_tokens=64, microbatch=16, warm_up=1, repeats=3), _MODEL
SMALL = (
    StepShapes(queries=2, group_size=2, new_tokens=8, microbatch=2, warm_up=1, repeats=1),
    synthetic.TOY.model_dump(include=set(_MODEL)),
)


def run(harness: Harness) -> list[Result]:
    work, shapes = SMALL if harness.small else FULL
    with tempfile.TemporaryDirectory() as folder:
        harness.ours(write_model, shapes, folder)
        record = harness.ours(loop.train, _fields(work, folder))
        peers = harness.peer("gspo_step", folder, record.prompts, work)
    timed = record.steps[work.warm_up :]
    result = Result(
        "GSPO step",
        "s",
        statistics.median(row["seconds"] for row in timed),
        target=Target("ratio", ">=", 2),
        speedup=True,
        note=f"Prompts average {statistics.fmean(map(len, record.prompts)):.1f} tokens, and our replies "
        f"{statistics.fmean(row['sampled_tokens'] for row in timed):.1f}.",
    )
    if not peers:
        return [result]
    each = (
        f"With {experts} experts TRL takes {peer['seconds']:.3g} s, for replies of {peer['tokens']:.1f}."
        for experts, peer in peers.items()
    )
    fastest = min(peer["seconds"] for peer in peers.values())
    return [dataclasses.replace(result, peer=fastest, against="TRL", note=" ".join([result.note, *each]))]


def write_model(shapes: dict[str, int], folder: str) -> None:
    """Random weights that both sides load, with the demo's tokenizer."""
    model = Transformer(load_config(synthetic.SEED).model_copy(update=shapes))
    save_pretrained(model, init_params(model, 0), folder, tokenizer=load_tokenizer(synthetic.SEED))


def reward(row: Row, trajectory: Trajectory) -> float:
    return even_share([token for token, own in zip(trajectory.tokens, trajectory.mask, strict=True) if own])


def _fields(work: StepShapes, folder: str) -> loop.Fields:
    """One update a step, so that neither side needs a pass for old log-probs. No group is left out."""
    return {
        "steps": work.warm_up + work.repeats,
        "model.path": folder,
        "data.tasks": work.queries,
        "agent.max_turns": 1,
        "agent.max_turn_tokens": work.new_tokens,
        "engine.slots": work.queries * work.group_size,
        "reward.function": f"{__name__}:reward",
        "rollout.queries": work.queries,
        "rollout.group_size": work.group_size,
        "rollout.staleness": 0,
        "batch.minibatches": 1,
        "batch.microbatch": work.microbatch,
        "batch.length_step": 16,
        "loss.min_spread": 0,
        "optimizer": {"learning_rate": work.learning_rate},
    }
