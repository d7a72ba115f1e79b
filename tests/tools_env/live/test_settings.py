import argparse

import pytest

import tools_env
from tests.tools_env.live.stand_ins import KEY, live
from tests.tools_env.support import serve
from tools_env.live import add_flags, settings_from

LOOPBACK = "http://127.0.0.1:1"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"amapp": LOOPBACK}, "live.amapp: no such setting. Use amap, open_meteo, searxng, record"),
        (
            {"amap": {"url": LOOPBACK, "key": KEY}},
            "live.amap.key: no such setting. Use url, per_second, pages",
        ),
        ({"amap": KEY}, "live.amap.url: must be an address"),
        ({"amap": f"{LOOPBACK}/?key={KEY}"}, "live.amap.url: must have no password or query"),
        ({"searxng": f"http://me:{KEY}@127.0.0.1:1"}, "live.searxng.url: must have no password or query"),
        ({"searxng": "http://127.0.0.1:port"}, "live.searxng.url: must be an address"),
        ({"searxng": True}, "live.searxng.url: Field required"),
        ({"searxng": 5}, "live.searxng: must be true, an address or a mapping"),
        ({"amap": {"url": LOOPBACK, "per_second": 0}}, "live.amap.per_second: must be greater than 0"),
        ({"deadline": -1}, "live.deadline: must be greater than 0"),
        ({"amap": LOOPBACK, "record": "a", "replay": "b"}, "live: give record or replay, not both"),
        ({"record": "a"}, "live: record needs a service"),
        ("amap", "live: must be a mapping"),
    ],
)
def test_wrong_settings_are_refused_by_name_and_not_quoted(settings, message):
    with pytest.raises(tools_env.DataError) as refusal:
        tools_env.create_server(live=settings)
    assert str(refusal.value).startswith(message)
    assert KEY not in str(refusal.value) and refusal.value.__context__ is None


@pytest.mark.parametrize(("key", "message"), [("", "Set AMAP_KEY"), (f'"{KEY}"', "Remove any quotes")])
def test_amap_needs_a_key_at_start(monkeypatch, key, message):
    monkeypatch.setenv("AMAP_KEY", key)
    with pytest.raises(tools_env.DataError, match=message):
        tools_env.create_server(live={"amap": LOOPBACK})


@pytest.mark.anyio
async def test_only_the_services_named_are_on_even_with_a_key_at_hand(amap):
    async def open_to_the_world(server):
        async with server as tools:
            return {tool.name for tool in await tools.client.list_tools() if tool.annotations.open_world_hint}

    assert await open_to_the_world(serve()) == set()
    assert await open_to_the_world(serve(live={"amap": False, "searxng": LOOPBACK})) == {"web_search"}
    assert {name.split("_")[0] for name in await open_to_the_world(live(amap))} == {"map", "weather"}
    assert not amap.seen


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], {}),
        (["--amap", "--open-meteo", "--record=run"], {"amap": True, "open_meteo": True, "record": "run"}),
        (
            [f"--amap={LOOPBACK}", '--live={"amap": {"pages": 2}, "deadline": 9}'],
            {"amap": {"url": LOOPBACK, "pages": 2}, "deadline": 9},
        ),
    ],
)
def test_flags_become_settings(flags, expected):
    parser = argparse.ArgumentParser()
    add_flags(parser)
    assert settings_from(parser.parse_args(flags)) == expected
