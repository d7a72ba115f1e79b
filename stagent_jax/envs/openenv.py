"""An episode on an OpenEnv server. It speaks the protocol, since OpenEnv's package needs another fastmcp."""

import asyncio
import contextlib
import json
import re
from collections.abc import Callable
from typing import Any

import httpx2

from stagent_jax.envs.base import Env, Observation
from stagent_jax.errors import InputError, describe
from stagent_jax.trajectory import Message, Row

try:
    import websockets
except ImportError as error:
    raise InputError(f"{error}. Run: pip install 'stagent-jax[openenv]'") from error

type Json = dict[str, Any]

_LARGEST_MESSAGE = 100 * 2**20
_CLOSE_SECONDS = 10


class _InvalidActionError(ValueError):
    """The server refused a message's fields."""


def as_text(observation: Json) -> str:
    """An observation's fields as JSON, or the only one as it is. `metadata` may give the answer away."""
    shown = {name: value for name, value in observation.items() if name != "metadata" and value is not None}
    match list(shown.values()):
        case []:
            return ""
        case [str(text)]:
            return text
    return json.dumps(shown, ensure_ascii=False)


class OpenEnv(Env):
    """One session on the server, whose rewards add up. The row's fields are the arguments of its `reset`.

    The agent gets the server's MCP tools if it has any. Otherwise its reply is the action, if that is one
    string, and any other action is the tool `step`. With tools, a reply without calls ends the episode.

    Args:
        url: The server's, as in `http://localhost:8000`.
        system: The system prompt, if any.
        render: Turns an observation into what the model reads. The row's `query` comes before the first.
    """

    def __init__(self, row: Row, url: str, system: str = "", render: Callable[[Json], str] = as_text) -> None:
        if not (address := re.fullmatch(r"(?:http|ws)(s?://.+?)(?:/ws)?/*", url)):
            raise InputError("env.factory: OpenEnv's url has no scheme. Write it as http://localhost:8000.")
        self.row, self._address, self._system, self._render = row, address[1], system, render
        self._socket: Any = None
        self._has_mcp, self._text_field = False, ""
        try:
            reply = httpx2.get(f"http{self._address}/schema", timeout=60).raise_for_status()
            self._action = reply.json()["action"]
        except (httpx2.HTTPError, ValueError, KeyError) as error:
            raise ConnectionError(f"no OpenEnv server answers at the url ({describe(error)})") from None

    async def reset(self) -> Observation:
        self._socket = await websockets.connect(  # `env.timeout` is the only deadline.
            f"ws{self._address}/ws", max_size=_LARGEST_MESSAGE, open_timeout=None, ping_interval=None
        )
        arguments = {name: value for name, value in self.row.items() if name != "id"}
        observation = (await self._ask("reset", arguments))["observation"]
        if not (text := "\n\n".join(filter(None, [self.row.get("query"), self._render(observation)]))):
            raise InputError(
                "env.factory: the OpenEnv server's first observation shows no task. Give each row a `query`, "
                "or give OpenEnv a `render` that reads the observation's `metadata`."
            )
        system = [{"role": "system", "content": self._system}] if self._system else []
        tools = [{"type": "function", "function": each} for each in await self._functions()]
        return Observation([*system, {"role": "user", "content": text}], tools)

    async def step(self, message: Message) -> Observation:
        if self._text_field:
            actions = [{self._text_field: message["content"]}]
        else:
            calls = (call["function"] for call in message["tool_calls"])
            actions = [
                {"type": "call_tool", "tool_name": call["name"], "arguments": call["arguments"]}
                if self._has_mcp
                else call["arguments"]
                for call in calls
            ]
        messages, reward, done = [], 0.0, not (actions or message["invalid_tool_calls"])
        for action in actions:
            try:
                result = await self._ask("step", action)
            except _InvalidActionError as error:
                text, failed = f"Error: {error}", True
            else:
                reward, done = reward + (result["reward"] or 0), result["done"]
                text, failed = self._read(result["observation"])
            kind = {"role": "user"} if self._text_field else {"role": "tool", "is_error": failed}
            messages.append(kind | {"content": text})
            if done:
                break
        return Observation(messages, reward=reward, done=done)

    async def close(self) -> None:
        """The server hangs up once it has freed the session, which the next episode may be waiting for."""
        if self._socket:
            async with self._socket:
                with contextlib.suppress(websockets.ConnectionClosed, TimeoutError):
                    await self._socket.send('{"type": "close"}')
                    await asyncio.wait_for(self._socket.wait_closed(), _CLOSE_SECONDS)

    async def _functions(self) -> list[Json]:
        fields = {
            name: each for name, each in self._action.get("properties", {}).items() if name != "metadata"
        }
        if not fields or "tool_name" in fields or fields.get("type", {}).get("const") == "list_tools":
            with contextlib.suppress(_InvalidActionError):  # Its own action, which only looks like MCP's.
                listed = (await self._ask("step", {"type": "list_tools"}))["observation"]
                if not listed.get("tools"):
                    raise RuntimeError(f"the server lists no tools: {listed}")
                self._has_mcp = True
                return [
                    {
                        "name": each["name"],
                        "description": each["description"],
                        "parameters": each["input_schema"],
                    }
                    for each in listed["tools"]
                ]
        if [(each.get("type"), each.get("enum")) for each in fields.values()] == [("string", None)]:
            [self._text_field] = fields
            return []
        description = self._action.get("description", "Takes an action.")
        return [
            {"name": "step", "description": description, "parameters": self._action | {"properties": fields}}
        ]

    def _read(self, observation: Json) -> tuple[str, bool]:
        """What the model reads, and whether it is an error."""
        match observation if self._has_mcp else None:
            case {"error": {"error_type": "timeout" | "transport_error", "message": message}}:
                raise ConnectionError(message)
            case {"error": {"message": message}}:
                return f"Error: {message}", True
            case {"result": {"content": list(parts)} as result}:
                texts = (part.get("text", f"[{part['type']}]") for part in parts)
                return "\n".join(texts), bool(result.get("is_error") or result.get("isError"))
        return self._render(observation), False

    async def _ask(self, kind: str, data: Json) -> Json:
        with contextlib.suppress(websockets.ConnectionClosed):  # A server that has hung up has said why.
            await self._socket.send(json.dumps({"type": kind, "data": data}))
        match json.loads(await self._socket.recv()):
            case {"type": "observation", "data": result}:
                return result
            case {"data": {"code": "VALIDATION_ERROR", "errors": errors}}:
                raise _InvalidActionError("; ".join(f"{each['loc']}: {each['msg']}" for each in errors))
            case {"data": {"code": "CAPACITY_REACHED", "max_sessions": most}}:
                raise ConnectionError(
                    f"the server is full. Set env.concurrency to its {most} sessions, or fewer"
                )
            case other:
                raise RuntimeError(f"the server answered {other.get('data', other)}")
