import contextlib
import json

from stagent_jax.agent import AgentConfig
from stagent_jax.agent.episode import Turn, run_episode
from stagent_jax.agent.parsing import Call, Reply
from stagent_jax.envs.guarded import EnvConfig, load_envs


def call(name, /, **arguments):
    return Call(name, json.loads(json.dumps(arguments)))


async def run(factory, row, *turns, timeout=60, **limits):
    """An episode whose turns are each a text or a list of calls, and the tools that each turn was offered."""
    said, offered = iter(turns), []

    async def policy(episode, added, tools):
        offered.append({tool["function"]["name"]: tool["function"] for tool in tools})
        turn = next(said)
        return Turn(Reply("", turn, []) if isinstance(turn, str) else Reply("", "", turn), cut=False)

    env = load_envs(EnvConfig(factory=factory, timeout=timeout))(row, 0)
    config = AgentConfig(**{"max_turns": len(turns)} | limits)
    return await run_episode(env, contextlib.nullcontext(policy), config), offered
