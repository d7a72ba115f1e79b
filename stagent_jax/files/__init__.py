"""Reads files as people save them. It never imports JAX, so `tools_env` shares it."""
