"""Scores a checkpoint or an endpoint, or compares several."""
