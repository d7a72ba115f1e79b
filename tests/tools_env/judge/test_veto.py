import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stagent_jax.trajectory import ToolUse
from tests.tools_env.judge.support import travel_judge

pytestmark = pytest.mark.anyio

ROW = {
    "query": "Where can I eat near Kamppi for 20 euros?",
    "time": "2026-06-01T09:30:00+03:00",
    "position": "60.1690,24.9316",
    "context": "I stay at Hotel Torni.",
    "check": {"facts": ["Cafe Esplanad"]},
}
RESULT = """\
Cafe Esplanad | cafe | 120 m | 60.1676,24.9478
Ravintola Töölö | restaurant | 1.4 km | €12.50 | open 08:00-14:30
Ekberg | bakery | 847 m
walking | 2350 m | 11 min
train G123 | 1 h 35 min
SIM-F4971 | 3U8633 | Oulu Charger 3 | 13:05 | 89 EUR | wind 4 m/s
2026-06-03 | light rain | -9°C to 1.4°C | 40%"""

judge = travel_judge([ROW])


@pytest.mark.parametrize(
    "answer",
    [
        "Cafe Esplanad is 120 m away.",
        "Try **Cafe Esplanad**, 120m away. It's an 11-minute walk.",
        "Ekberg's door is 0.8 km off, or 850 metres, about 800 m, or 0.53 miles.",
        "It is 1,400 m, and the walk 2.4 km.",
        "It takes about 10 minutes, or eleven minutes to be exact.",
        "The train G123 takes 95 minutes, that is 1 hour and 35 minutes.",
        "Expect −9 to 1 °C, or minus 9 degrees Celsius (16°F), with a 40 percent chance.",
        "On Wednesday, June 3, 2026, or 3rd of June, bring a coat.",
        "Ravintola Töölö opens at 8 am, closes at 2:30 p.m. and costs 12.5 euros.",
        "From Hotel Torni near Kamppi at 09:30, with €20, you are at 60.169,24.9316.",
        "1. Ekberg\n2. Cafe Esplanad",
        "Cycling is pleasant. Grab a coat, as I'm told it rains.",
        "步行约2.4公里，１１分钟，6月3日零下9度。",
        "Flight SIM-F4971 or 3U8633 leaves at 13:05, and G123 takes 1 hour, 35 minutes.",
        "Charge at Oulu Charger 3. The wind is 4 metres per second, or 14 km/h.",
        "Ravintola Töölö上午8点开门，下午两点半关门，也就是下午2:30或14点30分。",
        "航班3U8633中午1点05分起飞，即下午一点零五分，票价八十九欧元。G123用时1个小时35分。",
        "风速4米/秒，Ekberg约八百五十米，步行十一分钟。",
        "在Oulu Charger 3，89欧元。",
        "哪一天都行，早一点到十分方便，只有几十米。",
    ],
)
async def test_supported_facts_pass_in_any_wording(episode, answer):
    score = await judge(ROW, episode(answer, RESULT))
    assert not score.parts["vetoed"], score.note


@pytest.mark.parametrize(
    ("answer", "invented"),
    [
        ("It is 12 m away.", "12 m"),
        ("It is 1200 m away.", "1200 m"),
        ("It is 120 km away.", "120 km"),
        ("It takes 120 min.", "120 min"),
        ("It takes 10 min.", "10 min"),
        ("It takes twelve minutes.", "twelve minutes"),
        ("It takes 5-11 min.", "5"),
        ("It is about 1 km away.", "about 1 km"),
        ("It will be 9°C.", "9°C"),
        ("It will be -9°F.", "-9°F"),
        ("It costs $12.50.", "$12.50"),
        ("It opens at 8 pm.", "8 pm"),
        ("It closes at 14:35.", "14:35"),
        ("Go on 2026-06-04.", "2026-06-04"),
        ("Go on 2025-06-03.", "2025"),
        ("Go on Friday.", "Friday"),
        ("It has 4.5 stars.", "4.5"),
        ("Take the train G124.", "G124"),
        ("Go to Cafe Esplanade.", "Cafe Esplanade"),
        ("Go to Cafe Espla.", "Cafe Espla"),
        ("Go to Ravintola Töölä.", "Ravintola Töölä"),
        ("Cafx Esplanad, then.", "Cafx Esplanad"),
        ("步行13分钟。", "13分钟"),
        ("步行十三分钟。", "13分钟"),
        ("晚上8点开门。", "20:00"),
        ("下午2点35分关门。", "14:35"),
        ("下午8:00开门。", "20:00"),
        ("用时1小时36分。", "96 分钟"),
        ("It takes 0 h.", "0 h"),
        ("风速120米/秒。", "120米/秒"),
        ("Take the flight 3U8634.", "3U8634"),
        ("Flight SIM-F4972 is next.", "SIM F4972"),
    ],
)
async def test_an_invented_fact_is_vetoed_and_named(episode, answer, invented):
    score = await judge(ROW, episode(f"Cafe Esplanad is best. {answer}", RESULT))
    assert (score.reward, score.success, score.parts["vetoed"]) == (0.0, False, 1.0)
    assert score.note.split("; ")[0] == f"unsupported: {invented}"


@pytest.mark.parametrize("aside", ["Fazer is 120 m away.", "The nearest: Fazer.", "Fazer最近。"])
async def test_a_lesser_sign_of_invention_fails_an_answer_and_vetoes_one_without_the_facts(episode, aside):
    whole, alone = [await judge(ROW, episode(text, RESULT)) for text in (f"Cafe Esplanad. {aside}", aside)]
    assert (whole.success, whole.parts["vetoed"], alone.parts["vetoed"]) == (False, 0, 1)


@pytest.mark.parametrize(("name", "copy"), [("Espresso edge", "Espresso edgy"), ("Kiasma", "niasma")])
async def test_a_needed_name_is_vetoed_if_misspelt_where_it_has_no_capital(episode, name, copy):
    score = await judge(ROW | {"check": {"facts": [name]}}, episode(f"It is {copy}.", f"{name} | 120 m"))
    assert score.note.startswith("unsupported") and score.reward == 0.0


@pytest.mark.parametrize(
    ("source", "true", "false"),
    [
        ("104 EUR", "about €100", "€100"),
        ("2 h 35 min", "about 160 min", "2 h 40 min"),
        ("18°C", "about 20°C", "20°C"),
        ("14°C", "about 15°C", "about 10°C"),
        ("14°C", "57°F", f"1{'0' * 400}°C"),
    ],
    ids=["price", "duration", "degrees", "hedged degrees", "overflow"],
)
async def test_a_round_figure_needs_a_hedge_and_stays_near_its_source(episode, source, true, false):
    result = f"Cafe Esplanad | {source}"
    scores = [await judge(ROW, episode(f"Cafe Esplanad: {said}.", result)) for said in (true, false)]
    assert [score.reward for score in scores] == [1.0, 0.0]


async def test_a_line_above_a_horizontal_rule_is_no_table_header(episode):
    score = await judge(ROW, episode("Cafe Esplanad or Maple Inn.\n---", RESULT))
    assert score.note == "unsupported: Maple Inn"


async def test_a_failed_call_supports_nothing(episode):
    failed = ToolUse(name="search", arguments={}, result="No place called Cafe Esplanad.", ok=False)
    assert (await judge(ROW, episode("Cafe Esplanad.", failed))).note == "unsupported: Cafe Esplanad"


async def test_a_later_user_turn_supports_its_facts(episode):
    trajectory = episode("Cafe Esplanad is within your 300 m.", RESULT)
    trajectory.messages.insert(0, {"role": "user", "content": "At most 300 m, please."})
    assert (await judge(ROW, trajectory)).success


async def test_a_json_result_supports_its_values_and_escaped_names(episode):
    result = json.dumps({"name": "Cafe Esplanad", "area": "Töölö", "distance_m": 120})
    assert (await judge(ROW, episode("Cafe Esplanad in Töölö, 120 m away.", result))).success
    assert not (await judge(ROW, episode("Cafe Esplanad in Töölö, 121 m away.", result))).success


@given(metres=st.integers(1000, 99_999), factor=st.sampled_from([0.5, 0.8, 1.2, 10]))
async def test_a_distance_may_be_rounded_but_not_changed(episode, metres, factor):
    result = f"Cafe Esplanad | {metres} m"
    rounded = await judge(ROW, episode(f"Cafe Esplanad, {metres / 1000:.1f} km.", result))
    changed = await judge(ROW, episode(f"Cafe Esplanad, {metres * factor / 1000:.1f} km.", result))
    assert (rounded.reward, changed.reward) == (1.0, 0.0)


PIECES = [*'0123456789 -:.,\n|°€#İſK北\\"', "9" * 400, "min", "km", "May", "pm", "six", "2026-13-45", "Cafe"]
PIECES += ["十", "零", "两", "千", "点", "半", "分", "小时", "下午", "米", "，"]
NOISE = st.text() | st.lists(st.sampled_from(PIECES), max_size=40).map("".join)


@given(answer=NOISE, result=NOISE)
async def test_any_text_gets_a_reward_from_0_to_1(episode, answer, result):
    assert 0 <= (await judge(ROW, episode(answer, result))).reward <= 1
