import dataclasses

import pytest

from stagent_jax.errors import InputError
from stagent_jax.trajectory import ToolUse
from tests.tools_env.judge.support import travel_judge

pytestmark = pytest.mark.anyio

ROW = {
    "id": "walk-1",
    "query": "How far is the walk from Kamppi to the nearest cafe?",
    "check": {
        "calls": [
            {"tool": "search", "arguments": {"query": ["cafe"], "limit": [5, None]}},
            {"tool": "route", "arguments": {"origin": ["Kamppi", "60.169,24.931"], "modes": [["walking"]]}},
        ],
        "facts": ["Cafe Esplanad", "850 m", "11 min"],
    },
}
SEARCH = ToolUse(
    name="search",
    arguments={"query": "cafe"},
    result="Cafe Esplanad | cafe | 620 m\nEkberg | cafe | 700 m\nCafe Esplanad Bistro | cafe | 990 m",
    ok=True,
)
ROUTE = ToolUse(
    name="route",
    arguments={"origin": "Kamppi", "modes": ["walking"]},
    result="walking | 850 m | 11 min",
    ok=True,
)
ANSWER = "Cafe Esplanad is 850 m from Kamppi, a walk of 11 min."


@pytest.fixture
def score(episode):
    async def run(answer=ANSWER, uses=(SEARCH, ROUTE), row=ROW, status="answered", **settings):
        return await travel_judge([row], **settings)(row, episode(answer, *uses, status=status))

    return run


@pytest.mark.parametrize("scenario", ["planning", "retrieval", "consultation"])
async def test_a_right_answer_scores_exactly_1(score, scenario):
    result = await score(row=ROW | {"scenario": scenario})
    assert (result.reward, result.success, result.note) == (1.0, True, "")
    assert result.parts == {"reasoning": 1.0, "fidelity": 1.0, "presentation": 1.0, "vetoed": 0.0}


@pytest.mark.parametrize(
    ("fields", "reward"),
    [({"scenario": "planning"}, 0.85), ({}, 0.95), ({"scenario": "consultation"}, 0.925)],
)
async def test_the_scenario_sets_the_cost_of_a_missed_constraint(score, fields, reward):
    route = dataclasses.replace(ROUTE, arguments={"origin": "Kamppi"})
    assert (await score(uses=[SEARCH, route], row=ROW | fields)).reward == pytest.approx(reward)


@pytest.mark.parametrize(
    ("change", "reasoning"),
    [
        ({"arguments": {"origin": "60.169, 24.931", "modes": ["WALKING"]}}, 1.0),
        ({"arguments": {"origin": "Kamppi 2", "modes": ["walking", "driving"]}}, 0.5),
        ({"name": "other"}, 0.5),
        ({"ok": False}, 0.5),
    ],
)
async def test_reasoning_is_the_fraction_of_constraints_met_by_successful_calls(score, change, reasoning):
    result = await score(uses=[SEARCH, dataclasses.replace(ROUTE, **change)])
    assert result.parts["reasoning"] == reasoning


@pytest.mark.parametrize(("limit", "reasoning"), [(5.0, 1.0), ("5", 1.0), (None, 1.0), (50, 0.75)])
async def test_an_optional_argument_must_be_right_if_given(score, limit, reasoning):
    search = dataclasses.replace(SEARCH, arguments={"query": "cafe", "limit": limit})
    assert (await score(uses=[search, ROUTE])).parts["reasoning"] == reasoning


async def test_two_half_right_calls_do_not_add_up(score):
    halves = [dataclasses.replace(ROUTE, arguments={key: value}) for key, value in ROUTE.arguments.items()]
    assert (await score(uses=[SEARCH, *halves])).parts["reasoning"] == 0.75


async def test_wrong_answers_stay_under_the_cap_and_keep_their_order(score):
    results = [
        await score("I cannot help.", uses=[]),
        await score("I cannot help."),
        await score("Cafe Esplanad."),
        await score("Cafe Esplanad is 850 m away."),
    ]
    rewards = [result.reward for result in results]
    assert rewards == sorted(set(rewards)) and rewards[-1] <= 0.3
    assert not any(result.success for result in results)
    assert results[-1].note == "missing: 11 min"


@pytest.mark.parametrize(
    "case", [{"answer": ""}, {"answer": " ...\n"}, {"status": "length"}, {"status": "turns"}]
)
async def test_no_answer_scores_0(score, case):
    result = await score(**case)
    assert (result.reward, result.success, result.note) == (0.0, False, "no answer")


@pytest.mark.parametrize(
    "answer",
    [
        f"{SEARCH.result}\n{ROUTE.result}",
        f"Cafe Esplanad: {ROUTE.result}",
        "Cafe Esplanad, 11 min. It is 850 m. Ekberg is 700 m, Cafe Esplanad Bistro 990 m.",
        "Ekberg, Cafe Esplanad or Cafe Esplanad Bistro: 850 m, 11 min.",
        "Cafe Esplanad Bistro is 850 m away, 11 min.",
        "Cafe Esplanad: 850, 11.",
    ],
)
async def test_pasting_listing_and_near_misses_are_wrong_answers(score, answer):
    result = await score(answer)
    assert 0 < result.reward <= 0.3 and not result.success


@pytest.mark.parametrize(
    "listing",
    ["Ekberg, Torni, Fazer", "ekberg, torni, fazer", "Ekberg, 故宫, 天坛", "Ekberg | Torni | Fazer\n---"],
)
async def test_rivals_count_however_they_are_written(score, listing):
    found = dataclasses.replace(
        SEARCH, result="Ekberg | 1 m\nTorni | 2 m\nFazer | 3 m\n故宫 | 4 m\n天坛 | 5 m"
    )
    result = await score(listing, uses=[found], row=ROW | {"check": {"facts": ["Ekberg"]}})
    assert "lists too many candidates" in result.note and result.parts["fidelity"] == pytest.approx(1 / 3)


async def test_one_rival_lowers_fidelity_and_can_be_forbidden(score):
    answer = f"{ANSWER} Ekberg is close too."
    result = await score(answer)
    assert result.success and result.parts["fidelity"] == pytest.approx(2.5 / 3)
    assert not (await score(answer, max_rivals=0)).success


@pytest.mark.parametrize("fact", ["850 m", "Cafe Esplanad", "light rain", "故宫", "Kamppi"])
async def test_a_right_fact_without_a_successful_call_is_vetoed(score, fact):
    row = ROW | {"check": ROW["check"] | {"facts": [fact]}}
    result = await score(f"It is {fact}.", uses=[], row=row)
    assert (result.reward, result.note) == (0.0, f"unsupported: {fact}")


@pytest.mark.parametrize(("veto", "reward"), [("hard", 0.0), ("soft", 0.5), ("none", 1.0)])
async def test_the_veto_setting_changes_the_reward_but_not_the_verdict(score, veto, reward):
    result = await score(f"{ANSWER} Coffee costs €4.", veto=veto)
    assert (result.reward, result.success, result.parts["vetoed"]) == (reward, False, 1.0)


async def test_the_soft_veto_stops_at_0(score):
    assert (await score("Coffee costs €4.", veto="soft")).reward == 0.0


@pytest.mark.parametrize(("limit", "mark"), [(12, 1.0), (8, 0.5), (5, 0.0)])
async def test_presentation_falls_beyond_the_concise_limit(score, limit, mark):
    assert (await score(concise_words=limit)).parts["presentation"] == mark


async def test_presentation_needs_the_language_of_the_query(score):
    chinese, row = (
        "最近的是Cafe Esplanad，步行850米，11分钟。",
        ROW | {"query": "从Kamppi走到最近的咖啡馆多远？"},
    )
    assert (await score(chinese, row=row)).reward == 1.0
    assert (await score(ANSWER, row=row)).parts["presentation"] == 0.0
    assert (await score(chinese)).parts["presentation"] == 0.0


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({}, "no `check`"),
        ({"check": {"facts": []}}, "`facts` or `cues`"),
        ({"check": {"facts": [" "]}}, "check.facts.0"),
        ({"check": {"facts": ["a"], "call": []}}, "check.call"),
        ({"check": {"facts": ["a"], "calls": [{"tool": "t", "arguments": {"q": "x"}}]}}, "arguments.q"),
        ({"check": ROW["check"], "scenario": "chat"}, "scenario.*consultation"),
    ],
)
def test_a_row_without_a_valid_checker_is_refused_at_the_start(fields, problem):
    with pytest.raises(InputError, match=f"Query q7 .*{problem}.*reward.function"):
        travel_judge([ROW, {"id": "q7", "query": "Hi"} | fields])
