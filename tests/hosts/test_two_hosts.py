"""One real run on two processes. tests/slow/test_hosts.py has resuming, faults, SFT and the cascade."""

from tests.hosts import support
from tests.preemption.support import command, logged_steps, names, rows, trained_queries


def test_two_hosts_with_very_different_tool_delays_train_each_query_once_and_save(tmp_path):
    support.write_files(tmp_path)
    first, second = support.run(tmp_path, command("gspo", "run", steps=3, **{"rollout.staleness": 1}))

    run = tmp_path / "run"
    assert logged_steps(run) == [1, 2, 3] and names(run / "checkpoints") == ["3"]
    assert len(set(trained_queries(run))) == len(trained_queries(run)) == 9
    assert len({each["row"]["query"] for each in rows(run / "trajectories/greedy-000003.jsonl")}) == 3
    assert (run / "model/model.safetensors").exists()

    calls = [len((tmp_path / f"calls-{host}").read_text()) for host in (0, 1)]
    episodes = [each for path in run.glob("trajectories/*") for each in rows(path)]
    assert min(calls) > 0 and sum(calls) == sum(len(each["tool_uses"]) for each in episodes)
    assert "The model is in" in first.printed and not second.printed
