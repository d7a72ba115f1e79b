"""The method's ablations, for `python -m experiments.sweep`. docs/sweeps.md describes them."""
