"""An evaluation's fields: those of training, so that any training config serves, and these."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    JsonValue,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    field_validator,
    model_validator,
)

from stagent_jax.config import Config
from stagent_jax.config.schema import ModelSource
from stagent_jax.llm import EndpointConfig
from stagent_jax.llm.config import REPLY_FIELDS
from stagent_jax.settings import AS_NAMES, Settings
from tools_env.travelbench import TravelBenchConfig

type InEvalscope = Literal["acebench", "ifeval", "mmlu_pro", "aime24", "aime25", "live_code_bench"]
type Name = Literal[
    "tasks",
    "travelbench",
    "bfcl",
    "acebench",
    "ifeval",
    "mmlu_pro",
    "aime24",
    "aime25",
    "live_code_bench",
    "arena_hard",
]


class Checkpoint(ModelSource):
    path: str = ""
    """What to score: a workdir, a Hugging Face folder or a hub id."""
    step: PositiveInt | None = None
    """Which of a workdir's checkpoints; by default the latest."""

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        """An endpoint or a comparison needs no path."""
        return self


class GeneralConfig(Settings):
    """The benchmarks of general ability, each run by its own harness."""

    bfcl_python: str = ""
    """The Python of an environment with bfcl-eval 2025.8.6.2, or that environment's folder."""
    evalscope_python: str = ""
    """The same for evalscope, which runs ACEBench, IFEval, MMLU-Pro, AIME and LiveCodeBench."""
    arena_python: str = ""
    """The same for arena-hard-auto's requirements."""
    arena_folder: str = ""
    """A clone of arena-hard-auto, with the questions and baseline answers in its data/arena-hard-v2.0."""
    limit: NonNegativeInt = 0
    """The most questions of each category or subset, from its start; 0 takes all."""
    max_tokens: PositiveInt = 2048
    """The longest reply, with its reasoning."""
    temperature: NonNegativeFloat = 0.0
    """The model's, in every harness."""
    run_code: bool = False
    """Lets a harness run what the model writes, here and with your rights. LiveCodeBench and BFCL's
    multi-turn categories need it."""
    download: bool = False
    """Lets a harness fetch its data, and the tokenizers that it scores with."""
    bfcl_categories: Annotated[tuple[str, ...], AS_NAMES] = ()
    """BFCL's names of categories or of their groups; by default `single_turn`, or with `run_code`, `all`."""
    datasets: dict[InEvalscope, dict[str, JsonValue]] = Field(default={})
    """evalscope's `dataset_args` for each benchmark, such as {"aime25": {"local_path": "data/aime25"}}."""
    judge: EndpointConfig = EndpointConfig()


class EvaluateConfig(Config):
    model: Checkpoint = Checkpoint()
    endpoint: EndpointConfig = EndpointConfig()
    benchmarks: Annotated[tuple[Name, ...], AS_NAMES, Field(min_length=1)] = ("tasks",)
    """Any of tasks (the held-out queries), travelbench, bfcl, acebench, ifeval, mmlu_pro, aime24, aime25,
    live_code_bench and arena_hard, as in tasks,bfcl."""
    compare: tuple[str, ...] = ()
    """Checkpoints, finished evaluations or a cascade's workdir, oldest first, as in runs/a,runs/b. They
    take the place of `model.path`."""
    max_drop: float = Field(default=0.05, ge=0, le=1)
    """A comparison flags a score that is this share lower than the best before it."""
    max_unscored: float = Field(default=0.05, ge=0, le=1)
    """The share of episodes that a judge, a user or an endpoint may fail on. With more there is no score."""
    travelbench: TravelBenchConfig = TravelBenchConfig()
    general: GeneralConfig = GeneralConfig()

    @field_validator("compare", mode="before")
    @classmethod
    def _at_commas(cls, given: Any) -> Any:
        """Unlike a name, a path may hold spaces and brackets."""
        return (
            [each.strip() for each in given.split(",") if each.strip()] if isinstance(given, str) else given
        )


def reply_fields(endpoint: EndpointConfig) -> dict[str, Any]:
    """The settings that bear on its replies, and so on a score. Its address and its key do not."""
    return endpoint.model_dump(mode="json", include=set(REPLY_FIELDS))
