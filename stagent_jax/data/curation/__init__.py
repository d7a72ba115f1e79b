"""Turns millions of logged queries into a small, varied and graded pool."""
