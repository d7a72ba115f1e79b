import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import subjaxprs

from stagent_jax.model import QWEN3_30B_A3B, Adapted, LoraConfig, Transformer, sharding
from stagent_jax.model.adapters import abstract_base, abstract_trained
from stagent_jax.model.flops import adapter_flops, forward_flops, gradient_flops
from stagent_jax.model.lora import Factors, split
from stagent_jax.model.moe import Experts, run_all_experts, run_chosen_experts, run_gathered_experts
from stagent_jax.sampling import Engine, EngineConfig
from stagent_jax.training import (
    BatchConfig,
    Learner,
    OptimizerConfig,
    Trainer,
    TrainState,
    sft_minibatch,
    sft_objective,
)
from tests.lora.support import DENSE, LORA, MOE, adapted, merge

assert_close = functools.partial(np.testing.assert_allclose, rtol=1e-3, atol=2e-5)
MESH = {"fsdp": 2, "expert": 2, "tensor": 2}


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32) / 2


def microbatch(model):
    """Its routes are random, so that replaying them changes the result."""
    random = np.random.default_rng(0)
    examples = [(random.integers(64, size=n).tolist(), [True] * n) for n in (24, 20, 17, 13)]
    (batch,) = sft_minibatch(examples, BatchConfig(microbatch=4, length_step=24), model.mesh)
    routes = (random.integers(8, size=64)[batch.trees.tokens][..., None, None] + np.arange(2)) % 8
    return batch._replace(routes=routes if model.config.num_experts else None)


def trainer_of(model):
    return Trainer(model, sft_objective, OptimizerConfig(), steps=1, replay=True)


def gradient_of(model, params, batch):
    base, trained = split(params)
    return Learner(trainer_of(model), TrainState(trained, None, None), base).gradient([batch])


@pytest.mark.parametrize(
    "run", [run_all_experts, run_gathered_experts, functools.partial(run_chosen_experts, backend="tiled")]
)
def test_each_way_to_run_experts_equals_merged_weights_in_value_and_gradient(run):
    sides = {"gate": (4, 6), "up": (4, 6), "down": (6, 4)}
    base = {name: jnp.array(normal(i, 4, *shape)) for i, (name, shape) in enumerate(sides.items())}
    factors = {
        name: Factors(jnp.array(normal(10 + i, 4, 3, inputs)), jnp.array(normal(20 + i, 4, 3, outputs)), 0.7)
        for i, (name, (inputs, outputs)) in enumerate(sides.items())
    }
    chosen, gates = np.random.default_rng(0).choice([-1, 0, 1, 3, 5], (9, 2)), normal(4, 9, 2)

    def ours(x, factors):
        return run(x, chosen, gates, Experts(**base, adapters=factors))

    def plain(x, factors):
        merged = {name: base[name] + 0.7 * each.a.mT @ each.b for name, each in factors.items()}
        return run_all_experts(x, chosen, gates, Experts(**merged))

    def value_and_gradients(function):
        value, pull_back = jax.vjp(function, normal(3, 9, 4), factors)
        return value, pull_back(normal(5, 9, 4))

    jax.tree.map(assert_close, *jax.jit(lambda: (value_and_gradients(ours), value_and_gradients(plain)))())


def test_padding_the_rank_for_a_kernel_changes_nothing():
    factors, x = Factors(normal(0, 3, 4), normal(1, 3, 6), 0.7), normal(2, 5, 4)
    assert factors.padded(64).a.shape == (64, 4)
    assert_close(factors.padded(64).apply(np.matmul, x), 0.7 * x @ factors.a.T @ factors.b)


@pytest.mark.parametrize("config", [MOE, DENSE], ids=["moe", "dense"])
def test_a_sharded_step_with_remat_and_replay_equals_merged_weights_on_one_device(config):
    model, params = adapted(config, axes=MESH)
    batch, (base, adapters) = microbatch(model), jax.device_get(params)
    gradient, metrics = gradient_of(model, params, batch)

    plain = Transformer(config, scan=False, remat=False)
    of_merged, expected = gradient_of(plain, merge(base, adapters), batch)
    chain = jax.jit(lambda cotangent: jax.vjp(functools.partial(merge, base), adapters)[1](cotangent)[0])
    assert metrics["loss"] == pytest.approx(expected["loss"], rel=1e-5)
    assert all(np.abs(leaf).max() > 1e-4 for leaf in jax.tree.leaves(jax.device_get(gradient)))
    jax.tree.map(assert_close, gradient, chain(of_merged))


@pytest.mark.parametrize("adapters", [True, False], ids=["policy", "reference"])
def test_looping_over_the_base_equals_unrolling_it(adapters):
    model, params = adapted(MOE.model_copy(update={"num_layers": 3}), remat=False)
    batch = microbatch(model)
    batch = batch._replace(routes=np.concatenate([(batch.routes + i) % 8 for i in range(3)], axis=2))

    def result(model):
        if adapters:
            return gradient_of(model, params, batch)
        inputs = sharding.place_rows((batch.trees,), model.mesh)
        return trainer_of(model).logprobs(Adapted(params.base, {}), *inputs)

    jax.tree.map(assert_close, result(model.clone(loop=True)), result(model))


def test_a_step_makes_no_array_of_the_shape_of_a_base_weight():
    """That would be its gradient, a copy in another type, or the weight merged with its adapter."""
    config = MOE.model_copy(update={"vocab_size": 70, "mlp_width": 20, "head_dim": 6})
    model = Transformer(config, jnp.bfloat16, scan=False, lora=LORA)
    base, adapters = abstract_base(model, fsdp=False), abstract_trained(model)

    def made(jaxpr):
        yield from (out.aval.shape for equation in jaxpr.eqns for out in equation.outvars)
        for inner in subjaxprs(jaxpr):
            yield from made(inner)

    step = trainer_of(model).accumulate.trace(Adapted(base, adapters), adapters, microbatch(model))
    shapes = {leaf.shape for leaf in jax.tree.leaves(base) if leaf.dtype == jnp.bfloat16}
    assert len(shapes) == 6 and not shapes & set(made(step.jaxpr.jaxpr))


@pytest.mark.anyio
@pytest.mark.parametrize("fsdp", [False, True])
async def test_the_sampler_holds_the_very_buffers_of_the_base_and_its_own_adapters(fsdp):
    def buffers(tree):
        shards = (shard for leaf in jax.tree.leaves(tree) for shard in leaf.addressable_shards)
        return {shard.data.unsafe_buffer_pointer() for shard in shards}

    model, params = adapted(axes=MESH, fsdp=fsdp)
    async with Engine(model, Adapted(params.base, {}), EngineConfig(fsdp=fsdp), capacity=16) as engine:
        assert buffers(engine._runner._params) == buffers(params.base)
        await engine.load(params, version=1)
        held = engine._runner._params
    assert buffers(held.base) == buffers(params.base)
    assert not buffers(held.adapters) & buffers(params.adapters)


@pytest.mark.parametrize("targets", [("attention",), ("mlp",), ("attention", "mlp")])
def test_flops_count_each_adapter_that_a_token_meets_and_no_gradient_of_the_base(targets):
    config, lora = QWEN3_30B_A3B.model_copy(update={"num_layers": 1}), LoraConfig(rank=8, targets=targets)
    adapters = abstract_trained(Transformer(config, scan=False, lora=lora))
    met = sum(leaf.size * (8 / 128 if leaf.ndim == 3 else 1) for leaf in jax.tree.leaves(adapters))
    assert set(adapters["layers_0"]) == set(targets)
    assert adapter_flops(config, lora, tokens=1) == 2 * met

    token = {"tokens": 1, "attended": 0, "predicted": 1}
    assert gradient_flops(config, lora, **token) == 2 * forward_flops(config, **token) + 6 * met
    token["attended"] = 100
    assert gradient_flops(config, LoraConfig(), **token) == 3 * forward_flops(config, **token)
