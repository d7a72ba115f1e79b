"""An outage of a tool is not the model's failure, and does not stay in an evaluation's records."""

import asyncio

import pytest
from fastmcp import FastMCP

from stagent_jax import RunError
from stagent_jax.files.writing import write_lines
from tests.evaluation.support import at, run
from tests.llm.stand_in import calling, stand_in

pytestmark = pytest.mark.anyio

server, hanging = FastMCP("parcels"), set()


@server.tool
async def track(n: int) -> str:
    await asyncio.sleep(60 if n in hanging else 0)
    return "Oslo"


def reward(row, trajectory):
    return float(trajectory.answer == "Oslo")


def agent(body):
    last = body["messages"][-1]
    return last["content"] if last["role"] == "tool" else calling(("track", {"n": int(last["content"])}))


@pytest.fixture
def score(tmp_path):
    write_lines(tmp_path / "rows.jsonl", ({"query": str(n)} for n in range(4)))
    own = {
        "data.eval_queries": str(tmp_path / "rows.jsonl"),
        "tools.servers": {"parcels": {"python": f"{__name__}:server"}},
        "reward.function": f"{__name__}:reward",
    }

    async def score(slow, deadline):
        hanging.clear()
        hanging.update(slow)
        with stand_in(agent) as (url, _):
            results = await run(tmp_path / "run", own | at(url, "endpoint") | {"tools.deadline": deadline})
        return results["eval/reward"], results["eval/unscored"]

    return score


async def test_an_outage_gives_no_score_and_a_rerun_gives_the_right_one(score):
    with pytest.raises(
        RunError, match=r"12 of the 12 .*parcels lost a call to track: no result within 0.5 s"
    ):
        await score(range(4), 0.5)
    assert await score((), 60) == (1, 0)


async def test_slow_arguments_are_scored_and_a_rerun_tries_them_again(score):
    assert await score([0], 1) == (0.75, 0)
    assert await score((), 60) == (1, 0)
