import json

import pytest

from stagent_jax.agent import Toolbox
from stagent_jax.envs.toolbox import LostCallError
from tests.evaluation.support import key, shown, write_sandbox
from tests.llm.stand_in import Raw, stand_in
from tools_env import DataError
from tools_env.config import TravelTools
from tools_env.sandbox import Recordings

pytestmark = pytest.mark.anyio

ROW = {"query": "?", "time": "2025-10-24T10:00:00"}
SEARCH = "map_search_places"


def tools(folder, url=None, **settings):
    """As a training config names the sandbox."""
    simulator = url and {"url": url, "model": "simulator", "retries": 0, "cache": f"{folder}/llm"}
    arguments = {"folder": folder, "simulator": simulator}
    server = {"python": "experiments.evaluate.sandbox:create_server", "kwargs": arguments}
    return Toolbox(TravelTools(servers={"travel": server}, **settings))


async def test_a_call_finds_its_recording_by_its_arguments_and_time(tmp_path):
    written = '[["params","{\\"limit\\": 3, \\"query\\": \\"咖啡\\"}"],["time","2025-10-24 10:00"]]'
    async with tools(write_sandbox(tmp_path, **{SEARCH: {written: "三家店"}})) as sandbox:
        arguments = {"query": "咖啡", "limit": 3}
        assert (await sandbox.call(SEARCH, arguments, ROW)).result == "三家店"
        later = await sandbox.call(SEARCH, arguments, ROW | {"time": "2025-10-24T11:00:00"})
        assert (later.result, later.ok) == ("no results", True)
        assert len(sandbox.schemas) == 10 and sandbox.take_metrics()["cache_hit_rate"] == 0.5


async def test_a_miss_is_simulated_once_from_the_eight_nearest_calls(tmp_path):
    recorded = {key({"query": f"加油站{n}", "center": f"39.9{n},116.40"}): "北京" for n in range(20)}
    recorded[key({"query": "咖啡馆", "center": "39.91,116.40"})] = "北京的咖啡"
    recorded[key({"query": "咖啡馆", "center": "31.2304,121.4737"}, "2024-01-01 08:00")] = "去年的咖啡"
    recorded[key({"query": "咖啡馆", "center": "31.2304,121.4737"})] = "上海的咖啡"
    folder = write_sandbox(tmp_path, **{SEARCH: recorded})
    before = (tmp_path / f"{SEARCH}_cache.json").read_bytes()
    with stand_in(lambda body: "模拟的") as (url, requests):
        for _ in range(2):
            async with tools(folder, url) as sandbox:
                use = await sandbox.call(SEARCH, {"query": "咖啡", "center": "31.2311,121.4702"}, ROW)
            assert (use.result, use.ok) == ("模拟的", True)
    (request,) = requests
    examples = [example["result"] for example in shown(request)["examples"]]
    assert examples == ["上海的咖啡", "去年的咖啡", "北京的咖啡", *["北京"] * 5]
    assert (tmp_path / f"{SEARCH}_cache.json").read_bytes() == before


async def test_a_wrong_call_is_an_error_and_costs_nothing(tmp_path):
    with stand_in(lambda body: "模拟的") as (url, requests):
        async with tools(write_sandbox(tmp_path, web_search={}), url) as sandbox:
            use = await sandbox.call(SEARCH, {"query": "咖啡", "radius": 5}, ROW)
    assert not use.ok and use.result.startswith("Error: radius:") and not requests


async def test_a_simulators_failure_is_a_lost_call(tmp_path):
    with stand_in(lambda body: Raw(500)) as (url, _), pytest.raises(LostCallError, match="simulator failed"):
        async with tools(write_sandbox(tmp_path, web_search={}), url) as sandbox:
            await sandbox.call("web_search", {"query": "tea"}, ROW)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"cut', "is not readable JSON"),
        ("[]", "is not one JSON object"),
        ('{"咖啡": "?"}', "the key '咖啡' is not"),
        (json.dumps({key({}, "noon"): "?"}), "noon"),
    ],
)
def test_a_damaged_cache_is_refused_by_name(tmp_path, text, message):
    (tmp_path / "web_search_cache.json").write_text(text)
    with pytest.raises(DataError, match=f"web_search_cache.json.*{message}"):
        Recordings(tmp_path)
