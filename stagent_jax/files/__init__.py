"""Reads files as people save them. It needs only the standard library, so `tools_env` shares it."""
