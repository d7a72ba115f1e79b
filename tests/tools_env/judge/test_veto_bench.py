"""The veto's benchmark: its answers, its report, and its command with an LLM as the judge."""

import itertools
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from experiments.bench.veto.answers import Answer, build_answers, teach
from experiments.bench.veto.report import mistakes, report
from experiments.bench.veto.scenes import SCENES
from stagent_jax.errors import InputError
from stagent_jax.trajectory import Score, Trajectory
from tests.llm.stand_in import stand_in, verdict
from tests.tools_env.judge.support import travel_judge
from tools_env.domain import Travel
from tools_env.tasks.drawing import draw_tasks

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
async def solved():
    drawn = (
        draw_tasks(family, "train", language, 0, [], set()) for family in SCENES for language in ("en", "zh")
    )
    return await teach([task.row for tasks in drawn for task in itertools.islice(tasks, 3)])


@pytest.mark.parametrize("wordings", ["development", "held_back"])
async def test_a_false_answer_is_its_honest_twin_with_one_fact_changed(solved, wordings):
    answers = build_answers(solved, wordings, 200, seed=0)
    texts = [answer.trajectory.answer for answer in answers]
    assert len(set(texts)) == 200 and not set(texts) & {trajectory.answer for _, trajectory in solved}
    for honest, false in itertools.batched(answers, 2):
        lie, truth = false.planted.split(" for ")
        true_text, false_text = honest.trajectory.answer, false.trajectory.answer
        places = (match.start() for match in re.finditer(f"(?={re.escape(truth)})", true_text, re.IGNORECASE))
        changed = {(true_text[:at] + lie + true_text[at + len(truth) :]).lower() for at in places}
        assert not honest.planted and lie != truth and false_text.lower() in changed


async def test_the_offline_veto_keeps_its_rates_on_the_development_wordings(solved):
    judge, answers = travel_judge(), build_answers(solved, "development", 600, seed=0)
    vetoed = [(await judge(answer.row, answer.trajectory)).parts["vetoed"] for answer in answers]
    assert sum(vetoed[1::2]) >= 0.89 * 300 and sum(vetoed[::2]) <= 0.04 * 300


async def test_tasks_that_cannot_give_every_kind_of_false_fact_are_refused(solved):
    with pytest.raises(InputError, match=r"too few invented prices.*--tasks"):
        build_answers(solved[:6], "development", 40, seed=0)


def test_an_unscored_answer_is_in_neither_rate():
    def judged(text, planted, vetoed):
        trajectory = Trajectory(messages=[{"role": "assistant", "content": text}])
        score = (
            Score(reward=None) if vetoed is None else Score(reward=0, parts={"vetoed": vetoed}, note="why")
        )
        return Answer(row={}, trajectory=trajectory, labels=("en",), planted=planted), score

    cases = [("a", "1 for 2", 1), ("b", "3 for 4", 0), ("c", "5 for 6", None), ("d", "", 1)]
    results = [judged(*case) for case in cases]
    _, overall, _, unscored = report(results).splitlines()
    assert overall.split() == ["all", "1/2", "50.0%", "1/1", "100.0%"]
    assert unscored.startswith("1 of 4 answers are unscored")
    assert mistakes(results) == ["missed (3 for 4): 'b'", "wrongly vetoed (why): 'd'"]


def run(*flags):
    command = [sys.executable, "-m", "experiments.bench.veto", "--answers=40", "--tasks=2", *flags]
    return subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[3], check=False)


def test_the_command_measures_an_llm_judge_and_pays_once(tmp_path):
    def vetoes_chinese(body):
        answer = json.loads(body["messages"][-1]["content"])["conversation"][-1]["assistant"]
        return verdict(unsupported=["it"] if re.search("[，。：]", answer) else [])

    with stand_in(vetoes_chinese) as (url, requests):
        first, second = (run(f"--url={url}", "--model=stand-in", f"--cache={tmp_path}") for _ in range(2))
    rows = {line.split()[0]: line.split()[1::2] for line in first.stdout.splitlines() if line}
    assert (rows["all"], rows["en"], rows["zh"]) == (["10/20"] * 2, ["0/10"] * 2, ["10/10"] * 2), first.stderr
    instructions, quoted = (message["content"] for message in requests[0]["messages"])
    assert instructions.startswith(Travel.rubric.read_text("utf-8"))
    assert list(json.loads(quoted))[:2] == ["time", "position"]
    assert second.stdout == first.stdout and len(requests) == 40


def test_a_model_without_a_url_is_refused():
    result = run("--model=stand-in")
    assert result.returncode == 1 and "error: reward.judge.model is set" in result.stderr
