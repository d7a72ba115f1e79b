"""The whole cascade with adapters, each stage on the merged model of the one before."""

import json

import numpy as np
import safetensors.numpy

from experiments.cascade.recipe import STAGES
from tests.cascade.support import lines, reply, run, write_files
from tests.llm.stand_in import stand_in

LORA = {"model.lora": {"rank": 4, "alpha": 8}}


def test_each_stage_trains_new_adapters_and_the_last_exports_either_way(tmp_path, capsys):
    write_files(tmp_path)
    folder = tmp_path / "run"

    def tensors(stage, name="model"):
        return safetensors.numpy.load_file(folder / stage / f"model/{name}.safetensors")

    with stand_in(reply) as (url, requests):
        run(tmp_path, url, **LORA)
        assert capsys.readouterr().out.count("in adapters of rank 4") == 3
        stages = json.loads((folder / "stages.json").read_bytes())
        for earlier, later in (("seed_sft", "sft"), ("sft", "rl")):
            assert lines(folder / later / "metrics.jsonl")[0]["eval/reward"] == stages[earlier]["eval/reward"]
            before, after = tensors(earlier), tensors(later)
            changed = {name for name in before if (before[name] != after[name]).any()}
            assert changed == {name for name in before if "_proj" in name}

        paid = len(requests)
        run(tmp_path, url, **LORA, **{"export.format": "adapter"})
        assert capsys.readouterr().out.count("done already") == len(STAGES) - 1 and len(requests) == paid

    adapter = tensors("rl", "adapter_model")
    for name in changed:
        a, b = (adapter[f"base_model.model.{name[:-7]}.lora_{letter}.weight"] for letter in "AB")
        np.testing.assert_allclose(after[name], before[name] + 2 * b @ a, atol=1e-6)
    described = json.loads((folder / "rl/model/adapter_config.json").read_bytes())
    assert described["base_model_name_or_path"] == str(folder / "sft/model")
