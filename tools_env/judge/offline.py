"""The offline judge: three marks from a task's checker, weighted by scenario, then the veto."""

import collections
import itertools
import re
from collections.abc import Iterator, Sequence

from stagent_jax.reward.config import Weights
from stagent_jax.trajectory import Row, Score, Trajectory
from tools_env.config import TravelReward
from tools_env.judge import acts
from tools_env.judge.check import Task
from tools_env.judge.evidence import Evidence
from tools_env.judge.figures import find_figures
from tools_env.judge.needs import Fact, Needs
from tools_env.judge.plainness import Plainness
from tools_env.judge.presentation import is_pasted, presentation
from tools_env.judge.reading import GRAMMAR, Phrases, Token, is_plain, normalise, phrase, read, sentences
from tools_env.judge.statement import Statement
from tools_env.judge.veto import misplaced_ends, trace_figures, unsourced_days, unsourced_names
from tools_env.tasks.families import FAMILIES

MOST_FIGURES = 200
"""An answer with more figures than this is not read."""


def judge_offline(config: TravelReward, task: Task, row: Row, trajectory: Trajectory) -> Score:
    """The score against whichever of the task's right answers the episode comes closest to."""
    _, figures = find_figures(normalise(trajectory.answer))
    if len(figures) > MOST_FIGURES or not phrase(trajectory.answer):
        reasoning = task.check.fraction_of_constraints_met(trajectory.tool_uses)
        parts = {"reasoning": reasoning, "fidelity": 0.0, "presentation": 0.0, "vetoed": 0.0}
        return Score(
            reward=0.0, success=False, parts=parts, note="too many figures" if figures else "no answer"
        )
    alternatives = (task.check.facts, *task.check.alternatives)
    scores = (_Judgement(config, task, facts, row, trajectory).score() for facts in alternatives)
    return max(scores, key=lambda score: (score.success, score.reward))


class _Judgement:
    """An episode, against the facts of one right answer."""

    def __init__(
        self, config: TravelReward, task: Task, facts: Sequence[str], row: Row, trajectory: Trajectory
    ) -> None:
        self.config, self.task, self.check, self.row, self.trajectory = (
            config,
            task,
            task.check,
            row,
            trajectory,
        )
        family, cues = FAMILIES.get(str(row.get("family"))), task.check.cues
        self.refusals = [group for group in cues if acts.is_refusal(group)]
        self.is_act = not facts and bool(self.refusals or ["?"] in cues)
        """Whether the checker only asks the agent to decline, or to put a question."""
        self.acts = [group for group in cues if self.is_act or group in (["?"], *self.refusals)]
        self.evidence = Evidence(row, trajectory)
        self.needs = Needs(
            facts,
            [group for group in cues if group not in self.acts],
            self.evidence,
            are_known=task.check.no_tools,
            are_generated=bool(family),
        )
        self.decoys = [Fact.parse(text) for text in task.check.decoys]
        self.tokens = self._read()
        self.traces = trace_figures(self.tokens, self.evidence, self.needs, config.rounding)
        self.statement = Statement(self.tokens, self.traces, self.evidence, self.needs, config.rounding)
        texts = [*itertools.chain(*cues), *(family.answer.values() if family else ())]
        self.evidence.own_words.update(word for text in texts for word in phrase(text))

    def score(self) -> Score:
        config, check, statement, uses = self.config, self.check, self.statement, self.trajectory.tool_uses
        answer, results = self.trajectory.answer, [use.result for use in uses if use.ok]
        unknown = set(filter(self._is_unknown, self.tokens))
        unsupported, suspect = self._unsourced(unknown)
        misplaced = [*self._figures("misplaced"), *misplaced_ends(self.tokens, self.evidence)]
        unsaid = statement.unsaid + [group[0] for group in self.acts if not self._performs(group)]
        missing = [fact.text for fact in self.needs.facts if fact not in statement.stated] + unsaid
        rivals, pasted = statement.count_rivals(), is_pasted(answer, results)
        skipped = sorted({call.tool for call in check.calls} - {use.name for use in uses if use.ok})

        vetoes = [_listed("unsupported", unsupported), _listed("misplaced", misplaced)]
        errors = [
            _listed("missing", missing),
            _listed("wrong", [decoy.text for decoy in self.decoys if self._holds(decoy)]),
            "" if any(vetoes) else _listed("not a plain statement", [*suspect, *self._doubts(unknown)]),
            "out of order" * (check.ordered and (_counts_down(answer) or not statement.is_in_order())),
            "lists too many candidates" * (max(rivals.values(), default=0) > config.max_rivals),
            "pastes tool output" * pasted,
            "" if missing or unsupported else _listed("does not use", skipped),
            "calls a tool without need" * (check.no_tools and bool(uses)),
            "does not ask for what is missing"
            * (bool(self.task.unsent(self.trajectory)) or not all(self._asked())),
        ]

        needed = collections.Counter(fact.kind for fact in self.needs.facts)
        kinds = [fact.kind for fact in self.needs.facts if fact in statement.stated]
        stated = sum(
            needed[kind] / (needed[kind] + rivals[kind]) for kind in kinds
        )  # As a guess would count.
        marks = {
            "reasoning": check.fraction_of_constraints_met(uses),
            "fidelity": (stated + len(check.cues) - len(unsaid)) / (len(self.needs.facts) + len(check.cues)),
            "presentation": 0.0
            if pasted
            else presentation(answer, self.row["query"], results, config.concise_words),
        }
        weights: Weights = getattr(config, self.task.scenario)
        reward = weights.mean(**marks) * (config.wrong_answer_cap if any(errors) else 1.0)
        note = "; ".join(filter(None, vetoes + errors))
        parts = marks | {"vetoed": float(any(vetoes))}
        return Score(
            reward=config.after_veto(reward) if any(vetoes) else reward,
            success=not note,
            parts=parts,
            note=note,
        )

    def _read(self) -> list[Token]:
        needed, facts = self.needs.names, self.needs.facts + self.decoys
        # "Cafe Esplanad Bistro" is another place than "Cafe Esplanad", but "Sent to Oslo" is no place.
        names = {
            name
            for name in self.evidence.names
            if GRAMMAR.isdisjoint(name) or not any(set(each) < set(name) for each in needed)
        }
        names |= {fact.phrase for fact in facts}
        return read(
            self.trajectory.answer, Phrases(names), {fact.phrase for fact in facts if fact.text.islower()}
        )

    def _is_unknown(self, token: Token) -> bool:
        is_listed = token.tags or is_plain(token.key)
        return token.is_word and not (is_listed or self.evidence.has_word(token.key) or token.is_gloss)

    def _figures(self, standing: str) -> list[str]:
        """The figures of this standing. A question may give a date or a house number as an example."""
        asks = self.is_act and self.check.no_tools and not self.refusals
        tokens = (token for token, trace in self.traces.items() if trace.standing == standing)
        return [
            token.text
            for token in tokens
            if not (
                asks and (token.kind in ("date", "year") or (token.kind == "number" and len(token.text) < 5))
            )
        ]

    def _unsourced(self, unknown: set[Token]) -> tuple[list[str], list[str]]:
        """What the veto acts on, and what it would if the answer did not have every fact."""
        unsupported, suspect, said = (
            self._figures("unsupported"),
            self._figures("suspect"),
            self.statement.said,
        )
        if self.is_act and self.check.no_tools:  # It may name a taxi firm, an app, or a place as an example.
            return unsupported, suspect
        for name, is_sure in unsourced_names(self.tokens, unknown, self.needs):
            (unsupported if is_sure else suspect).append(name)
        unsupported += unsourced_days(self.tokens, self.evidence) + suspect * (
            len(said) < len(set(self.needs.facts))
        )

        uses = self.trajectory.tool_uses
        is_blind = bool(self.check.calls) and not any(
            use.ok for use in uses
        )  # So a lucky guess is unsupported too.
        for fact in said if not self.check.no_tools else ():
            needs_source = fact.phrase and (self.check.calls or not fact.text.islower())
            unsupported += [fact.text] * bool(
                is_blind or (needs_source and not self.evidence.has_phrase(fact.phrase))
            )
        admits = any(
            "not" in token.tags or token.key in ("?", "failed", "error", "sorry") for token in self.tokens
        )
        if is_blind and uses and not (admits or unsupported):
            unsupported.append("an answer though every call failed")
        return unsupported, suspect

    def _doubts(self, unknown: set[Token]) -> Iterator[str]:
        for token in self.tokens:
            if (
                "retracts" in token.tags
                and not (token.quoted and self.is_act)
                and token not in self.statement.needed
            ):
                rest = itertools.takewhile(lambda each: "within" in each.tags, token.neighbours(4))
                if not self.evidence.has_phrase((token.key, *(each.key for each in rest))):
                    yield token.in_context
        if not self.acts:
            yield from Plainness(self.statement, self.row["query"]).doubts(unknown)
            return
        yield from (
            each.text
            for sentence in sentences(self.tokens)
            for each in sentence.clauses
            if acts.claims_to_act(each, bool(self.refusals))
        )
        if self.needs.are_generated:
            yield from (
                each.text
                for each in self.tokens
                if each in unknown and not (each.quoted or (each.is_capitalised and not self.refusals))
            )
            yield from acts.beside_the_point(self.tokens, self.evidence.given, bool(self.refusals))

    def _performs(self, cues: Sequence[str]) -> bool:
        if cues in self.refusals:
            return acts.declines(
                self.tokens,
                cues,
                self.evidence.given,
                may_look_up=not (self.check.no_tools and self.needs.are_generated),
            )
        if ["?"] not in self.acts:  # What it declines.
            return any(Phrases(map(phrase, cues)).find(phrase(self.trajectory.answer)))
        if cues == ["?"] and self.is_act and len(self.acts) > 1:  # The other groups say what it must ask.
            return any(sentence.tags & {"?", "requests"} for sentence in sentences(self.tokens))
        return acts.asks(
            self.tokens, [] if cues == ["?"] else cues, self.evidence.given, self.needs.are_generated
        )

    def _asked(self) -> Iterator[bool]:
        """For each scripted reply that needs a question, whether the turn before it asked that."""
        cues = {followup.text: followup.cues for followup in self.task.followups if followup.cues}
        for turn, reply in itertools.pairwise(self.trajectory.messages):
            if turn["role"] == "assistant" and reply["role"] == "user" and reply["content"] in cues:
                tokens, is_generated = read(turn["content"]), self.needs.are_generated
                is_undone = is_generated and any(
                    "retracts" in each.tags
                    or (each is each.clause.tokens[0] and acts.claims_to_act(each.clause))
                    for each in tokens
                )
                yield not is_undone and acts.asks(
                    tokens, cues[reply["content"]], self.evidence.given, is_generated
                )

    def _holds(self, decoy: Fact) -> bool:
        if decoy.phrase:
            return any(token.name == decoy.phrase for token in self.tokens)
        tokens = [each for each, trace in self.traces.items() if trace.standing != "worked out"]
        said = [each.figure for each in tokens if each.figure and each not in self.statement.restated]
        return all(
            any(each.restates(figure, self.config.rounding) for each in said) for figure in decoy.figures
        )


def _counts_down(answer: str) -> bool:
    """Whether its first numbered list is not numbered upwards."""
    numbers = [int(each) for each in re.findall(r"(?m)^ {0,8}(\d\d?)[.)、](?!\d)", answer)[:3]]
    return numbers != sorted(numbers)


def _listed(fault: str, items: Sequence[str]) -> str:
    return f"{fault}: {', '.join(dict.fromkeys(items))}" if items else ""
