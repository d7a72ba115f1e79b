"""Compiles a config for a TPU slice that is not here, and says whether it fits."""
