"""`sweeps/split` on the whole agent's pool, with five seeds that go on from one `cascade_full`'s probe.

python -m experiments.sweep --config=sweeps/split_full --fork=runs/full/probe
"""

from configs.sweeps._bases import full_cascade
from experiments.sweep import Sweep, grid, seeds

get_config = full_cascade


def get_sweep() -> Sweep:
    return Sweep(
        command="cascade",
        trials=grid({"cascade.curriculum.split": ["random", "mean"]}, seeds(5)),
        evaluation={"eval.queries": 960},
        metrics=("evaluation/eval/reward", "evaluation/eval/greedy_success", "mean/flat_groups"),
        target_metric="",
    )
