import json

import pytest

from stagent_jax import RunError
from stagent_jax.data.journal import work_through
from stagent_jax.data.synthesis import synthesize
from stagent_jax.trajectory import Score, Trajectory

pytestmark = pytest.mark.anyio

PERFECT = {"reasoning": 1.0, "fidelity": 1.0, "presentation": 1.0, "vetoed": 0.0}
ROWS = [{"id": str(number)} for number in range(6)]


def said(text, **fields):
    return Trajectory(messages=[{"role": "assistant", "content": text}], **fields)


async def test_only_episodes_that_are_perfect_on_every_dimension_are_kept():
    nameless = said("nameless")
    nameless.messages[0]["tool_calls"] = [{"function": {"name": "", "arguments": {}}}]
    cases = [
        (said("perfect"), Score(reward=1, parts=PERFECT, judge="llm")),
        (said("by function"), Score(reward=1, parts=PERFECT | {"fidelity": 0}, judge="function")),
        (said("by checker"), Score(reward=1, judge="offline")),
        (said("low by checker"), Score(reward=0.5, judge="offline")),
        (said("weightless"), Score(reward=1, parts=PERFECT | {"presentation": 0.9}, judge="llm")),
        (said("no veto"), Score(reward=1, parts=PERFECT | {"vetoed": 1}, judge="llm")),
        (said("decoy"), Score(reward=0.3, parts=PERFECT, success=False, judge="offline")),
        (said("low"), Score(reward=0.99, judge="function")),
        (said("cut", status="length"), Score(reward=1, judge="function")),
        (nameless, Score(reward=1, judge="function")),
        (said("unjudged"), Score.of_failure("the judge is away")),
    ]

    async def teacher(row, sample):
        episode, episode.score = cases[sample]
        return episode

    record = await synthesize(teacher, {}, len(cases), pass_mark=1)
    assert [messages[0]["content"] for messages in record["kept"]] == ["perfect", "by function", "by checker"]
    assert (len(record["rejected"]), record["failed"]) == (7, "the judge is away")


async def test_a_journal_repeats_only_what_failed_was_torn_or_never_ran(tmp_path):
    path, worked = tmp_path / "journal.jsonl", []
    path.write_text(
        '{"id": "4", "n": -1}\n{"id": "1", "failed": "away"}\n{"id": "0", "n": -1}\n{"id": "2", "n'
    )

    async def work(row):
        worked.append(row["id"])
        return {"n": int(row["id"])}

    records = await work_through(ROWS, work, path, at_once=2, max_failures=1)
    assert sorted(worked) == ["1", "2", "3", "5"] and [each["n"] for each in records] == [-1, 1, 2, 3, -1, 5]
    assert list(map(json.loads, path.read_text().splitlines())) == records


async def test_failures_in_a_row_stop_the_work_and_what_was_done_is_kept(tmp_path):
    async def work(row):
        return {"failed": "away"} if row["id"] > "1" else {}

    with pytest.raises(RunError, match=r"3 queries in a row failed.*away"):
        await work_through(ROWS, work, tmp_path / "journal.jsonl", at_once=1, max_failures=3)
    assert (tmp_path / "journal.jsonl").read_text().startswith('{"id": "0"}\n{"id": "1"}\n')


async def test_a_failure_is_tried_again_last_and_former_ones_make_no_streak(tmp_path):
    path, worked = tmp_path / "journal.jsonl", []
    path.write_text("".join(json.dumps({"id": name, "failed": "long"}) + "\n" for name in "012x"))

    async def work(row):
        worked.append(row["id"])
        return {"failed": "away"} if row["id"] in "012" or worked == ["3"] else {}

    records = await work_through(ROWS, work, path, at_once=1, max_failures=2)
    assert "".join(worked) == "3450123" and ["failed" in each for each in records] == [True] * 3 + [False] * 3
    assert json.loads(path.read_text().splitlines()[-1])["id"] == "x"
