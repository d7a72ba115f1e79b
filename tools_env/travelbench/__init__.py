"""TravelBench (arXiv 2512.22673): its files, its protocol and its formula, with prompts of our own."""

from tools_env.travelbench.config import TravelBenchConfig
from tools_env.travelbench.judging import judge_refusal, make_judge
from tools_env.travelbench.rounds import Round, leaving_after, read_rounds
from tools_env.travelbench.scores import figures

__all__ = [
    "Round",
    "TravelBenchConfig",
    "figures",
    "judge_refusal",
    "leaving_after",
    "make_judge",
    "read_rounds",
]
