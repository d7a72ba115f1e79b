"""The cascade's own settings. A config's other fields describe its RL stage, as they do for GSPO alone."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from stagent_jax.data.curriculum import CurriculumConfig
from stagent_jax.settings import Settings
from stagent_jax.training import OptimizerConfig

type StageName = Literal["pool", "seed_data", "seed_sft", "probe", "split", "sft_data", "sft", "rl"]
TRAINING_STAGES = ("seed_sft", "sft", "rl")
"""The stages that leave a model, in their order."""


class SynthesisConfig(Settings):
    samples: PositiveInt = 8
    """The teacher's episodes for each seed query, and the most that a query earns for the second SFT."""
    pass_mark: float = Field(default=1.0, ge=0, le=1)
    """What an episode must reach on every dimension, or from `reward.function`, to be kept."""
    long_tail: NonNegativeInt = 0
    """How many queries the teacher writes for rare combinations of tools, and adds to the seed's."""


class MixConfig(Settings):
    negatives: str = ""
    """A file of queries to ask about, decline or answer without tools. Those of difficulty ≤ 0 join them."""
    negative_share: float = Field(default=0.1, ge=0, lt=1)
    """The negatives' fraction of each training set."""
    general: str = ""
    """A file of general instruction conversations."""
    general_share: float = Field(default=0.05, ge=0, lt=1)
    """Their fraction of each SFT set, if there is such a file."""
    replay_share: float = Field(default=0.0, ge=0, lt=1)
    """The fraction of the second SFT's set that is drawn from the seed's, against forgetting."""

    @model_validator(mode="after")
    def _leaves_room(self) -> Self:
        if round(self.negative_share + self.general_share * bool(self.general) + self.replay_share, 6) >= 1:
            raise ValueError("its fractions add up to 1 or more, which leaves none for the pool")
        return self


class ProbeConfig(Settings):
    samples: int = Field(default=8, ge=2)
    """The seed policy's episodes for each query."""
    queries: NonNegativeInt = 0
    """The most queries to probe, those outside the seed's fraction first; 0 is all. The rest go unused."""


class SftStage(Settings):
    epochs: PositiveFloat = 2.0
    """Passes over the stage's conversations."""
    conversations: PositiveInt = 32
    """Conversations in a step."""
    balance: NonNegativeFloat = 0.0
    """The weight of the router's balance loss."""
    eval_every: NonNegativeInt | None = None
    """The stage's own `eval.every`, since it may have many more steps than RL."""
    optimizer: OptimizerConfig = OptimizerConfig(learning_rate=1e-5, schedule="cosine")


class CascadeConfig(Settings):
    stages: tuple[StageName, ...] = ()
    """Runs only these stages, on the files that the earlier ones have left. By default, all."""
    store: str = ""
    """A folder through which cascades share the stages that they have in common. A sweep has its own."""
    seed_share: float = Field(default=0.1, gt=0, le=1)
    """The random fraction of the pool that the seed policy learns from."""
    max_unscored: float = Field(default=0.05, ge=0, le=1)
    """The fraction of a stage's queries that a teacher or judge may fail on. With more, the stage stops."""
    synthesis: SynthesisConfig = SynthesisConfig()
    mix: MixConfig = MixConfig()
    seed_sft: SftStage = SftStage()
    probe: ProbeConfig = ProbeConfig()
    curriculum: CurriculumConfig = CurriculumConfig()
    sft: SftStage = SftStage()
