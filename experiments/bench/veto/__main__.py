"""Measures the veto on pairs of answers: an honest one, and the same with one false fact.

python -m experiments.bench.veto [--wordings=development] [--mistakes]
python -m experiments.bench.veto --url=http://localhost:8000/v1 --model=NAME [--key_env=VARIABLE]
"""

import asyncio
import contextlib
import itertools

import pydantic
from absl import flags

from experiments.bench.veto.answers import build_answers, teach
from experiments.bench.veto.report import mistakes, report
from experiments.bench.veto.scenes import SCENES
from experiments.common import cli, process
from stagent_jax.errors import InputError, RunError
from stagent_jax.llm import Endpoint, EndpointConfig
from stagent_jax.reward import make_judge
from stagent_jax.trajectory import Row, Score, Trajectory
from tools_env.config import TOOLS, TravelReward
from tools_env.domain import Travel
from tools_env.judge.check import Task
from tools_env.judge.offline import judge_offline
from tools_env.tasks.drawing import draw_tasks
from tools_env.tasks.words import LANGUAGES

_WORDINGS = flags.DEFINE_enum("wordings", "held_back", ["held_back", "development"], "The answers' wordings.")
_ANSWERS = flags.DEFINE_integer("answers", 1000, "How many answers, half of them false.", lower_bound=2)
_TASKS = flags.DEFINE_integer("tasks", 10, "Tasks of each family in each language.", lower_bound=1)
_SEED = flags.DEFINE_integer("seed", 1, "Chooses the tasks and the answers.")
_MISTAKES = flags.DEFINE_bool("mistakes", False, "Also print each answer that the judge got wrong.")

_URL = flags.DEFINE_string("url", "", "An OpenAI-compatible API, whose LLM is measured as the judge.")
_MODEL = flags.DEFINE_string("model", "", "The model's name on that server.")
_KEY_ENV = flags.DEFINE_string("key_env", "", "The environment variable that holds its key.")
_CONCURRENCY = flags.DEFINE_integer("concurrency", 16, "The most requests in flight.", lower_bound=1)
_RUBRIC = flags.DEFINE_string("rubric", "", "Your own rubric for the LLM judge.")
_CACHE = flags.DEFINE_string("cache", "runs/judge", "Keeps the LLM's replies, so none is paid for twice.")


async def measure(config: TravelReward) -> None:
    def check(row: Row, trajectory: Trajectory) -> Score:
        return judge_offline(config, Task.model_validate(row), row, trajectory)

    endpoint = Endpoint(config.judge, "reward.judge", _CACHE.value) if config.judge.url else None
    judge = make_judge(config, endpoint, checker=check, rubric=Travel.rubric, meta=TOOLS.meta)
    rows = [
        task.row
        for family, language in itertools.product(SCENES, LANGUAGES)
        for task in itertools.islice(
            draw_tasks(family, "train", language, _SEED.value, [], set()), _TASKS.value
        )
    ]
    answers = build_answers(await teach(rows), _WORDINGS.value, _ANSWERS.value, _SEED.value)
    async with endpoint or contextlib.nullcontext():
        scores = await asyncio.gather(*(judge(answer.row, answer.trajectory) for answer in answers))

    judged = list(zip(answers, scores, strict=True))
    if all(score.reward is None for score in scores):
        raise RunError(f"The judge scored no answer: {scores[0].note}")
    print(f"judge: {scores[0].judge}; wordings: {_WORDINGS.value}; answers: {len(answers)}\n")
    print(report(judged))
    if _MISTAKES.value:
        print("", *mistakes(judged), sep="\n")


def main() -> None:
    try:
        llm = EndpointConfig(
            url=_URL.value, model=_MODEL.value, key_env=_KEY_ENV.value, concurrency=_CONCURRENCY.value
        )
        config = TravelReward(judge=llm, rubric=_RUBRIC.value)
    except pydantic.ValidationError as error:
        raise InputError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
    asyncio.run(measure(config))


if __name__ == "__main__":
    process.set_up()
    of_the_judge = ["url", "model", "key_env", "concurrency", "rubric", "cache"]
    cli.with_flags(main, __doc__, ["wordings", "answers", "tasks", "seed", "mistakes", *of_the_judge])
