"""Curation's settings, with the travel domain and tools as the defaults."""

from pydantic import Field

from experiments.schema import Config
from stagent_jax.data.curation import CurationConfig
from stagent_jax.envs.servers import ToolsConfig


class CurateConfig(CurationConfig):
    domain: str = Field(
        default="tools_env.curation:TRAVEL", description=CurationConfig.model_fields["domain"].description
    )
    tools: ToolsConfig = Config.model_fields["tools"].default
