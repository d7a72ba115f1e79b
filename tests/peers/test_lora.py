"""Both kinds of export, loaded by transformers and PEFT, against our own logits."""

import jax
import numpy as np
import peft
import pytest

import stagent_jax
from stagent_jax.model import Adapted, LoraConfig
from stagent_jax.model.adapters import abstract_trained
from stagent_jax.model.lora import variables
from stagent_jax.model.pretrained import save_adapter
from tests.peers.test_logits import CASES, TOKENS, assert_within, random_model, their_logits, their_model


@pytest.mark.filterwarnings("error:.*missing adapter keys")
@pytest.mark.parametrize(
    ("case", "targets"),
    [
        ("moe", ("attention", "mlp")),
        ("moe", ("mlp",)),
        ("moe", ("attention",)),
        ("dense", ("attention", "mlp")),
        ("qwen2", ("attention", "mlp")),
        ("llama 3.2, tied", ("attention", "mlp")),
    ],
)
def test_the_adapter_on_its_base_and_the_merged_model_give_our_logits(case, targets, tmp_path):
    random_model(*CASES[case]).save_pretrained(tmp_path / "base")
    model, base = stagent_jax.load_pretrained(tmp_path / "base", scan=False)
    model, random = model.clone(lora=LoraConfig(rank=3, alpha=2, targets=targets)), np.random.default_rng(0)
    adapters = jax.tree.map(lambda x: np.float32(random.normal(0, 0.2, x.shape)), abstract_trained(model))
    params = Adapted(base, adapters)
    ours = np.asarray(jax.jit(model.apply)(variables(params), TOKENS))

    save_adapter(model, params, tmp_path / "adapter", base=str(tmp_path / "base"))
    theirs = their_model(tmp_path / "base")
    assert np.abs(their_logits(theirs) - ours).max() > 0.1
    assert_within(1e-4, their_logits(peft.PeftModel.from_pretrained(theirs, tmp_path / "adapter")), ours)

    stagent_jax.save_pretrained(model, params, tmp_path / "merged")
    assert_within(1e-4, their_logits(their_model(tmp_path / "merged")), ours)
