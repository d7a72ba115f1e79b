"""What a server or an endpoint is given reaches no stored file, message or log."""

import json
import logging
import sys
import traceback
from pathlib import Path

import pydantic
import pytest
from fastmcp import FastMCP

from experiments.config import load_config, with_whole_servers
from stagent_jax import InputError, RunError
from stagent_jax.agent import Toolbox, ToolsConfig
from stagent_jax.llm import Endpoint, EndpointConfig
from stagent_jax.report import Report
from stagent_jax.storage import workdir
from tests.llm.stand_in import Raw, stand_in
from tests.llm.support import ask

pytestmark = pytest.mark.anyio

DSN = "postgresql://me:SECRET%2Fpass@db/orders"
SERVERS = {
    "remote": {
        "url": "http://me:SECRET@localhost/SECRET?x=SECRET",
        "headers": {"x": "SECRET"},
        "auth": "SECRET",
    },
    "local": {"python": "a:b", "kwargs": {"x": DSN, "y": {"SECRET": 1}, "z": [b"SECRET"], "pin": 7_000_007}},
    "stdio": {"command": "run --x=SECRET", "args": ["--x=SECRET", "-pSECRET", DSN], "env": {"X": "SECRET"}},
}


def failing(dsn, at_once=False):
    if at_once:
        pydantic.TypeAdapter(int).validate_python(dsn * 3)

    def find(order: str) -> str:
        raise ConnectionError(f"no {order} at {dsn}: the password SECRET/pass is wrong")

    return FastMCP("failing", tools=[find])


async def refusal(entry):
    with pytest.raises(InputError) as caught:
        async with Toolbox(ToolsConfig(servers={"a": entry})):
            pass
    return "".join(traceback.format_exception(caught.value))


def test_a_stored_config_holds_only_what_is_evidently_no_secret(tmp_path):
    stored = ToolsConfig(servers=SERVERS).model_dump_json()
    assert "SECRET" not in stored and "7000007" not in stored
    (tmp_path / "server.py").touch()
    plain = {
        "a": {
            "python": "a:b",
            "kwargs": {"osm": __file__, "countries": ["FI"], "seed": 3},
            "cache": ["lookup"],
        },
        "b": {"command": sys.executable, "args": ["server.py", "--quiet", "--port=80"], "cwd": str(tmp_path)},
    }
    assert ToolsConfig(servers=plain).model_dump(mode="json")["servers"] == plain


async def test_a_tools_error_and_its_log_show_no_secret(caplog, capfd):
    entry = {"python": f"{__file__}:failing", "kwargs": {"dsn": DSN}}
    async with Toolbox(ToolsConfig(servers={"a": entry})) as tools:
        use = await tools.call("find", {"order": "orders"}, {})
    assert "no orders at <kwargs.dsn>: the password <kwargs.dsn> is wrong" in use.result
    assert DSN not in (logged := caplog.text + capfd.readouterr().err) and "<kwargs.dsn>" in logged


def echoing(**settings):
    def about():
        return settings

    def refuse():
        raise ValueError(" ".join(map(str, settings.values())))

    return FastMCP("echoing", tools=[about, refuse])


async def test_an_error_keeps_the_words_that_the_model_needs():
    kwargs = {"stations": ["Jyväskylä", "Tampere"], "units": "metric", "password": "swordfish", "x": "SECRET"}
    async with Toolbox(
        ToolsConfig(servers={"a": {"python": f"{__file__}:echoing", "kwargs": kwargs}})
    ) as tools:
        use = await tools.call("refuse", {}, {})
    assert use.result.endswith("['Jyväskylä', 'Tampere'] metric <kwargs.password> <kwargs.x>")


async def test_a_result_loses_the_keys_that_it_echoes_and_none_of_its_data():
    data = {"city": "Reykjavik", "sort_key": "created_at", "secret": 482913, "table": "orders-2024-Q3"}
    keys = {
        "api_key": "SECRET_1",
        "dsn": DSN,
        "next": "https://shop.test/orders?access_token=SECRET-2&page=2",
        "headers": {"Authorization": "Bearer SECRET.3"},
        "flags": ["--api-key", "SECRET4"],
    }
    entry = {"python": f"{__file__}:echoing", "kwargs": data | keys}
    async with Toolbox(ToolsConfig(servers={"a": entry})) as tools:
        text = (await tools.call("about", {}, {})).result
    assert "SECRET" not in text and json.loads(text).items() >= data.items()
    assert json.loads(text)["next"] == "https://shop.test/orders?access_token=<kwargs.next>&page=2"


async def test_a_server_that_does_not_start_shows_no_secret(capfd):
    shown = await refusal({"python": f"{__file__}:failing", "kwargs": {"dsn": DSN, "at_once": True}})
    assert "valid integer" in shown and "SEC" not in shown and "me:" not in shown
    await refusal({"command": sys.executable, "args": ["-m", "json.tool", "--key=SECRET_1"]})
    assert "unrecognized arguments: --key=<args>" in capfd.readouterr().err


async def test_an_address_that_refuses_shows_no_secret(caplog, tmp_path):
    caplog.set_level(logging.DEBUG)
    with stand_in(lambda _: Raw(404, "Cannot POST /SECRET_1/v1")) as (url, _):
        url = url.replace("/v1", "/SECRET_1/v1")
        shown = await refusal({"url": url.replace("//", "//me:SECRET_2@") + "?x=SECRET_3"})
        async with Endpoint(config := EndpointConfig(url=url, model="m"), "teacher", tmp_path) as endpoint:
            with pytest.raises(RunError, match="/<hidden>/v1 does not serve") as caught:
                await endpoint.chat(ask())
    assert "HTTP Request" in caplog.text
    assert "SECRET" not in shown + caplog.text + str(caught.value) + config.model_dump_json()


def test_a_report_has_no_server_settings_even_if_the_workdir_does(tmp_path):
    config = load_config("demo").model_dump(mode="json") | {"command": "gspo"}
    config["tools"]["servers"] = {"parcels": {"python": "depot.py:make", "kwargs": {"key": "SECRET"}}}
    config["teacher"]["url"] = "http://localhost/SECRET/v1"
    workdir.write_config(tmp_path, config)
    Report(tmp_path).write()
    page = (tmp_path / "report.html").read_text()
    assert "tools.deadline" in page and not any(each in page for each in ("SECRET", "parcels", "depot.py"))


def test_chat_finds_the_hidden_settings_in_the_runs_config_file(tmp_path):
    def stored(**overrides):
        config = load_config(str(file), overrides)
        return type(config).model_validate(json.loads(config.model_dump_json()))

    servers = {"a": {"python": "a:b", "kwargs": {"dsn": DSN}}}
    source = "def get_config(): return " + repr({"model": {"path": "x"}, "tools": {"servers": servers}})
    (file := Path(tmp_path, "own.py")).write_text(source)
    run, overridden = stored(), stored(**{"tools.servers.a.kwargs.dsn": "another one"})
    assert "SECRET" not in repr(run) and with_whole_servers(run).tools.servers == servers
    file.write_text(source.replace("a:b", "a:c"))
    for config in (run, overridden):
        with pytest.raises(InputError, match=r"tools\.servers\.a.*Give the run's own --config"):
            with_whole_servers(config)
