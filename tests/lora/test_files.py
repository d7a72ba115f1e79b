"""Making and loading the base, both kinds of export, and what a run refuses."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy

from experiments.config import load_config
from stagent_jax import InputError, load_pretrained, save_pretrained, train
from stagent_jax.model.adapters import abstract_base
from stagent_jax.model.pretrained import load_base, save_adapter
from tests.lora.support import adapted, merge

MESH = {"fsdp": 2, "expert": 2, "tensor": 2}


def layout(tree):
    return jax.tree.map(lambda leaf: (leaf.dtype, leaf.sharding.shard_shape(leaf.shape)), tree)


def test_a_merged_export_holds_the_sums_and_loads_as_a_base_in_the_samplers_layout(tmp_path):
    model, params = adapted(axes=MESH)
    save_pretrained(model, params, tmp_path)
    loaded = load_pretrained(tmp_path, scan=False)[1]
    jax.tree.map(
        lambda x, y: np.testing.assert_allclose(x, y, atol=1e-6), loaded, merge(*jax.device_get(params))
    )

    model = model.clone(dtype=jnp.bfloat16)
    for fsdp, gate in ((False, (4, 32, 8)), (True, (4, 16, 8))):
        base = layout(load_base(tmp_path, model, fsdp=fsdp))
        assert base == layout(abstract_base(model, fsdp=fsdp))
        assert base["layers_0"]["mlp"]["expert_gate"] == (jnp.bfloat16, gate)
        assert base["layers_0"]["mlp"]["router"][0] == jnp.float32


def test_each_kind_of_export_replaces_the_other_but_never_its_own_base(tmp_path):
    model, params = adapted()
    save_pretrained(model, params.base, tmp_path)
    with pytest.raises(InputError, match="its own base"):
        save_adapter(model, params, tmp_path, base=str(tmp_path))

    save_adapter(model, params, tmp_path, base="owner/base")
    assert not {"config.json", "model.safetensors"} & {path.name for path in tmp_path.iterdir()}
    config = json.loads((tmp_path / "adapter_config.json").read_text())
    assert (config["r"], config["lora_alpha"], config["base_model_name_or_path"]) == (3, 2, "owner/base")
    tensors = safetensors.numpy.load_file(tmp_path / "adapter_model.safetensors")
    down = tensors["base_model.model.model.layers.0.mlp.experts.5.down_proj.lora_B.weight"]
    np.testing.assert_equal(down, params.adapters["layers_0"]["mlp"]["expert_down_b"][5].T)
    assert len(tensors) == 2 * (4 + 3 * 8)

    save_pretrained(model, params.base, tmp_path)
    assert not list(tmp_path.glob("adapter*"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, "Set model.lora.rank"),
        ({"model.lora.rank": -1}, "model.lora.rank"),
        ({"model.lora.targets": []}, "model.lora.targets"),
    ],
)
def test_adapters_that_cannot_be_made_or_exported_are_refused(changes, message, tmp_path):
    with pytest.raises(InputError, match=message):
        config = load_config("demo", {"export.format": "adapter", "tools.servers": {}, **changes})
        train(config, tmp_path)
    assert not list(tmp_path.iterdir())
