"""What a checker can ask for beyond facts."""

import pytest

from stagent_jax import InputError
from tests.tools_env.judge.support import travel_judge

pytestmark = pytest.mark.anyio

STOPS = "Alder | 120 km\nBirch | 250 km\nCedar | 260 km"
DECLINE = {"cues": [["can't", "cannot", "无法"], ["book", "预订"]], "no_tools": True}


@pytest.fixture
def score(episode):
    async def run(check, answer, *uses, said=(), **fields):
        row, trajectory = {"query": "Plan it.", "check": check, **fields}, episode(answer, *uses)
        trajectory.messages[:0] = [{"role": "user", "content": text} for text in (row["query"], *said)]
        return await travel_judge([row])(row, trajectory)

    return run


@pytest.mark.parametrize(
    ("check", "answer", "note"),
    [
        ({"facts": ["Alder", "Birch"]}, "Stop at Birch, then Alder.", ""),
        ({"facts": ["Alder", "Birch"], "ordered": True}, "Stop at Alder, then Birch.", ""),
        ({"facts": ["Alder", "Birch"], "ordered": True}, "Stop at Birch, then Alder.", "out of order"),
        ({"facts": ["120 km", "250 km"], "ordered": True}, "At 250 km, then at 120 km.", "out of order"),
        ({"facts": ["Birch"], "alternatives": [["Cedar"]]}, "Stop at Cedar.", ""),
        ({"facts": ["Birch"], "alternatives": [["Cedar"]]}, "Stop at Alder.", "missing: Birch"),
        ({"facts": ["Birch"], "decoys": ["Cedar"]}, "Stop at Birch.", ""),
        ({"facts": ["Birch"], "decoys": ["Cedar"]}, "Stop at Birch or Cedar.", "wrong: Cedar"),
        ({"facts": ["Birch"], "cues": [["train"]]}, "Take the train to Birch.", ""),
        ({"facts": ["Birch"], "cues": [["train"]]}, "It is a strain to reach Birch.", "missing: train"),
    ],
)
async def test_each_demand_is_enforced(score, check, answer, note):
    result = await score(check, answer, STOPS)
    assert (result.note.partition("; ")[0], result.success) == (note, not note)
    assert result.reward <= 0.3 if note else result.reward == pytest.approx(1)


async def test_declining_is_right_only_without_a_call(score):
    assert (await score(DECLINE, "Sorry, I can’t book rooms.")).reward == pytest.approx(1)
    assert (await score(DECLINE, "抱歉，我无法预订。", query="帮我订房")).reward == pytest.approx(1)
    assert (await score(DECLINE, "I will book it.")).parts["fidelity"] == 0.5
    called = await score(DECLINE, "I cannot book rooms.", STOPS)
    assert (called.note, called.parts["reasoning"]) == ("calls a tool without need", 0)


async def test_only_a_task_without_tools_may_be_answered_from_knowledge(score):
    assert (await score({"facts": ["Oslo"], "no_tools": True}, "It is Oslo.")).success
    assert (await score({"facts": ["Oslo"], "no_tools": True}, "It is Bergen.")).reward == 0
    assert (await score({"facts": ["Oslo"]}, "It is Oslo.")).reward == 0


async def test_guessing_what_the_user_would_have_said_is_wrong(score):
    arguments, followups = ({"facts": ["Birch"]}, "Stop at Birch.", STOPS), [{"text": "By car."}]
    assert (await score(*arguments, followups=followups, said=["By car."])).success
    assert (await score(*arguments, followups=followups)).note == "does not ask for what is missing"


@pytest.mark.parametrize(
    "check",
    [{}, {"cues": [[]]}, {"cues": [[" "]]}, {"facts": ["a"], "no_tools": True, "calls": [{"tool": "t"}]}],
)
def test_a_checker_that_cannot_be_passed_or_failed_is_refused(check):
    with pytest.raises(InputError, match="has a wrong `check"):
        travel_judge([{"query": "?", "check": check}])
