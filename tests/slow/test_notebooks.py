"""Runs each notebook from top to bottom, with a line added to its parameters that makes it small."""

import json
from pathlib import Path

import nbclient
import nbformat

COLAB = Path(__file__).parents[2] / "colab"


def flags(**fields):
    return " ".join(f"--config.{name.replace('__', '.')}={value}" for name, value in fields.items())


def execute(name, folder, monkeypatch, **parameters):
    """Returns the kinds of output that the notebook showed."""
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "1")
    book = nbformat.read(COLAB / f"{name}.ipynb", as_version=4)
    nbformat.validate(book)
    (cell,) = (cell for cell in book.cells if "parameters" in cell.metadata.get("tags", ()))
    cell.source += "".join(f"\n{name} = {value!r}" for name, value in parameters.items())
    nbclient.execute(book, cwd=folder, timeout=1800)
    return {kind for cell in book.cells for out in cell.get("outputs", ()) for kind in out.get("data", ())}


def test_the_demo(tmp_path, monkeypatch):
    small = flags(steps=3, data__tasks=100, eval__queries=8, engine__halvings=0, batch__length_step=256)
    assert {"image/png", "text/html"} <= execute("demo", tmp_path, monkeypatch, FLAGS=small)


def test_the_cascade_and_its_ablation_share_the_seed(tmp_path, monkeypatch):
    small = flags(
        **{"steps": 2, "model__path": COLAB.parent / "configs/seed", "data__tasks": 300, "eval__queries": 8},
        **{"cascade__probe__queries": 40, "cascade__synthesis__long_tail": 0, "engine__halvings": 0},
        **{"cascade__seed_sft__epochs": 0.5, "cascade__sft__epochs": 0.2},
    )
    assert {"image/png", "text/html"} <= execute("cascade", tmp_path, monkeypatch, FLAGS=small)
    runs = tmp_path / "runs/learnability", tmp_path / "runs/random"
    assert len({(run / "seed_sft/metrics.jsonl").read_text() for run in runs}) == 1
    assert len({(run / "split/rl.jsonl").read_text() for run in runs}) == 2


def test_a_pretrained_model_with_own_tools(tmp_path, monkeypatch):
    small = flags(
        **{"steps": 1, "rollout__queries": 1, "rollout__group_size": 2, "rollout__replace_flat": 0},
        **{"eval__queries": 1, "agent__max_turn_tokens": 16, "engine__slots": 2, "engine__halvings": 0},
        **{"engine__prefill_rows": 4},
    )
    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    assert "text/html" in execute("own_tools", tmp_path, monkeypatch, MODEL=model, FLAGS=small)
    assert json.loads((tmp_path / "runs/shop/model/adapter_config.json").read_text())["r"] == 8
