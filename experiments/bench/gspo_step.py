"""A whole GSPO step, from sampling to the update, against TRL and Tunix."""

import dataclasses
import json
import os
import random
import statistics
import subprocess
import tempfile
from pathlib import Path

from experiments.bench import loop, synthetic
from experiments.bench.harness import Harness
from experiments.bench.peers import StepShapes
from experiments.bench.results import Result, Target
from stagent_jax import RunError, load_config, save_pretrained
from stagent_jax.agent import load_tokenizer
from stagent_jax.model import Transformer, init_params

_CHECKOUT = Path(__file__).parents[2]
TUNIX = _CHECKOUT / ".venv-tunix/bin/python"

_METRICS = ("seconds", "time/sampling", "time/training", "sampled_tokens")
_MOE = {"width": 256, "num_layers": 4, "num_heads": 8, "mlp_width": 128, "num_experts": 32, "top_k": 4}
_TOY = synthetic.TOY.model_dump(include=set(_MOE))
_TARGETS = {"short": {"TRL": 2, "Tunix": 2}, "long": {"TRL": 6, "Tunix": 10}}
"""How many times as fast as each peer our step is to be."""

_STEP = StepShapes(queries=8, group_size=8, new_tokens=64, microbatch=16, warm_up=1, repeats=3)
_TOY_STEP = StepShapes(queries=2, group_size=2, new_tokens=8, microbatch=2, warm_up=1, repeats=1)
FULL = {"short": _STEP, "long": dataclasses.replace(_STEP, system_tokens=768)}
SMALL = {"short": _TOY_STEP, "long": dataclasses.replace(_TOY_STEP, system_tokens=48)}


def run(harness: Harness) -> list[Result]:
    if harness.peers and not TUNIX.exists():
        print("Tunix is not measured, for want of its environment. In a checkout, run: make bench-step")
    cases = [(model, prompts) for prompts in FULL for model in ("dense", "MoE")]
    return [result for case in cases for result in compare(harness, *case)]


def compare(harness: Harness, model: str, prompts: str) -> list[Result]:
    """Measures one case: the `dense` or the `MoE` model, with `short` or `long` prompts."""
    work = (SMALL if harness.small else FULL)[prompts]
    with tempfile.TemporaryDirectory() as folder:
        harness.ours(write_model, shapes(model, small=harness.small), folder)
        record = harness.ours(train, work, folder)
        peers = _peers(harness, model, folder, record.prompts, work)
    timed = record.steps[work.warm_up :]
    ours = {name: statistics.median(row[name] for row in timed) for name in _METRICS}
    note = (
        f"Prompts average {statistics.fmean(map(len, record.prompts)):.1f} tokens, and our replies "
        f"{ours['sampled_tokens']:.1f}. We sample for {ours['time/sampling']:.3g} s and train for "
        f"{ours['time/training']:.3g} s. Of our {len(timed)} timed steps, "
        f"{sum(row['compile_seconds'] > 0 for row in timed)} compiled."
    )
    note += "".join(
        f" {name}'s replies average {peers[name]['tokens']:.1f}." for name in peers if peers[name]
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


def _peers(
    harness: Harness, model: str, folder: str, prompts: list[list[int]], work: StepShapes
) -> dict[str, dict[str, float]]:
    """Returns each peer's metrics. Tunix has no MoE case, since on a CPU it runs every expert."""
    if work.system_tokens:  # Their steps are slow, and TRL's are fastest in small passes.
        work = dataclasses.replace(work, repeats=1, microbatch=min(work.microbatch, 4))
    compiled = model == "dense" and not (work.system_tokens or harness.small)
    peers = {"TRL": harness.peer("gspo_step", folder, prompts, work, compiled)}
    if harness.peers and model == "dense" and TUNIX.exists():
        peers["Tunix"] = tunix(folder, prompts, work)
    if idle := [name for name, peer in peers.items() if peer and not peer["moved"] > 0]:
        raise RunError(f"{idle[0]} left some weights as they were, so its time means nothing.")
    return peers


def tunix(folder: str, prompts: list[list[int]], work: StepShapes) -> dict[str, float]:
    """Returns the metrics from `peers/tunix_step.py`, which runs in Tunix's environment."""
    command = [str(TUNIX), "-m", "experiments.bench.peers.tunix_step"]
    arguments = json.dumps([folder, prompts, dataclasses.asdict(work)])
    on_cpu = os.environ | {"JAX_PLATFORMS": "cpu"}
    return json.loads(subprocess.check_output(command, input=arguments, text=True, cwd=_CHECKOUT, env=on_cpu))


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
