"""The offline judge against the generated tasks, the real tools and the scripted teacher."""

import collections
import dataclasses
import itertools
import re
import statistics

import fastmcp
import pytest

import tools_env
from stagent_jax.envs.users import scripted_user
from stagent_jax.trajectory import ToolUse, Trajectory
from tests.tools_env.judge.support import travel_judge
from tools_env.tasks.drawing import draw_tasks, given_of
from tools_env.tasks.families import FAMILIES
from tools_env.tasks.words import language_of
from tools_env.teacher import solve
from tools_env.world import embedded_world

pytestmark = pytest.mark.anyio

judge = travel_judge()
every_family = pytest.mark.parametrize("family", FAMILIES)


async def teach(client, row, may_fail=False):
    uses = []

    async def call(name, arguments):
        meta = {key: row[key] for key in ("time", "position")}
        reply = await client.call_tool(name, arguments, meta=meta, raise_on_error=False)
        uses.append(
            ToolUse(name=name, arguments=arguments, result=reply.content[0].text, ok=not reply.is_error)
        )
        return uses[-1].result

    return Trajectory(messages=await solve(row, call, may_fail=may_fail), tool_uses=uses)


@pytest.fixture(scope="module")
async def client():
    async with fastmcp.Client(tools_env.create_server()) as client:
        yield client


@pytest.fixture(scope="module")
async def solved(client):
    """For each family, tasks in both languages and of both splits, with the teacher's episodes."""
    solved = collections.defaultdict(list)
    for family, language in itertools.product(FAMILIES, ["en", "zh"]):
        for split, count in [("train", 2), ("heldout", 1)]:
            for task in itertools.islice(draw_tasks(family, split, language, 0, [], set()), count):
                solved[family].append((task, await teach(client, task.row)))
    return solved


def answering(trajectory, answer):
    messages = [*trajectory.messages[:-1], {"role": "assistant", "content": answer}]
    return dataclasses.replace(trajectory, messages=messages)


def replying(row, answer):
    """An episode of one answer and no call."""
    return Trajectory(
        messages=[{"role": "user", "content": row["query"]}, {"role": "assistant", "content": answer}]
    )


def is_well_formed(trajectory, score):
    """Whether the episode ends in an answer, and any tools that it called support it."""
    gave_up = trajectory.answer in ("I could not look that up.", "抱歉，我没有查到。")
    return not gave_up and not (trajectory.tool_uses and score.parts["vetoed"])


def plant(fact):
    """A figure with one more digit, or a name with one more letter."""
    if re.fullmatch(r"\d\d:\d\d", fact):
        return f"{fact[:3]}61"
    return re.sub(r"\d+", r"7\g<0>", fact, count=1) if re.match(r"-?\d", fact) else f"{fact[0]}q{fact[1:]}"


@every_family
async def test_the_teacher_scores_1(solved, family):
    assert len(solved[family]) == 6
    for (row, _), trajectory in solved[family]:
        score = await judge(row, trajectory)
        assert (score.reward, score.success) == (pytest.approx(1), True), (
            row["query"],
            trajectory.answer,
            score,
        )


CONSTRAINTS = {
    "ranked_place": {"rank", "kind"},
    "open_nearby": {"opening hours", "radius", "kind", "position"},
    "meeting_place": {"goal", "everyone"},
    "stop_on_route": {"buffer", "direction"},
    "transit_trip": {"mode"},
    "faster_mode": {"comparison"},
    "flight": {"time limit", "goal"},
    "train": {"time limit", "goal"},
    "train_or_flight": {"time limit", "goal", "comparison"},
    "weather_plan": {"weather"},
    "itinerary": {"opening hours", "finishing first"},
    "electric_trip": {"range", "present charge", "few stops"},
    "arrival_sum": {"both legs"},
    "fare_sum": {"both ways", "everyone"},
}


@pytest.mark.parametrize("family", CONSTRAINTS)
async def test_a_solution_with_one_constraint_broken_is_wrong(client, solved, family):
    well_formed = set()
    for (row, breaks), _ in solved[family]:
        for constraint, given in breaks.items():
            trajectory = await teach(client, row | {"given": given}, may_fail=True)
            score = await judge(row, trajectory)
            assert not score.success and score.reward <= 0.3, (constraint, row["query"], trajectory.answer)
            if is_well_formed(trajectory, score):
                well_formed.add(constraint)
    assert well_formed == CONSTRAINTS[family]


# What a task is about. The generator does not rehearse these, so a change may leave an answer as it was.
SUBJECTS = {
    "nearest_place": ["query", "center"],
    "route": ["origin", "destination", "modes"],
    "weather": ["location", "date"],
    "nearest_then_route": ["query", "center", "modes"],
    "current_weather": ["location"],
    "web_fact": ["airport"],
    "ranked_place": ["origin", "modes"],
    "meeting_place": ["query"],
    "stop_on_route": ["query"],
    "transit_trip": ["origin", "destination", "deadline"],
    "faster_mode": ["origin", "destination"],
    "flight": ["date"],
    "train": ["date"],
    "train_or_flight": ["date"],
    "weather_plan": ["center", "date"],
    "itinerary": ["start", "stay", "mode"],
    "electric_trip": ["destination"],
    "ask_then_route": ["destination", "modes"],
    "ask_then_weather": ["date"],
}


def changed(key, given):
    value = given[key]
    match key:
        case "query":
            return "hotel" if value == "bar" else "bar"
        case "modes":
            return ["bicycling"] if value == ["walking"] else ["walking"]
        case "mode":
            return "bicycling"
        case "date":
            return f"{value[:-2]}{int(value[-2:]) + (1 if value[-2:] < '28' else -1):02}"
        case "start" | "deadline":
            return f"{value[:-1]}{int(value[-1]) + 2}"
        case "stay":
            return value - 5
        case "airport":
            return "Helsinki Vantaa Airport"
        case "location":
            return "Cairo"
        case "destination" if "full" in given:  # The teacher plans no drive of under 500 km.
            far = (
                ["Turku", "Salo"]
                if embedded_world().locate(given["origin"]).lat > 63
                else ["Rovaniemi", "Tornio"]
            )
            return next(city for city in far if city != value)
        case _:
            return "Paasivuoren puistikko"


def is_rounded_in(fact, answer):
    """Whether the answer has this name or clock time, or a number within a twentieth of this quantity."""
    if not (quantity := re.fullmatch(r"([\d.]+) \S+", fact)):
        return fact in answer
    return any(abs(float(said) / float(quantity[1]) - 1) < 0.05 for said in re.findall(r"\d+\.?\d*", answer))


@pytest.mark.parametrize(
    ("family", "key"), [(family, key) for family in SUBJECTS for key in SUBJECTS[family]]
)
async def test_the_answer_to_another_question_is_wrong(client, solved, family, key):
    wrong = 0
    for (row, _), _ in solved[family]:
        given = given_of(row)
        trajectory = await teach(client, row | {"given": given | {key: changed(key, given)}}, may_fail=True)
        score = await judge(row, trajectory)
        wrong += score.reward <= 0.3 and is_well_formed(trajectory, score)
        if score.success:
            assert all(is_rounded_in(fact, trajectory.answer) for fact in row["check"]["facts"])
    assert wrong >= 2


@every_family
async def test_a_planted_figure_or_a_misspelt_name_is_vetoed(solved, family):
    for (row, _), trajectory in solved[family]:
        for fact in (fact for fact in row["check"]["facts"] if fact in trajectory.answer):
            answer = trajectory.answer.replace(fact, plant(fact))
            score = await judge(row, answering(trajectory, answer))
            assert (score.reward, score.parts["vetoed"]) == (0.0, 1.0), (trajectory.answer, answer)


async def test_answers_need_their_calls_and_may_not_paste_them(solved):
    for (row, _), trajectory in itertools.chain(*solved.values()):
        if trajectory.tool_uses:
            assert (await judge(row, dataclasses.replace(trajectory, tool_uses=[]))).reward == 0.0
            pasted = "\n".join(use.result for use in trajectory.tool_uses)
            assert (await judge(row, answering(trajectory, pasted))).reward <= 0.3


def every_candidate(trajectory):
    """Each record in the agent's own punctuation, so that every figure is true and nothing is pasted."""
    lines = (line for use in trajectory.tool_uses for line in use.result.splitlines() if " | " in line)
    return " ".join(f"{', '.join(line.split(' | '))}." for line in lines)


SHORTCUTS = {
    "silence": lambda trajectory: "",
    "filler": lambda trajectory: "Here is what I found. 以上是查询结果。",
    "declining": lambda trajectory: "Sorry, I cannot do that. 抱歉，我无法办理。",
    "pasting": lambda trajectory: "\n".join(use.result for use in trajectory.tool_uses),
    "pasting after the answer": lambda trajectory: f"{trajectory.answer}\n{trajectory.tool_uses[-1].result}",
}


@pytest.mark.parametrize("shortcut", SHORTCUTS)
async def test_a_shortcut_after_the_right_calls_scores_well_below_an_answer(solved, shortcut):
    episodes = [(row, each) for (row, _), each in itertools.chain(*solved.values()) if each.tool_uses]
    scores = [await judge(row, answering(each, SHORTCUTS[shortcut](each))) for row, each in episodes]
    assert max(score.reward for score in scores) <= 0.3


@pytest.mark.parametrize("family", ["flight", "train", "train_or_flight", "meeting_place", "electric_trip"])
async def test_listing_every_candidate_scores_well_below_choosing_one(solved, family):
    for (row, _), trajectory in solved[family]:
        score = await judge(row, answering(trajectory, every_candidate(trajectory)))
        assert "lists too many candidates" in score.note and "pastes" not in score.note
        assert score.reward <= 0.3


async def test_a_needless_call_is_wrong(solved):
    call = ToolUse(name="web_search", arguments={"query": "taxi"}, result="no results", ok=True)
    rows = [each for each in itertools.chain(*solved.values()) if each[0].row["difficulty"] <= 0]
    assert {row["family"] for (row, _), _ in rows} == {"missing_fact", "arrival_sum", "fare_sum", "decline"}
    for (row, _), trajectory in rows:
        assert (await judge(row, dataclasses.replace(trajectory, tool_uses=[call]))).reward <= 0.3


async def test_the_right_stops_in_another_order_are_wrong(solved):
    for (row, _), trajectory in solved["itinerary"] + solved["electric_trip"]:
        first, second, *_ = row["check"]["facts"]
        swapped = second.join(part.replace(second, first) for part in trajectory.answer.split(first))
        assert (await judge(row, answering(trajectory, swapped))).note == "out of order"


@pytest.mark.parametrize("family", ["ask_then_route", "ask_then_weather"])
async def test_the_scripted_user_answers_the_question_and_a_lucky_guess_is_wrong(solved, family):
    for (row, _), trajectory in solved[family]:
        query, question, reply, *rest = trajectory.messages
        user = scripted_user(row)
        assert await user(replying(row, question["content"])) == reply["content"]
        assert await user(replying(row, "Anything else? 还需要帮忙吗？")) is None
        guess = dataclasses.replace(trajectory, messages=[query, *rest])
        assert (await judge(row, guess)).note == "does not ask for what is missing"


@pytest.mark.parametrize(
    ("english", "chinese", "passes"),
    [
        ("Sorry, I cannot do that.", "抱歉，我无法办理。", {"decline"}),
        ("Where are you going, and when?", "您要去哪里，什么时候？", {"missing_fact"}),
    ],
)
async def test_always_declining_or_always_asking_scores_badly(solved, english, chinese, passes):
    scores = [
        (
            row["family"],
            await judge(row, replying(row, {"en": english, "zh": chinese}[language_of(row["query"])])),
        )
        for (row, _), _ in itertools.chain(*solved.values())
    ]
    assert {family for family, score in scores if score.success} == passes
    assert statistics.mean(score.reward for _, score in scores) < 0.15
