import pytest
import tenacity

from tests.tools_env.live import stand_ins
from tools_env.live import http


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setenv("AMAP_KEY", stand_ins.KEY)
    monkeypatch.delenv("OPEN_METEO_KEY", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def no_backoff(monkeypatch):
    monkeypatch.setattr(http, "_BACKOFF", tenacity.wait_none())


@pytest.fixture
def amap():
    with stand_ins.Amap().running() as service:
        yield service


@pytest.fixture
def open_meteo():
    with stand_ins.OpenMeteo().running() as service:
        yield service


@pytest.fixture
def searxng():
    with stand_ins.Searxng().running() as service:
        yield service


@pytest.fixture
async def china(amap):
    async with stand_ins.live(amap) as tools:
        yield tools
