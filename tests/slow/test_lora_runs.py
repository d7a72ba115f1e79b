"""Whole runs with adapters, from the demo's checkpoint, on a mesh with every axis that splits weights."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy

import stagent_jax
from experiments.config import load_config
from stagent_jax.model import Transformer, init_params
from stagent_jax.model.adapters import init_base
from stagent_jax.runs.job import Job
from stagent_jax.sampling.runner import Runner
from stagent_jax.storage.checkpoints import Checkpoints
from stagent_jax.storage.logs import read_metrics
from stagent_jax.training import Learner
from tests.support import TINY_GQA

PLUGINS = Path(__file__).parents[1] / "experiments/plugins.py"
SHORT = {
    "steps": 3,
    "checkpoint_every": 1,
    "model.lora.rank": 2,
    "model.scan": True,
    "mesh": {"data": 1, "fsdp": 2, "expert": 2, "tensor": 2},
    "data.tasks": 16,
    "eval.queries": 0,
    "rollout.queries": 2,
    "rollout.staleness": 0,
    "rollout.routes": "replay",
    "engine.slots": 8,
    "engine.halvings": 0,
    "batch.conversations": 4,
    "batch.length_step": 256,
    "loss.kl": 0.01,
    "loss.min_spread": 0,
    "optimizer.learning_rate": 1e-3,
    "reward.function": f"{PLUGINS}:low_tokens",
}


class PreemptedError(Exception):
    pass


def train(command, folder, **changes):
    command(load_config("demo", SHORT | changes), folder)


def tensors(folder, name="model"):
    return safetensors.numpy.load_file(Path(folder, f"{name}.safetensors"))


@pytest.mark.parametrize("command", [stagent_jax.train_sft, stagent_jax.train], ids=["sft", "gspo"])
def test_a_run_trains_only_adapters_resumes_bit_for_bit_and_exports_both_ways(command, tmp_path, monkeypatch):
    whole, resumed, seed = tmp_path / "whole", tmp_path / "resumed", Path(load_config("demo").model.path)
    saved, save = [], Checkpoints.save

    def counting(checkpoints, step, state, *rest):
        saved.append(sum(leaf.size for leaf in jax.tree.leaves(state)))
        return save(checkpoints, step, state, *rest)

    monkeypatch.setattr(Checkpoints, "save", counting)
    train(command, whole)
    steps = read_metrics(whole)
    assert len(steps) == 3 and all(row["grad_norm"] > 0 for row in steps)
    if command is stagent_jax.train:  # The sampler follows the adapters, and the reference does not.
        assert all(row["logprob_gap"] < 1e-4 for row in steps) and steps[-1]["kl"] > 1e-5

    first, merged = tensors(seed), tensors(whole / "model")
    changed = {name for name in first if (first[name] != merged[name]).any()}
    assert all("_proj" in name for name in changed)
    assert {name.split(".")[-2] for name in changed} == {f"{x}_proj" for x in ("gate", "up", "down", *"qkvo")}

    async def interrupt(job, *args):
        if job.step == 1:
            raise PreemptedError
        await finish_step(job, *args)

    finish_step = Job.finish_step
    with monkeypatch.context() as patch, pytest.raises(PreemptedError):
        patch.setattr(Job, "finish_step", interrupt)
        train(command, resumed)
    train(command, resumed)
    np.testing.assert_equal(tensors(resumed / "model"), merged)

    train(command, resumed, **{"export.format": "adapter"})
    assert not (resumed / "model/config.json").exists()
    adapter = tensors(resumed / "model", "adapter_model")
    for name in changed:
        a, b = (adapter[f"base_model.model.{name[:-7]}.lora_{letter}.weight"] for letter in "AB")
        np.testing.assert_allclose(merged[name], first[name] + 16 * b @ a, atol=1e-6)

    trained = sum(each.size for each in adapter.values())
    assert 3 * trained <= saved[-1] < 3 * trained + 10  # With two moments each, and a few counters.


def test_the_trainer_the_sampler_and_the_reference_read_one_random_base(tmp_path, monkeypatch):
    seen = {"sampler": set(), "trainer": set(), "reference": set()}

    def note(who, params):
        shards = (shard for leaf in jax.tree.leaves(params.base) for shard in leaf.addressable_shards)
        seen[who].add(frozenset(shard.data.unsafe_buffer_pointer() for shard in shards))

    def watch(owner, method, look):
        def watched(*args, **options):
            result = original(*args, **options)
            look(*args)
            return result

        original = getattr(owner, method)
        monkeypatch.setattr(owner, method, watched)

    watch(Runner, "load", lambda runner, *_: note("sampler", runner._params))
    watch(Learner, "gradient", lambda learner, _: note("trainer", learner.params))
    watch(Learner, "make_batch", lambda learner, *_: note("reference", learner.reference))
    seed = load_config("demo").model.path
    shapes = stagent_jax.load_config(seed).model_dump() | {"num_layers": 1}
    random = {"model.path": "", "model.tokenizer": seed, "model.architecture": shapes}
    train(
        stagent_jax.train,
        tmp_path,
        **random,
        steps=2,
        **{"model.dtype": "bfloat16", "agent.max_turn_tokens": 8},
    )
    assert len(seen["sampler"]) == 1 and seen["sampler"] == seen["trainer"] == seen["reference"]


def test_a_random_base_is_spread_as_trained_weights_start():
    model = Transformer(TINY_GQA, jnp.bfloat16, scan=False)
    base = init_base(model, 0, fsdp=False)
    for ours, theirs in zip(*map(jax.tree.leaves, (base, init_params(model, 0))), strict=True):
        assert np.std(np.float32(ours)) == pytest.approx(np.std(np.float32(theirs)), rel=0.2)
    assert (base["layers_0"]["mlp"]["expert_up"] != base["layers_1"]["mlp"]["expert_up"]).any()
