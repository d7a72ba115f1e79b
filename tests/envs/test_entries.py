"""MCP configs as people have them, and results as servers send them."""

import base64
import sys
from pathlib import Path

import pytest
from fastmcp import FastMCP
from mcp import types

from stagent_jax import InputError
from stagent_jax.agent import Toolbox, ToolsConfig
from stagent_jax.envs.results import Result

ENTRY = {"type": "stdio", "command": sys.executable}
shared = FastMCP("shared")


def the_same():
    return shared


@pytest.mark.parametrize(
    "wrap", [dict, lambda each: {"mcpServers": each}, lambda each: {"inputs": [], "servers": each}]
)
def test_a_config_is_unwrapped_and_its_disabled_servers_are_left_out(wrap):
    servers = {"servers": ENTRY, "off": {"url": "${UNSET}", "disabled": True}}
    assert ToolsConfig(servers=wrap(servers)).servers == {"servers": ENTRY}


def test_variables_are_filled_in(monkeypatch):
    monkeypatch.setenv("TOKEN", "t0")
    monkeypatch.delenv("UNSET", raising=False)
    args = ["--a=${TOKEN}", "${env:TOKEN}", "${UNSET:-d}", "${workspaceFolder}/x", "${OWN}", "$TOKEN"]
    found = ToolsConfig(servers={"a": ENTRY | {"args": args, "env": {"OWN": "${TOKEN}!"}}}).servers["a"]
    assert found["args"] == ["--a=t0", "t0", "d", f"{Path.cwd()}/x", "t0!", "$TOKEN"]
    assert found["env"] == {"OWN": "t0!"}


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (
            ENTRY | {"env": {"KEY": "${NOT_SET_HERE}"}},
            "a.env has .{NOT_SET_HERE}, and that variable is not set",
        ),
        (ENTRY | {"args": ["${input:api-key}"]}, "asks no questions"),
        ({"python": f"{__file__}:shared", "session": "episode"}, "would share one server object"),
        ({"python": f"{__file__}:the_same", "session": "episode"}, "would share one server object"),
    ],
)
async def test_an_entry_that_cannot_be_honoured_is_refused(entry, message):
    with pytest.raises(InputError, match=message):
        async with Toolbox(ToolsConfig(servers={"a": entry})):
            pass


def embedded(**contents):
    return types.EmbeddedResource(resource={"uri": "depot://7", **contents})


@pytest.mark.parametrize(
    ("blocks", "data", "text"),
    [
        (["Found 1."], {"depot": "Tromsø"}, 'Found 1.\n{"depot": "Tromsø"}'),
        (["Found."], {"result": [1]}, 'Found.\n{"result": [1]}'),
        ([], {"result": []}, '{"result": []}'),
        (["Oslo"], {"result": "Oslo"}, "Oslo"),
        (["Found 1.", '{"a":1}'], {"a": 1}, 'Found 1.\n{"a":1}'),
        (["Oslo", "7"], {"result": ["Oslo", 7]}, "Oslo\n7"),
        (
            [types.ResourceLink(uri="depot://7", name="P7", description="Oslo")],
            None,
            "[link depot://7] P7 | Oslo",
        ),
        ([embedded(text="Oslo")], None, "[resource depot://7]\nOslo"),
        ([embedded(blob=base64.b64encode("Tromsø".encode()).decode())], None, "[resource depot://7]\nTromsø"),
        (
            [embedded(blob="iVBORw==", mimeType="image/png")],
            None,
            "[resource depot://7] image/png, which is not text",
        ),
    ],
)
def test_all_of_a_results_data_reaches_the_model_once(blocks, data, text):
    content = [types.TextContent(text=each) if isinstance(each, str) else each for each in blocks]
    assert Result.of(types.CallToolResult(content=content, structured_content=data)).text == text
