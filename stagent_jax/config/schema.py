"""Every field of a training config. Each group is defined beside the code that reads it."""

import operator
import re
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from stagent_jax.agent import AgentConfig, ToolsConfig
from stagent_jax.config.cascade import CascadeConfig
from stagent_jax.data.sources import SourceField
from stagent_jax.envs.guarded import EnvConfig
from stagent_jax.llm import EndpointConfig
from stagent_jax.llm.config import REPLY_FIELDS
from stagent_jax.model import LoraConfig, MeshConfig, ModelConfig
from stagent_jax.plugins import Code
from stagent_jax.reward import RewardConfig
from stagent_jax.rollout import EvalConfig
from stagent_jax.rollout.schedule import RolloutConfig
from stagent_jax.sampling import EngineConfig
from stagent_jax.settings import Settings, overlay
from stagent_jax.storage.tracking import WandbConfig
from stagent_jax.storage.workdir import RUBRIC_DIGEST
from stagent_jax.training import BatchConfig, LossConfig, OptimizerConfig


class ModelSource(Settings):
    path: str = ""
    """A workdir, a Hugging Face folder or a hub id to start from. `owner/name@commit` pins the last."""
    architecture: ModelConfig | None = None
    """Shapes to start from with random weights. It is used only when `path` is empty."""
    tokenizer: str = ""
    """A folder or hub id. By default it is `path`'s, and SFT from random weights trains one."""
    dtype: Literal["float32", "bfloat16"] = "float32"
    """The type to compute in. What is trained, and the optimizer's state, are kept in float32."""
    scan: bool = True
    """Whether training compiles one layer and loops over it. With `lora`, that needs `remat`."""
    remat: bool = True
    """Whether activations are computed again in the backward pass, to save memory."""
    remat_keeps: tuple[Literal["projections", "mlp"], ...] = ()
    """What `remat` keeps all the same, to save time: attention's `projections`, the `mlp`'s first matmuls."""
    lora: LoraConfig = LoraConfig()

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if not self.path and not self.architecture:
            raise ValueError(
                "set model.path to a checkpoint, or model.architecture to start from random weights"
            )
        return self


class DataConfig(Settings):
    queries: SourceField = ""
    """Queries or, with `env.factory`, any rows: a file, a list of dicts or a `datasets.Dataset`. By default
    the domain's tasks, if it has any."""
    columns: dict[str, str] = Field(default={})
    """Which column holds each field, as in {"query": "question"}. The other columns are only carried."""
    by_difficulty: bool = False
    """RL: each pass over the queries goes from easy to hard, by their `difficulty`."""
    conversations: SourceField = ""
    """SFT: conversations, given as `queries` are. By default the domain's demonstrations, if it has any."""
    skip_long: bool = False
    """SFT: leaves out, and counts, the conversations longer than `agent.max_tokens`, instead of refusing."""
    eval_queries: SourceField = ""
    """Held-out queries. By default a fraction of `queries`, or the domain's held-out tasks."""
    held_out: float = Field(default=0.1, ge=0, lt=1)
    """The fraction of `queries` that is held out, up to 1,000, when there is no `eval_queries`."""


class Dataset(Settings):
    """One of several in a run. Any field that it leaves out is the run's own."""

    weight: NonNegativeFloat = 1.0
    data: DataConfig
    env: EnvConfig
    tools: ToolsConfig
    user: EndpointConfig
    reward: RewardConfig
    agent: AgentConfig


_OWN_GROUPS = Dataset.model_fields.keys() - {"weight"}
_OF_THE_WHOLE_RUN = (
    *("data.conversations", "data.skip_long", "agent.prompt.tools"),
    *(f"agent.{field}" for field in AgentConfig.model_fields if field != "prompt"),
)


class ExportConfig(Settings):
    folder: str = ""
    """Where the trained model goes, as a Hugging Face folder. By default `model/` in the workdir."""
    dtype: Literal["float32", "bfloat16"] = "float32"
    """The type of the exported weights."""
    format: Literal["merged", "adapter"] = "merged"
    """With `model.lora`: the whole model with its adapters merged in, or the adapters alone, for PEFT."""


class Config(Settings):
    steps: PositiveInt = 100
    """Steps to train for. In RL, each samples a batch of groups and updates on them."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    """Decides the order of the data, the sampled episodes and any random weights."""
    checkpoint_every: NonNegativeInt = 50
    """Steps between checkpoints. The last step is always saved."""
    checkpoint_minutes: NonNegativeFloat = 0
    """Also saves a step that ends this long after the last checkpoint; 0 never does."""
    keep_checkpoints: PositiveInt = 2
    """How many of the latest checkpoints are kept. With 1, a torn one has none to fall back to."""
    keep_every: NonNegativeInt = 0
    """Steps that are multiples of this are saved and kept for good; 0 keeps none."""
    keep_best: str = ""
    """Also keeps the step where this metric, such as eval/reward, is highest; or lowest, after a `-`."""
    fork: str = ""
    """A WORKDIR or WORKDIR/checkpoints/STEP, whose weights, optimizer state, step and position in the data a
    new workdir starts from. For a cascade, the WORKDIR/STAGE to go on after. `--fork` sets it."""
    accept_edit_at: PositiveInt | None = None
    """RL: the step from whose checkpoint the run goes on though its reward, `Env` or loss has been edited."""
    profile: NonNegativeInt = 0
    """A step to trace, into `plugins/profile/` in the workdir, for XProf or Perfetto. 0 traces none."""
    shuffle_rewards: bool = False
    """RL: deals each group's rewards out at random. It is a control, which should learn nothing."""
    max_unscored: float = Field(default=0.05, ge=0, le=1)
    """The fraction of episodes that failures, such as a lost call or an exception in the reward, may leave
    unscored. More stop the run. A reward of `None` does not count."""
    domain: Code = ""
    """A `stagent_jax.Domain`, which brings an application's own tasks, checker and fields."""
    model: ModelSource
    mesh: MeshConfig = MeshConfig()
    data: DataConfig = DataConfig()
    datasets: dict[str, Dataset] = Field(default={})
    """Several datasets by name, each with a `weight` and any of its own `data`, `env`, `tools`, `user`,
    `reward` and `agent.prompt`, as in {"math": {"weight": 2, "data": {"queries": "math.jsonl"}}}."""
    env: EnvConfig = EnvConfig()
    tools: ToolsConfig = ToolsConfig()
    agent: AgentConfig = AgentConfig()
    engine: EngineConfig = EngineConfig()
    reward: RewardConfig = RewardConfig()
    user: EndpointConfig = EndpointConfig()
    """The LLM that simulates the user, on rows with a `user_profile` or `followups`."""
    teacher: EndpointConfig = EndpointConfig()
    """The LLM whose episodes the cascade's SFT learns from."""
    rollout: RolloutConfig = RolloutConfig()
    batch: BatchConfig = BatchConfig()
    loss: LossConfig = LossConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    eval: EvalConfig = EvalConfig()
    export: ExportConfig = ExportConfig()
    wandb: WandbConfig = WandbConfig()
    cascade: CascadeConfig = CascadeConfig()

    @property
    def eval_temperature(self) -> float:
        return self.rollout.temperature if self.eval.temperature is None else self.eval.temperature

    def of_dataset(self, name: str) -> Self:
        """The config of a run on that one of `datasets` alone."""
        groups = {group: getattr(self.datasets[name], group) for group in _OWN_GROUPS}
        return self.model_copy(update=groups | {"datasets": {}})

    @model_validator(mode="before")
    @classmethod
    def _fill_in_datasets(cls, values: Any) -> Any:
        if not (isinstance(values, dict) and isinstance(given := values.get("datasets"), dict)):
            return values
        shared = {group: values.get(group, cls.model_fields[group].default) for group in _OWN_GROUPS}
        filled = {name: overlay(shared, given[name], Dataset) for name in sorted(given)}
        for name, own in given.items():
            match own:
                case {"data": {"queries": _} as data} if "eval_queries" not in data:
                    filled[name]["data"]["eval_queries"] = ""  # The run's go with the run's queries.
        return values | {"datasets": filled}

    @model_validator(mode="after")
    def _check_keep_best(self) -> Self:
        if not self.keep_best:
            return self
        if (k := re.search(r"/pass@(\d+)$", self.keep_best)) and int(k[1]) not in self.eval.pass_at:
            raise ValueError(f"keep_best is {self.keep_best}. Add {k[1]} to eval.pass_at")
        datasets = "".join(f"|dataset/{re.escape(name)}/" for name in self.datasets)
        if not re.fullmatch(f"-?eval/({datasets})({'|'.join(self.eval.metrics)}|reward/.+)", self.keep_best):
            raise ValueError(
                f"keep_best is {self.keep_best}, which evaluation does not give. Name eval/, any "
                f"dataset/NAME/, and one of: {', '.join(self.eval.metrics)}, reward/NAME"
            )
        if not self.eval.every:
            raise ValueError("keep_best has only the last step to choose from. Set eval.every above 0")
        return self

    @model_validator(mode="after")
    def _check_datasets(self) -> Self:
        for name, dataset in self.datasets.items():
            if not re.fullmatch(r"[\w-]+", name):
                raise ValueError(f"the name {name!r} in datasets should be letters, digits, _ and -")
            for field in _OF_THE_WHOLE_RUN:
                if operator.attrgetter(field)(dataset) != operator.attrgetter(field)(self):
                    raise ValueError(f"all datasets share {field}. Move datasets.{name}.{field} there")
        if self.datasets and not any(each.weight for each in self.datasets.values()):
            raise ValueError("every weight in datasets is 0; make at least one positive")
        for field in ("queries", "eval_queries") if self.datasets else ():
            source = getattr(self.data, field)
            if source and all(getattr(each.data, field) != source for each in self.datasets.values()):
                raise ValueError(f"no dataset reads data.{field}. Move it into one of datasets, or remove it")
        return self


_ALWAYS_FREE = (
    *("steps", "checkpoint_every", "keep_checkpoints", "mesh", "tools", "engine", "eval", "export"),
    *("checkpoint_minutes", "keep_every", "model.remat_keeps", "profile", "wandb", "accept_edit_at"),
    *(
        "model.remat",
        "batch.microbatch",
        "batch.length_step",
        "batch.row_tokens",
        "reward.timeout",
        "cascade",
        "teacher",
    ),
    *("env.timeout", "env.concurrency", "max_unscored", "keep_best", "fork"),
    *("rollout.staleness", "rollout.max_failures", "rollout.replace_flat", "rollout.routes"),
    *("model.path", "reward.rubric", "data.queries", "data.conversations", "data.eval_queries"),
    "data.columns",
    *(
        f"{endpoint}.{field}"
        for endpoint in ("reward.judge", "user")
        for field in EndpointConfig.model_fields
        if field not in REPLY_FIELDS
    ),
)
FREE_ON_RESUME = {
    "gspo": (*_ALWAYS_FREE, "batch.conversations"),
    "sft": (
        *_ALWAYS_FREE,
        *("agent", "env", "reward", RUBRIC_DIGEST, "user", "rollout", "shuffle_rewards", "batch.minibatches"),
    ),
}
"""What may change when a run resumes. Its files may move, since their contents are compared."""
