"""A run's report, as a browser shows it."""

import json
import math
import re

import pytest

from stagent_jax import InputError
from stagent_jax.report import Report
from stagent_jax.storage.stages import StageFolder
from tests.browser import chromium, opened
from tests.report.support import episode, group, groups_in, log_step, start, tokenizer
from tools_env.map_view import MAP_VIEW

MARKUP = "</script><script>alert(1)</script><img src=x onerror=alert(2)><!-- '\"&amp;"
CAFE = ({"query": "cafe"}, "Regatta | cafe | 60.1800,24.9100 | open")
HOTEL = ({"query": "hotel"}, json.dumps([{"name": "Torni", "latitude": 60.17, "longitude": 24.93}]))
ROUTE = ({"destination": "regatta", "via": ["Torni", "Nowhere"], "origin": "Home"}, "walking | 31 min")
INVENTED = "It takes 31 min, or 1 min (北京) by C++ tram."


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "<b>run"
    trip = group(
        episode("To the cafe?", "It takes 31 min.", [CAFE, HOTEL, ROUTE]),
        episode("To the cafe?", INVENTED, [CAFE], 0.0, "unsupported: 1 min, C++ Tram; missing: 31 min"),
        episode("To the cafe?", reward=None),
        position="60.17,24.91",
        check={"calls": [{"tool": "look", "arguments": {"origin": ["Home", "60.1700,24.9100"]}}]},
    )
    marked_up = episode(MARKUP, MARKUP, [({MARKUP: math.nan}, f"{MARKUP} | 60.1234,24.1234")], 0.5, MARKUP)
    with start(folder) as logs:
        log_step(logs, 1, [group(marked_up, marked_up)])
        log_step(logs, 2, [trip])
        logs.write_episodes("eval", 2, [group(episode("Held out?", reward=0.75)).records()])
        logs.write_metrics(2, {"eval/reward": 0.75, f"eval/{MARKUP}": 1.0, "eval/lost": math.nan})
    Report(folder, tokenizer=tokenizer(), view=MAP_VIEW).write()
    return folder / "report.html"


@pytest.fixture
def page(browser, report):
    with opened(browser, report) as page:
        yield page


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def test_markup_from_a_user_a_model_or_a_tool_stays_text(page):
    page.select_option("[name=step]", "1")
    assert texts(page, "h1") == ["<b>run"] and texts(page, ".about h3") == [MARKUP]
    for selector in (".turn.user", ".turn.assistant", ".turn.tool", ".members p", ".chart h3"):
        assert any(MARKUP in text for text in texts(page, selector)), selector
    page.click("[value=tokens]")
    assert texts(page, ".tokens") == [2 * MARKUP] * 2
    assert page.locator("img").count() == 0 and page.locator("script:not([type])").count() == 1  # The view.


def test_the_curves_and_the_time_are_drawn(page):
    drawn = texts(page, ".chart:has(polyline.bold) h3")
    wanted = "Reward", "Its three dimensions", "Veto rate", "Clip fraction", "Entropy", "KL", "Log-prob gap"
    assert {*wanted, "Expert load"} <= set(drawn)
    assert texts(page, ".chart:has(h3:text-is('Veto rate')) .legend b") == ["0.3333"]
    page.locator(".chart:has(h3:text-is('Veto rate')) svg").hover(position={"x": 50, "y": 50})
    assert texts(page, ".chart:has(h3:text-is('Veto rate')) .legend span") == ["step 1", "vetoed 0"]
    page.locator(".chart:has(h3:text-is('Reward')) svg").hover(position={"x": 50, "y": 50})
    assert texts(page, ".chart:has(h3:text-is('Reward')) .legend span") == ["step 1", "reward 0.5 0.75 at 2"]
    assert texts(page, ".times tr")[0].split() == ["sampling", "4", "s", "50%"]
    page.click("summary:text-is('Other metrics')")
    page.wait_for_selector(".chart:has(h3:text-is('mfu')) svg")
    assert "NaN" not in page.locator(".cards").evaluate_all("all => all.map(each => each.innerHTML).join()")


def test_episodes_are_filtered_by_step_reward_and_veto(page):
    def listed():
        return texts(page, ".groups .query"), page.locator("output").text_content()

    assert "shows 6 of the run's 6 episodes" in texts(page, ".held")[0]
    page.select_option("[name=veto]", "vetoed")
    assert listed() == (["To the cafe?"], "Matching: 1 episode in 1 group")
    assert page.locator(".members article").count() == 3 and page.locator(".members .unmatched").count() == 2
    page.select_option("[name=veto]", "not vetoed")
    page.fill("[name=least]", "0")
    page.fill("[name=most]", "0.8")
    assert listed() == ([MARKUP, "Held out?"], "Matching: 3 episodes in 2 groups")
    page.select_option("[name=step]", "2")
    assert listed()[0] == ["Held out?"] and "none of its tokens was trained" in texts(page, ".about")[0]
    page.select_option("[name=kind]", "train")
    assert listed()[0] == [] and page.locator(".members").is_hidden()


def test_the_unsupported_facts_and_the_trained_tokens_are_marked(page):
    assert texts(page, "mark") == ["1 min", "C++ tram"]
    assert "its 2 scored episodes were trained" in texts(page, ".about")[0]
    page.click("[value=tokens]")
    pieces = texts(page, "article:nth-child(2) .sampled")
    assert "".join(pieces) == INVENTED and len(pieces) == len(INVENTED.encode())
    assert page.locator(".sampled").first.get_attribute("title") == "50% likely"


def test_the_map_joins_a_calls_places_from_start_to_destination(page):
    assert {"Regatta", "Torni", "Home"} <= set(texts(page, "article:nth-child(1) .map text"))
    assert [page.locator(f"article:nth-child({n}) .place").count() for n in (1, 2, 3)] == [3, 1, 0]
    assert page.locator(".map .route").evaluate("line => getComputedStyle(line).fill") == "none"
    points = page.locator(".map .route").get_attribute("points").split()
    home, torni, regatta = ([float(value) for value in point.split(",")] for point in points)
    assert torni[1] == home[1] and regatta[0] == home[0]
    east, north = torni[0] - home[0], home[1] - regatta[1]
    assert north > 0 and east / north == pytest.approx(1, abs=0.01)  # At 60° N, 0.02° east is 0.01° north.


def test_a_run_of_10000_episodes_says_how_many_it_shows(browser, tmp_path):
    groups = [group(*[episode(answer=INVENTED, calls=[CAFE])] * 4)] * 25
    with start(tmp_path) as logs:
        for step in range(1, 101):
            log_step(logs, step, groups)
    Report(tmp_path, tokenizer=tokenizer()).write()
    held = sum(len(each["episodes"]) for each in groups_in(tmp_path / "report.html"))
    with opened(browser, tmp_path / "report.html") as page:
        assert f"shows {held:,} of the run's 10,000 episodes" in texts(page, ".held")[0]
        assert f"Matching: {held:,} episodes" in texts(page, "output")[0] and 1000 < held < 4000


def test_a_cascade_has_its_stages_and_a_tab_for_each_that_trains(browser, tmp_path):
    metrics = {"seconds": 3.0, "eval/reward": 0.5, "families": {MARKUP: {"eval/reward": 0.25}}}
    with start(tmp_path):
        (tmp_path / "stages.json").write_text(json.dumps({"sft": metrics}))
    for name, ended in (("sft", metrics), ("rl", None)):
        with start(tmp_path / name) as logs:
            log_step(logs, 1, [group(episode(f"In {name}?"))])
        StageFolder(tmp_path / name, {}, {}, ended).write()
    Report(tmp_path, ["pool", "sft", "rl"]).write()
    with opened(browser, tmp_path / "report.html") as page:
        assert texts(page, "td .tag") == ["done", "unfinished"]
        assert re.search(rf"Reward on {re.escape(MARKUP)}\s+0.250", texts(page, ".halves")[0])
        assert texts(page, ".about h3:visible") == ["In rl?"]
        page.click(".tabs [value=sft]")
        assert texts(page, ".about h3:visible") == ["In sft?"]


def write_own_environments_run(folder):
    """Its records have only what any environment gives."""

    def record(row, reward, first="Guess my number."):
        messages = [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": first},
            {"role": "assistant", "content": "3", "tool_calls": None},
            {"role": "user", "content": [{"type": "text", "text": "Higher."}]},
            {"role": "assistant", "content": None},
        ]
        tokens = {"tokens": [1, 2], "mask": [False, True], "logprobs": [0.0, -0.5]}
        score = {"reward": reward, "parts": {"turns used": 2, "gap": math.nan}, "note": "", "judge": "env"}
        steps = {"messages": messages, "status": "done", "step_rewards": [-1, reward + 1]}
        return {"row": row, **steps, **tokens, **score}

    row = {"secret": 7, "position": [0, None], "time": math.inf, "check": 5, "grid": [[0] * 999] * 999}
    groups = [[record(row, 12.5), record(row, -4)], [record({"query": {"id": 1}}, 0, first="")]]
    with start(folder) as logs:
        logs.write_episodes("train", 1, groups)
        logs.write_metrics(1, {"reward": 2.8, "turns used": 2.0, "seconds": 1.0, "time/idle": 0.5})


@pytest.mark.parametrize("view", [None, MAP_VIEW])
def test_episodes_of_a_users_own_environment_are_shown(browser, tmp_path, view):
    write_own_environments_run(tmp_path)
    Report(tmp_path, view=view).write()
    assert (tmp_path / "report.html").stat().st_size < 100_000
    with opened(browser, tmp_path / "report.html") as page:
        first, second = texts(page, ".groups .query")
        assert first == "Guess my number." and "Higher." in second
        assert texts(page, "article header") == ["12.50", "-4.00"]
        assert texts(page, ".steps") == ["Step rewards: -1, 13.5", "Step rewards: -1, -3"]
        assert texts(page, ".parts")[0] == "turns used 2 · gap –"
        assert {"secret: 7", "position: [0,null]"} <= set(texts(page, ".row pre"))
        assert texts(page, ".chart h3:visible")[:2] == ["Reward", "turns used"]
        assert page.locator("[name=veto]").is_hidden() and page.locator(".panel").count() == 0


def test_a_users_view_adds_a_panel_to_each_episode_and_its_error_spares_the_page(browser, tmp_path):
    write_own_environments_run(tmp_path)
    (view := tmp_path / "view.js").write_bytes(
        b"\xef\xbb\xbfconst KINDS = '</script><!--<script>';\r\n"  # The page has a KINDS of its own.
        b"function episodePanel({ episode, row, html }) {\r\n"
        b"  if (episode.reward < 0) throw new Error('no board');\r\n"
        b"  return html('b', {}, KINDS, row.secret);\r\n}"
    )
    Report(tmp_path, view=view).write()
    with opened(browser, tmp_path / "report.html") as page:
        assert texts(page, ".panel") == ["</script><!--<script>7", "episodePanel failed: Error: no board"]
        assert texts(page, ".turn.assistant pre") == ["3", "3"]


def test_a_view_that_cannot_be_read_is_refused_by_name(tmp_path):
    with pytest.raises(InputError, match=r"episode view .*absent\.js"):
        Report(tmp_path, view=tmp_path / "absent.js")
