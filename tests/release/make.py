"""Writes `stored.tar.xz`: small workdirs as the first release, commit 4cd38c3, stores them.

    git worktree add ../release 4cd38c3
    python -m tests.release.make ../release

Every path in the commands is relative, so the archive works wherever it is unpacked.
"""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zlib
from pathlib import Path

from tests.llm.stand_in import calling, stand_in, verdict

ARCHIVE = Path(__file__).with_name("stored.tar.xz")

CONFIG = """\
from experiments.schema import default_config


def get_config():
    config = default_config()
    config.keep_checkpoints = 1
    config.data.families = ("current_weather", "ask_then_weather", "decline")
    config.data.update(tasks=64, languages=("en",))
    config.agent.prompt.update(system="", tools="names", show=())
    config.agent.update(max_turns=3, max_tokens=384, max_turn_tokens=96)
    config.engine.update(slots=8, prefill_rows=8, halvings=0)
    config.rollout.update(queries=4, group_size=4, staleness=0)
    config.batch.update(conversations=8, minibatches=2, microbatch=8, length_step=384)
    config.optimizer.learning_rate = 1e-3
    config.eval.queries = 3

    cascade = config.cascade
    cascade.seed_share = 0.3
    cascade.synthesis.update(samples=2, long_tail=2)
    cascade.probe.update(samples=4, queries=16)
    cascade.curriculum.update(flat_variance=0.0, noise_mean=0.0)
    for stage in (cascade.seed_sft, cascade.sft):
        stage.update(epochs=1.0, conversations=8)
    return config
"""
HERE = {"time": "2026-06-01T09:30", "position": "60.1690,24.9316", "tools": ["map_search_places"]}
ROWS = [
    {"query": "Set an alarm for me.", "user_profile": "A guest in Kamppi who has no car.", **HERE},
    {"query": "附近有咖啡馆吗？", "followups": ["走路去。"], "context": "The user said <hurry>.", **HERE},
]

SHAPES = {"vocab_size": 384, "width": 16, "num_layers": 1, "num_heads": 2, "num_kv_heads": 1, "head_dim": 8}
SHAPES |= {"mlp_width": 8, "num_experts": 4, "top_k": 2, "tied_head": True, "rope_theta": 1e4}
SHAPES |= {"max_positions": 512}
TRAINED = {"model.path": "sft/model"}
RUNS = {
    "sft": ("sft", {"steps": 400, "model.architecture": SHAPES, "optimizer.learning_rate": 0.02}),
    "gspo": ("gspo", TRAINED | {"steps": 2, "loss.kl": 0.1}),
    "lora": ("gspo", TRAINED | {"steps": 4, "model.lora.rank": 2, "eval.every": 2}),
    "cascade": ("cascade", TRAINED | {"steps": 1}),
    "evaluation": ("evaluate", {"model.path": "gspo"}),
    "judged": ("gspo", TRAINED | {"steps": 1, "rollout.queries": 2, "eval.queries": 0}),
    "endpoint": ("evaluate", {}),
}
"""The command and the fields of each workdir."""
RESUMED_FROM = {"sft": 400, "gspo": 2, "lora": 2}


def command(checkout, folder, name, *flags):
    """Runs a command of the checkout in the folder, on one CPU device, and returns its output."""
    environment = {"PYTHONPATH": str(checkout), "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "1"}
    done = subprocess.run(
        [sys.executable, "-m", f"experiments.{name}", *flags],
        cwd=folder,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run(checkout, folder, workdir, changes=None):
    """Runs one of `RUNS`, with changes to its fields."""
    name, fields = RUNS[workdir]
    flags = (f"--config.{field}={value}" for field, value in (fields | (changes or {})).items())
    return command(checkout, folder, name, "--config=tiny.py", f"--workdir={workdir}", *flags)


def resume(checkout, folder, workdir):
    """Trains for two more steps."""
    return run(checkout, folder, workdir, {"steps": RESUMED_FROM[workdir] + 2})


def run_with_endpoints(checkout, folder, workdir, url):
    """Runs `judged` or `endpoint` on `ROWS`, with the shared cache `llm/`."""
    fields = {"data.queries": "rows.jsonl", "data.eval_queries": "rows.jsonl"}
    for role in ["reward.judge", "user", *["endpoint"] * (workdir == "endpoint")]:
        fields |= {f"{role}.url": url, f"{role}.model": role, f"{role}.cache": "llm"}
    return run(checkout, folder, workdir, fields)


def reply(request):
    """Plays the judge, the user and the evaluated endpoint."""
    last = request["messages"][-1]
    number = zlib.crc32(last["content"].encode())
    if request["model"] == "reward.judge":
        return verdict(number % 5 / 4, number % 3 / 2, 1)
    if request["model"] == "user":
        return "[Finish Conversation]" if "On foot." in json.dumps(request["messages"]) else "On foot."
    if last["role"] == "tool":
        return f"I found this: {last['content']}"
    return calling(("map_search_places", {"query": "cafe", "limit": 1}), reasoning_content="Search.")


def write_unfinished_lora(checkout, folder):
    """As if an asynchronous run was killed before its last save: its checkpoint has queries in flight."""
    run(checkout, folder, "lora", {"rollout.staleness": 1, "checkpoint_every": 2, "keep_checkpoints": 2})
    shutil.rmtree(folder / "lora/checkpoints/4")
    shutil.rmtree(folder / "lora/model")
    for form in ("adapter", "merged"):
        command(checkout, folder, "export", "--model=lora", f"--format={form}", f"--folder=expected/{form}")


def write_continuation(checkout, folder, workdir):
    """Resumes a copy of the workdir, and keeps its metrics and what its judge gave each episode."""
    with tempfile.TemporaryDirectory() as copy:
        for name in {"sft", workdir}:
            shutil.copytree(folder / name, Path(copy, name))
        shutil.copy(folder / "tiny.py", copy)
        resume(checkout, copy, workdir)
        shutil.copy(Path(copy, workdir, "metrics.jsonl"), folder / f"expected/{workdir}.jsonl")
        files = sorted(Path(copy, workdir).glob("trajectories/*.jsonl"))
        episodes = [json.loads(line) for file in files for line in file.read_bytes().splitlines()]
        scores = {
            zlib.crc32(str(each["tokens"]).encode()): {
                name: each[name] for name in ("reward", "success", "parts")
            }
            for each in episodes
        }
        (folder / f"expected/{workdir}.scores.json").write_text(json.dumps(scores))


def write_cache(checkout, folder):
    """Fills `llm/`, and keeps only the results of the runs that did."""
    with stand_in(reply) as (url, _):
        for workdir, result in [("judged", "trajectories/train-000001.jsonl"), ("endpoint", "results.json")]:
            run_with_endpoints(checkout, folder, workdir, url)
            shutil.copy(folder / workdir / result, folder / f"expected/{workdir}{Path(result).suffix}")
            shutil.rmtree(folder / workdir)


def write(checkout, folder):
    """`expected/` gets what the release itself gives for each thing that the tests ask of today's code."""
    (folder / "expected").mkdir()
    (folder / "tiny.py").write_text(CONFIG)
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    for workdir in ("sft", "gspo", "cascade"):
        run(checkout, folder, workdir)
    write_unfinished_lora(checkout, folder)
    write_cache(checkout, folder)
    for workdir in RESUMED_FROM:
        write_continuation(checkout, folder, workdir)

    for path in [*folder.rglob("commit_success.txt"), *folder.rglob("adapter_config.json")]:
        path.write_text(path.read_text().replace(f"{folder}/", ""))
    run(checkout, folder, "evaluation")  # Last, since it knows a checkpoint by a digest of those files too.


def pack(checkout, folder):
    """Writes the archive, with no local path and none of TensorBoard's files, which resuming rebuilds."""
    local = [str(path).encode() for path in (checkout, folder, Path.home(), sys.prefix)]
    with tarfile.open(ARCHIVE, "w:xz") as archive:
        for path in sorted(folder.rglob("*"), key=lambda path: (path.name, path)):
            if path.is_file() and not path.match("events.out.*") and path.suffix != ".pyc":
                data = path.read_bytes()
                assert not any(each in data for each in local), f"{path} holds a local path"
                member = tarfile.TarInfo(str(path.relative_to(folder)))
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))


if __name__ == "__main__":
    release = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch:
        write(release, Path(scratch))
        pack(release, Path(scratch))
