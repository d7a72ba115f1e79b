"""Runs that are killed with -9 at seeded random moments, and started again each time."""

import multiprocessing
import os
import random
import signal
import time

import jax
import pytest
from transformers import AutoTokenizer  # noqa: F401  Loaded once, for all the processes that are forked.

from tests.preemption import support

KILLS, STEPS = 20, 120
SETTINGS = {"steps": STEPS, "checkpoint_every": 2, "eval.every": 10}


def work(files, folder, staleness):
    os.chdir(files)
    jax.config.update("jax_num_cpu_devices", 1)
    jax.config.update("jax_compilation_cache_dir", str(files / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    support.train(folder, **SETTINGS, **{"rollout.staleness": staleness})


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    support.write_files(files := tmp_path_factory.mktemp("tiny"))
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload([__name__])

    def start(folder, staleness):
        (process := processes.Process(target=work, args=(files, folder, staleness), daemon=True)).start()
        return process

    return start


def finish(process):
    process.join(600)
    assert process.exitcode == 0


@pytest.fixture(scope="module")
def left_alone(start, tmp_path_factory):
    finish(start(folder := tmp_path_factory.mktemp("alone"), 0))
    return folder


def run_with_kills(start, folder, staleness):
    """A kill comes a random while after a random step is logged. Every fifth comes during recovery."""
    moments, landings = random.Random(staleness), []
    for number, step in enumerate(sorted(moments.sample(range(1, STEPS - 10), KILLS)), 1):
        recovering = number % 5 == 0
        sign = folder / ("config.json" if recovering else f"trajectories/train-{step:06d}.jsonl")
        began, process = time.time(), start(folder, staleness)
        watched = [sign] if recovering else [sign.with_stem(f"train-{n:06d}") for n in range(step, STEPS)]
        while process.is_alive() and not any(written_since(path, began) for path in watched):
            time.sleep(0.002)
        time.sleep(moments.uniform(0, 0.01 if recovering else 0.2))
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        landings.append((len(list(folder.glob("*/train-*"))), any(folder.glob("checkpoints/*-tmp*"))))
    print(f"Steps done at each kill, and whether a save was under way: {landings}")
    assert len({step for step, _ in landings}) >= KILLS / 2 and len({saving for _, saving in landings}) == 2
    finish(start(folder, staleness))
    assert support.logged_steps(folder) == list(range(1, STEPS + 1))
    evaluated = [row["step"] for row in support.rows(folder / "metrics.jsonl") if "eval/reward" in row]
    assert evaluated == list(range(0, STEPS + 1, 10))
    assert not any(folder.glob("checkpoints/*torn*"))


def written_since(path, moment):
    try:
        return path.stat().st_mtime > moment
    except FileNotFoundError:
        return False


def test_a_synchronous_run_ends_with_the_same_weights_bit_for_bit(start, left_alone, tmp_path):
    first, *_, last = (row for row in support.rows(left_alone / "metrics.jsonl") if "eval/reward" in row)
    assert last["eval/reward"] > first["eval/reward"] + 0.1
    run_with_kills(start, tmp_path, 0)
    assert support.weights(tmp_path) == support.weights(left_alone)


def test_an_asynchronous_run_trains_each_query_once(start, left_alone, tmp_path):
    run_with_kills(start, tmp_path, 2)
    trained = support.trained_queries(tmp_path)
    assert trained == support.trained_queries(left_alone) and len(set(trained)) == 2 * STEPS
    assert max(row.get("staleness", 0) for row in support.rows(tmp_path / "metrics.jsonl")) > 0
