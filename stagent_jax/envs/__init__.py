"""Environments: the `Env` interface, and the one that ships, with MCP tools and a judge."""
