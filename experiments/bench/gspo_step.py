"""A whole GSPO step, from sampling to the update, against TRL's GRPOTrainer set to GSPO."""

import dataclasses
import random
import statistics
import tempfile

from experiments.bench import loop, synthetic
from experiments.bench.harness import Harness
from experiments.bench.peers import StepShapes
from experiments.bench.results import Result, Target
from stagent_jax import load_config, save_pretrained
from stagent_jax.agent import load_tokenizer
from stagent_jax.model import Transformer, init_params

_METRICS = ("seconds", "time/sampling", "time/training", "sampled_tokens")
_MOE = {"width": 256, "num_layers": 4, "num_heads": 8, "mlp_width": 128, "num_experts": 32, "top_k": 4}
_TOY = synthetic.TOY.model_dump(include=set(_MOE))
_TARGETS = {"short": {"TRL": 2}, "long": {"TRL": 6}}
"""How many times as fast as each peer our step is to be."""

_STEP = StepShapes(queries=8, group_size=8, new_tokens=64, microbatch=16, warm_up=1, repeats=3)
_TOY_STEP = StepShapes(queries=2, group_size=2, new_tokens=8, microbatch=2, warm_up=1, repeats=1)
FULL = {"short": _STEP, "long": dataclasses.replace(_STEP, system_tokens=768)}
SMALL = {"short": _TOY_STEP, "long": dataclasses.replace(_TOY_STEP, system_tokens=48)}


def run(harness: Harness) -> list[Result]:
    cases = [(model, prompts) for prompts in FULL for model in ("dense", "MoE")]
    return [result for case in cases for result in compare(harness, *case)]


def compare(harness: Harness, model: str, prompts: str) -> list[Result]:
    """Measures one case: the `dense` or the `MoE` model, with `short` or `long` prompts."""
    work = (SMALL if harness.small else FULL)[prompts]
    with tempfile.TemporaryDirectory() as folder:
        harness.ours(write_model, shapes(model, small=harness.small), folder)
        record = harness.ours(train, work, folder)
        peers = {"TRL": harness.peer("gspo_step", folder, record.prompts, work)}
    timed = record.steps[work.warm_up :]
    ours = {name: statistics.median(row[name] for row in timed) for name in _METRICS}
    note = (
        f"Prompts average {statistics.fmean(map(len, record.prompts)):.1f} tokens, and our replies "
        f"{ours['sampled_tokens']:.1f}. We sample for {ours['time/sampling']:.3g} s and train for "
        f"{ours['time/training']:.3g} s."
    )
    note += "".join(
        f" {name}'s replies average {peer['tokens']:.1f}." for name, peer in peers.items() if peer
    )
    return [
        Result(
            f"GSPO step, {model}, {prompts} prompts",
            "s",
            ours["seconds"],
            peer.get("seconds"),
            name,
            target=Target("ratio", ">=", _TARGETS[prompts][name]),
            speedup=True,
            note=note if name == "TRL" else "",
        )
        for name, peer in peers.items()
    ]


def shapes(model: str, *, small: bool = False) -> dict[str, int]:
    """Returns a model's shapes. The dense MLP is as wide as a token's experts together."""
    moe = _TOY if small else _MOE
    dense = moe | {"mlp_width": moe["mlp_width"] * moe["top_k"], "num_experts": 0, "top_k": 0}
    return {"MoE": moe, "dense": dense}[model]


def write_model(shapes: dict[str, int], folder: str) -> None:
    """Writes the random weights that every side loads, with the demo's tokenizer."""
    model = Transformer(load_config(synthetic.SEED).model_copy(update=shapes))
    save_pretrained(model, init_params(model, 0), folder, tokenizer=load_tokenizer(synthetic.SEED))


def system_message(length: int) -> str:
    """Returns text of `length` tokens, drawn from the whole vocabulary so that it reaches many experts."""
    tokenizer = load_tokenizer(synthetic.SEED)
    pieces = [tokenizer.decode([i]) for i in range(len(tokenizer)) if i not in tokenizer.added_tokens_decoder]
    plain = [piece for piece in pieces if piece.isascii() and piece.isprintable()]
    text = "".join(random.Random(0).choices(plain, k=2 * length))
    return tokenizer.decode(tokenizer.encode(text)[:length])


async def train(work: StepShapes, folder: str) -> loop.Record:
    """Trains with one update a step, so that no side needs a pass for old log-probs."""
    fields = {
        "steps": work.warm_up + work.repeats,
        "model.path": folder,
        "data.tasks": work.queries,
        "agent.prompt.system": system_message(work.system_tokens),
        "agent.max_turns": 1,
        "agent.max_tokens": work.system_tokens + 256,
        "agent.max_turn_tokens": work.new_tokens,
        "engine.slots": work.queries * work.group_size,
        "engine.halvings": 0,  # Nearly every reply runs to the limit, and a stray shape would compile.
        "reward.function": f"{synthetic.__name__}:reward",
        "rollout.queries": work.queries,
        "rollout.group_size": work.group_size,
        "rollout.staleness": 0,
        "batch.minibatches": 1,
        "batch.microbatch": work.microbatch,
        "batch.length_step": 16,
        "loss.min_spread": 0,
        "optimizer": {"learning_rate": work.learning_rate},
    }
    return await loop.train(fields)
