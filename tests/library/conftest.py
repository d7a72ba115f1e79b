import pytest

import stagent_jax
from tests.library.support import small_config, write_task


@pytest.fixture(scope="session")
def task(tmp_path_factory):
    write_task(folder := tmp_path_factory.mktemp("task"))
    return folder


@pytest.fixture(scope="session")
def trained(task):
    """The workdir of an undisturbed run, and what `train` returned."""
    return task / "run", stagent_jax.train(small_config(task), task / "run")
