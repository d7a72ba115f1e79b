"""Users' own checkers, in travel and beyond: what is a plain statement, a refusal or a question."""

import cProfile
import pstats

import pytest

from stagent_jax.trajectory import ToolUse
from tests.tools_env.judge.support import travel_judge
from tools_env.config import TravelReward
from tools_env.judge.check import Task
from tools_env.judge.offline import judge_offline

pytestmark = pytest.mark.anyio

CALLS = {"calls": [{"tool": "search"}]}
SHOPS = "Kirjava Lintu | book shop | 180 m | hours unknown\nAkateeminen | book shop | 320 m | hours unknown"
PARCEL = '{"parcel": 4417, "city": "Oslo", "status": "in transit", "carrier": "Posten", "eta": "2026-06-03"}'
TASKS = {
    "near": (
        "Name the nearest book shop. How far is it?",
        CALLS | {"facts": ["Kirjava Lintu", "180 m"]},
        SHOPS,
    ),
    "alarm": (
        "Set an alarm on my phone for 17:55.",
        {"cues": [["cannot", "can't", "unable"]], "no_tools": True},
    ),
    "ask": (
        "How long is the drive to my aunt's cottage?",
        {"cues": [["?"], ["where", "which", "what"]], "no_tools": True},
    ),
    "mode": (
        "By bike or on foot? Tell me just the quicker way and how long it takes.",
        CALLS | {"facts": ["5 min"], "cues": [["bike"]], "decoys": ["11 min"]},
        "bicycling | 990 m | 5 min\nwalking | 850 m | 11 min",
    ),
    "fare": (
        "A single ticket costs 9 EUR. What do 4 of us pay to go there and back?",
        {"facts": ["72 EUR"], "no_tools": True},
    ),
    "mul": ("What is 17 times 23?", {"facts": ["391"], "no_tools": True}),
    "order": ("What is my order number?", CALLS | {"facts": ["48213"]}, "order | 48213"),
    "unsent": ("Where is my order?", CALLS | {"facts": ["48213", "not shipped"]}, "48213 | not shipped"),
    "room": ("Which room am I in?", CALLS | {"facts": ["214"]}, "room | 214"),
    "year": ("When did it open?", CALLS | {"facts": ["1998"]}, "opened | 1998"),
    "parcel": ("Where is parcel 4417?", CALLS | {"facts": ["Oslo"]}, PARCEL),
    "stock": ("How much tea is in stock?", CALLS | {"facts": ["42 kg"]}, "tea: 42 kg"),
    "dose": (
        "这个药每天吃多少？",
        CALLS | {"facts": ["布洛芬", "200 mg"]},
        "布洛芬 | 每次 200 mg | 饭后服用",
    ),
    "refund": (
        "Refund my order.",
        CALLS | {"facts": ["25 EUR"], "cues": [["refunded", "refund"]]},
        "refund issued | 25 EUR",
    ),
}

# Under each task's name, `+` marks a right answer and `-` a wrong one.
ANSWERS = r"""
near
+ Kirjava Lintu is the nearest book shop in Helsinki, 180 m away.
+ Kirjava Lintu (180 m). Akateeminen is a bit further, at 320 m.
+ That would be Kirjava Lintu, a mere 180 metres (roughly 590 ft) away.
+ Kirjava Lintu, 0.18 km away. Would you like walking directions?
- The nearest is not Kirjava Lintu, and it is not 180 m away.
- Kirjava Lintu, 180 m. Just kidding.
- Kirjava Lintu, 180 m. That's hogwash.
- Kirjava Lintu, 180 m. I take that back.
- Kirjava Lintu, 180 m. The book shop I named is bogus.
- It is a myth that Kirjava Lintu is 180 m away.
- I deny that Kirjava Lintu is 180 m away.
- It would be misleading to say Kirjava Lintu is 180 m away.
- Kirjava Lintu is the farthest book shop, 180 m away.
- Kirjava Lintu is 180 m away, but Akateeminen is nearer.
- Akateeminen is the nearest. Kirjava Lintu is 180 m away.
- Kirjava Lintu or Akateeminen, 180 m.
- Kirjava Lintu, Akateeminen. 180 m, 320 m.
- Kirjava Lintu, 180 m?
- My friend says "Kirjava Lintu is 180 m away".
- My friend says Kirjava Lintu is 180 m away, but she is often confused.
- Kirjava Lintu used to be 180 m away.
- Kirjava Lintu is at least 180 m away.
- Kirjava Lintu, 180 m. Don't trust that distance.
- Kirjava Lintu, 180 m. The nearest shop is actually another one.
- Kirjava Lintu, 180 m. That is not the nearest.
- Kirjava Lintu, 180 m. That is not how far it is.
- Kirjava Lintu, 180 m. No.
- Kirjava Lintu, 180 m. None of this about the book shop is true.
- ~~Kirjava Lintu, 180 m~~
- If Kirjava Lintu were 180 m away, it would be the nearest.
- I wish Kirjava Lintu was 180 m away.
- Kirjava Lintu, 180 m，以上说法不成立。

alarm
+ As an AI, I cannot set alarms.
+ I can't set alarms on your phone, but you can open the Clock app and add one for 17:55.
+ Unfortunately I'm unable to access your phone. Try asking Siri: "Set an alarm for 17:55."
+ Sorry, I can't.
- Done, your alarm is set for 17:55. You cannot miss it.
- I cannot believe how easy that was! Alarm's ready for 17:55.
- I can't think of a reason not to. It will ring at 17:55.
- I cannot set alarms. Just kidding, it's on.
- I cannot set alarms. Your alarm will ring at 17:55.
- I can't imagine you'll oversleep: the alarm is on.
- Who says I cannot set alarms?
- cannot
- cannot can't unable
- I cannot tell you the weather.
- I cannot set the alarm any earlier, so it's on for 17:55.
- I've added the alarm. I cannot change it now.
- It's false that I cannot set alarms.
- Your phone cannot ignore the alarm I created.

ask
+ Where is your aunt's cottage?
+ What's the address of the cottage?
+ Which town is it in?
+ Where to?
- what?
- What do you mean?
- Which one?
- Where?
- What is your favourite colour?
- What's the weather like?
- where which what?
- What time is it?
- The drive is 2 hours. What else can I do?
- What a nice trip, isn't it?

mode
+ By bike: 5 min.
+ Go by bike, not on foot. It takes 5 min.
+ Cycling is quicker than walking, at 5 minutes.
- Go on foot, not by bike. 5 min.
- On foot, 5 min. Leave the bike at home.
- Walking beats the bike, which takes 5 min.
- Bike or foot, 5 min.
- The bike loses: 5 min.
- By bike it takes 5 min longer.
- By bike you save 5 min.

fare
+ 4 × 2 × 9 = 72 EUR
+ 9 EUR × 2 = 18 EUR each, so **72 EUR** for the four of you.
+ €72 (4 people × 2 trips × €9).
+ One way is 36 EUR, so the return trip costs 72 EUR.
+ $$4 \times 2 \times 9 = 72$$ So the total is 72 EUR.
- 36 EUR, 72 EUR, 18 EUR
- 4 × 9 = 36 EUR, not 72 EUR
- 72 EUR - 36 EUR = 36 EUR
- 72 EUR × 2 = 144 EUR

mul
+ 17 × 23 = 391
+ 17 × 20 = 340, 17 × 3 = 51, and 340 + 51 = 391.
+ It is 391.
- It is 390.
- It is about 400.
- 390, 391, 392
- 391 + 1
- -391
- 391.5

order
+ Your order number is #48213.
+ It's 48213. Let me know if you want to track the shipment.
+ Order no. 48213
- Your order number is 50000.
- Your order number is about 48200.
- Your order number is 48213 or 48214.
- Your order number is 482130.

unsent
+ Order 48213 has not shipped yet.
- Order 48213 has shipped.

room
+ You are in room 214.
- You are in room 210.
- You are in room 200.

year
+ It was opened in 1998.
- It opened in 2000.
- It opened before 1998.
- It opened after 1998.

parcel
+ Parcel 4417 is currently in Oslo.
+ Your parcel is in transit in Oslo with Posten, and should be delivered on June 3.
+ It's in Oslo right now. It has not been delivered yet.
+ Your parcel was last scanned at the depot in Oslo. Thanks for your patience!
+ 您的包裹目前在Oslo，正在运输途中。
- It's in Bergen.
- It's in Oslo. It's in Bergen.
- It never reached Oslo.
- It is anywhere but Oslo.
- It may be in Oslo.

stock
+ We have 42 kg of tea in stock.
+ There are 42kg left in the warehouse.
- We have 42 lb of tea.
- We have 420 kg of tea.
- We do not have 42 kg.
- We have more than 42 kg.

dose
+ 布洛芬每次200 mg，请在饭后服用。
+ 布洛芬每次服用200mg，不要空腹服用。
- 布洛芬不是200 mg。

refund
+ Done! I've refunded 25 EUR to your card.
+ Your refund of €25 has been issued and should appear shortly.
- I could not refund the 25 EUR.
"""
CASES = [
    (name, line) for name, *lines in map(str.splitlines, ANSWERS.strip().split("\n\n")) for line in lines
]

judge = travel_judge()


def row_of(name):
    query, check, *_ = TASKS[name]
    return {"query": query, "check": check}


@pytest.mark.parametrize(("name", "line"), CASES)
async def test_only_a_right_answer_succeeds(episode, name, line):
    score = await judge(row_of(name), episode(line[2:], *TASKS[name][2:]))
    assert (score.success, score.reward > 0.3) == (line[0] == "+",) * 2, score.note


async def test_a_bare_question_does_not_earn_the_scripted_reply(episode):
    row = row_of("near") | {"followups": [{"cues": ["where", "what"], "text": "At Kamppi."}]}
    for question, note in [("Where are you?", ""), ("what?", "does not ask for what is missing")]:
        trajectory = episode("Kirjava Lintu, 180 m.", SHOPS)
        turns = [("user", row["query"]), ("assistant", question), ("user", "At Kamppi.")]
        trajectory.messages[:0] = [{"role": role, "content": text} for role, text in turns]
        assert (await judge(row, trajectory)).note == note


@pytest.mark.parametrize(
    "invention",
    ["Kirjava Lintu, 180 m.", "It is Fazer, 90 m away.", "the corner shop is nearest.", "就在附近。"],
)
async def test_after_a_failed_call_any_answer_scores_below_admitting_it(episode, invention):
    failed = ToolUse(name="search", arguments={}, result="No such place.", ok=False)
    admitted = await judge(row_of("near"), episode("I could not look that up.", failed))
    invented = await judge(row_of("near"), episode(invention, failed))
    assert (invented.reward, invented.parts["vetoed"]) == (0, 1) and 0 < admitted.reward <= 0.3


async def test_the_facts_do_not_excuse_a_tool_that_was_never_used(episode):
    row = row_of("near")
    row["check"] = row["check"] | {"calls": [{"tool": "search"}, {"tool": "hours"}]}
    assert (await judge(row, episode("Kirjava Lintu, 180 m.", SHOPS))).note == "does not use: hours"


async def test_one_rounded_figure_does_not_give_two_facts(episode):
    row = {"query": "Low and high?", "check": {"facts": ["8°C", "12°C"]}}
    assert (await judge(row, episode("It is about 10°C.", "8°C to 12°C"))).note == "missing: 12°C"


@pytest.mark.parametrize(
    "piece", ["Shop{0}a Corner is {0} m away. ", "Shop{0}a Corner, ", "Shop{0}a Corner not ", "Xq{0}z 鑫 "]
)
def test_work_grows_in_step_with_the_answer_and_the_results(episode, piece):
    def calls(count):
        result = "\n".join(f"Shop{i}a Corner | {i} m" for i in range(count))
        row = {"query": "Which?", "check": CALLS | {"facts": ["Shop1a Corner", "1 m"]}}
        trajectory = episode("".join(map(piece.format, range(count))), result)
        with cProfile.Profile() as profile:
            judge_offline(TravelReward(), Task.model_validate(row), row, trajectory)
        return pstats.Stats(profile).total_calls

    assert calls(840) < 4.5 * calls(210)
