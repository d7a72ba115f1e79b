"""The travel checker and rubric, where a reward function or an LLM gives the reward."""

import json

import pytest

from stagent_jax.errors import InputError
from tests.llm.stand_in import in_turn, verdict
from tests.llm.support import served
from tests.tools_env.judge.support import travel_judge
from tools_env.domain import Travel

pytestmark = pytest.mark.anyio

ROW = {"query": "How far is the zoo?", "check": {"facts": ["850 m"]}}


@pytest.fixture
def judged(tmp_path, episode):
    """Returns a function that judges an answer by an LLM's reply, and gives the score and the request."""

    async def judged(reply, distance="850 m", row=ROW):
        async with served(in_turn(reply), tmp_path, "reward.judge") as (endpoint, requests):
            score = await travel_judge([row], endpoint)(
                row, episode(f"It is {distance}.", f"zoo | {distance}")
            )
        return score, requests[0]

    return judged


@pytest.mark.parametrize(
    ("check", "success"), [({"facts": ["hello"]}, True), ({"facts": ["bye"]}, False), ("by eye", None)]
)
async def test_beside_a_function_success_still_comes_from_the_checker(episode, check, success):
    row = {"query": "Hi", "check": check}
    score = await travel_judge([row], function=lambda row, trajectory: 0.5)(row, episode("Hello"))
    assert (score.reward, score.success) == (0.5, success)


async def test_the_checker_decides_success_and_the_llm_never_sees_it(judged):
    score, request = await judged(verdict(), "2 km")
    assert (score.reward, score.success) == (1, False) and "850" not in json.dumps(request)
    score, _ = await judged(verdict(0, 0, 0))
    assert (score.reward, score.success, score.parts["fidelity"]) == (0, True, 0)


async def test_each_judge_names_itself_and_all_report_the_rubrics_marks(judged, episode):
    judges = travel_judge([ROW]), travel_judge([ROW], function=lambda row, trajectory: 1)
    offline, function = [await judge(ROW, episode("850 m")) for judge in judges]
    assert (offline.judge, function.judge) == ("offline", "function")
    assert offline.parts.keys() == function.parts.keys() == (await judged(verdict()))[0].parts.keys()


async def test_the_llm_gets_the_travel_rubric_and_the_rows_time_and_position(judged):
    _, request = await judged(verdict(), row=ROW | {"context": "c", "position": "60.1,24.9", "time": "noon"})
    instructions, quoted = (message["content"] for message in request["messages"])
    assert instructions.startswith(Travel.rubric.read_text("utf-8"))
    assert list(json.loads(quoted).items())[1:4] == [
        ("time", "noon"),
        ("position", "60.1,24.9"),
        ("context", "c"),
    ]


def test_a_row_that_nothing_would_score_is_refused_with_the_other_judges_as_the_remedy():
    with pytest.raises(InputError, match=r"reward\.judge\.url"):
        travel_judge([{"query": "Hi"}])
