from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import subjaxprs

from stagent_jax.model.adapters import init_adapters
from stagent_jax.model.lora import Factors
from stagent_jax.model.moe import Experts, run_chosen_experts
from stagent_jax.sampling import Engine, EngineConfig
from tests.lora.support import adapted, merge
from tests.lora.test_model import assert_close


@pytest.mark.anyio
async def test_the_sampler_uses_the_adapters_that_it_was_last_given():
    model, params = adapted()
    shapes = EngineConfig(slots=1, prefill_rows=1, prefill_chunk=4)
    async with Engine(
        model, params._replace(adapters=init_adapters(model, 0)), shapes, capacity=16
    ) as engine:
        for expected in (params.base, merge(*params)):
            with engine.session(seed=0) as session:
                sampled = await session.generate([1, 2, 3], max_tokens=6)
            logits = jax.jit(model.apply)({"params": expected}, np.array([[1, 2, 3, *sampled.tokens]]))
            assert_close(
                sampled.logprobs, np.asarray(jax.nn.log_softmax(logits))[0, range(2, 8), sampled.tokens]
            )
            await engine.load(params, version=1)


def test_hopper_runs_expert_adapters_of_any_rank_and_computes_only_their_weight_gradients(monkeypatch):
    def array(*shape, dtype=jnp.bfloat16):
        return jax.ShapeDtypeStruct(shape, dtype)

    sides = {"gate": (2048, 768), "up": (2048, 768), "down": (768, 2048)}
    base = {name: array(128, *shape) for name, shape in sides.items()}
    factors = {name: Factors(array(128, 4, i), array(128, 4, o), 8.0) for name, (i, o) in sides.items()}

    def loss(x, factors, base, chosen, gates):
        return run_chosen_experts(x, chosen, gates, Experts(**base, adapters=factors), backend="mosaic").sum()

    inputs = array(8192, 2048), factors, base, array(8192, 8, dtype=jnp.int32), array(8192, 8)
    with monkeypatch.context() as patch:
        patch.setattr(jax, "devices", lambda: [SimpleNamespace(core_count=132)])  # The kernel asks for it.
        traced = jax.jit(jax.value_and_grad(loss, (0, 1))).trace(*inputs)
    assert "custom_call @mosaic_gpu" in traced.lower(lowering_platforms=("cuda",)).as_text()

    def calls(jaxpr):  # Counted here, since the lowered text has one function for all calls of a shape.
        yield from (equation.params.get("name") for equation in jaxpr.eqns)
        for inner in subjaxprs(jaxpr):
            yield from calls(inner)

    names = list(calls(traced.jaxpr.jaxpr))
    assert names.count("matmul") == 9 + 9  # Values, and gradients of rows.
    assert names.count("weight_gradient") == 6
