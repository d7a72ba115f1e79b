from stagent_jax.agent import Toolbox
from stagent_jax.config import Config, checked
from stagent_jax.runs.services import Services
from tools_env.domain import Travel


def travel_judge(rows=(), endpoint=None, **reward):
    """The judge that a travel run with these `reward` fields makes for these rows."""
    config = checked({"domain": Travel, "model": {"path": "never loaded"}, "reward": reward}, Config)
    return Services(config, Toolbox(config.tools), judge=endpoint).judge_for(rows)
