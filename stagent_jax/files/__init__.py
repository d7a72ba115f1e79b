"""Reads files as people save them, from `records.py`; writes them whole; and tells when they have changed.

It never imports JAX, so `tools_env` shares it.
"""
