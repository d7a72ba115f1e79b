import logging
import traceback

import pydantic
import pytest

from stagent_jax.errors import InputError, RunError
from stagent_jax.llm import Endpoint, EndpointConfig, EndpointError
from tests.llm.stand_in import Raw, calling
from tests.llm.support import ask, served

pytestmark = pytest.mark.anyio

SECRET = "made/up+for-this-test"
URL = "http://127.0.0.1:1/v1"  # No test here opens an endpoint on it.


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setenv("TEST_KEY", f"{SECRET}\n")
    monkeypatch.setenv("ODD_KEY", f"Bearer {SECRET}")
    monkeypatch.delenv("UNSET_KEY", raising=False)


async def test_only_the_named_key_is_sent(tmp_path, monkeypatch):
    for variable in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(variable, "for-another-service")
    for key_env, sent in [("TEST_KEY", SECRET), ("", "none")]:
        async with served(lambda _: "Hi", tmp_path, key_env=key_env) as (endpoint, requests):
            await endpoint.chat(ask(key_env))
        assert requests[0].headers["Authorization"] == f"Bearer {sent}"
        assert "for-another-service" not in str(requests[0].headers)


@pytest.mark.parametrize(
    "echo",
    [
        f"Your key is {SECRET}",
        calling(("search", {"key": SECRET}), reasoning_content=SECRET),
        Raw(200, f"<html>{SECRET}"),
        Raw(400, "x" * 285 + SECRET),
        Raw(401, f"Incorrect key: {SECRET[:-3]}***"),
        Raw(404, SECRET.replace("/", "%2F").replace("+", "%2b")),
        Raw(500, SECRET.replace("/", r"\/").replace("+", r"\u002B")),
    ],
)
async def test_a_key_that_the_server_echoes_reaches_no_reply_error_log_or_file(tmp_path, caplog, echo):
    caplog.set_level(logging.INFO)
    async with served(lambda _: echo, tmp_path, key_env="TEST_KEY", retries=0) as (endpoint, _):
        try:
            shown = repr(await endpoint.chat(ask()))
        except (EndpointError, RunError) as error:
            shown = "".join(traceback.format_exception(error))
    written = "".join(path.read_bytes().decode("latin-1") for path in tmp_path.iterdir())
    assert not any(part in shown + caplog.text + written for part in ("made/up", "for-this"))


@pytest.mark.parametrize(
    "fields",
    [{"url": f"http://me:{SECRET}@127.0.0.1/v1"}, {"url": f"{URL}?key={SECRET}"}, {"key_env": SECRET}],
)
def test_a_config_that_may_hold_a_key_is_refused_without_showing_it(fields):
    with pytest.raises(pydantic.ValidationError, match="environment variable") as caught:
        EndpointConfig(**fields)
    assert "for-this" not in str(caught.value)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"url": ""}, "teacher.url is empty"),
        ({"url": "127.0.0.1:1/v1"}, "teacher.url is not an http"),
        ({"url": "http://127.0.0.1:port/v1"}, "teacher.url is not an http"),
        ({"cache": "s3://bucket/llm"}, "teacher.cache is a URL"),
        ({"model": ""}, "teacher.model is empty"),
        ({"key_env": "UNSET_KEY"}, "UNSET_KEY .* is not set"),
        ({"key_env": "ODD_KEY"}, "ODD_KEY .* holds a space"),
        ({"key_env": "TEST_KEY", "url": f"{URL}/{SECRET}"}, "holds the key itself"),
        ({"key_env": "TEST_KEY", "extra_body": {"api_key": SECRET}}, "holds the key itself"),
        ({"max_cost": 5}, "teacher.input_price"),
        ({"extra_body": {"stream": True}}, "cannot set `stream`"),
    ],
)
def test_a_config_that_cannot_work_is_refused(tmp_path, fields, message):
    with pytest.raises(InputError, match=message) as caught:
        Endpoint(EndpointConfig(**{"url": URL, "model": "m", **fields}), "teacher", tmp_path)
    assert SECRET not in str(caught.value)


async def test_nothing_is_written_or_sent_before_the_first_call(tmp_path):
    async with served(lambda _: "Hi", tmp_path / "run") as (_, requests):
        pass
    assert not list(tmp_path.iterdir()) and not requests
