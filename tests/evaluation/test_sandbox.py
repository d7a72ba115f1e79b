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
    with stand_in(lambda body: Raw(500)) as (url, _), pytest.raises(LostCallError, match="failed once"):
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


ENDS = {"origin": "30.25,120.15", "destination": "30.27,120.17"}
TRIP = {"origin": "杭州市", "destination": "北京市朝阳区", "date": "2025-11-08"}  # The last day allowed.
VERDICTS = {  # A valid call, the changes that TravelBench accepts, and those that it counts as errors.
    SEARCH: (
        {"query": "茶"},
        [
            *({"region": name} for name in ("", None, "浙江省", "浙江省杭州市", "杭州市西湖区", "浦东新区")),
            {"center": "30.2, 120.1", "region": "nowhere"},
            {"center": "", "limit": 120, "radius": 100.5, "min_rating": None, "sort_by": "rating"},
            {"query": "", "price_max": 80, "price_category": "any"},
        ],
        [
            *({"region": name} for name in ("杭州", "西湖区", "浙江省西湖区", "Hangzhou", 5)),
            *({"radius": radius} for radius in (99, 20_001, "500", None)),
            *({"center": center} for center in ("西湖", "30.2，120.1", "a,b", [30.2, 120.1])),
            {"price_max": 80},
            {"price_min": 0},
            {"sort_by": "price:a"},
            {"price_min": 9, "price_max": 8, "price_category": "price"},
            {"limit": 0},
            {"keywords": None},
        ],
    ),
    "map_compute_routes": (
        ENDS,
        [
            {"modes": ["transit"], "preference": "avoid_tolls"},
            {"modes": [], "preference": "scenic", "departure_time": "noon", "arrival_time": ""},
            {"intermediates": ["30,120"] * 30, "traffic_aware": None},
        ],
        [
            *({"modes": modes} for modes in ("driving", ["subway"], None)),
            {"origin": "西湖"},
            {"intermediates": ["西湖"]},
            {"traffic_aware": "true"},
            {"departure_time": "2025-10-24T11:00", "arrival_time": "2025-10-24T12:00"},
        ],
    ),
    "map_search_along_route": (
        ENDS | {"query": "加油站"},
        [{"buffer_radius": 25_000, "transport_mode": "bicycling", "limit": 200}],
        [{"destination": "南京"}, {"limit": 0}],
    ),
    "map_search_central_places": (
        {"query": "火锅", "origins": list(ENDS.values())},
        [{"sort_by": "price:a"}],
        [{"origins": ["30,120"]}, {"origins": ["西湖", "30,120"]}, {"price_min": 5}],
    ),
    "map_search_ranking_list": ({"query": "美食", "region": "杭州"}, [{}], [{"max_items": 21}]),
    "travel_search_flights": (
        TRIP,
        [{"origin": "杭州", "days": 15}, {"date": "2020-1-5"}],
        [{"date": "2025-11-09"}, {"date": "2025/11/01"}, {"origin": ""}, {"days": 16}],
    ),
    "travel_search_trains": (
        TRIP,
        [{}],
        [{"origin": "杭州"}, {"origin": "杭州东站"}, {"date": "2025-11-09"}],
    ),
    "weather_forecast_days": (
        {"location": "西湖", "date": "2025-11-08"},
        [{"date": "2025-01-01", "days": None}],
        [{"date": "2025-11-09"}, {"days": 0}],
    ),
    "web_search": ({"query": "长" * 300}, [{}], [{"limit": 3}]),
}


async def test_the_errors_are_those_that_travelbench_counts(tmp_path):
    recorded = {key({"query": "茶", "price_max": 80}): "It checks a call before it looks it up."}
    async with tools(write_sandbox(tmp_path, **{SEARCH: recorded})) as sandbox:
        for tool, (valid, accepted, refused) in VERDICTS.items():
            verdicts = [(await sandbox.call(tool, valid | change, ROW)).ok for change in accepted + refused]
            assert [change for change, ok in zip(accepted + refused, verdicts, strict=True) if ok] == accepted
            assert not (await sandbox.call(tool, {}, ROW)).ok
        assert "name" not in json.dumps(sandbox.schemas["map_compute_routes"]["function"]["parameters"])


async def test_a_time_with_an_offset_is_read_on_chinas_clocks(tmp_path):
    async with tools(write_sandbox(tmp_path, web_search={key({"query": "茶"}): "龙井"})) as sandbox:
        for time, result in {"2025-10-24T02:00Z": "龙井", "2025-10-24T10:00Z": "no results"}.items():
            assert (await sandbox.call("web_search", {"query": "茶"}, ROW | {"time": time})).result == result
