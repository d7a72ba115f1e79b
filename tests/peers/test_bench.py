"""The benchmarks' peers run, and do the same work as we do."""

import subprocess

import jax
import numpy as np
import pytest
import torch
import transformers

from experiments.bench import decode, episodes, gspo_step, harness, prefill, synthetic, train
from experiments.bench.peers import common
from experiments.bench.peers import episodes as peer_episodes
from experiments.bench.peers import gspo_step as peer_step
from stagent_jax.model import Transformer
from stagent_jax.model.params import abstract_params

needs_tunix = pytest.mark.skipif(not gspo_step.TUNIX.exists(), reason="make test-peers installs Tunix")


@pytest.fixture(autouse=True)
def no_telemetry(monkeypatch):
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)


@pytest.mark.parametrize("benchmark", [decode, prefill, train, episodes])
def test_each_target_has_its_peers_result(benchmark, monkeypatch):
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "1")
    judged = [result for result in benchmark.run(harness.Harness(small=True)) if result.target]
    assert judged and all(result.ours > 0 and result.peer > 0 for result in judged)


@pytest.mark.parametrize(
    ("model", "prompts", "peers"),
    [("MoE", "short", ["TRL"]), pytest.param("dense", "long", ["TRL", "Tunix"], marks=needs_tunix)],
)
def test_a_gspo_step_has_its_peers_results(model, prompts, peers, monkeypatch):
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "1")
    results = gspo_step.compare(harness.Harness(small=True), model, prompts)
    assert [result.against for result in results if result.ratio > 0] == peers


@needs_tunix
def test_tunix_loads_the_model_that_transformers_does(tmp_path):
    gspo_step.write_model(gspo_step.shapes("dense", small=True), str(tmp_path))
    script = """
import sys, jax.numpy as jnp
from experiments.bench.peers.tunix_step import load_model
ids = jnp.arange(8)[None]
logits, _ = load_model(sys.argv[1], None)(ids + 300, ids, None, jnp.tri(8, dtype=bool)[None])
jnp.save(sys.argv[1] + "/logits.npy", logits)
"""
    subprocess.check_call([gspo_step.TUNIX, "-c", script, tmp_path], cwd=gspo_step.TUNIX.parents[2])
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)
    expected = model(torch.arange(300, 308)[None]).logits.detach()
    np.testing.assert_allclose(np.load(tmp_path / "logits.npy"), expected, atol=1e-5)


def test_the_peer_builds_the_full_model_with_our_shapes_in_bfloat16():
    peer = common.random_model(synthetic.for_transformers(synthetic.QWEN), torch.device("meta"))
    ours = sum(leaf.size for leaf in jax.tree.leaves(abstract_params(Transformer(synthetic.QWEN))))
    assert sum(weight.numel() for weight in peer.parameters()) == ours
    assert {weight.dtype for weight in peer.parameters()} == {torch.bfloat16}
    assert peer.config.num_experts_per_tok == synthetic.QWEN.top_k


@pytest.mark.parametrize("keep_cache", [False, True])
def test_the_peers_padded_episodes_equal_those_rolled_out_alone(keep_cache):
    model = transformers.AutoModelForCausalLM.from_pretrained(synthetic.SEED, dtype=torch.float32)
    common.sample_plainly(model)
    model.generation_config.do_sample = False
    contexts = [[[300, 301, 302, 303], [400], [500, 501]], [[310], [410, 411, 412], [510]]]
    alone = [peer_episodes.roll_out(model, [each], 3, False)[0] for each in contexts]
    assert peer_episodes.roll_out(model, contexts, 3, keep_cache) == alone
    assert list(map(len, alone)) == [7 + 9, 5 + 9]


def test_trl_decodes_with_its_cache_and_passes_over_each_episode_once(tmp_path):
    work, passes = gspo_step.SMALL["short"], []
    gspo_step.write_model(gspo_step.shapes("MoE", small=True), str(tmp_path))

    def note(module, inputs):
        if isinstance(module, torch.nn.Embedding):
            passes.append((torch.is_grad_enabled(), *inputs[0].shape))

    with torch.nn.modules.module.register_module_forward_pre_hook(note):
        peer_step.measure(str(tmp_path), [[761] * 3, [760] * 3], work)
    step = [(False, 4, 3), *[(False, 4, 1)] * 7, *[(True, 2, 3 + 8)] * 2]
    assert passes == step * (work.warm_up + work.repeats)
