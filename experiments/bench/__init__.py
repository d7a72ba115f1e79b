"""Measures the product's real code paths."""
