"""The real Weights & Biases package, in its offline mode."""

import asyncio

import pytest

from stagent_jax.storage import workdir
from stagent_jax.storage.tracking import WandbConfig, tracking
from tests.report.support import start


def test_offline_runs_hold_the_config_and_the_rows_under_one_id(tmp_path, monkeypatch):
    pytest.importorskip("wandb")
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "home"))
    folder, config = tmp_path / "run", WandbConfig(project="agents", mode="offline")

    async def attempt(step):
        with start(folder, step) as logs:
            async with tracking(config, logs, workdir.read_config(folder)):
                logs.write_metrics(step + 1, {"reward": 0.123456 + step})

    for step in (0, 1):
        asyncio.run(attempt(step))
    name = (folder / "wandb_id").read_text()
    written = b"".join(path.read_bytes() for path in folder.glob(f"wandb/offline-run-*/run-{name}.wandb"))
    assert all(text in written for text in (b"0.123456", b"1.123456", b"final_norm_factor", b"agents"))
