"""What a training command prints when it starts and when it ends."""

import json
import os
import re
import textwrap
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from stagent_jax import report
from stagent_jax.model.adapters import abstract_trained
from stagent_jax.model.params import abstract_params
from stagent_jax.runs.datasets import contents_of
from stagent_jax.runs.prepare import Inputs
from stagent_jax.sampling.config import Shapes
from stagent_jax.storage import workdir
from stagent_jax.storage.logs import Logs, read_episodes
from stagent_jax.trajectory import Row

_METRICS = {
    "reward": "eval/reward",
    "vetoed": "eval/vetoed",
    "unscored": "eval/unscored",
    "greedy success": "eval/greedy_success",
    "greedy unscored": "eval/greedy_unscored",
}


def opening(inputs: Inputs, folder: os.PathLike[str], step: int) -> str:
    model, kernels = inputs.model, inputs.model.backends()
    trees = abstract_params(model), abstract_trained(model)
    size, trained = (sum(leaf.size for leaf in jax.tree.leaves(tree)) for tree in trees)
    lora = f", frozen beneath {trained:,} in adapters of rank {model.lora.rank}" if model.lora.rank else ""
    shapes, engine = model.config, inputs.config.engine
    each = Shapes.of(engine, inputs.config.agent.max_tokens, model.mesh)
    slots, tokens = each.shards * each.slots, each.shards * each.pages * engine.page_size
    token_bytes = (
        2 * shapes.num_layers * shapes.num_kv_heads * shapes.head_dim * np.dtype(model.dtype).itemsize
    )
    mesh = " × ".join(f"{axis} {count}" for axis, count in model.mesh.shape.items()) if model.mesh else ""
    loss, teacher = inputs.config.loss, ""
    if inputs.teacher_digest:
        teacher = f"\nteacher  {loss.distill_from}, weighing {loss.distill_weight:g}"
        teacher += f", and the reward {1 - loss.distill_weight:g}"
    return (
        f"workdir  {folder}{f', resuming after step {step}' if step else ''}\n"
        f"model    {size:,} parameters{lora}, computing in {inputs.config.model.dtype}\n"
        f"sampler  {slots} slots, and KV for {tokens:,} tokens in {tokens * token_bytes / 1e9:.2f} GB\n"
        f"devices  {jax.device_count()} {jax.devices()[0].device_kind}: {mesh}\n"
        f"kernels  {kernels.grouped_matmul} grouped matmul, {kernels.attention} attention, "
        f"{kernels.paged_attention} paged attention\n"
        f"data     {len(inputs.train):,} to train on, {held_out(inputs.held_out)}{teacher}"
    )


def held_out(rows: Sequence[Row]) -> str:
    distinct = len(set(map(contents_of, rows)))
    return f"{len(rows):,} held out" + f" (only {distinct:,} distinct)" * (distinct < len(rows))


def closing(logs: Logs, export: str | os.PathLike[str], since: int = 0) -> str:
    """Held-out metrics before and after, and the greedy episode that scored best with the most calls.

    Evaluations before the step `since` had another reward or other tools.
    """
    lines = []
    if evaluations := [row for row in logs.evaluations() if row["step"] >= since]:
        after = evaluations[-1]
        episodes = read_episodes(logs.folder, "greedy", after["step"])
        # A resumed run may hold out other queries, and metrics on those cannot be compared.
        before = next(row for row in evaluations if _rows(logs, row["step"]) == _rows(logs, after["step"]))
        if episodes:
            best = max(episodes, key=lambda episode: (episode["reward"] or 0, len(episode["tool_uses"])))
            reward = best["reward"] and round(best["reward"], 3)
            lines += ["", f"The best greedy held-out episode, with reward {reward}:", *_dialogue(best)]
        title, steps = f"{len(episodes)} held-out queries", [f"step {row['step']}" for row in (before, after)]
        lines += ["", f"{title:24}{steps[0]:>10}{steps[1]:>10}"]
        own = (re.fullmatch("eval/dataset/([^/]+)/reward", name) for name in after)
        for label, name in (_METRICS | {f"{each[1]} reward": each[0] for each in own if each}).items():
            if name in before or name in after:
                lines.append(f"  {label:22}{_cell(before.get(name)):>10}{_cell(after.get(name)):>10}")
    page = workdir.home(logs.folder / report.FILE)
    return "\n".join([*lines, "", f"The report is {page}.", f"The model is in {export}."])


def _cell(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}" if abs(value) < 1e4 else f"{value:.3g}"


def _rows(logs: Logs, step: int) -> list[dict[str, Any]]:
    return [episode["row"] for episode in read_episodes(logs.folder, "greedy", step)]


def _dialogue(episode: dict[str, Any]) -> list[str]:
    turns = []
    for message in episode["messages"]:
        if message["content"] and message["role"] != "system":
            turns.append((message["role"], message["content"]))
        for call in (each["function"] for each in message.get("tool_calls", ())):
            turns.append(("call", f"{call['name']} {json.dumps(call['arguments'], ensure_ascii=False)}"))
    return [f"  {role:10}" + textwrap.indent(printable(text), " " * 12).lstrip() for role, text in turns]


def printable(text: str) -> str:
    """Keeps a model's or a tool's text from steering the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else repr(char)[1:-1] for char in text)
