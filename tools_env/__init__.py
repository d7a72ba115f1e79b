"""Map and travel tools as an MCP server, with tasks whose answers can be checked."""

from tools_env.errors import DataError
from tools_env.server import create_server

__all__ = ["DataError", "create_server"]
