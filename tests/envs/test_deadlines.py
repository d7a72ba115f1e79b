"""A missed deadline is the policy's only if its arguments are what made the call slow."""

import asyncio
import collections

import pytest
from fastmcp import FastMCP

from stagent_jax.envs.servers import ToolsConfig
from stagent_jax.envs.toolbox import LostCallError, Toolbox

pytestmark = pytest.mark.anyio

LATE = "Error: no result within 0.5 s"
sent = collections.Counter()


def create(read_only=False):
    """Negative numbers hang, and so does every call after a 0. 7 hangs once, and 13 is refused at once."""
    server = FastMCP("parcels")
    sent.clear()

    @server.tool(annotations={"read_only_hint": read_only})
    async def track(n: int) -> str:
        sent[n] += 1
        if n == 13:
            raise ValueError("no such parcel")
        if n < 0 or sent[0] or (n, sent[n]) == (7, 1):
            await asyncio.sleep(60)
        return "Oslo"

    return server


async def outcomes(*rounds, **kwargs):
    """Each round's calls run at once. Returns what came of the last round's."""

    async def call(n):
        try:
            return (await tools.call("track", {"n": n}, {})).result
        except LostCallError:
            return "lost"

    entry = {"python": f"{__name__}:create", "kwargs": kwargs}
    async with Toolbox(ToolsConfig(servers={"parcels": entry}, deadline=0.5)) as tools:
        return [await asyncio.gather(*map(call, numbers)) for numbers in rounds][-1]


@pytest.mark.parametrize(
    ("rounds", "expected"),
    [
        ([[-1, -2, 1]], [LATE, LATE, "Oslo"]),
        ([[1], [-1, -1]], [LATE, LATE]),
        ([[0, 1]], ["lost", "lost"]),
        ([[1], [0, 2, 3]], ["lost"] * 3),
        ([[1], [0], [1]], ["lost"]),
        ([[7, 7, 1]], ["lost", "Oslo", "Oslo"]),
    ],
    ids=["slow arguments", "the last calls", "never up", "an outage", "once fast", "one call dropped"],
)
async def test_who_is_blamed(rounds, expected):
    assert sorted(await outcomes(*rounds)) == sorted(expected)


async def test_a_quick_refusal_is_no_sign_that_the_tool_works():
    assert (await outcomes([1], [0, 2, 13]))[:2] == ["lost", "lost"]


async def test_a_tool_that_is_safe_to_repeat_is_tried_when_no_other_call_tells():
    assert await outcomes([1], [-1, -2], read_only=True) == [LATE, LATE]
    assert await outcomes([1], [0], read_only=True) == ["lost"]


async def test_only_a_call_that_is_safe_to_repeat_is_sent_again():
    assert await outcomes([1], [7, -1, 2], read_only=True) == ["Oslo", LATE, "Oslo"]
    assert sent[-1] == 2
    await outcomes([1], [-1])
    assert sent[-1] == 1
