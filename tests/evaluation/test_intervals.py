import numpy as np
import pytest
from scipy import stats

from stagent_jax.evaluation.compare import find_drops
from stagent_jax.rollout.intervals import Estimate, estimate, mean_of, of_fraction


def test_repeating_each_querys_episode_does_not_narrow_the_interval():
    once = [[1.0]] * 30 + [[0.0]] * 20
    assert estimate([query * 8 for query in once]) == pytest.approx(estimate(once))


@pytest.mark.parametrize(("rate", "queries"), [(0.5, 40), (0.1, 40), (0.3, 8)])
def test_the_interval_covers_the_truth_where_one_for_independent_episodes_does_not(rate, queries):
    random, covered, if_independent = np.random.default_rng(0), [], []
    for _ in range(400):
        chances = random.beta(rate, 1 - rate, (queries, 1))  # Episodes of one query correlate by 0.5.
        outcomes = (random.random((queries, 8)) < chances).astype(float)
        ours, naive = estimate(outcomes.tolist()), of_fraction(outcomes.mean(), outcomes.size)
        covered.append(ours.low <= rate <= ours.high)
        if_independent.append(naive.low <= rate <= naive.high)
    assert 0.92 <= np.mean(covered) < 0.995 and np.mean(if_independent) < 0.75


def test_one_answer_to_each_of_many_queries_gives_wilsons_interval():
    wilson = stats.binomtest(300, 1000).proportion_ci(method="wilson")
    assert of_fraction(0.3, 1000)[1:3] == pytest.approx(wilson, abs=1e-4)
    assert estimate([[1.0]] * 300 + [[0.0]] * 700)[1:3] == pytest.approx(wilson, abs=1e-4)


def test_no_fault_in_a_few_queries_is_not_certainty():
    value, low, high, queries = estimate([[0.0] * 8] * 10)
    assert (value, low, queries) == (0, 0, 10) and 0.25 < high < 0.4


@pytest.mark.parametrize("top", [None, 1.0])
def test_values_off_the_scale_get_students_interval(top):
    values = [-2.0, 3.0, 7.0, 4.0]
    expected = stats.t.interval(0.95, 3, np.mean(values), stats.sem(values))
    assert estimate([[each] for each in values], top)[1:3] == pytest.approx(expected)


def test_one_query_has_no_interval_and_one_without_values_does_not_count():
    assert estimate([[1.0, 0.0], []]) == (0.5, None, None, 1)


def test_the_margins_of_a_mean_of_estimates_add_in_squares():
    assert mean_of([Estimate(50, 47, 56, 5), Estimate(70, 66, 78, 7)]) == (60, 57.5, 65, 12)


def near(*values, margin=0.001):
    return [None if each is None else Estimate(each, each - margin, each + margin, 100) for each in values]


def test_a_drop_is_relative_to_the_best_column_before_it():
    drops = find_drops(near(0.2, 0.4, 0.385, None, 0.37, 0.5), 0.05)
    assert drops == [(4, 1, pytest.approx(0.075), True)]


def test_a_drop_of_just_the_limit_is_not_over_it():
    assert not find_drops(near(0.4, 0.38), 0.05) and not find_drops(near(0.0, 0.0), 0.05)


def test_a_drop_within_the_intervals_is_flagged_as_possible_chance():
    assert [drop.beyond_noise for drop in find_drops(near(0.4, 0.3, margin=0.06), 0.05)] == [False]


def test_faults_drop_by_the_share_of_episodes_without_one():
    assert [drop.column for drop in find_drops(near(0.01, 0.02, 0.1, 0.0), 0.05, is_fault=True)] == [2]
