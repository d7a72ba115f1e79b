"""TravelBench (arXiv 2512.22673): its files, its protocol and its formula, with prompts of our own."""

from stagent_jax.evaluation.travelbench.config import TravelBenchConfig
from stagent_jax.evaluation.travelbench.judging import judge_refusal, make_judge
from stagent_jax.evaluation.travelbench.rounds import Round, leaving_after, read_rounds
from stagent_jax.evaluation.travelbench.scores import figures

__all__ = [
    "Round",
    "TravelBenchConfig",
    "figures",
    "judge_refusal",
    "leaving_after",
    "make_judge",
    "read_rounds",
]
