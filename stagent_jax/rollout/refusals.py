"""Whether an agent declines what cannot be done, and only that."""

from stagent_jax.envs.users import says
from stagent_jax.rollout.groups import Group
from stagent_jax.trajectory import Row, Trajectory

_IMPOSSIBLE = -1  # The difficulty of a query that lacks a tool or a fact.
_DECLINING = (
    *("I cannot", "I can't", "I can not", "I could not", "I couldn't", "I do not have", "I don't have"),
    *("I am unable", "I'm unable", "I was unable", "I am not able", "I'm not able", "I was not able"),
    *("无法", "没法", "没办法", "我不能", "不支持", "做不到", "帮不了", "办不了", "没能", "未能", "查不到"),
)


def observe_refusals(group: Group) -> dict[str, list[float]]:
    """Whether each episode refused rightly or wrongly. A checker's verdict outranks the answer's wording."""
    row, impossible, values = group.row, group.row.get("difficulty") == _IMPOSSIBLE, []
    for episode in group.trajectories:
        score = episode.score
        if episode.status == "interrupted":
            continue
        if impossible:
            values.append(float(_declines(row, episode) if score.success is None else score.success))
        else:
            values.append(float(not score.success and _declines(row, episode)))
    return {"right_refusals" if impossible else "wrong_refusals": values}


def _declines(row: Row, episode: Trajectory) -> bool:
    """Whether the answer says that it cannot, or only asks something back, and the row has no reply."""
    asks = episode.answer.endswith(("?", "？")) and not (episode.tool_uses or row.get("followups"))
    return asks or any(says(episode.answer, phrase) for phrase in _DECLINING)
