"""tests/slow/test_load.py has the cases that need runs of their own."""

import tarfile
from pathlib import Path

import numpy as np

from experiments.load import load
from tests.preemption import support


def test_the_demos_seed_comes_with_the_demos_config(demo):
    assert demo.config.agent.prompt.tools == "names"
    assert demo.chat.end_id in demo.model.config.stop_ids and demo.model.valid_vocab == len(
        demo.chat.tokenizer
    )


def test_an_unfinished_workdir_of_the_first_release_loads(tmp_path, monkeypatch):
    support.write_files(tmp_path)
    monkeypatch.chdir(tmp_path)
    with tarfile.open(Path(support.__file__).with_name("first_release.tar.gz")) as archive:
        archive.extractall("run", filter="data")
    loaded = load("run", dtype="bfloat16")
    assert loaded.origin == "run/checkpoints/2" and loaded.config.model.tokenizer == "tokenizer"
    assert load(loaded.origin, dtype="bfloat16").origin == loaded.origin
    assert loaded.params["embedding"].dtype == "bfloat16" and np.any(loaded.params["embedding"])
