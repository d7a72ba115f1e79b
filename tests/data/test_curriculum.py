import collections

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stagent_jax.data.curriculum import CurriculumConfig, place_queries
from stagent_jax.data.long_tail import all_combinations, rare_combinations
from stagent_jax.data.mixing import mix
from stagent_jax.data.stream import easy_to_hard

SOLVED = [[1.0] * wins + [0.0] * (8 - wins) for wins in range(9)]


def place(rewards, seed=0, **settings):
    return place_queries(rewards, CurriculumConfig(**settings), max_budget=8, seed=seed)


def test_queries_are_placed_by_the_mean_and_variance_of_their_rewards():
    placed = place(SOLVED)
    assert [each.region for each in placed] == ["noise", *["learnable"] * 7, "trivial"]
    assert (placed[6].mean, placed[6].variance, placed[6].learnability) == (0.75, 0.1875, 0.140625)
    assert [each.use for each in placed] == ["none", *["rl"] * 4, *["sft"] * 3, "none"]
    # σ²·μ is 0.146, 0.141 and 0.096 for five, six and seven wins.
    assert [each.budget for each in placed] == [0, 0, 0, 0, 0, 8, 6, 3, 0]


def test_unscored_episodes_count_for_nothing():
    some, too_few = place([[1.0, None, 0.0, 1.0], [None, 1.0, None]])
    assert some.mean == pytest.approx(2 / 3) and (too_few.region, too_few.use) == ("unscored", "none")


def test_a_query_that_is_always_wrong_is_noise_although_wrong_answers_earn_a_little():
    assert place([[0.1, 0.25, 0.15, 0.1]])[0].region == "noise"


def test_the_ablations_change_which_queries_go_to_rl_and_not_how_many():
    def for_rl(**settings):
        return tuple(wins for wins, each in enumerate(place(SOLVED, **settings)) if each.use == "rl")

    assert for_rl(split="variance", quantile=3 / 7) == (3, 4, 5)
    assert for_rl(quantile=2 / 7, keep_noise=1) == (0, 1, 2)
    drawn = {for_rl(split="random", seed=seed) for seed in range(8)}
    assert len(drawn) > 4 and all(len(each) == 4 and not {0, 8} & set(each) for each in drawn)


@given(st.lists(st.lists(st.none() | st.floats(0, 1), max_size=8), max_size=30))
def test_every_learnable_query_is_used_and_a_higher_score_never_earns_less(rewards):
    placed = place(rewards)
    assert all((each.use != "none") == (each.region == "learnable") for each in placed)
    taught = sorted((each.learnability, each.budget) for each in placed if each.use == "sft")
    budgets = [budget for _, budget in taught]
    assert budgets == sorted(budgets) and set(budgets) <= set(range(1, 9))
    assert all(budget == 1 for score, budget in taught if score == 0)
    assert all(budget == 8 for score, budget in taught[-1:] if score > 0)


def test_a_mixture_has_its_shares_and_repeats_a_small_set_evenly():
    counts = collections.Counter(mix(["main"] * 70, ("ab", 0.2), (range(99), 0.1), ([], 0.5), seed=0))
    assert (counts.total(), counts["main"], counts["a"], counts["b"], len(counts)) == (100, 70, 10, 10, 13)


def test_the_long_tail_draws_what_is_seldom_used():
    candidates = all_combinations("ab")
    drawn = collections.Counter(rare_combinations(candidates, [frozenset("a")] * 99, 400, 0))
    assert len(candidates) == 3 and drawn[frozenset("a")] < 8 and drawn[frozenset("ab")] > 160


def test_each_pass_goes_from_easy_to_hard_in_a_new_order_with_negatives_throughout():
    others = [{"id": 30, "difficulty": -1}, {"id": 31, "difficulty": 0}, {"id": 32}]
    stream = easy_to_hard([{"id": n, "difficulty": 1 + n % 3} for n in range(30)] + others, seed=0)
    first, second = ([stream[start + n] for n in range(33)] for start in (0, 33))
    for each in (first, second):
        assert [row["difficulty"] for row in each if row not in others] == [1] * 10 + [2] * 10 + [3] * 10
        assert sorted(row["id"] for row in each) == list(range(33))
        assert [place // 11 for place, row in enumerate(each) if row in others] == [0, 1, 2]
    assert first != second
