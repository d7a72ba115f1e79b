"""The general benchmarks. Each harness runs in its own environment, under a script in `drivers/`."""

import asyncio
import contextlib
import json
import os
import signal
import subprocess
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

from experiments.evaluate.config import HARNESS_OF, EvaluateConfig, InEvalscope
from experiments.evaluate.relay import cut_fraction, relay
from stagent_jax.errors import InputError, RunError, describe
from stagent_jax.evaluation.benchmark import Benchmark, Headline, Headlines
from stagent_jax.evaluation.config import reply_fields
from stagent_jax.evaluation.subject import Subject, as_condition
from stagent_jax.files.digests import contents, digest, digest_of
from stagent_jax.llm import config as endpoints
from stagent_jax.rollout.intervals import Estimates, of_fraction
from stagent_jax.settings import Settings

_DRIVERS = Path(__file__).with_name("drivers")
_INSTALLS = {
    "bfcl": "bfcl-eval==2025.8.6.2 soundfile",  # One of its dependencies imports that unasked.
    "evalscope": "'evalscope[ifeval]==1.14.1'",
    "arena": "-r arena-hard-auto/requirements.txt",
}
_QUIET = {"HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1", "WANDB_MODE": "disabled"}
_OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "TRANSFORMERS_OFFLINE": "1"}
_NOT_INHERITED = ("PYTHONPATH", "PYTHONHOME", "OPENAI_", "WANDB_", "EVALSCOPE_API", "MODELSCOPE_SDK_TOKEN")


class Harness(Benchmark):
    """One benchmark. Its harness keeps each reply as it comes, and so resumes by itself."""

    config: EvaluateConfig
    headlines: ClassVar[Headlines] = {
        "bfcl/overall": Headline("BFCL v3, overall"),
        "bfcl/score": Headline("BFCL v3, questions run"),
        "acebench/score": Headline("ACEBench"),
        "ifeval/score": Headline("IFEval"),
        "mmlu_pro/score": Headline("MMLU-Pro"),
        "aime24/score": Headline("AIME 2024"),
        "aime25/score": Headline("AIME 2025"),
        "live_code_bench/score": Headline("LiveCodeBench"),
        "arena_hard/score": Headline("ArenaHard-v2"),
        **{f"{name}/cut": Headline(f"{name}, replies cut short", is_fault=True) for name in HARNESS_OF},
    }

    def __init__(self, name: str, config: EvaluateConfig) -> None:
        super().__init__(name, config)
        general, harness = config.general, HARNESS_OF[name]
        self._command = [_python(config, harness), str(_DRIVERS / f"run_{harness}.py")]
        self._environment = _environment(config)
        self._judged = name in ("arena_hard", "acebench") and general.judge.is_set
        _check_endpoints(config, self._judged)

        self._job = {"name": name, **general.model_dump(include={"limit", "max_tokens"})}
        self._job |= _particulars(name, config)
        settings = self._job | {"judge": reply_fields(general.judge) if self._judged else None}
        self.conditions = {  # As text, so that a key that is added or removed counts as a change.
            "general": {field: json.dumps(value, sort_keys=True) for field, value in settings.items()},
            "the data": _own_data(self._job),
            "agent": config.agent.model_dump(include={"max_tokens", "thinking"}),
        }
        self._job |= general.model_dump(include={"run_code", "download"}) | {"judge": self._judged}
        self._try_out(harness)

    def check(self, subject: Subject) -> None:
        general = self.conditions["general"] | {"temperature": str(as_condition(self._sampling(subject)))}
        self.conditions = self.conditions | {"general": general}

    async def run(self, subject: Subject, folder: Path) -> Estimates:
        config, scores, replies = self.config, folder / "scores.json", folder / "replies.log"
        if (found := _read_scores(scores)) is None or found["unscored"][0]:
            scores.unlink(missing_ok=True)
            fields = self._sampling(subject) | {"max_tokens": config.general.max_tokens}
            async with subject.served() as endpoint, relay(endpoint, fields, replies) as url:
                model = endpoint.model_copy(update={"url": url, "key_env": ""})
                judge = _reach(config.general.judge, "general.judge") if self._judged else None
                await self._drive(self._job | {"model": _reach(model, "endpoint"), "judge": judge}, folder)
            if (found := _read_scores(scores)) is None:
                raise RunError(f"{self.name} gave no scores. See {folder / 'harness.log'}.")
        fraction, count = found["unscored"]
        if fraction == 1 or fraction > self.config.max_unscored:
            raise RunError(
                f"{round(fraction * count)} of {self.name}'s {count} questions met an error, which "
                f"{folder / 'harness.log'} shows. Run again with this --workdir to retry them, or raise "
                "max_unscored. If prompts were too long, raise agent.max_tokens."
            )
        found |= {"cut": cut} if (cut := cut_fraction(replies)) else {}
        return {f"{self.name}/{name}": of_fraction(*each) for name, each in found.items()}

    def _sampling(self, subject: Subject) -> dict[str, Any]:
        """A checkpoint is seeded, and decoded greedily if it comes with no advice, as transformers would."""
        config = self.config
        own = {} if config.endpoint.is_set else {"temperature": 0.0, "seed": config.seed}
        sampling = (
            own | subject.sampling() | config.general.model_dump(include={"temperature"}, exclude_none=True)
        )
        return {"temperature": 0.0} if sampling.get("temperature") == 0 else sampling

    def _try_out(self, harness: str) -> None:
        job = json.dumps(self._job)
        try:
            tried = subprocess.run(
                [*self._command, "check"], input=job, capture_output=True, text=True, env=self._environment
            )
        except OSError as error:
            problem = describe(error)
        else:
            if not tried.returncode:
                return
            if (problem := _last_line(tried.stderr)).startswith("refused: "):
                raise InputError(problem.removeprefix("refused: "))
        raise InputError(
            f"general.{harness}_python cannot run {self.name} ({problem}). Give the Python of an environment "
            f"where `pip install {_INSTALLS[harness]}` has run."
        )

    async def _drive(self, job: dict[str, Any], folder: Path) -> None:
        """The job goes by a pipe, since it may hold keys."""
        path = folder / "harness.log"
        print(f"Its harness is logging to {path}.", flush=True)
        with path.open("ab") as log:
            driver = await asyncio.create_subprocess_exec(
                *(*self._command, "run"),
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                cwd=folder,
                env=self._environment | {"PYTHONUNBUFFERED": "1"},
                start_new_session=True,
            )
        try:
            await driver.communicate(json.dumps(job).encode())
        finally:
            with contextlib.suppress(ProcessLookupError):  # With whatever it has started.
                os.killpg(driver.pid, signal.SIGKILL)
            await driver.wait()
            if judge := job["judge"]:  # The model's key stays in the relay.
                in_path = endpoints.path_redactor(endpoints.EndpointConfig(url=judge["url"])).names
                _erase_keys([judge["key"], *in_path], folder)
        if driver.returncode:
            cause = _last_line(path.read_text("utf-8", "replace")).removeprefix("refused: ")
            raise RunError(f"{self.name}'s harness failed: {cause}\nSee {path}, then run again to resume.")


def _particulars(name: str, config: EvaluateConfig) -> dict[str, Any]:
    """The harness runs in another folder, so its paths are made absolute."""
    general = config.general
    if name == "bfcl":
        return {
            "bfcl_categories": list(general.bfcl_categories or ["all" if general.run_code else "single_turn"])
        }
    if name == "arena_hard":
        return {"arena_folder": _absolute(general.arena_folder)}
    arguments = dict(general.datasets.get(typing.cast(InEvalscope, name), {}))
    if path := arguments.get("local_path"):
        arguments["local_path"] = _absolute(str(path))
    return {"datasets": arguments}


def _own_data(job: dict[str, Any]) -> str:
    """A digest of the questions, if the user supplies them."""
    if clone := job.get("arena_folder"):
        return contents(f"{clone}/data/arena-hard-v2.0/question.jsonl")
    folder = job.get("datasets", {}).get("local_path")
    files = {str(each.relative_to(folder)): each for each in Path(folder).rglob("*")} if folder else {}
    files.pop("dataset_infos.json", None)  # evalscope deletes it.
    visible = (name for name, each in files.items() if each.is_file() and not name.startswith("."))
    return digest_of({name: digest(files[name]) for name in visible})


def _environment(config: EvaluateConfig) -> dict[str, str]:
    """A harness's environment variables, with no endpoint's key, since a model's code inherits them."""
    hidden = set(_key_variables(config))
    inherited = {
        variable: value
        for variable, value in os.environ.items()
        if not (variable in hidden or variable.startswith(_NOT_INHERITED))
    }
    return inherited | _QUIET | ({} if config.general.download else _OFFLINE)


def _key_variables(group: Settings) -> Iterator[str]:
    for _, field in group:
        if isinstance(field, endpoints.EndpointConfig):
            yield field.key_env
        elif isinstance(field, Settings):
            yield from _key_variables(field)


def _erase_keys(keys: list[str], folder: Path) -> None:
    """Erases the keys from a harness's files, where a server's error may have quoted them."""
    for key in {key.encode() for key in keys if len(key) >= endpoints.SHORTEST_KEY}:
        for path in filter(Path.is_file, folder.rglob("*")):
            if key in (held := path.read_bytes()):
                path.write_bytes(held.replace(key, b"*" * len(key)))


def _absolute(path: str) -> str:
    return path and str(Path(path).expanduser().absolute())


def _python(config: EvaluateConfig, harness: str) -> str:
    if not (given := getattr(config.general, f"{harness}_python")):
        raise InputError(
            f"general.{harness}_python is empty. Make an environment, run `pip install {_INSTALLS[harness]}` "
            "in it, and give its Python."
        )
    path = Path(given).expanduser()
    path = path / "bin/python" if path.is_dir() else path
    return str(path.absolute()) if path.exists() else given  # Resolved, a link would leave the environment.


def _check_endpoints(config: EvaluateConfig, judged: bool) -> None:
    if not config.endpoint.is_set and config.general.max_tokens >= config.agent.max_tokens:
        raise InputError(
            f"general.max_tokens is {config.general.max_tokens}, which leaves a prompt no room in "
            f"agent.max_tokens, {config.agent.max_tokens}. Lower the one or raise the other."
        )
    if judged:
        endpoints.check(config.general.judge, "general.judge")
    for field, endpoint in {"endpoint": config.endpoint, "general.judge": config.general.judge}.items():
        if (endpoint.max_cost, endpoint.max_total_tokens) != (None, None) and (judged or field == "endpoint"):
            raise InputError(
                f"A harness makes its own calls, so the cap on {field} would not hold. Remove it, and bound "
                "the cost with general.limit."
            )


def _reach(endpoint: endpoints.EndpointConfig, field: str) -> dict[str, Any]:
    shown = {"model", "concurrency", "deadline", "retries", "temperature", "max_tokens"}
    url = endpoint.url.rstrip("/").removesuffix("/chat/completions")
    return endpoint.model_dump(include=shown) | {
        "url": url,
        "key": endpoints.read_key(endpoint, field) or "none",
    }


def _read_scores(path: Path) -> dict[str, tuple[float, int]] | None:
    with contextlib.suppress(OSError, ValueError):
        return json.loads(path.read_bytes())
    return None


def _last_line(text: str) -> str:
    return (text.strip().splitlines() or ["it said nothing"])[-1][:400]
