"""Environments: the `Env` interface, the default one with MCP tools and a judge, and the adapters."""
