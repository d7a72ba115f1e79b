"""The settings of `curate` and `evolve`."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from stagent_jax.data.curation.embedding import EmbeddingConfig
from stagent_jax.data.curation.lexical import LexicalConfig
from stagent_jax.data.curation.ray_runner import RayConfig
from stagent_jax.data.curation.semantic import SemanticConfig
from stagent_jax.envs.servers import ToolsConfig
from stagent_jax.llm import EndpointConfig
from stagent_jax.settings import Settings


class EvolveConfig(Settings):
    seeds: PositiveInt = 1000
    """How many distinct queries are sampled from the input to grow a taxonomy from."""
    rounds: PositiveInt = 1
    """The most rounds in one command. Between commands, a person can correct the last round's files."""
    min_bin: PositiveInt = 5
    """An `other` bin with this many queries is mined for new intents."""
    stable: float = Field(default=0.95, ge=0, le=1)
    """It is stable when a round adds no intent, and this fraction of the queries keep their tags."""


class CurationConfig(Settings):
    input: str | tuple[str, ...] = ""
    """A file of queries, a folder of them, a pattern such as 'logs/*.gz', or a JSON list of those."""
    column: str = ""
    """The column or field that holds the query. By default `query`, `text` or `prompt`."""
    max_bad_share: float = Field(default=0.05, ge=0, le=1)
    """Bad rows are set aside. The run stops if a file has over ten, and over this fraction of its rows."""
    target: PositiveInt = 5000
    """The most queries in the pool. The report on STAgent keeps about 200,000 of 30 million."""
    balance: float = Field(default=0.3, ge=0, le=1)
    """The fraction of a set that is divided equally among the intents, so that rare ones are kept."""
    negative_share: float = Field(default=0.1, ge=0, le=10)
    """The most queries in the negative set, as a fraction of `target`."""
    held_out: float = Field(default=0.05, ge=0, lt=1)
    """The fraction of the queries left after de-duplication that is held out, up to 1,000."""
    seed: NonNegativeInt = 0
    """Seeds the samples of held-out queries, and of the queries that a taxonomy is grown from."""
    taxonomy: str = ""
    """A TOML file of intents. By default `curate` takes that of `rules`, and `evolve` starts from none."""
    rules: str = ""
    """A domain's `Rules`, as file.py:name or module:name: its rows' own fields, and patterns for labels."""
    tools: ToolsConfig = ToolsConfig()
    lexical: LexicalConfig = LexicalConfig()
    embedding: EmbeddingConfig = EmbeddingConfig()
    semantic: SemanticConfig = SemanticConfig()
    annotator: EndpointConfig = EndpointConfig()
    llm_labels: Literal["selected", "distinct"] = "selected"
    """With an annotator, what it labels: the queries that the funnel selects, or all that the lexical stage
    leaves, so that its labels steer the funnel too."""
    dry_run: bool = False
    """Stops before the first call to an endpoint, having said how many there would be."""
    shard_rows: int = Field(default=100_000, ge=1, le=200_000)
    """Rows in a shard: the work that one task does, and that a kill can lose."""
    ray: RayConfig = RayConfig()
    evolve: EvolveConfig = EvolveConfig()
