"""Scores a checkpoint or an endpoint on benchmarks, and compares several."""
