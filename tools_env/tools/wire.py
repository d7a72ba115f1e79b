"""What every server of these tools says alike over MCP: their schemas, and why a call is wrong."""

from collections.abc import Mapping
from typing import Any

import pydantic
from fastmcp.server.dependencies import get_context
from fastmcp.tools import ToolResult
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from tools_env.errors import RefusalError
from tools_env.tools.request import Request

_MAX_ERROR = 200  # characters
_PLAINER = {"missing": "required", "extra_forbidden": "no such parameter", "tuple_type": "must be a list"}


def describe(request: type[Request]) -> dict[str, Any]:
    """The tool's `name`, `description` and `parameters`."""
    schema = request.model_json_schema(schema_generator=_TerseSchema)
    del schema["title"]
    description = " ".join(schema.pop("description").split())
    return {"name": request.tool, "description": description, "parameters": schema}


def call_meta() -> dict[str, Any]:
    """The `_meta` of the call that is being answered."""
    context = get_context().request_context
    return without_nulls((context and context.meta) or {})


def without_nulls(mapping: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if value is not None}


def refusal(error: pydantic.ValidationError | RefusalError) -> ToolResult:
    """To be returned, not raised: a policy in training earns thousands, and FastMCP logs each exception."""
    reason = str(error) if isinstance(error, RefusalError) else _first_problem(error)
    return ToolResult(reason[:_MAX_ERROR], is_error=True)


def _first_problem(error: pydantic.ValidationError) -> str:
    problem = error.errors()[0]
    message = _PLAINER.get(problem["type"], problem["msg"])
    message = message.removeprefix("Value error, ").replace("Input should be", "must be")
    return f"{problem['loc'][0]}: {message}" if problem["loc"] else message


class _TerseSchema(GenerateJsonSchema):
    """Leaves out titles and nulls, which would only lengthen every prompt."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def nullable_schema(self, schema: Any) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        return without_nulls(super().default_schema(schema))
