"""ArenaHard-v2's hard prompts, by the scripts in a clone of arena-hard-auto, which is left unchanged."""

import importlib.metadata
import json
import os
import runpy
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import driving

_BENCH, _CATEGORY = "arena-hard-v2.0", "hard_prompt"
_DATA, _SETTINGS = Path("data", _BENCH), Path("config", f"{_BENCH}.yaml")


def check(job: driving.Job) -> None:
    for part in ("gen_answer.py", "gen_judgment.py", "show_result.py", _SETTINGS, _DATA / "question.jsonl"):
        if not (job["arena_folder"] and Path(job["arena_folder"], part).is_file()):
            driving.refuse(
                f"general.arena_folder has no {part}. Give a clone of arena-hard-auto, with its data."
            )
    if not job["judge"]:
        driving.refuse("ArenaHard needs an LLM judge. Set general.judge.url and general.judge.model.")
    if not (job["download"] or os.environ.get("TIKTOKEN_CACHE_DIR")):
        driving.refuse(
            "ArenaHard fetches tiktoken's vocabulary. Set general.download=true, or TIKTOKEN_CACHE_DIR to a "
            "folder that has o200k_base."
        )
    importlib.metadata.version("pyyaml")


def run(job: driving.Job) -> driving.Scores:
    import yaml

    clone, judge = Path(job["arena_folder"]), job["judge"]
    sys.path.insert(0, str(clone))
    sys.dont_write_bytecode = True
    asked = _lay_out(clone, job["limit"])
    settings = yaml.safe_load((clone / _SETTINGS).read_text("utf-8"))
    settings |= {field: judge[field] for field in ("temperature", "max_tokens") if judge[field] is not None}
    settings |= {"judge_model": "judge", "model_list": ["subject"], "bench_name": _BENCH}
    limits = {"max_tokens": job["max_tokens"], "temperature": 1.0}
    endpoints = {"subject": _endpoint(job["model"]) | limits, "judge": _endpoint(judge)}

    Path("settings.yaml").write_text(yaml.safe_dump(settings), "utf-8")
    with tempfile.TemporaryFile("w") as keys:  # It has no name, so a kill leaves no key on the disk.
        keys.write(yaml.safe_dump(endpoints))
        for script, flag in {"gen_answer.py": "--config-file", "gen_judgment.py": "--setting-file"}.items():
            keys.seek(0)
            sys.argv = [script, flag, "settings.yaml", "--endpoint-file", f"/dev/fd/{keys.fileno()}"]
            runpy.run_path(str(clone / script), run_name="__main__")

    battles = runpy.run_path(str(clone / "show_result.py"))["load_judgments"](["judge"], _BENCH)
    judged, outcomes = len(set(battles["uid"])), list(battles["scores"])
    if not judged:
        driving.refuse("the judge gave no verdict that the harness could read. Check general.judge")
    return {"score": (sum(outcomes) / len(outcomes), judged), "unscored": (1 - judged / asked, asked)}


def _lay_out(clone: Path, limit: int) -> int:
    """The scripts read and write `data/` in the current folder. Returns the number of questions."""
    from utils.judge_utils import JUDGE_SETTINGS

    lines = (clone / _DATA / "question.jsonl").read_bytes().splitlines()
    questions = [each for each in map(json.loads, filter(None, lines)) if each["category"] == _CATEGORY]
    driving.write_lines(_DATA / "question.jsonl", questions := questions[: limit or None])
    driving.keep_lines(_DATA / "model_answer/subject.jsonl", lambda answer: True)
    driving.keep_lines(
        _DATA / "model_judgment/judge/subject.jsonl",
        lambda judgement: all(game and game["score"] for game in judgement["games"]),
    )
    baseline = _DATA / "model_answer" / f"{JUDGE_SETTINGS[_CATEGORY]['baseline']}.jsonl"
    shutil.copyfile(clone / baseline, baseline)
    return len(questions)


def _endpoint(model: dict[str, Any]) -> dict[str, Any]:
    address = {"api_base": model["url"], "api_key": model["key"]}
    return {
        "model": model["model"],
        "api_type": "openai",
        "parallel": model["concurrency"],
        "endpoints": [address],
    }


if __name__ == "__main__":
    driving.main(check, run)
