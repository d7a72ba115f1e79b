import json

from stagent_jax.trajectory import Trajectory


def test_each_branch_starts_with_the_context_that_it_forked_from():
    episode = Trajectory(tokens=range(10), forks=[(4, 1), (6, 4), (8, -1)])
    stored = Trajectory.of_record(json.loads(json.dumps(episode.record())))

    assert stored.forks == episode.forks
    assert [each.tolist() for each in stored.branches()] == [
        [0, 1, 2, 3],
        [0, 1, 4, 5],
        [0, 1, 4, 6, 7],
        [8, 9],
    ]
    assert [each.tolist() for each in Trajectory(tokens=range(3)).branches()] == [[0, 1, 2]]
