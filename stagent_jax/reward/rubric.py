"""The offline judge: three marks from a task's checker, weighted by scenario, then the veto."""

from stagent_jax.agent.trajectory import Row, Trajectory
from stagent_jax.reward.check import Task
from stagent_jax.reward.config import RewardConfig, Weights
from stagent_jax.reward.evidence import Claims, Evidence, tool_texts, user_texts
from stagent_jax.reward.fidelity import Fact, count_rivals, fidelity
from stagent_jax.reward.names import words
from stagent_jax.reward.presentation import is_pasted, presentation
from stagent_jax.reward.score import Score


def judge_offline(config: RewardConfig, task: Task, row: Row, trajectory: Trajectory) -> Score:
    reasoning = task.check.share_of_constraints_met(trajectory.tool_uses)
    answer = trajectory.answer
    if not words(answer):
        parts = {"reasoning": reasoning, "fidelity": 0.0, "presentation": 0.0, "vetoed": 0.0}
        return Score(reward=0.0, success=False, parts=parts, note="no answer")

    given, results = user_texts(row, trajectory), tool_texts(trajectory)
    evidence = Evidence.of(given + results)
    claims = Claims.of(answer, evidence)
    facts = [Fact.parse(text) for text in task.check.facts]
    stated = [fact for fact in facts if fact.is_stated(claims, config.rounding)]
    missing = [fact for fact in facts if fact not in stated]
    rivals = count_rivals(facts, claims, Evidence.of(given), config.rounding)
    pasted = is_pasted(answer, results)

    unsupported = claims.unsupported(evidence, config.rounding) or [
        name for fact in missing for name in fact.misspellings(claims, evidence)
    ]
    if task.check.calls:  # The facts have to be looked up, so a lucky guess is unsupported too.
        unsupported += [fact.text for fact in stated if not (results and fact.is_supported(evidence))]

    faults = []
    if missing:
        faults.append(f"missing: {', '.join(fact.text for fact in missing)}")
    if max(rivals.values(), default=0) > config.max_rivals:
        faults.append("lists too many candidates")
    if pasted:
        faults.append("pastes tool output")

    marks = {
        "reasoning": reasoning,
        "fidelity": fidelity(facts, stated, rivals),
        "presentation": 0.0 if pasted else presentation(answer, row["query"], results, config.concise_words),
    }
    weights: Weights = getattr(config, task.scenario)
    reward = weights.mean(**marks) * (config.wrong_answer_cap if faults else 1.0)
    if unsupported:
        reward = apply_veto(config, reward)
        faults.insert(0, f"unsupported: {', '.join(dict.fromkeys(unsupported))}")
    parts = marks | {"vetoed": float(bool(unsupported))}
    return Score(reward=reward, success=not faults, parts=parts, note="; ".join(faults))


def apply_veto(config: RewardConfig, reward: float) -> float:
    """What is left of the reward of an answer that states something unsupported."""
    return {"hard": 0.0, "soft": max(0.0, reward - config.soft_penalty), "none": reward}[config.veto]
