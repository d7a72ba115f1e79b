import datetime
import functools

import pytest

from stagent_jax import InputError
from stagent_jax.data.queries import read_rows
from stagent_jax.envs.reasoning_gym import ReasoningGym, rows
from tests.adapters.support import run

pytestmark = pytest.mark.anyio

EVALUATING = [
    *("binary_matrix", "n_queens", "spiral_matrix", "string_insertion", "countdown", "puzzle24"),
    *("intermediate_integration", "polynomial_multiplication", "simple_integration"),
]


async def score(row, reply, **settings):
    episode, _ = await run(functools.partial(ReasoningGym, **settings), row, reply)
    return episode.score.reward, episode.score.success


async def test_the_checker_gets_the_tagged_answer_and_partial_credit_is_no_success():
    [row] = rows("chain_sum", size=1)
    answer = row["answer"]
    assert await score(row, f"<answer>0</answer> No: <answer> {answer} </answer>") == (1, True)
    assert await score(row, answer) == (1, True)
    assert await score(row, "<answer>?</answer>") == (0, False)
    assert await score(row, f"It is {answer}") == (len(answer) / (len(answer) + 6), False)
    assert await score(row, f"It is {answer}", extract=lambda reply: reply.split()[-1]) == (1, True)


async def test_checkers_get_their_tuples_and_one_that_raises_on_an_answer_gives_0():
    [row] = read_rows(rows("rearc", size=1))
    assert await score(row, row["answer"]) == (1, True)
    assert await score(rows("prime_factorization", size=1)[0], "No idea.") == (0, False)


@pytest.mark.parametrize(
    ("task", "reply"),
    [
        *[("coin_flip", "0"), ("complex_arithmetic", "nan"), ("puzzle24", "6 * 4 * 1 * 1")],
        *[("boxnet", "1.5"), ("boxnet", '["A"]'), ("game_of_life", '{"0": [1]}'), ("countdown", "exp(2)")],
    ],
)
async def test_an_answer_that_fools_or_crashes_its_checker_scores_0(task, reply):
    for row in rows(task, size=3):
        assert await score(row, reply) == (0, False)
        assert row["answer"] is None or await score(row, row["answer"]) == (1, True)


def test_one_task_with_two_sets_of_options_can_be_joined():
    assert (
        len(read_rows(rows("chain_sum", size=2, max_terms=2) + rows("chain_sum", size=2, max_terms=5))) == 4
    )


def test_rows_repeat_and_a_question_is_one_row_whatever_its_seed():
    small = functools.partial(rows, "chain_sum", size=300, max_terms=2, max_digits=1)
    assert rows("list_functions", size=20) == rows("list_functions", size=20)
    by_question = {row["question"]: row | {"id": 0} for row in small()}
    assert 100 < len(by_question) == len(small()) <= 200
    again = [row | {"id": 0} for row in small(seed=1000) if row["question"] in by_question]
    assert again and all(row == by_question[row["question"]] for row in again)


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("chainsum", {}, "no task 'chainsum'.*chain_sum"),
        ("game_of_life_halting", {}, "accepts any answer"),
        ("chain_sum", {"digits": 2}, "digits.*max_digits=4"),
        ("time_intervals", {"min_date": datetime.date(2000, 1, 1)}, "stored as JSON"),
        ("chain_sum", {"min_terms": 0}, "min_terms must be positive"),
    ],
)
def test_a_wrong_task_or_option_is_refused(task, options, message):
    with pytest.raises(InputError, match=message):
        rows(task, **options)


@pytest.mark.parametrize("task", EVALUATING)
async def test_a_checker_that_evaluates_accepts_answers_and_runs_no_code(task, tmp_path):
    for row in rows(task, size=3):
        assert await score(row, row["answer"]) == (1, True)
    code = f"__import__('os').mkdir({str(tmp_path / 'ran')!r})"
    for reply in (code, f"sin({code!r})", f"[{code}]", "entry['answer']", "(" * 5000, "\0", ""):
        assert (await score(row, reply))[0] <= 0.01
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("formula", "reward"), [("2**-3", 0.05), ("2**2**3", 0.01), ("(2**20)**20", 0.01)])
async def test_a_tower_of_powers_is_not_computed(formula, reward):
    """countdown gives 0.05 for any formula that it has computed."""
    assert await score(rows("countdown", size=1)[0], formula) == (reward, False)


async def test_a_list_keeps_its_partial_credit():
    [row] = rows("spiral_matrix", size=1)
    assert await score(row, f"[{row['answer'].replace(' ', ', ')}]") == (0.1, False)
