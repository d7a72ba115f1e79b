import datetime
import json
import sys

import anyio
import pytest

import tools_env
from tests.tools_env.live.stand_ins import HOME, Raw, failure, live, poi
from tests.tools_env.live.test_odd_replies import CALLS
from tests.tools_env.support import serve
from tools_env.live.recording import Entry, Recording
from tools_env.world import World

pytestmark = pytest.mark.anyio

# As the first release wrote it. Never change these lines: every later release must replay them.
FORMAT_1 = """\
{"recording":1,"service":"searxng","tool":"web_search","arguments":{"query":"ferries"},"time":"2026-06-03T03:00:00","clock":false,"text":"Ferries | They sail. | https://example.org","refused":false}
{"recording":1,"service":"amap","tool":"map_compute_routes","arguments":{"origin":"北京","destination":"天津","intermediates":[],"modes":["walking"],"departure_time":null,"arrival_time":null,"traffic_aware":false,"preference":null},"time":"2026-06-03T03:00:00","clock":true,"text":"too far for this mode (20803)","refused":true}
"""  # noqa: E501


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs" / "live.jsonl"


@pytest.fixture
def saved(path):
    path.parent.mkdir()
    path.write_text(FORMAT_1, "utf-8")
    return path


@pytest.fixture
def clock(monkeypatch):
    """Sets the real time, which is Helsinki's on the embedded map."""
    return lambda time: monkeypatch.setattr(World, "clock", lambda _: datetime.datetime.fromisoformat(time))


def web(tools, query="ferries", time=None):
    return tools.call("web_search", time and {"time": time}, query=query)


def weather(tools, time=None):
    return tools.call("weather_current_conditions", time and {"time": time}, location=HOME)


async def test_a_run_is_repeated_with_no_key_and_no_request(amap, open_meteo, searxng, path, monkeypatch):
    amap.pois = [poi("甲", 1500, 0, rating="4")]
    services = amap, open_meteo, searxng

    async def run(client):
        async with client as tools:
            no_route = await tools.route("北京", "天津", modes=["walking"])
            return [no_route] + [await tools.call(tool, **arguments) for tool, arguments in CALLS.items()]

    recorded = await run(live(*services, record=str(path)))
    assert [result.startswith("error") for result in recorded] == [True] + [False] * len(CALLS)
    requests, content = sum(len(service.seen) for service in services), path.read_bytes()
    assert await run(live(*services, record=str(path))) == recorded
    monkeypatch.delenv("AMAP_KEY")
    assert await run(live(*services, replay=str(path))) == recorded
    assert await run(serve(live={"replay": str(path)})) == recorded
    assert (sum(len(service.seen) for service in services), path.read_bytes()) == (requests, content)


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n"),
        lambda text: text.strip(),
        lambda text: text.replace('"ferries"', '"Ferries "').replace('"traffic_aware":false,', ""),
        lambda text: (
            text.replace('"clock"', '"later_field":1,"clock"') + text.replace("web_search", "later_tool")
        ),
    ],
)
async def test_the_first_format_is_replayed(saved, resave):
    saved.write_bytes(resave(FORMAT_1).encode())
    async with serve(live={"replay": str(saved)}) as tools:
        assert await web(tools) == "Ferries | They sail. | https://example.org"
        assert await tools.route("北京", "天津", modes=["walking"]) == "error: too far for this mode (20803)"
        assert await web(tools, "trains") == "error: not in the recording"


async def test_a_failure_is_not_recorded(amap, searxng, path):
    amap.script.extend([failure(10003), failure(10001), {"status": "1", "route": "?"}])
    searxng.script.extend([Raw(status=500), Raw(status=403), Raw(b"?")])
    async with live(amap, searxng, record=str(path), attempts=1) as tools:
        for _ in range(3):
            assert (await tools.route(HOME, "39.92,116.38")).startswith("error: Amap")
            assert (await web(tools)).startswith("error: SearXNG")
        assert path.read_text() == ""


async def test_a_whole_region_and_a_radius_in_it_are_kept_apart(amap, path):
    amap.pois = [poi("远", 9000, 0)]
    async with live(amap, record=str(path)) as tools:
        assert (await tools.search("咖啡", region="北京")).startswith("远")
        assert await tools.search("咖啡", region="北京", radius=5000) == "no places found"


async def test_each_day_keeps_its_own_answer(open_meteo, path):
    async with live(open_meteo, record=str(path)) as tools:
        for day in (3, 4):
            open_meteo.temperature = day
            await weather(tools, f"2026-06-0{day}T09:30")
    async with serve(live={"replay": str(path)}) as tools:
        assert " 4°C" in await weather(tools, "2026-06-04T09:30")
        assert " 3°C" in await weather(tools, "2026-06-03T09:30")
        result = await weather(tools, "2026-06-05T09:30")
    assert result == "error: not in the recording at this time; the nearest is 2026-06-04 09:30"


async def test_a_run_by_the_clock_is_repeated_on_a_later_day(amap, open_meteo, path, clock):
    amap.pois = [poi("甲", 0, 0, opentime_today="14:00-20:00")]

    async def run(client):
        async with client as tools:
            route = await tools.route("西单", "东单", traffic_aware=True)
            forecast = await tools.forecast(HOME, "2026-06-04")
            return route, await tools.search("咖啡", center=HOME), await weather(tools), forecast

    runs = []
    for open_meteo.temperature, time in [(3, "2026-06-03T09:30"), (4, "2026-06-04T07:10")]:
        clock(time)
        runs.append(await run(live(amap, open_meteo, now=None, record=str(path))))
    assert "arrive 2026-06-03 14:35" in runs[0][0] and "open now" in runs[0][1]  # By China's clock.
    assert all(first != second for first, second in zip(runs[0][:3], runs[1], strict=False))
    assert runs[0][3].startswith("2026-06-04 | cloudy")
    clock("2027-01-01T23:00")
    assert await run(serve(now=None, live={"replay": str(path)})) == runs[0]
    assert await run(serve(now="2026-06-04T12:00", live={"replay": str(path)})) == runs[1]
    for result in await run(serve(now="2026-06-05T12:00", live={"replay": str(path)})):
        assert result.startswith("error: not in the recording")


def test_a_file_cut_at_any_byte_opens(saved):
    whole = FORMAT_1.encode()
    for end in range(whole.index(b"\n"), len(whole)):
        saved.write_bytes(whole[:end])
        assert "web_search" in tools_env.live.Services({"replay": str(saved)}, None).tools


@pytest.mark.parametrize(
    "torn", [b'{"rec', '{"recording":1,"text":"北'.encode()[:-1], b"\0" * 99, b'{"r{"recording":1}\n']
)
async def test_recording_goes_on_after_a_kill_in_mid_write(searxng, saved, torn):
    saved.write_bytes(before := FORMAT_1.encode() + torn)
    async with live(searxng, record=str(saved)) as tools:
        recorded = [await web(tools), await web(tools, "trains")]
    assert len(searxng.seen) == 1 and saved.read_bytes().startswith(before)
    async with serve(live={"replay": str(saved)}) as tools:
        assert [await web(tools), await web(tools, "trains")] == recorded


def test_a_line_that_grows_while_it_is_read_is_read_whole_later(saved, monkeypatch):
    whole, read_line = FORMAT_1.encode(), Recording._read_line
    saved.write_bytes(whole[:-40])

    def read_and_grow(recording, line):
        if not line.endswith(b"}"):
            saved.write_bytes(whole)
        return read_line(recording, line)

    monkeypatch.setattr(Recording, "_read_line", read_and_grow)
    last = Entry.model_validate_json(whole.splitlines()[-1])
    assert Recording(saved, writes=True).find(last) == last


WRITERS = """
import datetime, json, multiprocessing, pathlib, sys
from tools_env.live.recording import Entry, Recording

def write(name):
    recording = Recording(pathlib.Path(sys.argv[1]), writes=True)
    call = {"service": "searxng", "tool": "web_search", "time": datetime.datetime(2026, 6, 3, 3)}
    call |= {"clock": False, "text": name * 9000, "refused": False}
    start.wait()
    return [recording.add(Entry(**call, arguments={"query": f"q{n}"})).text for n in range(50)]

context = multiprocessing.get_context("fork")
start = context.Barrier(4)
with context.Pool(4) as pool:
    print(json.dumps(pool.map(write, "abcd", 1)))
"""


async def test_processes_that_write_at_once_agree_with_the_replay(path):
    answers = json.loads((await anyio.run_process([sys.executable, "-c", WRITERS, path])).stdout)
    assert len([json.loads(line) for line in path.read_text().splitlines() if line]) == 4 * 50
    async with serve(live={"replay": str(path)}) as tools:
        assert answers == [[await web(tools, f"q{n}") for n in range(50)]] * 4


async def test_a_server_reuses_what_another_has_just_recorded(searxng, path):
    async with live(searxng, record=str(path)) as first, live(searxng, record=str(path)) as second:
        assert await web(first) == await web(second)
    assert len(searxng.seen) == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"query": "a training row"}\n', r"live.jsonl:1: not a line of a recording"),
        (FORMAT_1 + "name,rating\n", r"live.jsonl:3: not a line of a recording"),
        (FORMAT_1.replace("\n", ",\n"), r"live.jsonl:1: not a line of a recording"),
        (FORMAT_1.replace(":1,", ":2,"), r"live.jsonl:1: format 2 is newer than this release"),
        (FORMAT_1.replace('"time"', '"when"'), r"live.jsonl:1: time: Field required"),
    ],
)
def test_another_file_is_refused_and_left_alone(saved, content, message):
    saved.write_text(content, "utf-8")
    with pytest.raises(tools_env.DataError, match=message):
        tools_env.create_server(live={"searxng": "http://127.0.0.1:1", "record": str(saved)})
    assert saved.read_text("utf-8") == content


def test_a_replay_needs_its_file(path):
    with pytest.raises(tools_env.DataError, match=r"live\.jsonl: No such file.*`replay`"):
        tools_env.create_server(live={"replay": str(path)})


async def test_a_recording_that_cannot_be_kept_stops_the_spending(searxng, path, caplog):
    async with live(searxng, record=str(path)) as tools:
        path.unlink()
        assert await web(tools) == "error: the recording cannot be kept: see the server's log"
    assert str(path) in caplog.text and not searxng.seen


async def test_an_offset_is_converted_but_still_finds_what_the_first_release_kept(searxng, saved):
    async with live(searxng, record=str(saved)) as tools:
        recorded = await web(tools, "trains", "2026-06-03T06:30Z")
    async with serve(live={"replay": str(saved)}) as tools:
        assert await web(tools, "trains", "2026-06-03T09:30") == recorded
        assert await web(tools, "trains", "2026-06-03T14:30+08:00") == recorded
        assert (await web(tools, "trains", "2026-06-03T09:30Z")).startswith("error: not in the recording")
        assert (await web(tools, "ferries", "2026-06-03T03:00+08:00")).startswith("Ferries")
