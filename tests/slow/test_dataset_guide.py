import os
import re
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from stagent_jax.files.writing import write_lines
from stagent_jax.storage.logs import read_episodes
from tests.library.support import ROOT, example, metrics

GUIDE = (ROOT / "docs/own-data.md").read_text("utf-8")
SMALL = {
    **{"model.path": ROOT / "configs/seed", "steps": 1, "eval.queries": 2, "engine.slots": 8},
    **{"rollout.queries": 7, "rollout.group_size": 2, "rollout.replace_flat": 0, "batch.minibatches": 1},
    **{"agent.max_tokens": 512, "agent.max_turn_tokens": 48, "agent.max_turns": 1},
}


def test_the_guide_to_your_own_dataset_runs_as_written_on_a_small_model(tmp_path):
    for source, name in re.findall(r"```python\n(# (\w+\.py)\n.*?)```", GUIDE, re.DOTALL):
        (tmp_path / name).write_text(source)
    (tmp_path / "bank.py").write_text(example("docs/own-env.md"))
    sums = [{"question": f"What is {n} + 2?", "answer": f"Add 2.\n#### {n + 2}"} for n in range(12)]
    write_lines(tmp_path / "train.jsonl", sums[:10])
    write_lines(tmp_path / "test.jsonl", sums[10:])
    prompts = [
        [{"role": "system", "content": "Repeat."}, {"role": "user", "content": word}] for word in "abc"
    ]
    verl = [{"prompt": each, "reward_model": {"ground_truth": each[1]["content"]}} for each in prompts]
    pq.write_table(pa.Table.from_pylist(verl), tmp_path / "verl.parquet")

    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    flags = "".join(f" --config.{field}={value}" for field, value in SMALL.items())
    for command in re.findall(r"```sh\n(.*?)\n```", GUIDE, re.DOTALL):
        environment = os.environ | {"JAX_NUM_CPU_DEVICES": "1", "PATH": path}
        done = subprocess.run(command + flags, shell=True, cwd=tmp_path, env=environment, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()

    assert all(
        row["eval/unscored"] == 0 and "eval/reward/boxed" in row
        for row in metrics(tmp_path / "runs/maths")[::2]
    )
    episodes = read_episodes(tmp_path / "runs/mixed", "train", 1)
    assert sorted(each["row"]["_dataset"] for each in episodes) == ["bank"] * 2 + ["gsm8k"] * 8 + ["verl"] * 4
    systems = {each["row"]["_dataset"]: each["messages"][0]["content"] for each in episodes}
    assert systems["verl"] == "Repeat." and "boxed" in systems["gsm8k"] and "I owe" in systems["bank"]
    assert not any(each["failed"] for each in episodes)
