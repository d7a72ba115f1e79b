"""ACEBench, IFEval, MMLU-Pro, AIME or LiveCodeBench, by evalscope's adapter for it."""

import importlib.metadata
import os
from pathlib import Path
from typing import Any

import driving

_SUBSETS = {
    "live_code_bench": ["v6"],  # By default it would run 28 releases that overlap.
    "acebench": ["normal", "special", "agent_multi_step"],  # agent_multi_turn needs a user.
}


def check(job: driving.Job) -> None:
    name, path = job["name"], job["datasets"].get("local_path")
    if name == "live_code_bench":
        driving.need_run_code(job, "LiveCodeBench")
    if not (Path(path).is_dir() if path else job["download"]):
        driving.refuse(
            f"{name} has no data{f' in {path}' if path else ''}. Set general.datasets.{name}.local_path to "
            "a folder with a copy, or leave that out and set general.download=true."
        )
    importlib.metadata.version("evalscope")
    if name == "ifeval":
        importlib.metadata.version("langdetect")
        if not job["download"]:
            _need_punkt()


def run(job: driving.Job) -> driving.Scores:
    from evalscope import TaskConfig, run_task

    name, model, here = job["name"], job["model"], str(Path.cwd())
    resuming = Path("configs/task_config.yaml").exists()
    generation = {"timeout": model["deadline"], "retries": 1 + model["retries"]}
    task = TaskConfig(
        model=model["model"],
        model_id="subject",
        api_url=model["url"],
        api_key=model["key"],
        eval_type="openai_api",
        eval_batch_size=model["concurrency"],
        generation_config=generation,
        datasets=[name],
        dataset_args={name: _dataset(job)},
        limit=job["limit"] or None,
        judge={"strategy": "rule"},
        ignore_errors=True,
        work_dir=here,
        no_timestamp=True,
        use_cache=here if resuming else None,
        rerun_review=resuming,  # Or it would take a server on another port for another model.
    )
    report = run_task(task)[name]
    if getattr(report, "score", None) is None:
        driving.refuse(f"{name} scored no question. Check the model's address, and the data")
    asked = report.execution_summary.requested
    return {
        "score": (report.score, report.num),
        "unscored": (report.execution_summary.errored / asked, asked),
    }


def _dataset(job: driving.Job) -> dict[str, Any]:
    name, given, user = job["name"], job["datasets"], job["judge"]
    if not user:
        return ({"subset_list": _SUBSETS[name]} if name in _SUBSETS else {}) | given
    os.environ["EVALSCOPE_API_KEY"] = user["key"]  # As a parameter, it would be saved with the config.
    as_user = {"user_model": user["model"], "user_model_api_url": user["url"]}
    return given | {"extra_params": as_user | given.get("extra_params", {})}


def _need_punkt() -> None:
    """evalscope would fetch it, whatever the offline switches say."""
    import nltk

    try:
        nltk.data.find("tokenizers/punkt_tab")
    except LookupError:
        driving.refuse("IFEval needs NLTK's punkt_tab. Put it in NLTK_DATA, or set general.download=true.")


if __name__ == "__main__":
    driving.main(check, run)
