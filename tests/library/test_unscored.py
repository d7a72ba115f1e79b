"""Failures leave episodes unscored, are shown beside every mean, and stop a run past `max_unscored`."""

import re

import pytest

import stagent_jax
from stagent_jax import RunError
from stagent_jax.report.unscored import unscored_name
from tests.library.support import Tally, metrics, small_config


class Raises(Tally):
    def score(self, trajectory):
        return 1.0 if sum(trajectory.tokens) % 4 == 0 else float("Oslo")


class RaisesOnceTrained(Tally):
    def score(self, trajectory):
        return (
            1 / 0
            if trajectory.versions.max() > 0 and sum(trajectory.tokens) % 4
            else super().score(trajectory)
        )


class Declines(Tally):
    def score(self, trajectory):
        return None if sum(trajectory.tokens) % 2 else super().score(trajectory)


class DeclinesUntrained(Tally):
    def score(self, trajectory):
        return None if self.modulus == 2 and not trajectory.versions.max() else super().score(trajectory)


def test_failures_on_held_out_rows_stop_a_run_before_it_logs_their_mean(task, tmp_path):
    with pytest.raises(RunError, match=r"of 18 held-out episodes unscored.*max_unscored.*ValueError.*Oslo"):
        stagent_jax.train(small_config(task, Raises, **{"eval.samples": 8}), tmp_path)
    assert metrics(tmp_path) == []


def test_failures_in_training_stop_it_with_the_cause_and_a_higher_limit_goes_on(task, tmp_path):
    config = small_config(task, RaisesOnceTrained, **{"eval.queries": 0})
    with pytest.raises(RunError, match=r"recent episodes unscored.*ZeroDivisionError"):
        stagent_jax.train(config, tmp_path)
    assert [row["step"] for row in metrics(tmp_path)] == [1]
    config.max_unscored = 1.0
    stagent_jax.train(config, tmp_path)
    assert [row["unscored"] > 0.3 for row in metrics(tmp_path)] == [False, True, True]


def test_a_deliberate_none_stops_nothing_and_is_shown_beside_the_means(task, tmp_path, capsys):
    config = small_config(task, Declines, max_unscored=0.0, **{"eval.samples": 8})
    unscored = stagent_jax.train(config, tmp_path / "run")["eval/unscored"]
    assert unscored > 0.2 and re.search(rf"\n  unscored .* {unscored:.3f}\n", capsys.readouterr().out)
    page = (tmp_path / "run/report.html").read_text()
    assert f"{unscored:.1%} unscored" in page and re.search(r"scored episodes\. Unscored: \d", page)

    config.model.path = str(tmp_path / "run")
    unscored = stagent_jax.evaluate(config, tmp_path / "scores")["eval/unscored"]
    assert unscored > 0.2 and re.search(rf"\n  reward .* {unscored:.1%}\n", capsys.readouterr().out)


def test_a_run_goes_on_if_the_reward_declines_every_held_out_episode(task, tmp_path, capsys):
    (rows := tmp_path / "held_out.jsonl").write_text('{"modulus": 2}')
    config = small_config(task, DeclinesUntrained, steps=1, **{"data.eval_queries": str(rows)})
    assert stagent_jax.train(config, tmp_path / "run")["eval/unscored"] == 0
    assert re.search(r"reward +- +\d.*\n  unscored +1.000 +0.000", capsys.readouterr().out)


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        ("reward", "unscored"),
        ("eval/reward/length", "eval/unscored"),
        ("eval/greedy_success", "eval/greedy_unscored"),
        ("rl/eval/greedy_success", ""),
        ("eval/family/a/reward", "eval/family/a/unscored"),
        ("b/refusals", "b/refusals_unscored"),
    ],
)
def test_each_mean_is_paired_with_the_fraction_of_its_own_episodes(metric, expected):
    scopes = "", "eval/", "eval/greedy_", "eval/family/a/", "rl/eval/", "b/", "b/refusals_"
    assert unscored_name(metric, [f"{scope}unscored" for scope in scopes]) == expected
