"""Many episodes at once, on servers in this process, on stdio and on HTTP."""

import asyncio
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from fastmcp import FastMCP

from stagent_jax import RunError
from stagent_jax.agent import Agent, AgentConfig, Toolbox, ToolsConfig
from stagent_jax.envs.toolbox import LostCallError
from tests.agent.conftest import chat_for  # noqa: F401
from tests.agent.scripted import END, ScriptedEngine, call
from tests.llm.stand_in import Raw, stand_in

pytestmark = pytest.mark.anyio

SERVER = str(Path(__file__).with_name("server.py"))
STDIO = {"command": sys.executable, "args": [SERVER]}
ROW = {"query": "Go"}

other = FastMCP("other")
other.tool(lambda text: text.upper(), name="shout")


class HttpServer:
    def __init__(self):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.entry = {"url": f"http://127.0.0.1:{self.port}/mcp"}

    async def start(self):
        self.process = await asyncio.to_thread(subprocess.Popen, [sys.executable, SERVER, str(self.port)])
        async with asyncio.timeout(120):
            while True:
                try:
                    return (await asyncio.open_connection("127.0.0.1", self.port))[1].close()
                except OSError:
                    await asyncio.sleep(0.1)

    async def restart_when_it_ends(self):
        await asyncio.to_thread(self.process.wait, 60)
        await self.start()


@pytest.fixture
async def http():
    server = HttpServer()
    await server.start()
    yield server
    server.process.kill()
    server.process.wait()


@pytest.fixture
def entry(request):
    if request.param == "http":
        return request.getfixturevalue("http").entry
    return {"python": f"{SERVER}:create"} if request.param == "python" else STDIO


@pytest.fixture
def results(chat_for):  # noqa: F811
    """Returns a function that runs an episode of these calls, one to a turn, and gives results or a cause."""
    chat, config = chat_for("qwen3_instruct_2507"), AgentConfig(prompt={"tools": "names"})

    async def run(tools, *calls):
        engine = ScriptedEngine(chat, [turn + END for turn in (*calls, "Done")])
        episode = await Agent(engine, chat, tools, config).run(ROW, seed=0)
        if episode.score.failed:
            return episode.cause
        assert episode.answer == "Done"
        return [use.result for use in episode.tool_uses]

    return run


async def test_a_server_killed_under_256_episodes_costs_only_the_calls_in_it(results):
    servers = {"doomed": STDIO, "other": {"python": f"{__file__}:other"}}
    async with Toolbox(ToolsConfig(servers=servers)) as tools:
        unlucky = (results(tools, call("crowd", size=192)) for _ in range(192))
        lucky = (results(tools, call("shout", text=f"b{n}")) for n in range(64))
        episodes = await asyncio.gather(*unlucky, *lucky)
        assert tools.take_metrics()["lost_calls"] == 192
        assert await results(tools, call("echo", text="back")) == ["back"]
    assert all("lost a call to crowd: the tool server failed" in cause for cause in episodes[:192])
    assert episodes[192:] == [[f"B{n}"] for n in range(64)]


async def test_calls_wait_for_an_http_server_to_come_back(results, http):
    async with Toolbox(ToolsConfig(servers={"remote": http.entry})) as tools:

        async def two_episodes(n):
            await results(tools, call("crowd", size=256))
            return await results(tools, call("echo", text=f"a{n}"))

        _, *episodes = await asyncio.gather(http.restart_when_it_ends(), *map(two_episodes, range(256)))
        assert tools.take_metrics()["lost_calls"] == 256
    assert [episode[0] for episode in episodes] == [f"a{n}" for n in range(256)]


async def test_a_server_that_stays_away_stops_the_run_before_any_further_call_fails(http, caplog):
    async with Toolbox(ToolsConfig(servers={"remote": http.entry}, max_outage=0.2)) as tools:
        with pytest.raises(LostCallError):
            await tools.call("die", {}, ROW)
        with pytest.raises(RunError, match=r"tools\.servers\.remote has been out of reach for over 0\.2 s"):
            await tools.call("count", {}, ROW)
    assert "tools.servers.remote has stopped answering" in caplog.text


@pytest.mark.parametrize("status", [404, 502])
async def test_a_gateway_with_no_server_behind_it_loses_the_call(status):
    def reply(request):
        server = {
            "protocolVersion": "2025-06-18",
            "capabilities": {},
            "serverInfo": {"name": "a", "version": "1"},
        }
        tools = {"tools": [{"name": "count", "inputSchema": {"type": "object"}}]}
        if result := {"initialize": server, "tools/list": tools}.get(request["method"]):
            return Raw(200, {"jsonrpc": "2.0", "id": request["id"], "result": result})
        return Raw(status if request["method"] == "tools/call" else 404 if "id" in request else 202)

    with stand_in(reply) as (url, _):
        async with Toolbox(ToolsConfig(servers={"remote": {"url": url}})) as tools:
            with pytest.raises(LostCallError):
                await tools.call("count", {}, ROW)


@pytest.mark.parametrize("entry", ["python", "stdio", "http"], indirect=True)
async def test_episodes_can_each_have_a_session(results, entry):
    async with Toolbox(ToolsConfig(servers={"stateful": entry | {"session": "episode"}})) as tools:
        words = ("ab", "cd")
        episodes = (
            results(tools, *(call("remember", word=w) for w in each), call("count")) for each in words
        )
        first, second = await asyncio.gather(*episodes)
    assert (first[:2], second[:2]) == (["a", "ab"], ["c", "cd"])
    # A command or a function gives each episode a whole server. Over HTTP only the session is its own.
    assert sorted([first[2], second[2]]) == (["1", "2"] if "url" in entry else ["1", "1"])
