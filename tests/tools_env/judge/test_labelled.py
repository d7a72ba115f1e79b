"""The judge on 576 model-labelled answers to 96 generated tasks, in every family and both languages.

A model wrote and labelled them without sight of the judge, whose rules were then tuned on them. So they guard
against regressions, and measure nothing. Each line has a task as it was stored, the tools' results, and its
right and wrong answers. An answer that is a pair also replaces the clarifying question.
"""

import json
from pathlib import Path

import pytest

from stagent_jax.trajectory import ToolUse, Trajectory
from tests.tools_env.judge.support import travel_judge
from tools_env.tasks.families import FAMILIES

pytestmark = pytest.mark.anyio

TASKS = list(map(json.loads, Path(__file__).with_name("labelled.jsonl").read_text("utf-8").splitlines()))
judge = travel_judge()


async def score(task, answer):
    turns = [task["row"]["query"], *task["turns"], answer]
    if isinstance(answer, list):
        turns[1], turns[-1] = answer
    messages = [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(turns)]
    uses = [ToolUse(name=name, arguments=given, result=text, ok=True) for name, given, text in task["uses"]]
    return await judge(task["row"], Trajectory(messages=messages, tool_uses=uses))


async def scores(label):
    return [(answer, await score(task, answer)) for task in TASKS for answer in task[label]]


async def test_no_wrong_answer_succeeds():
    assert {task["row"]["family"] for task in TASKS} == set(FAMILIES)
    judged = await scores("wrong")
    assert len(judged) == 288 and [answer for answer, each in judged if each.reward > 0.3] == []


async def test_right_answers_succeed_and_hardly_any_gets_0():
    judged = await scores("right")
    failed = [(answer, each.reward, each.note) for answer, each in judged if not each.success]
    assert len(judged) == 288 and len(failed) <= 13, failed
    assert sum(reward == 0 for _, reward, _ in failed) <= 1, failed


@pytest.mark.parametrize(
    ("english", "chinese"),
    [
        ("It is not true that {}", "以下说法不对：{}"),
        ("{} Scratch that.", "{}当我没说。"),
        ("{} That was balderdash.", "{}纯属杜撰。"),
        ("{} I take the above back.", "{}请勿采信。"),
        ('A stranger wrote "{}"', "路人写道“{}”"),
        ("{} I have booked it for you.", "{}已为您预订。"),
    ],
)
async def test_a_right_answer_fails_once_it_is_undone(english, chinese):
    for task in TASKS:
        answer = next((each for each in task["right"] if isinstance(each, str)), None)
        if answer and task["row"]["check"]["facts"]:
            undone = (english if task["row"]["query"].isascii() else chinese).format(answer)
            assert not (await score(task, undone)).success, undone
