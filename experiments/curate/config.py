"""Curation's settings, with the travel domain and tools as the defaults."""

from pydantic import Field

from stagent_jax.data.curation import CurationConfig
from tools_env.config import TOOLS, TravelTools


class CurateConfig(CurationConfig):
    rules: str = Field(
        default="tools_env.curation:TRAVEL", description=CurationConfig.model_fields["rules"].description
    )
    tools: TravelTools = TOOLS
