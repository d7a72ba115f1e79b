"""A small domain of its own: a taxonomy, two tools, an embeddings stand-in and a tiny random encoder."""

import json
import zlib

import numpy as np
import safetensors.numpy
import tokenizers

from experiments.config import load_config
from experiments.curate.config import CurateConfig
from stagent_jax.data import curation
from tests.llm.stand_in import Raw

TAXONOMY = """
[maths]
description = "Sums"
[maths.sums]
description = "Sum of numbers"
tools = ["add"]
examples = ["Sum 1 and 2", "Sum 30 please", "求和 三 加 五"]
[maths.long_sums]
description = "Ledger totals"
tools = ["add", "add", "add"]
examples = ["Ledger of all the totals", "Ledger for March"]
[flying]
description = "Fly me somewhere"
tools = ["fly_*"]
examples = ["Fly me to the moon", "Fly me up high"]
[other]
description = "Hello there"
examples = ["Hello friend", "Hello to you"]
"""
WORDS = [
    f"{a}{b}{c}"
    for a in ("ka", "lo", "mi", "nu")
    for b in ("bre", "sto", "vin")
    for c in ("dax", "gul", "zep")
]


def queries(opening, count, seed=0):
    random = np.random.default_rng([seed, zlib.crc32(opening.encode())])
    return [f"{opening} {' '.join(random.choice(WORDS, 4, replace=False))}" for _ in range(count)]


def bag_of_words(text):
    """Word order is nothing to it, so a shuffled query is a paraphrase. A capital's word weighs most."""
    vectors = [
        np.random.default_rng(zlib.crc32(word.encode())).normal(size=48) * (1 + word[0].isupper())
        for word in text.split()
    ]
    return np.sum(vectors, axis=0)


def embeddings(request):
    data = [{"index": n, "embedding": bag_of_words(text).tolist()} for n, text in enumerate(request["input"])]
    return Raw(200, {"data": data[::-1], "usage": {"prompt_tokens": 5, "total_tokens": 5}})


def config_for(folder, url, **changes):
    (folder / "intents.toml").write_text(TAXONOMY, "utf-8")
    settings = {
        "input": str(folder / "log.jsonl"),
        "taxonomy": str(folder / "intents.toml"),
        "tools.servers": {"own": {"python": "tests.cascade.support:adder"}},
        "embedding.endpoint": {"url": url, "model": url and "words", "backoff": 0},
    }
    return load_config("curate", settings | changes, CurateConfig)


def write_log(folder, rows):
    rows = [{"query": row} if isinstance(row, str) else row for row in rows]
    (folder / "log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def curate(folder, url, workdir="run", **changes):
    """The rows of each set, and the funnel."""
    curation.curate(config_for(folder, url, **changes), folder / workdir)
    found = {
        file.stem: list(map(json.loads, file.read_bytes().splitlines()))
        for file in (folder / workdir).glob("*.jsonl")
    }
    return found, json.loads((folder / workdir / "funnel.json").read_bytes())


def save_encoder(folder, positions=24):
    """A BERT of two layers with random weights, laid out as transformers saves one. Returns its tensors."""
    words = ["[UNK]", "[CLS]", "[SEP]", "Sum", "Ledger", "Fly", "Hello", *WORDS]
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: n for n, word in enumerate(words)}, "[UNK]")
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    shapes = {
        "embeddings.word_embeddings": (len(words), 16),
        "embeddings.position_embeddings": (positions, 16),
        "embeddings.token_type_embeddings": (2, 16),
        "embeddings.LayerNorm": (16,),
    }
    for layer in ("encoder.layer.0", "encoder.layer.1"):
        shapes |= {
            f"{layer}.attention.{name}": (16, 16)
            for name in ("self.query", "self.key", "self.value", "output.dense")
        }
        shapes |= {f"{layer}.intermediate.dense": (32, 16), f"{layer}.output.dense": (16, 32)}
        shapes |= {f"{layer}.{name}.LayerNorm": (16,) for name in ("attention.output", "output")}
    random, tensors = np.random.default_rng(0), {}
    for name, shape in shapes.items():
        tensors[f"{name}.weight"] = np.float32(
            random.normal(len(shape) == 1, 1 if "word" in name else 0.2, shape)
        )
        if not name.endswith("_embeddings"):
            tensors[f"{name}.bias"] = np.float32(random.normal(0, 0.05, shape[0]))
    config = {
        **{"model_type": "bert", "hidden_act": "gelu", "layer_norm_eps": 1e-12, "vocab_size": len(words)},
        **{"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2},
        "max_position_embeddings": positions,
    }
    folder.mkdir(exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    safetensors.numpy.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config))
    return tensors
