"""reasoning-gym's generated tasks: a question, one reply, and the task's own checker."""

import ast
import contextlib
import difflib
import functools
import json
import random
import re
from collections.abc import Callable
from typing import Any

from stagent_jax.envs.base import Env, Observation
from stagent_jax.errors import InputError, describe
from stagent_jax.files.digests import digest_of
from stagent_jax.trajectory import Message, Row, Score, Trajectory

try:
    import reasoning_gym
    from reasoning_gym.utils import SYSTEM_PROMPTS, extract_answer
except ImportError as error:
    raise InputError(f"{error}. Run: pip install 'stagent-jax[reasoning-gym]'") from error

# These tasks' checkers pass the answer to `eval`, the latter five by way of SymPy.
_EVALUATE_LISTS = {"binary_matrix", "n_queens", "spiral_matrix", "string_insertion"}
_EVALUATE_FORMULAS = {
    *("countdown", "puzzle24"),
    *("intermediate_integration", "polynomial_multiplication", "simple_integration"),
}
_UNFIT = {
    "composite": "is not needed, since lists of rows can be joined",
    "game_of_life_halting": "has a checker that accepts any answer",
}
_FUNCTIONS = {"exp", "log", "ln", "sqrt", "Abs", "sin", "cos", "tan", "asin", "acos", "atan"}
_LARGEST_POWER = 100
_UNPARSED = (SyntaxError, ValueError, TypeError, RecursionError, MemoryError)


def rows(task: str, size: int = 2000, seed: int = 0, **options: Any) -> list[Row]:
    """Generates `size` entries, and keeps the first of each question, so that none held out is trained on.

    The values in a row's `metadata` are Python literals, since some checkers tell tuples from lists.

    Args:
        options: Fields of the task's own config, such as `max_digits`.
    """
    if task in _UNFIT:
        raise InputError(f"reasoning-gym's {task} {_UNFIT[task]}. Choose another task.")
    try:
        dataset = _dataset(task, json.dumps(options), size, seed)
    except TypeError as error:
        raise InputError(f"{task}'s options are stored as JSON ({error}). Leave that one out.") from None
    found: dict[str, Row] = {}
    label = f"{task}-{digest_of(options)[:6]}" if options else task  # So that lists of rows can be joined.
    for index in range(size):
        entry = _generate(dataset, index)
        entry["metadata"].pop("source_index", None)  # It would make a repeated question look new.
        metadata = {
            name: _as_literal(repr(each)) or repr(str(each)) for name, each in entry["metadata"].items()
        }
        row = {"id": f"{label}-{seed + index}", "family": task, "options": options}
        found.setdefault(entry["question"], row | entry | {"metadata": metadata})
    return list(found.values())


def tagged_answer(reply: str) -> str:
    """What the last pair of `<answer>` tags holds, or else the whole reply."""
    return extract_answer(reply) or reply.strip()


class ReasoningGym(Env):
    """Asks the question of one of `rows`. The reward is the checker's, and only full marks are a success.

    Args:
        system: The system prompt, if any.
        extract: Finds the answer in the reply.
    """

    def __init__(
        self,
        row: Row,
        system: str = SYSTEM_PROMPTS["default"],
        extract: Callable[[str], str | None] = tagged_answer,
    ) -> None:
        self.row, self._system, self._extract = row, system, extract
        self._dataset = _dataset(row["family"], json.dumps(row["options"]))

    def reset(self) -> Observation:
        system = [{"role": "system", "content": self._system}] if self._system else []
        return Observation([*system, {"role": "user", "content": self.row["question"]}])

    def step(self, message: Message) -> Observation:
        return Observation(reward=self._check(self._extract(message["content"]) or ""), done=True)

    def score(self, trajectory: Trajectory) -> Score:
        reward = sum(trajectory.step_rewards)
        return Score(reward=reward, success=reward >= 1)

    def _check(self, answer: str) -> float:
        metadata = {name: ast.literal_eval(each) for name, each in self.row["metadata"].items()}
        if self.row["family"] in _EVALUATE_FORMULAS:
            answer = _as_formula(answer)
        elif self.row["family"] in _EVALUATE_LISTS:
            if answer in metadata.get("valid_answers", [self.row["answer"]]):
                return 1.0
            answer = _as_literal(answer)
        entry = self.row | {"metadata": metadata}
        try:
            return self._dataset.score_answer(answer, entry) if _may_be_right(answer, entry) else 0.0
        except (ValueError, TypeError, AttributeError, LookupError, ArithmeticError, RecursionError):
            return 0.0  # Some checkers raise these for an answer in the wrong form.


def _may_be_right(answer: str, entry: Row) -> bool:
    """Rules out what a checker would pay in full for every question, or would never finish computing."""
    match entry["family"]:
        case "coin_flip":  # It accepts any prefix, such as "0".
            numerator, _, denominator = answer.partition("/")
            return abs(float(numerator) / float(denominator or 1) - float(entry["answer"])) <= 1e-4
        case "complex_arithmetic":
            return "nan" not in answer.lower().replace(" ", "")
        case "countdown" | "puzzle24" if re.search("[A-Za-z]", answer):  # Such as exp(exp(exp(99))).
            return False
        case "puzzle24":  # It accepts any four numbers.
            return sorted(map(int, re.findall(r"\d+", answer))) == sorted(entry["metadata"]["numbers"])
    return True


@functools.cache
def _dataset(task: str, options: str, size: int = 1, seed: int = 0) -> Any:
    if task not in (known := reasoning_gym.factory.DATASETS):
        similar = difflib.get_close_matches(task, known) or sorted(known)
        raise InputError(f"reasoning-gym has no task {task!r}. Choose one such as {', '.join(similar)}.")
    try:
        return reasoning_gym.create_dataset(task, size=size, seed=seed, **json.loads(options))
    except (TypeError, ValueError, AssertionError) as error:
        raise InputError(
            f"reasoning-gym's {task} refuses the options {options}: {describe(error)}. "
            f"Its defaults are {known[task][1]()}."
        ) from None


def _generate(dataset: Any, index: int) -> dict[str, Any]:
    """Seeds Python's global generator meanwhile, which `list_functions` draws from."""
    state = random.getstate()
    random.seed(dataset.seed + index)
    try:
        return dataset[index]
    finally:
        random.setstate(state)


def _as_literal(answer: str) -> str:
    """The answer written anew if it is a Python literal, and otherwise nothing."""
    with contextlib.suppress(*_UNPARSED):
        return repr(ast.literal_eval(answer))
    return ""


def _as_formula(answer: str) -> str:
    """The answer written anew if it is a formula, and otherwise nothing."""
    with contextlib.suppress(*_UNPARSED):
        if _is_formula(tree := ast.parse(answer.strip(), mode="eval").body, _LARGEST_POWER):
            return ast.unparse(tree)
    return ""


def _is_formula(node: ast.expr, power: float) -> bool:
    """Whether it has only numbers, letters, arithmetic and `_FUNCTIONS`.

    Args:
        power: The most that nested exponents may multiply to. `9**9**9` would hold the GIL for hours.
    """
    match node:
        case ast.Constant(int() | float()):
            return True
        case ast.Name(name):
            return len(name) == 1 or name == "pi"
        case ast.UnaryOp(ast.UAdd() | ast.USub(), operand):
            return _is_formula(operand, power)
        case ast.Call(ast.Name(name), [argument], []):
            return name in _FUNCTIONS and _is_formula(argument, power)
        case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult() | ast.Div(), right):
            return _is_formula(left, power) and _is_formula(right, power)
        case ast.BinOp(ast.Name() as base, ast.Pow(), exponent):
            return _is_formula(base, power) and _is_formula(exponent, power)
        case ast.BinOp(base, ast.Pow(), exponent):
            size = _exponent_size(exponent)
            return size <= power and _is_formula(base, power / size)
    return False


def _exponent_size(node: ast.expr) -> float:
    """A bound, of at least 1, on a signed number or a fraction of whole ones. Anything else is infinite."""
    match node:
        case ast.Constant(int(value) | float(value)):
            return max(value, 1)
        case ast.UnaryOp(ast.USub(), part) | ast.BinOp(part, ast.Div(), ast.Constant(int())):
            return _exponent_size(part)
    return float("inf")
