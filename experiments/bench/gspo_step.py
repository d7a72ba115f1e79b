"""A whole GSPO step, from sampling to the update, against TRL's GRPOTrainer set to GSPO."""

import statistics
import tempfile

import jax

from experiments.bench import loop, synthetic
from experiments.bench.harness import Harness, cores
from experiments.bench.peers import StepShapes
from experiments.bench.results import Result, Target
from stagent_jax import load_config, save_pretrained
from stagent_jax.agent import load_tokenizer
from stagent_jax.model import Transformer, init_params

_METRICS = ("seconds", "time/sampling", "time/training", "sampled_tokens")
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
        counts = sorted({1, min(cores(), work.microbatch)})
        records = [harness.ours(train_on, count, _fields(work, folder)) for count in counts]
        peers = harness.peer("gspo_step", folder, records[0].prompts, work)
    each = [
        f"With {experts} experts TRL takes {peer['seconds']:.3g} s, for replies of {peer['tokens']:.1f}."
        for experts, peer in peers.items()
    ]
    fastest = min((peer["seconds"] for peer in peers.values()), default=None)

    def result(count: int, record: loop.Record) -> Result:
        timed = record.steps[work.warm_up :]
        median = {name: statistics.median(row[name] for row in timed) for name in _METRICS}
        ours = (
            f"Prompts average {statistics.fmean(map(len, record.prompts)):.1f} tokens, and our replies "
            f"{median['sampled_tokens']:.1f}. We sample for {median['time/sampling']:.3g} s and train for "
            f"{median['time/training']:.3g} s."
        )
        name, target = f"GSPO step, {count} CPU device(s)", Target("ratio", ">=", 2)
        note = " ".join([ours, *each])
        return Result(name, "s", median["seconds"], fastest, "TRL", target=target, speedup=True, note=note)

    return list(map(result, counts, records))


async def train_on(devices: int, fields: loop.Fields) -> loop.Record:
    """Trains on this many CPU devices. XLA runs a loop of small matmuls on only one core of each."""
    jax.config.update("jax_num_cpu_devices", devices)
    return await loop.train(fields)


def write_model(shapes: dict[str, int], folder: str) -> None:
    """Writes the random weights that both sides load, with the demo's tokenizer."""
    model = Transformer(load_config(synthetic.SEED).model_copy(update=shapes))
    save_pretrained(model, init_params(model, 0), folder, tokenizer=load_tokenizer(synthetic.SEED))


def _fields(work: StepShapes, folder: str) -> loop.Fields:
    """Returns the config of one update a step, so that neither side needs a pass for old log-probs."""
    return {
        "steps": work.warm_up + work.repeats,
        "model.path": folder,
        "data.tasks": work.queries,
        "agent.max_turns": 1,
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
