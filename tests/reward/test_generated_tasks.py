"""The offline judge against the generated tasks, the real tools and the scripted teacher."""

import dataclasses
import re

import fastmcp
import pytest

import tools_env
from stagent_jax.agent.trajectory import ToolUse, Trajectory
from stagent_jax.reward import RewardConfig, make_judge
from tools_env.tasks import generate_tasks
from tools_env.teacher import solve

pytestmark = pytest.mark.anyio


async def teach(client, row):
    uses = []

    async def call(name, arguments):
        reply = await client.call_tool(name, arguments, meta={key: row[key] for key in ("time", "position")})
        uses.append(ToolUse(name=name, arguments=arguments, result=reply.content[0].text, ok=True))
        return uses[-1].result

    return Trajectory(messages=await solve(row, call), tool_uses=uses)


@pytest.fixture(scope="module")
async def solved():
    async with fastmcp.Client(tools_env.create_server()) as client:
        return [(row, await teach(client, row)) for row in generate_tasks("train", 60)]


@pytest.fixture(scope="module")
def judge(solved):
    return make_judge(RewardConfig(), [row for row, _ in solved])


def answering(trajectory, answer):
    messages = [*trajectory.messages[:-1], {"role": "assistant", "content": answer}]
    return dataclasses.replace(trajectory, messages=messages)


def plant(fact):
    """A figure with one more digit, or a name with one more letter."""
    return re.sub(r"\d+", r"7\g<0>", fact, count=1) if re.match(r"-?\d", fact) else f"{fact[0]}q{fact[1:]}"


async def test_the_teacher_scores_1_on_every_family(solved, judge):
    for row, trajectory in solved:
        score = await judge(row, trajectory)
        assert (score.reward, score.success) == (1.0, True), (row["query"], trajectory.answer, score)


async def test_a_planted_figure_or_a_misspelt_name_is_vetoed(solved, judge):
    for row, trajectory in solved:
        for fact in row["check"]["facts"]:
            answer = trajectory.answer.replace(fact, plant(fact))
            score = await judge(row, answering(trajectory, answer))
            assert (score.reward, score.parts["vetoed"]) == (0.0, 1.0), (trajectory.answer, answer)


async def test_the_right_answer_without_its_calls_is_vetoed(solved, judge):
    for row, trajectory in solved:
        assert (await judge(row, dataclasses.replace(trajectory, tool_uses=[]))).reward == 0.0


async def test_pasting_the_results_is_a_wrong_answer(solved, judge):
    for row, trajectory in solved:
        pasted = "\n".join(use.result for use in trajectory.tool_uses)
        assert (await judge(row, answering(trajectory, pasted))).reward <= 0.3
