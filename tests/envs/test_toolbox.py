import asyncio
import subprocess
import sys
from pathlib import Path

import pytest

from stagent_jax import InputError
from stagent_jax.agent import Toolbox, ToolsConfig
from stagent_jax.envs import connection
from stagent_jax.envs.toolbox import LostCallError
from tools_env.config import TOOLS

pytestmark = pytest.mark.anyio

SERVER = str(Path(__file__).with_name("server.py"))
IN_PROCESS, STDIO = {"python": f"{SERVER}:create"}, {"command": sys.executable, "args": [SERVER]}
ROW = {"query": "?"}


def toolbox(entry=IN_PROCESS, **options):
    return Toolbox(ToolsConfig(servers={"test": entry}, **options))


@pytest.mark.parametrize("entry", [IN_PROCESS, STDIO], ids=["in process", "stdio"])
async def test_concurrent_calls_get_their_own_replies_and_cancelling_one_harms_no_other(entry):
    async with toolbox(entry) as tools:
        doomed = asyncio.create_task(tools.call("echo", {"text": "x", "delay": 60}, ROW))
        calls = asyncio.gather(
            *(tools.call("echo", {"text": str(n), "delay": (64 - n) / 200}, ROW) for n in range(64))
        )
        await asyncio.sleep(0.1)
        doomed.cancel()
        assert [use.result for use in await calls] == [str(n) for n in range(64)]


async def test_only_the_fields_in_tools_meta_reach_the_tool():
    row = {"account": "a7", "plan": "free", "secret": "unseen"}
    async with toolbox(meta=("account", "plan")) as tools:
        assert (await tools.call("situation", {}, row)).result == "account=a7, plan=free"


async def test_a_query_may_use_only_its_own_tools():
    async with toolbox() as tools:
        use = await tools.call("count", {}, {"tools": ["echo"]})
        assert [schema["function"]["name"] for schema in tools.schemas_for({"tools": ["echo"]})] == ["echo"]
    assert (use.ok, use.result) == (False, "Error: there is no tool named count")


async def test_only_servers_that_allow_it_are_cached_and_never_their_failures():
    async def results(tools, *calls):
        return [use.result for use in await asyncio.gather(*(tools.call("count", *call) for call in calls))]

    async with toolbox() as tools:
        assert sorted(await results(tools, ({}, ROW), ({}, ROW))) == ["1", "2"]
    async with toolbox(IN_PROCESS | {"cache": True}, meta=("account",)) as tools:
        assert await results(tools, ({}, ROW), ({}, ROW)) == ["1", "1"]
        assert await results(tools, ({}, ROW), ({}, {"account": "a7"})) == ["1", "2"]
        assert await results(tools, ({"fail": True}, ROW)) == ["Error: failure 3"]
        assert await results(tools, ({"fail": True}, ROW)) == ["Error: failure 4"]


async def test_each_listed_tool_has_a_bounded_cache_of_its_own():
    async with toolbox(IN_PROCESS | {"cache": ["echo", "fresh"]}, cache_size=2) as tools:

        async def result(name, **arguments):
            return (await tools.call(name, arguments, ROW)).result

        assert [await result("fresh", max_age=age) for age in (0, 0, 999, 999)] == ["1", "2", "3", "3"]
        assert [await result("echo", text=text) for text in "abacab"] == list("abacab")
        assert [await result("count"), await result("count"), await result("fresh", max_age=999)] == list(
            "453"
        )
        assert tools.take_metrics() == {
            "lost_calls": 0,
            "cache_hit_rate": 4 / 13,
            "cache_hit_rate/echo": 2 / 6,
            "cache_hit_rate/count": 0,
            "cache_hit_rate/fresh": 2 / 5,
        }
        assert tools.take_metrics() == {"lost_calls": 0}


async def test_a_hit_in_the_servers_own_cache_counts_too():
    async with toolbox({"python": "tools_env:create_server"}, meta=TOOLS.meta) as tools:
        for query in ("cafe", " CAFÉ", "bar", "cafe"):
            await tools.call(
                "map_search_places", {"query": query}, {"time": "2026-06-01", "position": "60.17,24.94"}
            )
        assert tools.take_metrics()["cache_hit_rate"] == 0.5


async def test_a_server_that_exits_costs_only_the_call_in_flight():
    async with toolbox(STDIO) as tools:
        with pytest.raises(LostCallError, match="test lost a call to die: the tool server failed"):
            await tools.call("die", {}, ROW)
        after = await tools.call("echo", {"text": "back"}, ROW)
    assert after.result == "back"


async def test_a_server_that_stops_answering_is_started_again(monkeypatch):
    monkeypatch.setattr(connection, "_PATIENCE", 1.0)
    async with toolbox(STDIO, deadline=2) as tools, asyncio.timeout(90):
        with pytest.raises(LostCallError):
            await tools.call("block", {}, ROW)
        assert (await tools.call("echo", {"text": "back"}, ROW)).result == "back"


def test_hung_tools_give_errors_by_their_deadline_and_the_process_still_exits():
    script = f"""
import asyncio
from stagent_jax.agent import Toolbox, ToolsConfig

async def hang(entry):
    async with Toolbox(ToolsConfig(servers={{"test": entry}}, deadline=0.5)) as tools:
        for name in ("hang", "block"):
            print(*await asyncio.gather(tools.call(name, {{}}, {{}}), return_exceptions=True))

async def main():
    await asyncio.gather(hang({IN_PROCESS!r}), hang({STDIO!r}))

asyncio.run(main())
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=120, check=True
    )
    assert done.stdout.count("no result within 0.5 s") == 4


@pytest.mark.parametrize(
    ("servers", "message"),
    [
        ({"a": {}}, "tools.servers.a must have exactly one of"),
        ({"a": {"python": "no_such_module:server"}}, "tools.servers.a.python"),
        ({"a": {"python": "builtins:dict"}}, "must name a FastMCP server"),
        ({"a": IN_PROCESS | {"kwargs": {"x": 1}}}, "unexpected keyword"),
        ({"a": IN_PROCESS | {"cached": True}}, 'unknown key "cached". It may have: python, kwargs, cache'),
        ({"a": STDIO | {"disabled": "no"}}, 'unknown key "disabled"'),
        ({"a": IN_PROCESS | {"cache": "false"}}, "cache must be true, false or a list"),
        ({"a": IN_PROCESS | {"cache": ["eco"]}}, "cache names eco. Its tools are: echo"),
        ({"a": IN_PROCESS | {"session": True}}, 'session must be "shared" or "episode"'),
        ({"a": IN_PROCESS | {"session": "episode", "cache": True}}, "Remove one"),
        ({"a": {"command": "no-such-program"}}, "tools.servers.a did not list its tools"),
        ({"mcpServers": {"a": IN_PROCESS, "b": IN_PROCESS}}, "both have a tool"),
    ],
)
async def test_a_wrong_server_entry_is_refused_by_name(servers, message):
    with pytest.raises(InputError, match=message):
        async with Toolbox(ToolsConfig(servers=servers)):
            pass
