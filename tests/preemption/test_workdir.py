"""Folders that a run must not take over."""

import pytest

from stagent_jax import InputError
from stagent_jax.storage import workdir

CONFIG = {"command": "gspo", "seed": 0}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": 1,}', "not a run's config .*line 1.*Mend it"),
        ('{"format": Infinity}', "not a run's config"),
        ("[" * 100_000, "not a run's config"),
        ('{"format": 1}', "holds another program's files"),
        ('{"format": 1, "command": "evaluate"}', "holds a run of evaluate"),
    ],
    ids=["comma", "infinite", "deep", "foreign", "evaluate"],
)
def test_a_config_that_no_training_run_wrote_is_refused(tmp_path, text, message):
    (tmp_path / "config.json").write_text(text)
    with pytest.raises(InputError, match=message):
        workdir.check_config(tmp_path, CONFIG, ())


@pytest.mark.parametrize("litter", [".DS_Store", "4.torn-1", "5.orbax-checkpoint-tmp"])
def test_litter_among_removed_checkpoints_does_not_let_a_finished_run_be_overwritten(tmp_path, litter):
    workdir.write_config(tmp_path, CONFIG)
    for name in ("model/model.safetensors", f"checkpoints/{litter}"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()
    with pytest.raises(InputError, match="finished run and no checkpoint"):
        workdir.check_config(tmp_path, CONFIG, ())


@pytest.mark.parametrize("name", ["events.out.tfevents.1.laptop", "report.html", "results.csv"])
def test_a_folder_with_another_programs_results_is_refused(tmp_path, name):
    (tmp_path / name).touch()
    with pytest.raises(InputError, match=r"but no config\.json"):
        workdir.read_config(tmp_path, ["results.csv"])
