"""BFCL v3 in function-calling mode, by bfcl-eval's own generation, checkers and overall score."""

import csv
import importlib.metadata
import json
import os
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import driving
from bfcl_eval.constants.category_mapping import TEST_COLLECTION_MAPPING, TEST_FILE_MAPPING

_NAME = "subject-FC"  # The harness's name for the model, which its files and variables are named after.


def check(job: driving.Job) -> None:
    importlib.metadata.version("soundfile")
    if any(category.startswith("multi_turn") for category in _categories(job)):
        driving.need_run_code(job, "BFCL's multi-turn categories")  # They pass each call to eval.


def run(job: driving.Job) -> driving.Scores:
    os.environ.update(BFCL_PROJECT_ROOT=str(Path.cwd()), OPENAI_API_KEY="none")  # Before they are read.
    from bfcl_eval import _llm_response_generation as generation
    from bfcl_eval.eval_checker import eval_runner

    _register(job)
    categories = _categories(job)
    if job["limit"]:
        _shorten(job["limit"], generation, eval_runner)
    results = [Path("result", _NAME, _file(category, "result")) for category in categories]
    for path in results:
        driving.keep_lines(path, lambda entry: "traceback" not in entry)
    options: dict[str, Any] = {
        "result_dir": None,
        "run_ids": False,
        "allow_overwrite": False,
        "include_input_log": False,
    }
    options |= {"model": [_NAME], "test_category": categories, "exclude_state_log": False}
    threads = job["model"]["concurrency"]
    generation.main(SimpleNamespace(**options, temperature=1.0, num_threads=threads))
    eval_runner.main([_NAME], categories, None, None)

    counts = {category: _count(category) for category in categories}
    right, scored, total = map(sum, zip(*counts.values(), strict=True))
    scores = {"score": (right / max(scored, 1), scored), "unscored": (1 - scored / total, total)}
    # The harness's own overall score counts a missing category, or a question with an error, as 0.
    if scored == total and set(categories) == set(TEST_COLLECTION_MAPPING["all"]):
        with Path("score/data_overall.csv").open() as file:
            scores["overall"] = float(next(csv.DictReader(file))["Overall Acc"].rstrip("%")) / 100, total
    return scores | {name: (right / scored, scored) for name, (right, scored, _) in counts.items() if scored}


def _count(category: str) -> tuple[int, int, int]:
    """The questions answered rightly, those that met no error, and all."""
    head, *wrong = _lines(Path("score", _NAME, _file(category, "score")))
    results = _lines(Path("result", _NAME, _file(category, "result")))
    failed, total = {each["id"] for each in results if "traceback" in each}, head["total_count"]
    return head["correct_count"] - len(failed - {each["id"] for each in wrong}), total - len(failed), total


def _categories(job: driving.Job) -> list[str]:
    known = {name: [name] for name in TEST_FILE_MAPPING} | TEST_COLLECTION_MAPPING
    if unknown := [name for name in job["bfcl_categories"] if name not in known]:
        driving.refuse(f"general.bfcl_categories has {unknown[0]}. Choose among: {', '.join(known)}.")
    return list(dict.fromkeys(category for name in job["bfcl_categories"] for category in known[name]))


def _register(job: driving.Job) -> None:
    """The harness knows models only by its own table."""
    import openai
    from bfcl_eval.constants.model_config import MODEL_CONFIG_MAPPING, ModelConfig
    from bfcl_eval.model_handler.api_inference.openai_completion import OpenAICompletionsHandler

    model = job["model"]
    client = openai.OpenAI(
        base_url=model["url"], api_key=model["key"], timeout=model["deadline"], max_retries=model["retries"]
    )

    class Handler(OpenAICompletionsHandler):
        def generate_with_backoff(self, **request: Any) -> Any:
            self.client = client
            return super().generate_with_backoff(**request)

    blank = dict.fromkeys(("url", "org", "license"), "")
    MODEL_CONFIG_MAPPING[_NAME] = ModelConfig(
        _NAME, _NAME, **blank, model_handler=Handler, underscore_to_dot=True
    )


def _shorten(limit: int, *modules: Any) -> None:
    """This release scores only whole files, so it is shown the start of each."""
    from bfcl_eval.constants.eval_config import PROMPT_PATH
    from bfcl_eval.utils import load_file

    def load_start(path: Path, sort_by_id: bool = False) -> list[Any]:
        is_questions = PROMPT_PATH in Path(path).parents and Path(path).name in TEST_FILE_MAPPING.values()
        return load_file(path, sort_by_id=True)[:limit] if is_questions else load_file(path, sort_by_id)

    for module in modules:
        module.load_file = load_start


def _file(category: str, kind: str) -> str:
    return TEST_FILE_MAPPING[category].replace(".json", f"_{kind}.json")


def _lines(path: Path) -> list[dict[str, Any]]:
    with path.open("rb") as file:
        return list(map(json.loads, file))


if __name__ == "__main__":
    driving.main(check, run)
