"""The offline judge: three marks from a task's checker, weighted by scenario, then the veto."""

import dataclasses

from stagent_jax.envs.users import says
from stagent_jax.reward.config import Weights
from stagent_jax.trajectory import Row, Score, Trajectory
from tools_env.config import TravelReward
from tools_env.judge.check import Task
from tools_env.judge.facts.binding import bind
from tools_env.judge.facts.catalogue import Catalogue
from tools_env.judge.facts.evidence import Claims, Evidence, today, tool_texts, user_texts, user_turns
from tools_env.judge.facts.names import words
from tools_env.judge.facts.reading import Sources
from tools_env.judge.fidelity import Fact, count_rivals, fidelity, in_order
from tools_env.judge.presentation import is_pasted, presentation


def judge_offline(config: TravelReward, task: Task, row: Row, trajectory: Trajectory) -> Score:
    """The score against whichever of the task's right answers the episode comes closest to."""
    if not words(trajectory.answer):
        reasoning = task.check.fraction_of_constraints_met(trajectory.tool_uses)
        parts = {"reasoning": reasoning, "fidelity": 0.0, "presentation": 0.0, "vetoed": 0.0}
        return Score(reward=0.0, success=False, parts=parts, note="no answer")
    scores = (
        _judge(config, task, [Fact.parse(text) for text in facts], row, trajectory)
        for facts in (task.check.facts, *task.check.alternatives)
    )
    return max(scores, key=lambda score: (score.success, score.reward))


def _judge(config: TravelReward, task: Task, facts: list[Fact], row: Row, trajectory: Trajectory) -> Score:
    check, answer, rounding = task.check, trajectory.answer, config.rounding
    given, results = user_texts(row, trajectory), tool_texts(trajectory)
    cues = [cue for group in check.cues for cue in group]
    known = given + [fact.text for fact in facts if check.no_tools] + cues
    evidence = Evidence.of(known + results)
    claims = Claims.of(answer, evidence)
    sources = Sources(
        catalogue=Catalogue(trajectory.tool_uses),
        results=Evidence.of(results),
        given=Evidence.of(known),
        asked=Evidence.of([row["query"], *user_turns(trajectory)]),
        today=today(row),
    )
    findings = bind(claims.text, sources, rounding)
    stated = [fact for fact in facts if fact.is_stated(claims, rounding)]
    missing = [fact for fact in facts if fact not in stated]
    unsaid = [group[0] for group in check.cues if not any(says(answer, cue) for cue in group)]

    # Arithmetic beside the facts offers no other candidate, unless the facts are worked out themselves.
    offered = dataclasses.replace(claims, figures=[f for f in claims.figures if f not in findings.worked_out])
    if check.no_tools or not all(fact.is_stated(offered, rounding) for fact in stated):
        offered = claims
    decoys = [text for text in check.decoys if Fact.parse(text).is_stated(offered, rounding)]
    titles = {record.title for record in sources.catalogue.records}
    rivals = count_rivals(facts, offered, titles, Evidence.of(given + cues), rounding)
    pasted = is_pasted(answer, results)

    unsupported = findings.unsupported + claims.unsupported_names(evidence)
    if not unsupported:  # A garbled name without a capital gets past the search for names.
        unsupported = [name for fact in missing for name in fact.misspellings(claims, evidence)]
    if check.calls:  # The facts have to be looked up, so a lucky guess is unsupported too.
        unsupported += [fact.text for fact in stated if not (results and fact.is_supported(evidence))]

    possible_faults = {
        f"unsupported: {', '.join(dict.fromkeys(unsupported))}": unsupported,
        f"misplaced: {', '.join(dict.fromkeys(findings.misplaced))}": findings.misplaced,
        f"missing: {', '.join([fact.text for fact in missing] + unsaid)}": missing or unsaid,
        f"wrong: {', '.join(decoys)}": decoys,
        "out of order": check.ordered and not in_order(stated, claims, rounding),
        "lists too many candidates": max(rivals.values(), default=0) > config.max_rivals,
        "pastes tool output": pasted,
        "calls a tool without need": check.no_tools and trajectory.tool_uses,
        "does not ask for what is missing": task.unsent(trajectory),
    }
    faults = [fault for fault, found in possible_faults.items() if found]

    needed = len(facts) + len(check.cues)
    marks = {
        "reasoning": check.fraction_of_constraints_met(trajectory.tool_uses),
        "fidelity": (fidelity(facts, stated, rivals) + len(check.cues) - len(unsaid)) / needed,
        "presentation": 0.0 if pasted else presentation(answer, row["query"], results, config.concise_words),
    }
    weights: Weights = getattr(config, task.scenario)
    vetoes = bool(unsupported) + bool(findings.misplaced)
    wrong = len(faults) > vetoes
    reward = weights.mean(**marks) * (config.wrong_answer_cap if wrong else 1.0)
    if vetoes:
        reward = config.after_veto(reward)
    parts = marks | {"vetoed": float(bool(vetoes))}
    return Score(reward=reward, success=not faults, parts=parts, note="; ".join(faults))
