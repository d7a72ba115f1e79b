"""The veto on what a figure is said of, and on figures that are worked out."""

import json

import pytest

from stagent_jax.trajectory import ToolUse
from tests.tools_env.judge.support import travel_judge

pytestmark = pytest.mark.anyio

ROW = {
    "query": "We are 3 people in 武汉 with 200 euros, free from 06:00 on 2026-06-03. "
    "We like Alder, Birch and Cedar.",
    "time": "2026-06-02T21:00",
    "check": {"facts": ["Ekberg"]},
}


def use(name, result, **arguments):
    return ToolUse(name=name, arguments=arguments, result=result, ok=True)


PLACES = use(
    "places",
    "Cafe Esplanad | cafe | 120 m | open now (08:00-14:30)\nEkberg | cafe | 470 m | open now (09:00-19:00)\n"
    "首都博物馆 | museum | 910 m | hours unknown\nOulu Charger 3 | charger | 7.7 km | hours unknown",
    center="Kamppi",
)
MODES = use(
    "routes", "walking | 2350 m | 29 min\nbicycling | 2600 m | 11 min", origin="Kamppi", destination="Kiasma"
)
NEAREST = [
    use("places", "Ekberg | cafe | 470 m", center="Alder"),
    use("routes", "walking | 610 m | 8 min", origin="Alder", destination="Ekberg"),
]
LEGS = [
    use("routes", "walking | 540 m | 7 min", origin="Alder", destination="Birch"),
    use("routes", "walking | 900 m | 12 min", origin="Birch", destination="Cedar"),
    use("routes", "walking | 1100 m | 15 min", origin="Alder", destination="Cedar"),
]
TRANSIT = use(
    "routes",
    "transit | 1940 m | 19 min | leave 08:26 | walk 360 m; bus 66K from Erottaja to Hakaniemi; walk 410 m",
)
TRAINS = use(
    "trains",
    "G85 | Wuhan 06:05 | Changsha 07:35 | 1 h 30 min | 44 EUR\n"
    "G292 | Wuhan 08:20 | Changsha 10:15 | 1 h 55 min | 34 EUR\n"
    "G381 | Wuhan 11:15 | Changsha 13:40 | 2 h 25 min | 27 EUR\n"
    "G417 | Wuhan 15:00 | Changsha 16:45 | 1 h 45 min | 59 EUR",
)
WEATHER = use("forecast", "2026-06-03 | cloudy | 8°C to 12°C\n2026-06-04 | clear | 6°C to 17°C")
MEETING = use("meet", "Ekberg | pub | 380 m, 70 m\nTorni | pub | 330 m, 190 m", origins=["Alder", "Birch"])
CHARGERS = use(
    "along", "Oulu Charger 9 | 129.9 km along | 0 m off\nKuopio Charger 1 | 362.9 km along | 0 m off"
)
FLIGHTS = use(
    "flights",
    '[{"id": "AY14", "departure": "2026-06-03T12:00", "arrival": "2026-06-03T13:35", "price": 99, '
    '"duration_minutes": 95}]',
)
HOTELS = [
    {"name": "Torni", "distanceKm": 1.2, "rate": {"price_eur": 140}, "opens": "07:00", "closes": "23:00"},
    {"name": "Finn", "distanceKm": 3.4, "rate": {"price_eur": 95}, "opens": "06:30", "closes": "22:00"},
]
JSON = use("hotels", json.dumps({"city": "Helsinki", "hotels": HOTELS}))
BLOCKS = use("hotels", "Name: Torni\nDistance: 1.2 km\nPrice: €140\nName: Finn\nDistance: 3.4 km\nPrice: €95")
INDENTED = use("hotels", "1. Torni\n  距离: 1.2 km\n  价格: €140\n2. Finn\n  距离: 3.4 km\n  价格: €95")

# Each answer is true with the first text in its braces, and false with the second.
CASES = [
    (PLACES, "Ekberg is {470/120} m away."),
    (PLACES, "{Ekberg/Cafe Esplanad} is 470 m away."),
    (PLACES, "go to ekberg, {470/120} m away."),
    (PLACES, "Skip Ekberg. Esplanad is only {120/470} m off."),
    (PLACES, "Ekberg is 470 m away. At {120/910} m, Cafe Esplanad is closer."),
    (PLACES, "Ekberg and Cafe Esplanad are 470 m and {120/910} m away."),
    (PLACES, "Ekberg is 470 m away. The others start at {120/130} m."),
    (PLACES, "Try Ekberg. It is open until {7 pm/9 am}."),
    (PLACES, "Ekberg is {350/300} m further than Cafe Esplanad."),
    (PLACES, "Charge at Oulu Charger {3/4}."),
    (
        PLACES,
        "### Top Pick\n☕ **Ekberg**\n- **Opening Hours:** 9:00 AM – {7:00/2:30} PM\n- **Distance:** 470 m",
    ),
    (PLACES, "| Venue | How Far |\n|---|---|\n| Ekberg | {470/120} m |\n| Cafe Esplanad | 120 m |"),
    (PLACES, "首都博物馆距您{910/470}米。"),
    (PLACES, "不妨参观{首都博物馆/金海湾大酒店}，之后找一家快捷酒店，或者回地铁站。"),
    (MODES, "It takes {29/11} min on foot and 11 min by bike."),
    (MODES, "Walking takes {about half an hour/an hour and a half}."),
    (MODES, "There and back by bike is {22/24} min."),
    (MODES, "Leave at 06:00 and you arrive by bike at {06:11/06:15}."),
    (LEGS, "Alder to Birch takes {7/15} min."),
    (TRAINS, "G292 is €10 cheaper than G85. It leaves at {08:20/06:05}."),
    (TRAINS, "G292 is cheaper than G85, which costs {€44/€27}."),
    (TRAINS, "Choose G292 over G85, and pay €34 instead of {€44/€59}."),
    (TRAINS, "选G292而不是G85，只要34欧元，不必付{44/59}欧元。"),
    (TRANSIT, "Leave at 08:26 to arrive at {08:45/08:26}."),
    (TRANSIT, "You walk {770/700} m in total."),
    (TRANSIT, "The whole trip is {1940/360} m."),
    (TRANSIT, "乘车到{Hakaniemi/Erottaja}。"),
    (TRANSIT, "Walk 360 m, take bus 66K and get off at {Hakaniemi/Erottaja}."),
    (TRANSIT, "The bus runs from Erottaja to {Hakaniemi/Erottaja}."),
    (NEAREST, "Ekberg is 470 m away in a straight line and {610/470} m on foot."),
    (WEATHER, "Thursday will range from 6°C to {17/11}°C."),
    (TRAINS, "G292 is {€34/€44} in total, for one."),
    (TRAINS, "Take G292. It leaves Wuhan at {08:20/10:15}."),
    (TRAINS, "Take G292. It reaches Changsha at {10:15/07:35}."),
    (TRAINS, "G292 (08:20–{10:15/13:40}) costs €34."),
    (TRAINS, "G292 departs and arrives at 08:20 and {10:15/13:40}."),
    (TRAINS, "G85 costs €44. The cheapest is {€27/€25}."),
    (TRAINS, "Unlike G85, G292 costs {€34/€27}."),
    (TRAINS, "Unlike G85 and G292 at {€44/€78}, buses are slow. That is the total."),
    (TRAINS, "G292 comes to {102/132} euros for all of you."),
    (TRAINS, "G292 is €34 each, €102 in all, which leaves {€98/€90} of your 200 euros."),
    (TRAINS, "G85 is {25/55} minutes faster than G292."),
    (TRAINS, "G292 costs {34/61} EUR."),
    (TRAINS, "Trains leave from 06:05 to {15:00/15:30}."),
    (TRAINS, "G292从{武汉火车站/东湖路站}出发，10:15到。"),
    (TRAINS, "G292上午{8点20分/10点15分}发车，往返68欧元。"),
    (TRAINS, "G292的出发和到达时间分别是08:20和{10:15/13:40}。"),
    (WEATHER, "The high is {12/8}°C."),
    (WEATHER, "Tomorrow peaks at {12/17}°C."),
    (WEATHER, "Wednesday: 8–12°C. Thursday: 6–{17/12}°C."),
    (WEATHER, "Thursday is {5/3} degrees warmer than Wednesday."),
    (WEATHER, "明天最高12度，后天最低{6/8}度。"),
    (MEETING, "Ekberg is {380/70} m from Alder and 70 m from Birch."),
    *((each, "Finn is {3400/1200} m away.") for each in (JSON, BLOCKS, INDENTED)),
    *((each, "Finn costs {€95/€140} a night.") for each in (JSON, BLOCKS, INDENTED)),
    (PLACES, "Cafe Esplanad is 120 m away. A bit further, {470/910} m from you, is Ekberg."),
    (PLACES, "Ekberg, not Cafe Esplanad, is the one at {470/910} m."),
    (PLACES, "Caveat: hours change. {Ekberg/Maple}, 470 m from here, looks good. Bingo!"),
    (PLACES, "Ekberg closes at 19:00, {4.5/3.5} hours after Cafe Esplanad."),
    (PLACES, "离Ekberg{470/120}米。"),
    (MODES, "Biking takes 11 min instead of {29/28} min."),
    (TRAINS, "G85 and G292 cost {€44/€34} and €34 respectively."),
    (TRAINS, "G292 takes {1h 55m/1h 30m}."),
    (TRANSIT, "The bus stop is {360/380} m away."),
    (CHARGERS, "Drive 129.9 km to Oulu Charger 9, then {233/250} km to Kuopio Charger 1."),
    (FLIGHTS, "AY14 leaves at {12:00/13:35}, takes 1 h 35 min and costs €99."),
    (TRAINS, "At €34, G292 is the thriftier by {€10/€12} against G85."),
    (TRANSIT, "It is 1940 m, of which you walk {770/700} m."),
    (WEATHER, "High {17/18}°C, low 6°C for Thursday."),
    (WEATHER, "有点冷，不过下午会升至{12/8}度。"),
    (MEETING, "Ekberg is 380 m from Alder. Your two ways amount to {450/500} m."),
    (MODES, "骑车是2600米、{11/29}分钟，走路是2350米、29分钟。"),
    (PLACES, "距Ekberg约{500/100}米，到Oulu Charger 3时充电。"),
    (WEATHER, "Alder6月4日最高{17/12}度。"),
    (JSON, "Torni closes at {23:00/07:00}."),
    (WEATHER, "It will be no colder than {8/12}°C."),
    (WEATHER, "It won't be colder than 8°C or warmer than {12/8}°C."),
    (WEATHER, "不会低于8度，也不会高于{12/8}度。"),
    (WEATHER, "Wednesday peaks at 12°C, but Thursday starts at {6/8}°C."),
    (PLACES, "Ekberg doesn't shut until {19:00/09:00}."),
    (PLACES, "Ekberg is not open until {09:00/08:00}."),
    (PLACES, "Granted, at 470 m Ekberg is far. {Esplanad/Maple}, at 120 m, is not."),
    (NEAREST, "Ekberg is {470/610} m away in a straight line."),
    (LEGS, "Allow 7 min between Alder and Birch (540 m), and {12/5} min between Birch and Cedar (900 m)."),
    (use("routes", MODES.result, origin="Alder"), "Walking from Alder takes {29/18} min."),
    (MODES, "You lose {18/17} min on foot."),
    (TRANSIT, "It is too far to walk to Hakaniemi, so leave at {08:26/08:20}."),
    (use("places", "KFC | 260 m\nEkberg | 470 m"), "距KFC{260/470}米。"),
]

judge = travel_judge([ROW])


@pytest.mark.parametrize(("uses", "answer"), CASES, ids=[answer for _, answer in CASES])
async def test_the_true_answer_passes_and_the_false_one_is_vetoed(episode, uses, answer):
    before, choices, after = answer.replace("}", "{").split("{")
    uses = uses if isinstance(uses, list) else [uses]
    true, false = [await judge(ROW, episode(before + each + after, *uses)) for each in choices.split("/")]
    assert not true.parts["vetoed"], true.note
    assert (false.parts["vetoed"], false.reward) == (1.0, 0.0)


async def test_the_note_tells_a_misplaced_figure_from_an_invented_one(episode):
    score = await judge(ROW, episode("Ekberg is 120 m away and costs €7.", PLACES))
    assert score.note == "unsupported: €7; misplaced: 120 m"


async def test_a_figure_that_is_worked_out_is_no_rival_and_no_decoy(episode):
    row = ROW | {"check": {"facts": ["11 min"], "decoys": ["18 min"]}}
    assert (await judge(row, episode("Cycling takes 11 min, which saves 18 min.", MODES))).reward == 1.0


@pytest.mark.parametrize(
    "wording", ["G292 costs {} EUR.", "G292 is {} EUR in total.", "G292 is {} EUR cheaper than G85."]
)
async def test_arithmetic_supports_few_numbers_by_chance(episode, wording):
    scores = [await judge(ROW, episode(wording.format(price), TRAINS)) for price in range(1, 200)]
    assert 1 <= sum(not score.parts["vetoed"] for score in scores) <= 6
