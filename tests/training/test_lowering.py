import jax
import jax.numpy as jnp
import numpy as np
import pytest

from stagent_jax.kernels import Backends
from stagent_jax.model import QWEN3_30B_A3B, Transformer
from stagent_jax.model.layers import Layer
from stagent_jax.training import BatchConfig, OptimizerConfig, Trainer, sft_minibatch, sft_objective


@pytest.mark.parametrize("length", [3584, 16_384])
def test_the_30b_models_gradient_lowers_for_a_tpu(length, monkeypatch):
    monkeypatch.setattr(Layer, "backends", lambda _: Backends("megablox", "splash", "ragged"))
    trainer = Trainer(Transformer(QWEN3_30B_A3B, jnp.bfloat16), sft_objective, OptimizerConfig(), steps=1)
    (batch,) = sft_minibatch([(np.arange(length), [True] * length)], BatchConfig(), None)
    chip = jax.sharding.AbstractDevice(device_kind="TPU v5", num_cores=1, platform="tpu")
    params = trainer.abstract_state.params

    with jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), (), abstract_device=chip)):
        text = trainer.accumulate.trace(params, params, batch).lower(lowering_platforms=("tpu",)).as_text()

    assert all(f"splash_mha_{kernel}" in text for kernel in ("fwd", "dq", "dkv"))
