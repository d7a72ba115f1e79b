"""Serves the tools over MCP, each behind its own cache."""

import datetime
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pydantic
from fastmcp import FastMCP
from fastmcp.server.dependencies import get_context
from fastmcp.tools import Tool, ToolResult
from mcp.types import ToolAnnotations
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from tools_env.errors import RefusalError
from tools_env.tools import TOOLS
from tools_env.tools.request import Request, Situation
from tools_env.world import EMBEDDED_MAP, World, embedded_world

_MAX_ERROR = 200  # characters


def create_server(
    osm: str | Path | None = None,
    *,
    now: datetime.datetime | None = None,
    seed: int = 0,
    cache_size: int = 16_384,
) -> FastMCP:
    """Builds the MCP server.

    Args:
        osm: An OpenStreetMap extract. The default is the embedded map of central Helsinki.
        now: The time of calls that have none in their `_meta`. The default is the real clock.
        seed: Decides the simulated weather. The generated tasks' answers assume 0.
        cache_size: How many results each tool keeps.

    Raises:
        DataError: `osm` cannot be used.
    """
    world = embedded_world() if osm is None and seed == 0 else World(Path(osm or EMBEDDED_MAP), seed)
    server = FastMCP("tools_env", instructions="Map data © OpenStreetMap contributors, under the ODbL.")
    for request in TOOLS:
        schema = request.model_json_schema(schema_generator=_TerseSchema)
        del schema["title"]
        tool = CachedTool(
            name=request.tool,
            description=" ".join(schema.pop("description").split()),
            parameters=schema,
            annotations=ToolAnnotations(read_only_hint=True, open_world_hint=False),
            request=request,
            answer=functools.lru_cache(cache_size)(functools.partial(request.answer, world=world)),
            now=now,
        )
        server.add_tool(tool)
    return server


class CachedTool(Tool):
    """Validates a call, situates it and answers it.

    A bad call is returned as an error, not raised: a policy in training makes thousands, and FastMCP logs
    each exception.
    """

    request: type[Request]
    answer: Callable[[Request], str]
    now: datetime.datetime | None

    async def run(self, arguments: dict[str, Any]) -> ToolResult:
        try:
            request = self.request.model_validate(_without_nulls(arguments))
            return ToolResult(self.answer(request.situated(self._situation())))
        except pydantic.ValidationError as error:
            reason = _first_problem(error)
        except RefusalError as error:
            reason = str(error)
        return ToolResult(reason[:_MAX_ERROR], is_error=True)

    def _situation(self) -> Situation:
        context = get_context().request_context
        meta = _without_nulls((context and context.meta) or {})
        return Situation.model_validate({"time": self.now or datetime.datetime.now(), **meta})


class _TerseSchema(GenerateJsonSchema):
    """Leaves out titles and nulls, which would only lengthen every prompt."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def nullable_schema(self, schema: Any) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        return _without_nulls(super().default_schema(schema))


def _without_nulls(mapping: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if value is not None}


def _first_problem(error: pydantic.ValidationError) -> str:
    problem = error.errors()[0]
    plainer = {"missing": "required", "extra_forbidden": "no such parameter", "tuple_type": "must be a list"}
    message = plainer.get(problem["type"], problem["msg"])
    message = message.removeprefix("Value error, ").replace("Input should be", "must be")
    return f"{problem['loc'][0]}: {message}" if problem["loc"] else message
