"""Scores a checkpoint or an endpoint on benchmarks, and compares several."""

from stagent_jax.evaluation.benchmark import Benchmark, Headline, roll_out_rows
from stagent_jax.evaluation.config import EvaluationConfig
from stagent_jax.evaluation.run import evaluate
from stagent_jax.evaluation.subject import Subject

__all__ = ["Benchmark", "EvaluationConfig", "Headline", "Subject", "evaluate", "roll_out_rows"]
