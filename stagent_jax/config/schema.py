"""Every field of a training config. Each group is defined beside the code that reads it."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from stagent_jax.agent import AgentConfig, ToolsConfig
from stagent_jax.config.cascade import CascadeConfig
from stagent_jax.envs.guarded import EnvConfig
from stagent_jax.llm import EndpointConfig
from stagent_jax.llm.config import REPLY_FIELDS
from stagent_jax.model import LoraConfig, MeshConfig, ModelConfig
from stagent_jax.plugins import Code
from stagent_jax.reward import RewardConfig
from stagent_jax.rollout import EvalConfig
from stagent_jax.rollout.schedule import RolloutConfig
from stagent_jax.sampling import EngineConfig
from stagent_jax.settings import Settings
from stagent_jax.storage.tracking import WandbConfig
from stagent_jax.storage.workdir import RUBRIC_DIGEST
from stagent_jax.training import BatchConfig, LossConfig, OptimizerConfig


class ModelSource(Settings):
    path: str = ""
    """A Hugging Face folder or hub id to start from. `owner/name@commit` pins one."""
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
    queries: str = ""
    """A file of queries or, with `env.factory`, of any rows. By default the domain's tasks, if it has any."""
    by_difficulty: bool = False
    """RL: each pass over the queries goes from easy to hard, by their `difficulty`."""
    conversations: str = ""
    """SFT: a file of conversations. By default the domain's demonstrations, if it has any."""
    skip_long: bool = False
    """SFT: leaves out, and counts, the conversations longer than `agent.max_tokens`, instead of refusing."""
    eval_queries: str = ""
    """A file of held-out queries. By default a fraction of `queries`, or the domain's held-out tasks."""
    held_out: float = Field(default=0.1, ge=0, lt=1)
    """The fraction of `queries` that is held out, up to 1,000, when there is no `eval_queries`."""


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
    env: EnvConfig = EnvConfig()
    tools: ToolsConfig = ToolsConfig()
    agent: AgentConfig = AgentConfig()
    engine: EngineConfig = EngineConfig()
    reward: RewardConfig = RewardConfig()
    user: EndpointConfig = EndpointConfig()
    teacher: EndpointConfig = EndpointConfig()
    rollout: RolloutConfig = RolloutConfig()
    batch: BatchConfig = BatchConfig()
    loss: LossConfig = LossConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    eval: EvalConfig = EvalConfig()
    export: ExportConfig = ExportConfig()
    wandb: WandbConfig = WandbConfig()
    cascade: CascadeConfig = CascadeConfig()


_ALWAYS_FREE = (
    *("steps", "checkpoint_every", "keep_checkpoints", "mesh", "tools", "engine", "eval", "export"),
    *("checkpoint_minutes", "keep_every", "model.remat_keeps", "profile", "wandb", "accept_edit_at"),
    *("model.remat", "batch.microbatch", "batch.length_step", "reward.timeout", "cascade", "teacher"),
    *("env.timeout", "env.concurrency", "max_unscored"),
    *("rollout.staleness", "rollout.max_failures", "rollout.replace_flat", "rollout.routes"),
    *("model.path", "reward.rubric", "data.queries", "data.conversations", "data.eval_queries"),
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
